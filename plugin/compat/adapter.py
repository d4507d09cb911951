"""A model for another library as one of our networks."""

import contextlib
import functools
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sparselight import scn
from sparselight.ops import SparseTensor, per_axis

from ..utils.randomness import OwnGenerator
from ..utils.signatures import accepted
from .exchange import Exchange, map_names
from .importing import LIBRARIES, install_where_free
from .weights import load_weights

_TRIAL_SAMPLES = 2
_TRIAL_SIDE = 6  # of a block of sites, along at most three axes


class Adapter(nn.Module):
    """Runs a model that was written for spconv, MinkowskiEngine or SparseConvNet on our tensors.

    It takes a `sl.SparseTensor`. It gives one on the same sites if the model has a result for each,
    a dense row for each sample if it has those, and otherwise a sparse tensor on the model's own
    coarser grid. To learn which, and the width, the constructor tries the model on a small input.

    Args:
        model: the model, or the dotted name of its class or of a function that makes it. A name
            is imported after `install()`.
        arguments: keyword arguments for that class or function. Where it has them, `in_channels`,
            `out_channels` or `num_classes`, and `D` or `dimension` are filled in.
        inputs: the arguments of the model's call, as nested lists and mappings of the names
            that the manual lists. By default `[tensor]`, the library's own sparse tensor,
            or `[[coords, features]]` for a model that starts with `scn.InputLayer`.
        output: the key or index of the wanted part of the model's result, or a list of nested ones.
        in_channels: the input's width.
        dim: the number of spatial axes.
        num_classes: the width that the task wants.
        spatial_size: the size of the input's grid, if it is bounded.
        grid_size: the size of the model's grid, as one number or one for each axis. By default it
            is that of the input, or large enough for an unbounded one.
        alignment: spconv and SparseConvNet have no negative positions, so each unbounded sample is
            moved next to the origin by a multiple of this. Make it a multiple of the model's
            greatest stride.
        repeatable: give each call in evaluation the same random numbers on the CPU, for a model
            that draws some even then.
        optional_weights: dotted names of the model's parts that `load_weights` may find only in the
            model or only in the file, such as the decoder of a pretrained encoder.

    Attributes:
        model: the model, whose state has the other library's keys.
        out_channels: the output's width.

    >>> import sparselight as sl, sparselight.compat.minkowski as ME
    >>> model = ME.MinkowskiConvolution(1, 8, kernel_size=3, dimension=2)
    >>> x = sl.SparseTensor.from_dense(torch.eye(3)[None, None])
    >>> Adapter(model, in_channels=1, dim=2)(x).features.shape
    torch.Size([3, 8])
    """

    takes = ("sparse",)
    _is_adapter = True  # for `is_adapter`, whose callers lie below this package

    def __init__(
        self,
        model: nn.Module | str,
        arguments: Mapping[str, Any] | None = None,
        *,
        inputs: Sequence[Any] | None = None,
        output: Any = None,
        in_channels: int,
        dim: int,
        num_classes: int | None = None,
        spatial_size: Any = None,
        grid_size: Any = None,
        alignment: int = 64,
        repeatable: bool = False,
        optional_weights: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if isinstance(model, str):
            classes = {"out_channels": num_classes, "num_classes": num_classes}
            known = {"in_channels": in_channels, "D": dim, "dimension": dim}
            model = _built(model, arguments or {}, known | (classes if num_classes else {}))
        elif not isinstance(model, nn.Module):
            raise TypeError(f"model must name a class, as in models.MinkUNet14; got {model!r}")
        elif arguments:
            raise ValueError("arguments are for a model that is given by name")
        self.model = model
        self._library = _library_of(model)
        if inputs is None:
            takes_points = any(isinstance(part, scn.InputLayer) for part in model.modules())
            inputs = [["coords", "features"]] if takes_points else ["tensor"]
        elif not isinstance(inputs, list | tuple):
            raise TypeError(f"inputs must be the list of the model's arguments, got {inputs!r}")
        self._inputs = map_names(inputs, str)
        self._output = [] if output is None else output if isinstance(output, list) else [output]
        self._size = None if grid_size is None else per_axis("grid_size", grid_size, dim)
        (self._alignment,) = per_axis("alignment", alignment, 1)
        self._repeatable = repeatable
        is_one = isinstance(optional_weights, str)
        self._optional_weights = [str(optional_weights)] if is_one else list(optional_weights)

        size = None if spatial_size is None else per_axis("spatial_size", spatial_size, dim)
        trial = self._try(in_channels, dim, self._size or size)
        if isinstance(trial, SparseTensor):
            self.gives, self._row_shape = "sparse", trial.features.shape[1:]
        else:
            self.gives, self._row_shape = "vector" if trial.dim() == 2 else "grid", trial.shape[1:]
        self.out_channels = self._row_shape[0]

    def forward(self, x: SparseTensor) -> SparseTensor | Tensor:
        if not isinstance(x, SparseTensor):
            raise TypeError(f"expected a sparselight.SparseTensor, got {type(x).__name__}")
        if len(x.coords) == 0:  # few models can do without a site
            rows = x.features.new_zeros(x.batch_size * (self.gives != "sparse"), *self._row_shape)
            return x.with_features(rows) if self.gives == "sparse" else rows
        is_fixed = self._repeatable and not self.training
        with OwnGenerator() if is_fixed else contextlib.nullcontext():
            batch, result = self._run(x)
        return batch.returned(result, per_site=self.gives == "sparse")

    def load_weights(self, path: str | Path, *, trust: bool = False) -> list[str]:
        """Load a checkpoint that was saved with the other library.

        The model's state may lie under any prefix or inside any mapping, as with `module.` or
        `state_dict`. Each of its keys must be there, apart from `optional_weights`.

        Args:
            path: a file of `torch.save`, or a safetensors file.
            trust: also load a file that holds other objects than tensors, which can run code.

        Returns:
            The keys that were left as they were: optional ones that the file lacks, and those
            whose size differs, as a new head's does.
        """
        return load_weights(self.model, Path(path), trust, self._optional_weights)

    def windows(self, dim: int) -> None:
        """Tell the builder that the output's size and stride are unknown.

        Args:
            dim: the number of spatial axes.
        """

    def _run(self, x: SparseTensor) -> tuple[Exchange, Any]:
        batch = Exchange(x, self._library, self._size, self._alignment)
        result = self.model(*batch.filled(self._inputs))
        return batch, functools.reduce(_part_of, self._output, result)

    def _try(
        self, in_channels: int, dim: int, size: tuple[int, ...] | None
    ) -> SparseTensor | Tensor:
        """The result for a small input, which leaves the model and the random numbers alone."""
        sides = [_TRIAL_SIDE if axis < 3 else 1 for axis in range(dim)]
        sides = list(map(min, sides, size or sides))
        coords = torch.cartesian_prod(*map(torch.arange, [_TRIAL_SAMPLES, *sides]))
        like = next(self.model.parameters(), torch.empty(0))
        x = SparseTensor(like.new_ones(len(coords), in_channels), coords.to(like.device), size)
        modes = {part: part.training for part in self.model.modules()}
        try:
            with torch.no_grad(), OwnGenerator():
                self.model.eval()
                batch, result = self._run(x)
        except Exception as error:
            raise ValueError(
                f"{type(self.model).__name__} fails when it is called with inputs={self._inputs} "
                f"of {in_channels} channels and {dim} axes: {type(error).__name__}: {error}"
            ) from error
        finally:
            for part, mode in modes.items():
                part.training = mode
        per_site = isinstance(result, Tensor) and result.shape[:1] == coords.shape[:1]
        return batch.returned(result, per_site)


def _built(name: str, arguments: Mapping[str, Any], known: dict[str, Any]) -> nn.Module:
    install_where_free()
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import the model {name!r}: {error}") from error
    try:
        model = factory(**accepted(factory, **known) | dict(arguments))
    except TypeError as error:
        raise ValueError(f"cannot make {name}: {error}; check its arguments") from error
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name} must give a torch.nn.Module, got {type(model).__name__}")
    return model


def _library_of(model: nn.Module) -> str:
    """The library whose stand-in the model's layers come from."""
    homes = {base.__module__ for part in model.modules() for base in type(part).__mro__}
    found = [
        name
        for name, library in LIBRARIES.items()
        if any(home.startswith(f"{library.stand_in}.") for home in homes)
    ]
    if len(found) != 1:
        raise ValueError(
            f"{type(model).__name__} must have the layers of one stand-in, but has those of "
            f"{' and '.join(found) or 'none'}; call sparselight.compat.install() before its import"
        )
    return found[0]


def _part_of(result: Any, key: Any) -> Any:
    if isinstance(result, Mapping | list | tuple):
        keys = list(result if isinstance(result, Mapping) else range(-len(result), len(result)))
        if key in keys:
            return result[key]
        has = keys if isinstance(result, Mapping) else f"{len(result)} entries"
        raise ValueError(f"output names {key!r}, but the model's result has {has}")
    raise ValueError(f"output names {key!r}, but the model gave a {type(result).__name__}")
