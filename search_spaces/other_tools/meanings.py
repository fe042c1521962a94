"""What a value in another tool's syntax asks for, and how a sweep file says the same."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..errors import InputError, Place
from ..yaml.scalars import is_text, read_scalar

#: A longer list is shown with a gap.
MOST_SHOWN = 32
_WORD = r"""[^\s,(){}\[\]'"]+"""


@dataclass(frozen=True)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Values:
    values: Sequence[Any]


@dataclass(frozen=True)
class Range:
    """`keys` are those of a range in a search's `space`."""

    keys: dict[str, Any]


@dataclass(frozen=True)
class Advice:
    """For what has no counterpart, or can't be worked out."""

    text: str


Meaning = Fixed | Values | Range | Advice
LIST_OR_RANGE = Advice(
    "List the values, as in grid: {NAME: [1, 2]}, "
    "or search a range, as in search: {space: {NAME: {low: 0.1, high: 0.9}}}."
)


@dataclass(frozen=True)
class Foreign:
    tool: str
    meaning: Meaning
    #: The keys of a mapping that could as well be an ordinary parameter.
    common_keys: frozenset[str] = frozenset()


def listed(values: object) -> Values:
    if isinstance(values, Values):
        return values
    if not isinstance(values, list | tuple) or not values or any(isinstance(value, Meaning) for value in values):
        raise ValueError("no list of values")
    return Values(values)


def comma_list(text: str) -> Foreign | None:
    """Reads Hydra's `a,b,c`. A number that goes on with a zero, as in 0,001, has a decimal comma instead."""
    if not re.fullmatch(rf"{_WORD}(,{_WORD})+", text) or re.fullmatch(r"[-+]?[0-9]+(,0[0-9]+)+.*", text):
        return None
    return Foreign("Hydra", Values([_scalar(part) for part in text.split(",")]))


def _scalar(word: str) -> object:
    try:
        return read_scalar(word, Place("", Path()))
    except InputError:
        return word


def reals(low: float, high: float, step: float | None = None, log: bool = False) -> Range:
    return _range(float(low), float(high), step and float(step), log)


def integers(low: float, high: float, step: float | None = None, log: bool = False) -> Range:
    """Both ends belong to the range."""
    return _range(int(low), int(high), None if step in (None, 1) else int(step), log)


def exponentials(low: float, high: float, step: float | None = None) -> Range:
    """A log range whose ends are given as their natural logarithms."""
    return reals(float(f"{math.exp(low):.4g}"), float(f"{math.exp(high):.4g}"), log=True)


def _range(low: float, high: float, step: float | None, log: bool) -> Range:
    """A log range has no step, and other steps must reach the end."""
    if not -math.inf < low < high < math.inf:
        raise ValueError("no range")
    if log or not step:
        return Range({"low": low, "high": high} | ({"log": True} if log else {}))
    start, end, stride = (Decimal(repr(number)) for number in (low, high, step))
    return Range({"low": low, "high": type(low)(end - (end - start) % stride), "step": step})


def as_yaml(value: object) -> str:
    """Writes a value on one line, as a sweep file would read it back."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(str(key))}: {as_yaml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list | tuple):
        shown = value if len(value) <= MOST_SHOWN else [*value[:3], ..., value[-1]]
        return "[" + ", ".join("…" if item is ... else as_yaml(item) for item in shown) + "]"
    if isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./-]*", value) and is_text(value) and value != "None":
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def setting(path: Sequence[str], meaning: Fixed | Values | Range, in_search: bool) -> tuple[list[str], Any]:
    """Returns the keys from the top of a sweep file, and the value under them, for the parameter at `path`."""
    if isinstance(meaning, Range):
        return ["search", "space", ".".join(path)], meaning.keys
    if list(path) == ["seed"]:
        return ["seeds"], list(meaning.values) if isinstance(meaning, Values) else [meaning.value]
    if isinstance(meaning, Fixed):
        return ["params", *path], meaning.value
    if in_search:
        return ["search", "space", ".".join(path)], list(meaning.values)
    return ["grid", path[0]], [within(path[1:], value) for value in meaning.values]


def within(keys: Sequence[str], value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value
