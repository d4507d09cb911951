"""What `$name` means at a place in a spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..utils.spelling import unknown
from .expressions import calculate, parameter_name
from .limits import MAX_DEPTH, Budget


@dataclass(frozen=True)
class Computed:
    """A value that is evaluated already, so that a `$` in it is only text."""

    value: Any


class Binding(NamedTuple):
    """A parameter as it was written, with what is needed to read it later."""

    written: Any
    scope: "Scope"
    width: int  # what `$in` is inside it


@dataclass(frozen=True)
class Scope:
    """A block's own parameters, and behind them the network's."""

    budget: Budget
    network: dict[str, Binding] = field(default_factory=dict)
    own: dict[str, Binding] = field(default_factory=dict)
    blocks: tuple[str, ...] = ()  # those whose text encloses this place

    def with_value(self, name: str, value: Any) -> "Scope":
        """This scope with one more parameter, whose value is evaluated already."""
        return replace(self, own={**self.own, name: Binding(Computed(value), self, 0)})

    def with_network_value(self, name: str, value: Any) -> "Scope":
        """This scope with another value for one of the network's parameters, also inside blocks."""
        network: dict[str, Binding] = {}
        root = Scope(self.budget, network)  # so that parameters which read this one follow it
        network |= {key: binding._replace(scope=root) for key, binding in self.network.items()}
        network[name] = Binding(Computed(value), root, 0)
        return replace(self, network=network)

    def evaluate(self, written: Any, width: int, reading: tuple[Binding | None, ...] = ()) -> Any:
        """Replace every expression in `written` by its value.

        Args:
            written: a piece of the spec.
            width: what `$in` is.
            reading: an entry for each enclosing evaluation: the parameter, or None for a list or
                mapping. It reveals cycles and limits the depth.
        """
        self.budget.spend("values")
        if len(reading) > MAX_DEPTH:
            raise ValueError(f"the limit on nested values is {MAX_DEPTH} levels")
        if isinstance(written, Computed):
            return written.value
        if isinstance(written, Mapping):
            return {k: self.evaluate(v, width, (*reading, None)) for k, v in written.items()}
        if isinstance(written, list | tuple):
            return [self.evaluate(item, width, (*reading, None)) for item in written]
        if not isinstance(written, str):
            return written
        if "$" not in written.replace("$$", ""):
            return written.replace("$$", "$")

        def read(name: str) -> Any:
            if name == "in":
                return width
            binding = self._find(name, reading)
            return binding.scope.evaluate(binding.written, binding.width, (*reading, binding))

        return calculate(written, read)

    def resolve_step(self, written: Any, width: int) -> tuple[Any, "Scope"]:
        """Follow `$name`s to the step that they stand for, and the scope to build it in.

        A block's parameter brings the scope in which it was written. A network's parameter is built
        in the scope that uses it. The step's own expressions stay unevaluated.
        """
        scope = self
        reading: tuple[Binding, ...] = ()
        while (name := parameter_name(written)) not in (None, "in"):
            binding = scope._find(str(name), reading)
            reading = (*reading, binding)
            written = binding.written
            if binding is not self.network.get(str(name)):
                scope = binding.scope
        if isinstance(written, str | Computed):
            written = scope.evaluate(written, width)
        return written, scope

    def _find(self, name: str, reading: tuple[Binding | None, ...]) -> Binding:
        # A block's default may name the network's parameter that it hides: `depth: $depth`.
        found = [names[name] for names in (self.own, self.network) if name in names]
        for binding in found:
            if not any(binding is outer for outer in reading):
                return binding
        if found:
            raise ValueError(f"the parameter ${name} is defined in terms of itself")
        if name == "num_classes":
            raise ValueError("the spec reads $num_classes, but no num_classes was given")
        known = (f"${known}" for known in (*self.own, *self.network, "in"))
        raise ValueError(unknown("parameter", f"${name}", known))
