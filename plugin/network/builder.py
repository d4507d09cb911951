"""From a spec to a module."""

import copy
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sparselight.ops.common.geometry import MAX_DIM, PerAxis, per_axis, whole_number

from .. import nn
from ..nn.heads import HEAD, MAIN
from ..utils.containers import plain_spec
from ..utils.spelling import unknown
from ..utils.trust import permit
from .context import Built, Context, TensorInfo
from .errors import located
from .layers import build_layer, check_names, import_target
from .limits import LIMITS, MAX_DEPTH, Budget, check_extent
from .registry import LAYERS, MODIFIERS, layer_names
from .scope import Binding, Computed, Scope
from .specs import HYDRA_KEYS, whole_spec
from .structures import STRUCTURES


def build_network(
    spec: str | Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    in_channels: int,
    dim: int,
    num_classes: int | None = None,
    spatial_size: PerAxis | None = None,
    heads: Mapping[str, int] | None = None,
    **parameters: Any,
) -> nn.Sequential:
    """Build a packaged network by its name, or the one that a spec describes.

    Args:
        spec: a name such as `unet`; a list of steps; or parameters with `layers` and `blocks`, as
            plain containers or a composed config. A `_target_` in it is imported and called.
        in_channels: the input's width.
        dim: the number of spatial axes, 1 to 10.
        num_classes: the width of the output, which the spec reads as `$num_classes`.
        spatial_size: the input's side, or one for each axis. With it, sizes are checked now, and
            `flatten` works.
        heads: the width of each further head, which `$num_classes` reads inside it. If the spec has
            no `heads` step, its step named `head` is built once more for each.
        parameters: other values for the spec's parameters, such as `widths=[16, 32]`. Without
            `spec` they are the whole spec, which is how Hydra's `instantiate` passes it.

    Returns:
        A `sparselight.nn.Sequential`. Its attribute `built_from` records these arguments.

    Raises:
        NetworkError: if the spec cannot be built, with the path to the step at fault.

    >>> build_network("unet", in_channels=1, dim=3, num_classes=4, widths=[8, 16]).head.weight.shape
    torch.Size([4, 8])
    >>> spec = {"width": 8, "layers": [{"submanifold_conv": "$width"}, "relu"]}
    >>> build_network(spec, in_channels=3, dim=2)[0].weight.shape
    torch.Size([8, 3, 3, 3])
    """
    with located("network"):
        spec = whole_spec(spec, parameters)
    return _build(spec, True, in_channels, dim, num_classes, plain_spec(spatial_size), heads)


def build_untrusted(spec: Any, **shape: Any) -> nn.Sequential:
    """`build_network` for a spec from a file, which may name registered layers only."""
    return _build(spec, False, **shape)


def _build(
    spec: Any,
    may_import: bool,
    in_channels: int,
    dim: int,
    num_classes: int | None,
    spatial_size: PerAxis | None,
    heads: Mapping[str, int] | None = None,
) -> nn.Sequential:
    with located("network"):
        check_extent(spec)
        dim = whole_number("dim", dim, 1, MAX_DIM)
        size = None if spatial_size is None else per_axis("spatial_size", spatial_size, dim)
        info = TensorInfo(whole_number("in_channels", in_channels), dim, size)
        parameters = _parameters(spec)
        layers, blocks = parameters.pop("layers"), parameters.pop("blocks", None) or {}
        if not isinstance(blocks, Mapping):
            raise TypeError(f"blocks must map names to blocks, got {blocks!r}")
        parameters["dim"] = dim
        if num_classes is not None:
            parameters["num_classes"] = whole_number("num_classes", num_classes)
        widths = {name: whole_number(f"heads.{name}", n) for name, n in (heads or {}).items()}
    scope = Scope(Budget())
    scope.network.update({k: Binding(v, scope, info.channels) for k, v in parameters.items()})
    context = Context("network.layers", scope, info, _StepBuilder(blocks, may_import).build, widths)
    module = context.build(_with_heads(layers, widths)).module
    network = module if isinstance(module, nn.Sequential) else nn.Sequential(module)
    if parameters.get("init") is not None:
        with located("network.init"):
            nn.initialize(network, parameters["init"])
    shape = {
        "in_channels": in_channels,
        "dim": dim,
        "num_classes": num_classes,
        "spatial_size": size,
        **({"heads": widths} if widths else {}),
    }
    vars(network).update(built_from={"spec": copy.deepcopy(spec), **shape})
    return network


def _with_heads(layers: Any, further: Collection[str]) -> Any:
    """Repeat the step named `head` for each further head, unless it is a `heads` step already."""
    if not (further and isinstance(layers, list | tuple)):
        return layers

    def repeated(step: Any) -> Any:
        if not isinstance(step, Mapping) or step.get("name") != HEAD or "heads" in step:
            return step
        body = {key: value for key, value in step.items() if key != "name"}
        return {"heads": dict.fromkeys([MAIN, *further], body), "name": HEAD}

    return list(map(repeated, layers))


def _parameters(spec: Any) -> dict[str, Any]:
    """The spec as a mapping that has `layers`, whichever form it came in."""
    if isinstance(spec, list | tuple):
        return {"layers": spec}
    if not isinstance(spec, Mapping):
        raise TypeError(f"expected a mapping with `layers`, or a list of steps; got {spec!r}")
    if "defaults" in spec:
        raise ValueError(
            "`defaults` is for Hydra; compose the file with sparselight.configs.compose"
        )
    parameters = {key: value for key, value in spec.items() if key not in HYDRA_KEYS}
    if "_target_" in parameters:
        return {"layers": [parameters]}
    if parameters.get("layers") is None:
        raise ValueError(
            f"the spec needs `layers`; it has {', '.join(map(str, spec)) or 'nothing'}"
        )
    return parameters


class _StepBuilder:
    """Builds each form that a step can take.

    Here `written` is a piece of the spec whose `$` expressions are not evaluated yet, and `extra`
    holds the arguments that an `each` adds to one repetition.
    """

    def __init__(self, blocks: Mapping[str, Any], may_import: bool) -> None:
        self.blocks, self.may_import = blocks, may_import

    def build(self, written: Any, context: Context) -> Built:
        with located(context.path):
            context.scope.budget.spend("steps")
            if context.depth > MAX_DEPTH:
                raise ValueError(f"the limit on nested steps is {MAX_DEPTH} levels")
            step, context = context.resolve_step(written)
            if step is None:
                return Built(nn.Identity(), context.input)
            if isinstance(step, str):
                return self._named(step, None, {}, context)
            if isinstance(step, list | tuple):
                return self._sequence(step, context)
            if isinstance(step, Mapping):
                return self._with_modifiers(step, context)
            raise TypeError(f"a step is a name, a mapping or a list, got {step!r}")

    def _sequence(self, steps: Sequence[Any], context: Context) -> Built:
        sequence, info = nn.Sequential(), context.input
        for index, written in enumerate(steps):
            here = context.child(index, info)
            with located(here.path):
                step, inner = here.resolve_step(written)
                modifiers = step if isinstance(step, Mapping) else {}
                if step is None or not inner.evaluate(modifiers.get("when", True)):
                    continue
                name = inner.evaluate(modifiers.get("name"))
                if name is not None:
                    _check_key(name, sequence)
            module, info = inner.build(step)
            sequence.add_module(name or str(index), module)
        return Built(sequence, info)

    def _with_modifiers(self, step: Mapping[str, Any], context: Context) -> Built:
        """Build a step that is a mapping, applying its `when`, `repeat`, `each` and `shared`."""
        if not context.evaluate(step.get("when", True)):
            return Built(nn.Identity(), context.input)
        body = {key: value for key, value in step.items() if key not in MODIFIERS}
        if "_target_" not in body and len(body) != 1:
            raise ValueError(_explain_keys(list(body), [*self.blocks, *layer_names()]))
        shared = context.evaluate(step.get("shared", False))
        if not isinstance(shared, bool):
            raise TypeError(f"shared must be true or false, got {shared!r}")
        if shared and "repeat" not in step:
            raise ValueError("`shared` needs `repeat`: it makes the repeats one module")
        if "repeat" not in step and "each" not in step:
            return self._once(body, {}, context)

        times = whole_number("repeat", context.evaluate(step.get("repeat", 1)), 0, LIMITS["steps"])
        sequence = nn.Sequential()
        for extra in _each_arguments(step["each"], context) if "each" in step else [{}]:
            for _ in range(min(times, 1) if shared else times):
                context.scope.budget.spend("steps")
                if shared:
                    module, info = self._shared(body, extra, times, context)
                else:
                    module, info = self._once(body, extra, context)
                sequence.append(module)
                context = replace(context, input=info)
        return Built(sequence, context.input)

    def _shared(self, body: Mapping[str, Any], extra: Any, times: int, context: Context) -> Built:
        """Build `body` once, as a module that runs `times` times."""
        budget, before = context.scope.budget, context.input
        used = budget.used["steps"]
        module, after = self._once(body, extra, context)
        # The repeats are not built, but they will run, so they count towards the limit.
        budget.spend("steps", (times - 1) * (budget.used["steps"] - used + 1))
        if times > 1 and (
            after.channels != before.channels or before.kind not in (None, after.kind)
        ):
            raise ValueError(
                "a shared step must give what it takes, but this one turns "
                f"{before.channels} channels ({before.kind}) into {after.channels} ({after.kind})"
            )
        if before.windows is not None and after.windows is not None:
            own = after.windows[len(before.windows) :]
            after = replace(after, windows=before.windows + own * times)
        return Built(nn.Repeat(module, times), after)

    def _once(self, body: Mapping[str, Any], extra: Mapping[str, Any], context: Context) -> Built:
        """Build one copy of a step whose modifiers have been taken off."""
        if "_target_" in body:
            arguments = {k: v for k, v in body.items() if k not in ("_target_", *HYDRA_KEYS)}
            target = context.evaluate(body["_target_"])
            permit([f"import and run {target}"], "it", self.may_import)
            return build_layer(target, import_target(target), arguments, extra, context)
        ((key, written),) = body.items()
        name, _ = context.resolve_step(key)
        if isinstance(name, str):
            return self._named(name, written, extra, context)
        if written is not None or extra:
            raise TypeError(f"{key} is given arguments, so it must be a name; got {name!r}")
        return context.build(key)

    def _named(self, name: str, written: Any, extra: Mapping[str, Any], context: Context) -> Built:
        """Build the block, structure or layer of this name, looked for in that order."""
        if name in self.blocks:
            return self._block(name, written, extra, context)
        if name in STRUCTURES:
            return _structure(name, written, extra, context)
        factory = LAYERS.find(name, self.may_import)
        if factory is None:
            raise ValueError(unknown("layer", name, [*self.blocks, *layer_names()]))
        return build_layer(name, factory, written, extra, context)

    def _block(self, name: str, written: Any, extra: Mapping[str, Any], context: Context) -> Built:
        """Build a block. Its arguments are read in the caller's scope, its defaults in its own."""
        block, caller, width = self.blocks[name], context.scope, context.input.channels
        if name in caller.blocks:
            raise ValueError(f"the block is recursive: {' > '.join((*caller.blocks, name))}")
        if not isinstance(block, Mapping) or "layers" not in block:
            raise ValueError(f"blocks.{name} must be a mapping of parameters and `layers`")
        if written is not None and not isinstance(written, Mapping):
            value = context.evaluate(written)
            given = value if isinstance(value, Mapping) else {"channels": value}
            written = {key: Computed(entry) for key, entry in given.items()}
        arguments = {**(written or {}), **extra}
        defaults = {key: value for key, value in block.items() if key != "layers"}
        check_names(f"the block {name}", arguments, defaults)
        scope = Scope(caller.budget, caller.network, blocks=(*caller.blocks, name))
        if "in_size" not in caller.network:
            shortest = min(context.input.size or (), default=None)
            scope.own["in_size"] = Binding(Computed(shortest), scope, width)
        scope.own.update({key: Binding(value, scope, width) for key, value in defaults.items()})
        scope.own.update({key: Binding(value, caller, width) for key, value in arguments.items()})
        inside = replace(context, path=f"{context.path} > blocks.{name}.layers", scope=scope)
        return inside.build(block["layers"])


def _structure(name: str, written: Any, extra: Mapping[str, Any], context: Context) -> Built:
    """Build a step that takes steps, which get to it unevaluated."""
    _, *parameters = inspect.signature(STRUCTURES[name]).parameters.values()
    names = [parameter.name for parameter in parameters]
    # A mapping holds the arguments by name only if it uses one of their names. Any other is a
    # step, as in `residual: {linear: 8}`, and so the first argument.
    is_by_name = isinstance(written, Mapping) and any(key in names for key in written)
    is_by_name &= name != "heads"  # whose keys are the user's
    if written is not None and not is_by_name:
        if not names:
            raise ValueError(f"{name} takes no argument, got {written!r}")
        written = {names[0]: written}
    arguments = {**(written or {}), **extra}
    check_names(name, arguments, names)
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise ValueError(f"{name} needs the argument {parameter.name!r}")
    return STRUCTURES[name](context.child(name), **arguments)


def _each_arguments(each: Any, context: Context) -> list[dict[str, Any]]:
    """Zip the lists of an `each` into one mapping of arguments for each repetition."""
    if not isinstance(each, Mapping) or not each:
        raise TypeError(f"each must map arguments to lists of values, got {each!r}")
    columns = {}
    for key, written in each.items():
        if isinstance(written, list | tuple):
            columns[key] = list(written)
        elif isinstance(values := context.evaluate(written), list):
            columns[key] = [Computed(value) for value in values]
        else:
            raise TypeError(f"each.{key} must be a list, got {values!r}")
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the lists of `each` must have the same length, got {lengths}")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _check_key(name: Any, sequence: nn.Sequential) -> None:
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        raise ValueError(f"a name is made of letters, digits and _, from a letter on; got {name!r}")
    if name in dict(sequence.named_children()):
        raise ValueError(f"duplicate name {name!r}")
    if hasattr(sequence, name):
        raise ValueError(f"the name {name!r} is taken by an attribute of torch modules")


def _explain_keys(keys: list[Any], layers: list[str]) -> str:
    """The error message for a step with several keys, or none, where one layer should be."""
    strays = [key for key in keys if key not in layers and not str(key).startswith("$")]
    message = f"a step names one layer or block, got {keys}"
    if strays and len(strays) < len(keys):
        return f"{message}: {unknown('key', strays[0], MODIFIERS)} (arguments go under the layer)"
    return message
