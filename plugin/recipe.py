"""Which parameters are trained, at what rates, and when the rates move."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from .models.state_keys import uncompiled_name
from .utils.errors import ConfigError
from .utils.spelling import unknown

_LENGTH_ARGUMENTS = ("total_steps", "T_max", "total_iters")
_RATE_ARGUMENTS = ("max_lr", "base_lr")
_WARMED = "warmed_lr"  # in a parameter group, the rate at which the warm-up ends


@dataclass(frozen=True)
class Recipe:
    """How a task uses its optimizer and scheduler.

    A pattern matches a name in the network, such as `levels.0`, and all that is under it. `*`
    stands for any text. Of several patterns that match, the last decides.

    Attributes:
        freeze: patterns of what is not trained; one that starts with `!` is trained after all.
            A frozen norm also keeps its running statistics.
        learning_rates: a rate for each pattern, in place of the optimizer's.
        decay_norms_and_biases: False spares every parameter of fewer than two axes weight decay.
        warmup_steps, warmup_epochs: first raise the rates in a line to where the schedule starts,
            which then has the rest of the run.
        schedule_unit: the scheduler moves each `step` or each `epoch`. By default each step if it
            takes the length of the run, and otherwise each epoch.

    >>> from sparselight import build_network
    >>> spec = [{"linear": 4}, {"linear": 2, "name": "head"}]
    >>> network = build_network(spec, in_channels=1, dim=1)
    >>> _ = Recipe(freeze=["*", "!head"]).apply_freeze(network)
    >>> [name for name, parameter in network.named_parameters() if parameter.requires_grad]
    ['head.weight', 'head.bias']
    """

    freeze: Sequence[str] = ()
    learning_rates: Mapping[str, float] | None = None
    decay_norms_and_biases: bool = True
    warmup_steps: int = 0
    warmup_epochs: float = 0.0
    schedule_unit: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.freeze, str):
            object.__setattr__(self, "freeze", [self.freeze])
        rates = self.learning_rates or {}
        if not isinstance(rates, Mapping) or not all(map(_is_rate, rates.values())):
            raise ConfigError(
                f"recipe.learning_rates gives a rate for each pattern, as in {{head: 0.01}}; "
                f"got {rates!r}"
            )
        if self.schedule_unit not in (None, "step", "steps", "epoch", "epochs"):
            raise ConfigError(
                unknown("recipe.schedule_unit", self.schedule_unit, ["step", "epoch"])
            )
        if min(self.warmup_steps, self.warmup_epochs) != 0:
            raise ConfigError("give one of recipe.warmup_steps and recipe.warmup_epochs, from 0 up")

    def apply_freeze(self, network: nn.Module) -> list[nn.Module]:
        """Stop the gradients of what is frozen, and give the norms that must stay in evaluation.

        Args:
            network: whose names the patterns match. A pattern that matches none is an error.
        """
        patterns = [str(pattern) for pattern in self.freeze]
        state = [name for name, _ in [*network.named_parameters(), *network.named_buffers()]]
        _check_patterns("freeze", [pattern.removeprefix("!") for pattern in patterns], state)
        parameters = [name for name, _ in network.named_parameters()]
        _check_patterns("recipe.learning_rates", map(str, self.learning_rates or ()), parameters)

        def is_frozen(name: str) -> bool:
            matching = [p for p in patterns if _matches(p.removeprefix("!"), name)]
            return bool(matching) and not matching[-1].startswith("!")

        for name, parameter in network.named_parameters():
            if is_frozen(name):
                parameter.requires_grad_(False)
        if patterns and not any(parameter.requires_grad for parameter in network.parameters()):
            raise ConfigError(
                "freeze leaves nothing to train; \"freeze=['*','!head']\" spares the head"
            )

        def keeps_statistics(name: str, norm: nn.Module) -> bool:
            own = [f"{name}.{key}" for key, _ in norm.named_parameters(recurse=False)]
            return all(map(is_frozen, own or [f"{name}.running_mean"]))

        return [
            module
            for name, module in network.named_modules()
            if getattr(module, "running_mean", None) is not None and keeps_statistics(name, module)
        ]

    def parameter_groups(self, task: nn.Module) -> Iterable[Any]:
        """What the optimizer gets.

        Args:
            task: holds the network as `network`, and perhaps losses with parameters.
        """
        if not (self.freeze or self.learning_rates or not self.decay_norms_and_biases):
            return task.parameters()
        groups: dict[str, dict[str, Any]] = {}
        for name, parameter in task.named_parameters():
            if not parameter.requires_grad:
                continue
            settings: dict[str, Any] = {"name": "default"}
            for pattern, rate in (self.learning_rates or {}).items():
                if _matches(str(pattern), uncompiled_name(name).removeprefix("network.")):
                    settings = {"name": f"({pattern})", "lr": rate}
            if parameter.dim() < 2 and not self.decay_norms_and_biases:
                settings |= {"name": f"{settings['name']} without decay", "weight_decay": 0.0}
            groups.setdefault(settings["name"], settings | {"params": []})["params"].append(
                parameter
            )
        return list(groups.values())


@dataclass(frozen=True)
class RunLength:
    """In optimizer steps. It is infinite for a run that has no end."""

    total: float
    epoch: float
    warmup: int


def make_schedule(
    make_scheduler: Callable[..., Any], optimizer: Optimizer, unit: str | None, length: RunLength
) -> dict[str, Any]:
    """Lightning's settings for a scheduler that is told the length of what follows the warm-up."""
    keywords = getattr(make_scheduler, "keywords", {})
    given = {name: value for name, value in keywords.items() if value is not None}
    wanted = inspect.signature(make_scheduler).parameters
    open_lengths = [name for name in _LENGTH_ARGUMENTS if name in wanted and name not in given]
    unit = unit or ("step" if open_lengths or "total_steps" in given else "epoch")
    unit = unit.removesuffix("s")
    moves = length.total - length.warmup
    if unit == "epoch" and open_lengths:
        moves = math.ceil(length.total / length.epoch) - length.warmup // length.epoch

    # One peak for all would undo the groups' own rates.
    rates = {}
    if any(group["lr"] != optimizer.defaults["lr"] for group in optimizer.param_groups):
        scalars = [name for name in _RATE_ARGUMENTS if _is_rate(given.get(name))]
        rates = {name: _rate_of_each_group(optimizer, name, given[name]) for name in scalars}

    def scheduler_for(count: float) -> Any:
        lengths = {name: max(int(count), 1) for name in open_lengths}
        return make_scheduler(optimizer, **lengths, **rates)

    try:
        scheduler = scheduler_for(moves)
    except ZeroDivisionError:  # OneCycleLR, if its own warm-up comes to exactly one step
        scheduler = scheduler_for(max(moves, 1) + 1)
    settings = {"scheduler": scheduler, "interval": unit}
    if isinstance(scheduler, ReduceLROnPlateau):
        if unit == "step":
            raise ConfigError("ReduceLROnPlateau moves after validation, so by epochs")
        settings["monitor"] = "val/loss"
    return settings


def forget_length(state: dict[str, Any]) -> None:
    """Take the length of the run out of a scheduler's state, so that a new length holds."""
    for key in (*_LENGTH_ARGUMENTS, "_schedule_phases"):  # OneCycleLR derives that from it
        state.pop(key, None)


def warm_up(optimizer: Optimizer, done: int, steps: int) -> None:
    """Set the rates for the step after so many are `done`, of a warm-up of so many `steps`."""
    for group in optimizer.param_groups:
        group["lr"] = group.setdefault(_WARMED, group["lr"]) * min((done + 1) / steps, 1)


def _rate_of_each_group(optimizer: Optimizer, name: str, rate: float) -> list[float]:
    """Scale a scheduler's `rate` by each group's own rate over the optimizer's."""
    common = optimizer.defaults["lr"]
    own_rates = [group["lr"] for group in optimizer.param_groups]
    if common != 0:
        return [rate * (own / common) for own in own_rates]
    if rate != 0:
        raise ConfigError(
            f"scheduler.{name} is scaled by recipe.learning_rates over optimizer.lr, which is 0; "
            "set optimizer.lr, and use freeze for the layers that are not to train"
        )
    return own_rates  # the scheduler's rate is the optimizer's, so each group keeps its own


def _is_rate(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0


def _matches(pattern: str, name: str) -> bool:
    name = uncompiled_name(name)
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _check_patterns(setting: str, patterns: Iterable[str], names: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(_matches(pattern, name) for name in names):
            tops = {uncompiled_name(name).partition(".")[0] for name in names}
            raise ConfigError(
                f"{setting}: {unknown('layer', pattern, tops)} (sparselight summary lists them all)"
            )
