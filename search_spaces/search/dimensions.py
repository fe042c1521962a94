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
from ..schema import Binder
from ..yaml.nodes import Node, nested

MAX_COORDINATE = 2**53
_RANGE_KEYS = ("low", "high", "log", "step")


@dataclass(frozen=True)
class Dimension:
    """Its coordinates run from `low` to `high`, both included. Itself, it is an interval of numbers."""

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
        """The parameters that give it this value."""
        return nested(self.path, value)

    def locate(self, value: object) -> int | float | None:
        """The coordinate of a number, if it has one."""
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
        margin = 0.5 * self.whole
        low, high = self.low - margin, self.high + margin
        return self.snap(math.exp(rng.uniform(math.log(low), math.log(high))) if self.log else rng.uniform(low, high))

    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    def examples(self) -> list[Node]:
        """Values that must all suit the parameter."""
        return [self.node(self.snap(at)) for at in (self.low, self.high, self.low + 1, (self.low + self.high) / 2)]

    def describe(self) -> str:
        return (
            f"{'whole' if self.whole else 'any'} numbers from {self.low} to {self.high}{', on a log scale' * self.log}"
        )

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


def read_dimension(name: str, path: tuple[str, ...], node: Node, binder: Binder) -> Dimension:
    keys = node.mapping((*_RANGE_KEYS, "choices", "when")) if isinstance(node.value, dict) else {"choices": node}
    keys = {key: value for key, value in keys.items() if value.value is not None}
    when = {parent: values.items() for parent, values in keys["when"].mapping().items()} if "when" in keys else {}
    if "choices" not in keys:
        return _read_range(name, path, node.place, keys, when, binder)
    for key in keys.keys() & _RANGE_KEYS:
        raise keys[key].place.error(f"a parameter has choices or a range, not both. Remove one, or write {key}: null.")
    options = keys["choices"].items()
    return Choices(name, path, node.place, when, 0, len(options) - 1, options=options)


def _meaning(option: Node, binder: Binder) -> str:
    value = binder.value(option)
    return content(float(value) if binder.schema.model and type(value) is int else value)


def _read_range(
    name: str, path: tuple[str, ...], place: Place, keys: dict[str, Node], when: dict[str, list[Node]], binder: Binder
) -> Dimension:
    if not keys.keys() >= {"low", "high"}:
        raise place.error("write a range with both ends, {low: 0.1, high: 0.9}, or a list of choices, [a, b]")
    low, high, log = keys["low"].number(), keys["high"].number(), "log" in keys and keys["log"].flag()
    ends = keys["low"].raw, keys["high"].raw
    if low > high:
        raise keys["low"].place.error(f"low is above high. Write {{low: {ends[1]}, high: {ends[0]}}}.")
    if low == high:
        raise keys["low"].place.error(f"low equals high. To fix the parameter, write {name}: [{ends[0]}].")
    fractions = binder.takes_fractions(path)
    typed_whole = all(type(keys[key].number()) is int for key in ("low", "high", "step") if key in keys)
    whole = typed_whole if fractions is None else not fractions
    inherited = log and keys["log"].place.source != keys["low"].place.source
    linear = f" `log` comes from {keys['log'].place}; write log: false for a linear range." if inherited else ""
    if log and low <= 0:
        start = "1" if whole and high > 1 else f"{high / 1000:g}" if high > 0 else "1e-3"
        raise keys["low"].place.error(
            f"a log range can't start at or below 0, as {ends[0]} has no logarithm. Start above it, as in "
            f"low: {start}. To try 0 itself, list choices such as [0, 1e-3, 1e-2].{linear}"
        )
    if "step" in keys:
        if log:
            raise keys["step"].place.error(
                f"a log range has no step. Remove one, or list choices such as [1, 2, 4].{linear}"
            )
        return _read_steps(name, path, place, keys, when, int if whole and typed_whole else float)
    if math.isinf(float(high) - low) or (whole and max(abs(low), abs(high)) > MAX_COORDINATE):
        raise place.error("the range is too wide. Narrow it, or write its ends as fractions and add log: true.")
    for end in ("low", "high") if whole else ():
        binder.check(nested(path, keys[end]))
    kind = int if whole else float
    return Dimension(name, path, place, when, kind(low), kind(high), whole, log)


def _read_steps(
    name: str,
    path: tuple[str, ...],
    place: Place,
    keys: dict[str, Node],
    when: dict[str, list[Node]],
    kind: type[int] | type[float],
) -> Steps:
    low, high, step = (Decimal(repr(keys[key].number())) for key in ("low", "high", "step"))
    if step <= 0:
        raise keys["step"].place.error("a step must be above 0")
    count = (high - low) / step
    if count > MAX_COORDINATE:
        raise keys["step"].place.error("there are too many steps. Remove the step, or widen it.")
    if count != int(count):
        ends = " or ".join(f"high: {low + n * step}" for n in (int(count), int(count) + 1) if n)
        raise keys["step"].place.error(f"steps of {step} from {low} miss the end, {high}. Write {ends}.")
    return Steps(name, path, place, when, 0, int(count), start=low, step=step, kind=kind)
