"""Running a trained network in less time and memory."""

import copy
from functools import partial
from typing import Any

import torch
from torch.nn import Module, ModuleList

from sparselight.ops import SparseTensor
from sparselight.ops.common.tracers import is_exporting
from sparselight.ops.core.sites import Sites
from sparselight.ops.core.tensor import on_sites, sites_of, unpack
from sparselight.ops.runtime.dispatch import eager

from .. import nn
from ..nn.execution.folding import FoldingLowering
from ..nn.execution.running import is_watched, run_steps
from ..nn.execution.steps import (
    AddValues,
    CallModule,
    Convolve,
    JoinValues,
    Keep,
    Normalize,
    Stack,
    Step,
)
from ..nn.heads import head_path
from ..nn.pooling import Pool
from ..nn.torch_modules import is_foreign
from ..utils.errors import ConfigError
from ..utils.spelling import unknown
from .chains import RunChain, chain_length
from .int8 import check_for_int8, quantize_steps

PRECISIONS = ("float32", "int8")


def optimize_for_inference(model: Module, *, precision: str = "float32") -> Module:
    """Make a copy of a model that gives `model.eval()`'s outputs in less time and memory.

    Batch norms are folded into the convolutions and linear layers before them, which changes the
    rounding. Residual sums and activations are done as a convolution writes its rows. Values and
    kernel maps are freed after their last use, unless `plan` has prepared the input. A module or
    subclass of your own, or a layer with a forward hook, runs as it is, with its input and its
    children left alone.

    Args:
        model: any module. It is not changed.
        precision: `"float32"` keeps the model's own type. With `"int8"`, a float32 model's wide
            convolutions multiply bytes, on the CPU. That is faster, needs no calibration data, and
            moves the outputs by a few percent of their size. The stem and the head stay in float32.

    Returns:
        A module that takes and gives what `model` does under `torch.no_grad`. It cannot be trained,
        and its state has other keys. Edit the model, and add any hooks, before this call.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> model = sl.nn.Sequential(sl.nn.SubmanifoldConv(3, 8, dim=2), sl.nn.BatchNormReLU(8))
    >>> fast = sl.optimize_for_inference(model)
    >>> torch.allclose(fast(x).features, model.eval()(x).features, atol=1e-6)
    True
    """
    if checked_precision(precision) == "int8":
        check_for_int8(model)
    with torch.inference_mode(False):
        model = copy.deepcopy(model).eval()
        lowering = FoldingLowering()
        lowering.add(model)
        if precision == "int8":
            head = model.get_submodule(head_path(model) or "")
            quantize_steps(lowering.steps, lowering.steps_of(head))
    optimized = _Optimized(lowering.steps).requires_grad_(False).eval()
    vars(optimized).update(classes=getattr(model, "classes", None))
    return optimized


def checked_precision(precision: str, device: torch.device | str = "cpu") -> str:
    """Refuse a precision that is unknown, or that this device lacks."""
    if precision not in PRECISIONS:
        raise ConfigError(unknown("precision", precision, PRECISIONS))
    if precision == "int8" and torch.device(device).type != "cpu":
        raise ConfigError(f"precision=int8 runs on the CPU, not on {device}")
    return precision


class _Optimized(Module):
    """Runs a fixed list of steps. Its children are their layers, in order."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__()
        self.layers = ModuleList()
        for step in steps:
            if isinstance(step, Convolve) and step.before:
                self.layers.append(step.before.layer)
            if step.layer is not None and not isinstance(step, AddValues | JoinValues):
                self.layers.append(step.layer)
        # A tensor's parent, its link to finer sites, is read only by upsampling layers, and
        # possibly by a user's own. Without any, the finer sites of all but the output can be freed.
        has_readers = any(map(_may_read_parents, self.layers.modules()))
        forgetting = set() if has_readers else set(steps[: _last_dense_step(steps)])
        length = chain_length(steps)
        self._steps = _freeing(steps[length:], forgetting)
        if length:
            self._steps.insert(0, RunChain(steps[:length], _freeing(steps[:length], forgetting)))
        self._last = steps[-1] if steps[length:] else None

    @eager
    @torch.no_grad()
    def forward(self, x: Any, **for_last: Any) -> Any:
        steps = self._steps_with(for_last) if for_last else self._steps
        if isinstance(x, SparseTensor) and sites_of(x).is_planned:
            # The caller wants the maps kept, so that the next call builds none.
            steps = [step for step in steps if type(step) is not _ForgetCoarser]
        elif isinstance(x, SparseTensor) and not (for_last or is_exporting()):
            # Kernel maps are cached on the sites. Use new ones, which the caller cannot keep alive.
            features, sites, parent = unpack(x)
            x = on_sites(features, Sites(sites.indexed, sites.grid), parent)
        stack = [x]
        del x
        run_steps(steps, stack, is_watched())
        return stack[0]

    def _steps_with(self, options: dict[str, Any]) -> list[Step]:
        """The steps, with keyword arguments for the last one's layer."""
        if not isinstance(self._last, CallModule | Convolve):
            raise TypeError(f"the model's last layer takes no argument {min(options)!r}")
        return [_WithOptions(s, options) if s is self._last else s for s in self._steps]


def _last_dense_step(steps: list[Step]) -> int:
    """The index of the last step that leaves one dense value and no other; 0 if there is none.

    No sites from before it can reach the output, whose caller may want to upsample it.
    """
    last, values = 0, 1
    for index, step in enumerate(steps):
        merge = step.add if isinstance(step, Normalize | Convolve) else step
        values += isinstance(step, Keep) - (
            merge.count - 1 if isinstance(merge, AddValues | JoinValues) else 0
        )
        if values == 1 and getattr(step.layer, "gives", None) in ("vector", "grid"):
            last = index
    return last


def _freeing(steps: list[Step], forgetting: set[Step]) -> list[Step]:
    """The steps, with others that free sites and maps after their last use.

    A downsampling frees its finer sites only if it is among `forgetting`.
    """
    result: list[Step] = []
    for step in steps:
        result.append(step)
        if isinstance(step.layer, nn.ConvTranspose | nn.Unpool):
            result.append(_ForgetCoarser())
        elif isinstance(step.layer, nn.Conv | Pool) and step in forgetting:
            result.append(_ForgetFiner())
    return result


class _WithOptions(Step):
    def __init__(self, step: Step, options: dict[str, Any]) -> None:
        self.layer, self._step = step.layer, copy.copy(step)
        self._step.layer = partial(step.layer, **options)

    def run_layers(self, stack: Stack) -> None:
        self._step.run_layers(stack)


class _ForgetCoarser(Step):
    """After an upsampling: let the coarser sites, and their maps, go with their last tensor."""

    def run_layers(self, stack: Stack) -> None:
        if isinstance(stack[-1], SparseTensor):
            sites_of(stack[-1]).forget_derived()


class _ForgetFiner(Step):
    """After a downsampling that nothing will undo: likewise for the finer sites."""

    def run_layers(self, stack: Stack) -> None:
        if isinstance(stack[-1], SparseTensor):
            features, sites, _ = unpack(stack[-1])
            stack[-1] = on_sites(features, sites, None)


def _may_read_parents(module: Module) -> bool:
    return isinstance(module, nn.ConvTranspose | nn.Unpool) or is_foreign(module)
