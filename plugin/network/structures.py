"""Steps that take other steps as their arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sparselight.ops.common.geometry import format_size, whole_number

from .. import nn
from .context import Built, Context, TensorInfo


def sequential(context: Context, layers: Any) -> Built:
    """Run a list of steps in a row. Unlike a bare list, it can take `repeat` and the like."""
    return context.build(layers)


def residual(context: Context, layers: Any, shortcut: Any = None) -> Built:
    """Add the output of `layers` to their input, through a linear layer if the widths differ.
    Strided layers need a `shortcut` that takes the input to the same sites.
    """
    body = context.build(layers)
    if shortcut is None:
        module, info = None, context.input
    else:
        module, info = context.child("shortcut").build(shortcut)
    _check_alike([info, body.output], "; give `residual` a `shortcut` that matches its layers")
    if info.channels != body.output.channels:
        projection = context.child("shortcut", info).build(
            {"linear": {"out_channels": body.output.channels, "bias": False}}
        )
        module = projection.module if module is None else nn.Sequential(module, projection.module)
    return Built(nn.Residual(body.module, module), body.output)


def concat(context: Context, branches: Any) -> Built:
    """Run each branch on the same input, and join their channels."""
    modules, infos = zip(*_branches(context, branches), strict=True)
    return Built(nn.Concat(*modules), _joined(infos))


def add(context: Context, branches: Any = None) -> Built:
    """Add the outputs of `branches`; without any, add the list that arrives."""
    if branches is None:
        return Built(nn.Add(), _added(_members(context)))
    modules, infos = zip(*_branches(context, branches), strict=True)
    return Built(nn.Sum(*modules), _added(infos))


def branches(context: Context, branches: Any) -> Built:
    """Run each branch on the same input, and give the list of their outputs."""
    modules, infos = zip(*_branches(context, branches), strict=True)
    return Built(nn.Branches(*modules), replace(context.input, kind="list", branches=infos))


def heads(context: Context, named: Any) -> Built:
    """Run the steps of each name on the same input, and give a mapping. It must be the last step.
    Inside each head, `$num_classes` is that head's width.
    """
    steps, context = context.resolve_step(named)
    if not isinstance(steps, Mapping) or not steps:
        raise ValueError(f"heads gives each name its steps, as in {{kind: [...]}}; got {steps!r}")
    modules = {}
    for name, step in steps.items():
        if not isinstance(name, str) or not name.isidentifier() or hasattr(nn.Heads, name):
            raise ValueError(f"{name!r} cannot be the name of a head; choose another")
        own = context.child(name)
        if name in context.head_widths:
            scope = own.scope.with_network_value("num_classes", context.head_widths[name])
            own = replace(own, scope=scope)
        modules[name] = own.build(step).module
    return Built(nn.Heads(modules), replace(context.input, kind="mapping", windows=None))


def join(context: Context) -> Built:
    """Join the channels of the list that arrives."""
    return Built(nn.Join(), _joined(_members(context)))


def union(context: Context) -> Built:
    """Put each tensor of the list that arrives onto the sites of them all."""
    _check_alike(_members(context))
    return Built(nn.Union(), context.input)


def on_features(context: Context, layers: Any) -> Built:
    """Apply steps, or any torch module, to the `[sites, channels]` matrix."""
    module, info = replace(context, input=replace(context.input, kind="vector")).build(layers)
    return Built(nn.OnFeatures(module), replace(context.input, channels=info.channels))


def unet(
    context: Context,
    channels: Any,
    encode: Any,
    down: Any,
    up: Any,
    decode: Any = None,
    skip: Any = None,
    merge: Any = "join",
) -> Built:
    """Make a U-Net with a level for each of `channels`. In its steps, `$channels` is the width to
    produce: the coarser level's in `down`, the finer one's in `up`, and otherwise the level's own.
    `$unet_level` counts that level from 0. `skip` is applied to the skip connections, and `merge`
    is `join` or `add`.
    """
    widths = context.evaluate(channels)
    if not isinstance(widths, list) or not widths:
        raise ValueError(f"unet's channels must list a width for each level, got {widths!r}")
    steps = {"encode": encode, "down": down, "up": up, "decode": decode, "skip": skip}
    parts: dict[str, list[Any]] = {role: [] for role in steps}

    def build(role: str, level: int, info: TensorInfo) -> TensorInfo:
        scope = context.scope.with_value("channels", whole_number("channels", widths[level]))
        scope = scope.with_value("unet_level", level)
        built = replace(context.child(role, info), scope=scope).build(steps[role])
        parts[role].append(built.module)
        return built.output

    skips = [build("encode", 0, context.input)]
    for level in range(1, len(widths)):
        coarser = build("down", level, skips[-1])
        skips.append(build("encode", level, coarser))
    info, merge = skips.pop(), context.evaluate(merge)
    for level in reversed(range(len(skips))):
        upsampled = build("up", level, info)
        merged = [build("skip", level, skips[level]), upsampled]
        info = build("decode", level, _added(merged) if merge == "add" else _joined(merged))
    ups, decoders, on_skips = (parts[role][::-1] for role in ("up", "decode", "skip"))
    more = {"skip": None if skip is None else on_skips, "merge": merge}
    module = nn.UNet(parts["encode"], parts["down"], ups, decoders, **more)
    return Built(module, info)


def vae(context: Context, latent: Any, encode: Any, channels: Any, grow: Any) -> Built:
    """Make a variational autoencoder, as a network's whole `layers`. `grow` doubles the grid for
    each of `channels` after the first, and a learned gate prunes each level.
    """
    latent, widths = context.evaluate(latent), context.evaluate(channels)
    size = context.input.size
    if not isinstance(widths, list) or len(widths) < 2:
        raise ValueError(
            f"vae's channels must list the first grid's width and each level's, got {widths!r}"
        )
    factor = 2 ** (len(widths) - 1)
    if not size or any(side % factor for side in size):
        raise ValueError(f"this vae needs a grid whose sides are multiples of {factor}, got {size}")
    encoder, code = context.child("encode").build(
        [encode, {"linear": 2 * whole_number("latent", latent)}]
    )
    if code.kind != "vector":
        raise ValueError("vae's encode must end with flatten or a global pool")
    first = [side // factor for side in size]
    steps = [{"linear": widths[0] * math.prod(first)}, "relu", {"unflatten": first}]
    seed, info = replace(context, input=replace(code, channels=latent)).build(steps)
    info = replace(info, kind="sparse")
    levels, level_widths = [], []
    for width in widths[1:]:
        wanted = tuple(2 * side for side in info.size or ())
        scope = context.scope.with_value("channels", width)
        level, info = replace(context.child("grow", info), scope=scope).build(grow)
        if info.size != wanted:
            raise ValueError(f"vae's grow must double the size to {wanted}, but gives {info.size}")
        levels.append(level)
        level_widths.append(info.channels)
    module = nn.VAE(encoder, seed, levels, level_widths, latent, context.input.channels)
    return Built(module, context.input)


STRUCTURES: dict[str, Callable[..., Built]] = {
    structure.__name__: structure
    for structure in (
        sequential,
        residual,
        concat,
        add,
        branches,
        heads,
        join,
        union,
        on_features,
        unet,
        vae,
    )
}


def _branches(context: Context, written: Any) -> list[Built]:
    steps, context = context.resolve_step(written)
    if not isinstance(steps, list | tuple) or not steps:
        raise ValueError(f"expected a list of branches, got {steps!r}")
    return [context.child(index).build(step) for index, step in enumerate(steps)]


def _members(context: Context) -> tuple[TensorInfo, ...]:
    """What is known of each tensor in the list that arrives."""
    if context.input.kind != "list":
        raise ValueError("this step takes the list that `branches` gives, but here is one value")
    return context.input.branches


def _added(infos: Sequence[TensorInfo]) -> TensorInfo:
    _check_alike(infos)
    widths = [info.channels for info in infos]
    if len(set(widths)) > 1:
        raise ValueError(f"branches to add must have the same width, got {widths}")
    return infos[0]


def _joined(infos: Sequence[TensorInfo]) -> TensorInfo:
    _check_alike(infos)
    return replace(infos[0], channels=sum(info.channels for info in infos))


def _check_alike(infos: Sequence[TensorInfo], advice: str = "") -> None:
    """Raise unless the branches agree in kind, stride and size, as far as those are known."""
    kinds = {info.kind for info in infos} - {None}
    if len(kinds) > 1:
        raise ValueError(f"the branches give different kinds of value: {sorted(map(str, kinds))}")
    for what in ("stride", "size"):
        known = [value for info in infos if (value := getattr(info, what)) is not None]
        if len(set(known)) > 1:
            listed = " and ".join(map(format_size, known))
            raise ValueError(f"the branches have different {what}s, {listed}{advice}")
