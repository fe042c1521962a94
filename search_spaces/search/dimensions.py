"""The dimensions of a search's space.

A sampler deals in *coordinates*: the index of a choice or of a step, or a number within an interval. It never sees a
choice itself, since Optuna takes 1, 1.0 and true for one, nor a step's value, which it would give
as 0.30000000000000004.
"""

import math
import random
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ..errors import Place
from ..identity import content
from ..keys import RANGE_KEYS
from ..schema import Binder
from ..yaml.forms import Section
from ..yaml.nodes import Node, nested

MAX_COORDINATE = 2**53


@dataclass(frozen=True)
class Dimension:
    """A searched parameter, with coordinates from `low` to `high`. This base class is an interval of numbers."""

    name: str
    #: The keys that lead to it in a config.
    path: tuple[str, ...]
    place: Place
    #: It is searched only where each of these parameters has one of these values.
    when: dict[str, list[Node]]
    low: int | float
    high: int | float
    whole: bool = True
    log: bool = False

    def node(self, coordinate: int | float) -> Node:
        return Node(coordinate, self.place, repr(coordinate))

    def setting(self, value: Node) -> dict[str, Node]:
        """Returns the parameters that give it this value."""
        return nested(self.path, value)

    def locate(self, value: object) -> int | float | None:
        """Returns the coordinate of a number, if it has one."""
        if isinstance(value, bool) or not isinstance(value, int | float) or not self.low <= value <= self.high:
            return None
        return None if self.whole and not isinstance(value, int) else value

    def snap(self, drawn: float) -> int | float:
        """Drops digits far below the interval's width, so that a table can show a config exactly."""
        if self.whole:
            return int(min(max(round(drawn), self.low), self.high))
        width = min(self.high - self.low, 10 * drawn) if self.log else self.high - self.low
        return float(min(max(round(drawn, 4 - math.floor(math.log10(width))), self.low), self.high)) + 0.0

    def draw(self, rng: random.Random) -> int | float:
        margin = 0.5 if self.whole else 0.0
        low, high = self.low - margin, self.high + margin
        return self.snap(math.exp(rng.uniform(math.log(low), math.log(high))) if self.log else rng.uniform(low, high))

    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    def examples(self) -> list[Node]:
        """Returns values that must all suit the parameter."""
        return [self.node(self.snap(at)) for at in (self.low, self.high, self.low + 1, (self.low + self.high) / 2)]

    def describe(self) -> str:
        scale = ", on a log scale" if self.log else ""
        return f"{'whole' if self.whole else 'any'} numbers from {self.low} to {self.high}{scale}"

    def identity(self, binder: Binder) -> Any:
        return [float(self.low), float(self.high), self.whole, self.log]


@dataclass(frozen=True)
class Steps(Dimension):
    start: Decimal = Decimal(0)
    step: Decimal = Decimal(1)
    kind: type[int] | type[float] = int

    def node(self, coordinate: int | float) -> Node:
        return super().node(self.kind(self.start + self.step * int(coordinate)))

    def locate(self, value: object) -> int | float | None:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        index = (Decimal(repr(value)) - self.start) / self.step
        return int(index) if 0 <= index <= self.high and index == int(index) else None

    def describe(self) -> str:
        return f"{self.node(0).raw} to {self.node(self.high).raw} in steps of {self.step}"

    def identity(self, binder: Binder) -> Any:
        return [float(self.start), float(self.step), self.high, self.kind.__name__]


@dataclass(frozen=True)
class Choices(Dimension):
    options: list[Node] = field(default_factory=list)

    def node(self, coordinate: int | float) -> Node:
        return self.options[int(coordinate)]

    def examples(self) -> list[Node]:
        return self.options

    def describe(self) -> str:
        return f"one of {', '.join(content(option.plain()) for option in self.options)}"

    def identity(self, binder: Binder) -> Any:
        if self.name in binder.schema.folders:
            return {"choices": [binder.folder(self.name, o) if o.value is not None else None for o in self.options]}
        return {"choices": [_meaning(option, binder) for option in self.options]}


def read_dimension(name: str, path: tuple[str, ...], keys: Section, binder: Binder) -> Dimension:
    if "choices" not in keys:
        return _read_range(name, path, keys, binder)
    if stray := [key for key in RANGE_KEYS if key in keys]:
        raise keys.error(
            f"a parameter has choices or a range, not both. Remove one, or write {stray[0]}: null.", stray[0]
        )
    return Choices(name, path, keys.node.place, keys["when"], 0, len(keys["choices"]) - 1, options=keys["choices"])


def _meaning(option: Node, binder: Binder) -> str:
    value = binder.value(option)
    return content(float(value) if binder.schema.model and type(value) is int else value)


def _read_range(name: str, path: tuple[str, ...], keys: Section, binder: Binder) -> Dimension:
    if "low" not in keys or "high" not in keys:
        raise keys.error("write a range with both ends, {low: 0.1, high: 0.9}, or a list of choices, [a, b]")
    low, high, log, nodes = keys["low"], keys["high"], keys["log"], keys.given
    if low > high:
        raise keys.error(f"low is above high. Write {{low: {nodes['high'].raw}, high: {nodes['low'].raw}}}.", "low")
    if low == high:
        raise keys.error(f"low equals high. To hold the parameter constant, write {name}: [{nodes['low'].raw}].", "low")
    fractions = binder.takes_fractions(path)
    typed_whole = all(type(keys[key]) is int for key in ("low", "high", "step") if key in keys)
    whole = typed_whole if fractions is None else not fractions
    inherited = log and nodes["log"].place.source != nodes["low"].place.source
    linear = f" `log` comes from {nodes['log'].place}; write log: false for a linear range." if inherited else ""
    if log and low <= 0:
        start = "1" if whole and high > 1 else f"{high / 1000:g}" if high > 0 else "1e-3"
        raise nodes["low"].place.error(
            f"a log range can't start at or below 0, as {nodes['low'].raw} has no logarithm. Start above it, as in "
            f"low: {start}. To try 0 itself, list choices such as [0, 1e-3, 1e-2].{linear}"
        )
    if "step" in keys:
        if log:
            raise keys.error(f"a log range has no step. Remove one, or list choices such as [1, 2, 4].{linear}", "step")
        return _read_steps(name, path, keys, int if whole and typed_whole else float)
    if math.isinf(float(high) - low) or (whole and max(abs(low), abs(high)) > MAX_COORDINATE):
        raise keys.error("the range is too wide. Narrow it, or write its ends as floats and add log: true.")
    for end in ("low", "high") if whole else ():
        binder.check(nested(path, nodes[end]))
    kind = int if whole else float
    return Dimension(name, path, keys.node.place, keys["when"], kind(low), kind(high), whole, log)


def _read_steps(name: str, path: tuple[str, ...], keys: Section, kind: type[int] | type[float]) -> Steps:
    low, high, step = (Decimal(repr(keys[key])) for key in ("low", "high", "step"))
    if step <= 0:
        raise keys.error("a step must be above 0", "step")
    count = (high - low) / step
    if count > MAX_COORDINATE:
        raise keys.error("there are too many steps. Remove the step, or widen it.", "step")
    if count != int(count):
        ends = " or ".join(f"high: {low + n * step}" for n in (int(count), int(count) + 1) if n)
        raise keys.error(f"steps of {step} from {low} don't land on the upper end, {high}. Write {ends}.", "step")
    return Steps(name, path, keys.node.place, keys["when"], 0, int(count), start=low, step=step, kind=kind)
