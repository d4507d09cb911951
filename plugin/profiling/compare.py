"""Checking every compiled operator against the reference backend while a model runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sparselight.ops.common.precision import TOLERANCES, uses_tf32
from sparselight.ops.runtime.dispatch import OperatorCall, Proceed, observing

from .tracking import Tracker, tensors_in


class BackendMismatch(RuntimeError):
    """A compiled operator and its reference disagree. `compare_backends` raises it.

    The message names the operator and the layer, and gives the two shapes or the first values that
    differ.
    """


@contextmanager
def compare_backends() -> Iterator[None]:
    """Check each compiled operator that runs inside the `with` block against the reference backend.

    Outputs are compared at once, and gradients when `backward` reaches them. The tolerance is a
    share of the largest magnitude that depends on the dtype: 1e-4 for float32. NaN is a
    disagreement, even on both sides. The model goes on with the compiled results.

    Raises:
        BackendMismatch: at the first disagreement, with the layer's name.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> with sl.compare_backends():
    ...     sl.nn.SubmanifoldConv(3, 4, dim=2)(x).features.sum().backward()
    """
    with _Comparer().watching():
        yield


class _Comparer(Tracker):
    def observe(self, call: OperatorCall, proceed: Proceed) -> Any:
        if call.backend == "reference" or not call.tensors:
            return proceed(call.tensors)
        # A hook on an input would get the gradient of all its uses; on a view, only this one's.
        views = tuple(
            t.view_as(t) if t is not None and t.requires_grad else t for t in call.tensors
        )
        output = proceed(views)
        _Comparison(call, f"{call.operator} in {self.layer or 'a direct call'}", views, output)
        return output


class _Comparison:
    """Checks one call now, and its gradients when they come."""

    def __init__(self, call: OperatorCall, where: str, views: Sequence[Any], output: Any) -> None:
        self.where, self.backend = where, call.backend
        self.tolerance = max(TOLERANCES.get(t.dtype, 0.0) for t in tensors_in(call.tensors))
        if call.operator == "convolution" and output.is_cuda and uses_tf32(output.dtype):
            self.tolerance = TOLERANCES[torch.float16]
        self.inputs = [
            t if t is None else t.detach().clone().requires_grad_(t.requires_grad)
            for t in call.tensors
        ]

        def reference(inputs: Sequence[Tensor | None]) -> list[Tensor]:
            with observing(None):
                return list(tensors_in(call.compute("reference", *inputs)))

        def nudged(index: int) -> Tensor:
            return reference([self._nudge(tensor) for tensor in self.inputs])[index]

        self.expected = reference(self.inputs)
        for index, actual in enumerate(tensors_in(output)):
            self._check("output", actual, self.expected[index], partial(nudged, index))
        if isinstance(output, Tensor) and output.requires_grad:
            output.register_hook(self._keep_upstream)
            for index, view in enumerate(views):
                if view is not None and view.requires_grad:
                    view.register_hook(partial(self._check_grad, index))

    def _keep_upstream(self, grad: Tensor) -> None:
        self.upstream = grad

    def _check_grad(self, index: int, actual: Tensor) -> None:
        def reference(upstream: Any) -> Tensor:
            wanted: Any = self.inputs[index]
            return torch.autograd.grad(self.expected, [wanted], upstream, retain_graph=True)[0]

        what = f"gradient of the {('input', 'weight', 'bias')[index]}"
        self._check(
            what, actual, reference(self.upstream), lambda: reference(self._nudge(self.upstream))
        )

    def _nudge(self, tensor: Tensor | None) -> Tensor | None:
        """Add relative noise, of the tolerance's size, to a floating-point tensor."""
        if tensor is None or not tensor.is_floating_point():
            return tensor
        noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
        return tensor.detach() * (1 + self.tolerance * noise.double()).to(tensor)

    def _check(
        self, what: str, actual: Tensor, expected: Tensor, nudged: Callable[[], Tensor]
    ) -> None:
        """Raise if the two differ. `nudged` computes `expected` again from nudged inputs."""
        problem = (
            f"{self.where}: the {what} differs between the {self.backend} and reference backends"
        )
        if actual.shape != expected.shape:
            raise BackendMismatch(
                f"{problem}: shape {list(actual.shape)}, not {list(expected.shape)}"
            )
        actual, expected = actual.detach(), expected.detach()
        wrong = actual != expected
        if wrong.any() and actual.is_floating_point():
            error = (actual - expected).abs()
            allowed = self.tolerance * _largest(expected)
            if (wrong & ~(error <= allowed)).any():
                # Where large terms cancel, rounding errors are large against the result. Also allow
                # as much as the reference moves when its inputs are nudged by the tolerance.
                allowed += _largest(nudged().detach() - expected)
            wrong &= ~(error <= allowed)
        if wrong.any():
            at = tuple(wrong.nonzero()[0].tolist())
            raise BackendMismatch(
                f"{problem}, first at {list(at)}: {actual[at].item():.7g} against "
                f"{expected[at].item():.7g}"
            )


def _largest(values: Tensor) -> float:
    return float(values.abs().nan_to_num(0, 0).max())
