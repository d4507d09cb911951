"""The losses that a config can name, and the weighted list of them that a task minimises."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight.datamodules.core.targets import IGNORED

from ..utils.constants import constant_like
from ..utils.errors import ConfigError, checking
from ..utils.registry import F, Registry
from ..utils.signatures import accepted
from .specs import build, listed, names_code, parse

LOSSES = Registry("loss", "sparselight.losses")


def register_loss(name: str) -> Callable[[F], F]:
    """Name a loss for `task.loss`: a function `(outputs, targets) -> mean`, or a class of such.

    It gets the rows that have a target: logits `[n, classes]` with classes `[n]`, or standardised
    outputs and targets `[n, width]`. A class gets the task's `class_weights` and `label_smoothing`
    if its constructor names them.

    Args:
        name: its `type` in configs.
    """
    return LOSSES.register(name)


class Loss(nn.Module):
    """A loss that passes over missing targets by itself, and says what its mean is taken over."""

    for_classes: ClassVar[bool | None] = None

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The sum, and the count that divides it."""
        raise NotImplementedError


class _ClassLoss(Loss):
    for_classes = True

    def __init__(self, class_weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.class_weights = class_weights

    def weights(self, logits: Tensor) -> Tensor:
        """`[classes]`."""
        if self.class_weights is None:
            return logits.new_ones(logits.shape[1])
        if len(self.class_weights) != logits.shape[1]:
            count = len(self.class_weights)
            raise ValueError(f"there are {count} class_weights, but {logits.shape[1]} logits")
        return constant_like(logits, self.class_weights)


@register_loss("cross_entropy")
class CrossEntropy(_ClassLoss):
    """Torch's. With class weights, the mean is over the weights and not over the rows."""

    def __init__(
        self, class_weights: Sequence[float] | None = None, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(class_weights)
        self.label_smoothing = label_smoothing

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        weights = None if self.class_weights is None else self.weights(outputs)
        total = functional.cross_entropy(
            outputs,
            targets,
            weights,
            ignore_index=IGNORED,
            reduction="sum",
            label_smoothing=self.label_smoothing,
        )
        counted = targets != IGNORED
        return total, counted.sum() if weights is None else (weights[targets] * counted).sum()


@register_loss("focal")
class Focal(_ClassLoss):
    """Cross-entropy times `(1 - p) ** gamma`, where p is the probability of the right class."""

    def __init__(self, gamma: float = 2.0, class_weights: Sequence[float] | None = None) -> None:
        super().__init__(class_weights)
        if gamma < 0:
            raise ValueError(f"gamma cannot be negative, got {gamma}")
        self.gamma = gamma

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        surprise = functional.cross_entropy(
            outputs, targets, ignore_index=IGNORED, reduction="none"
        )
        # At exactly 0, the gradient of a power below 1 would be infinite.
        doubt = (-torch.expm1(-surprise)).clamp(min=1e-12)
        weights = self.weights(outputs)[targets] * (targets != IGNORED)
        return (weights * doubt**self.gamma * surprise).sum(), weights.sum()


class _OverlapLoss(_ClassLoss):
    """A mean over the classes that are present in the batch."""

    def by_class(self, shares: Tensor, truth: Tensor) -> Tensor:
        """`[classes]`, from probabilities and from one-hot targets, `[n, classes]` each."""
        raise NotImplementedError

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        counted = targets != IGNORED
        # Along the first axis, a CPU takes the softmax of a few classes several times as fast.
        shares = outputs[counted].T.softmax(0).T
        truth = functional.one_hot(targets[counted], outputs.shape[1]).to(shares)
        weights = self.weights(outputs) * truth.any(0)
        mean = (self.by_class(shares, truth) * weights).sum() / weights.sum().clamp(min=1e-12)
        return mean * len(shares), counted.sum()


@register_loss("dice")
class Dice(_OverlapLoss):
    """`1 - (2 * overlap + smooth) / (predicted + true + smooth)`, in soft counts."""

    def __init__(self, smooth: float = 1.0, class_weights: Sequence[float] | None = None) -> None:
        super().__init__(class_weights)
        self.smooth = smooth

    def by_class(self, shares: Tensor, truth: Tensor) -> Tensor:
        sizes = shares.sum(0) + truth.sum(0) + self.smooth
        return 1 - (2 * (shares * truth).sum(0) + self.smooth) / sizes.clamp(min=1e-12)


@register_loss("lovasz")
class Lovasz(_OverlapLoss):
    """Lovász-softmax: the convex surrogate of 1 - IoU, which it equals for sure predictions."""

    def by_class(self, shares: Tensor, truth: Tensor) -> Tensor:
        errors = (truth - shares).abs().T
        # Floats of one sign are in the order of their bits, and a CPU sorts a row of integers
        # three times as fast.
        bits = errors.detach().float().view(torch.int32)
        order = torch.stack([(-row).argsort(stable=True) for row in bits])
        errors, truth = errors.gather(1, order), truth.T.gather(1, order)
        # What 1 - IoU would be if the largest so many errors were the mistakes.
        present = truth.sum(1, keepdim=True)
        iou = (present - truth.cumsum(1)) / (present + (1 - truth).cumsum(1))
        steps = torch.diff(1 - iou, dim=1, prepend=iou.new_zeros(len(iou), 1))
        return (errors * steps).sum(1)


class _DistanceLoss(Loss):
    """A mean over the values that are not missing."""

    for_classes = False

    def cost(self, differences: Tensor) -> Tensor:
        raise NotImplementedError

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = ~targets.isnan()
        return self.cost((outputs - targets.nan_to_num()) * known).sum(), known.sum()


@register_loss("l1")
class L1(_DistanceLoss):
    """The absolute error."""

    def cost(self, differences: Tensor) -> Tensor:
        return differences.abs()


@register_loss("l2")
class L2(_DistanceLoss):
    """The squared error."""

    def cost(self, differences: Tensor) -> Tensor:
        return differences.square()


@register_loss("huber")
class Huber(_DistanceLoss):
    """Half the squared error up to `delta`, and a straight line from there."""

    def __init__(self, delta: float = 1.0) -> None:
        super().__init__()
        if not delta > 0:
            raise ValueError(f"delta must be above 0, got {delta}")
        self.delta = delta

    def cost(self, differences: Tensor) -> Tensor:
        zeros = torch.zeros_like(differences)
        return functional.huber_loss(differences, zeros, reduction="none", delta=self.delta)


@register_loss("root_distance")
class RootDistance(Loss):
    """The square root of `softening` plus the distance between a row of outputs and its targets.

    It rewards being exactly right more than being less wrong. So a point between two objects
    learns to choose one centre, and not the middle.
    """

    for_classes = False

    def __init__(self, softening: float = 0.1) -> None:
        super().__init__()
        if not softening > 0:
            raise ValueError(f"softening must be above 0, got {softening}")
        self.softening = softening

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = ~targets.isnan()
        distances = ((outputs - targets.nan_to_num()) * known).norm(dim=1)
        counted = known.any(1)
        return ((distances + self.softening).sqrt() * counted).sum(), counted.sum()


class _UsersLoss(Loss):
    """Gives a function of outputs and targets only what has a target."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def total(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not targets.is_floating_point():
            counted = targets != IGNORED
        elif outputs.shape == targets.shape:
            # A row may lack some of its values. There the output is made right as it is.
            counted = ~targets.isnan().all(1)
            targets = torch.where(targets.isnan(), outputs.detach(), targets)
        else:
            counted = ~targets.isnan().any(1)
        count = counted.sum()
        if not count:  # DDP needs a gradient for every parameter
            return sum(p.sum() for p in [outputs, *self.parameters()]) * count, count
        mean = self.function(outputs[counted], targets[counted])
        if not isinstance(mean, Tensor) or mean.numel() != 1:
            raise ConfigError(f"task.loss: {self.function!r} must give one number, the mean")
        return mean.reshape(()) * count, count


class WeightedLosses(nn.ModuleList):
    """The terms of `task.loss`.

    Args:
        spec: one entry or a list. Each is a name, a callable, or a mapping with a `type` or a
            `_target_`, an optional `weight`, and the loss's arguments.
        offered: arguments for the losses that name them, unless their entries do.
    """

    def __init__(self, spec: Any, **offered: Any) -> None:
        super().__init__()
        self.names: list[str] = []
        self.weights: list[float] = []
        for index, entry in enumerate(listed(spec)):
            where = f"task.loss.{index}"
            name, factory, arguments = parse(where, entry, LOSSES.get)
            weight = arguments.pop("weight", 1.0)
            if type(weight) not in (int, float) or not 0 <= weight < torch.inf:
                raise ConfigError(f"{where}.weight must be a number from 0 up, got {weight!r}")
            with checking(where):
                self.append(_loss_of(where, factory, arguments, offered))
            self.names.append(f"{name}_{index}" if name in self.names else name)
            self.weights.append(weight)
        if not any(self.weights):
            raise ConfigError("task.loss needs a loss whose weight is above 0")

    def totals(self, outputs: Tensor, targets: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each term's sum, and the count that divides it."""
        totals = []
        for name, loss in zip(self.names, self, strict=True):
            assert isinstance(loss, Loss)
            if loss.for_classes == targets.is_floating_point():
                wanted = "classes" if loss.for_classes else "real targets"
                raise ConfigError(f"task.loss: {name} is for {wanted}, which this task has not")
            totals.append(loss.total(outputs, targets))
        return totals


def is_registered_loss(spec: Any, trust: bool) -> bool:
    """Whether a model file's loss can be made here. Only with `trust` may it import code."""
    entries = [] if spec is None else listed(spec)
    names = [entry.get("type") if isinstance(entry, Mapping) else entry for entry in entries]
    known = LOSSES.names() if trust else LOSSES.entries
    return (trust or not names_code(spec)) and all(n is None or n in known for n in names)


def _loss_of(
    where: str, factory: Any, arguments: Mapping[str, Any], offered: Mapping[str, Any]
) -> Loss:
    if inspect.isclass(factory):
        loss = build(where, factory, {**accepted(factory, **offered), **arguments})
    elif arguments:
        loss = build(where, factory, arguments, partially=True)
    else:
        loss = factory
    return loss if isinstance(loss, Loss) else _UsersLoss(loss)
