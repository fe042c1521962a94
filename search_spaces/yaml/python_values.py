"""Reads Python's values into nodes, as if they had been written in a file."""

import enum
import math
import os
from collections.abc import KeysView, Mapping, Sequence, Set, ValuesView
from dataclasses import replace
from typing import Any

from ..errors import Place
from .nodes import Node
from .syntax import MAX_DEPTH, MAX_VALUES, TOO_DEEP


def read_value(value: Any, place: Place, depth: int = 0) -> Node:
    """Returns new nodes, which share nothing that can change with the value."""
    if depth > MAX_DEPTH:
        raise replace(place, key=".".join(place.key.split(".")[:4])).error(f"{TOO_DEEP}, or it contains itself")
    if _is_plain_enum(value):
        doubt = (
            f"the enum member {value} would reach the function as {value.value!r}, which isn't equal to it. "
            f"Give its name or value, and look the member up in your code, as in {type(value).__name__}[name]."
        )
        return replace(read_value(value.value, place, depth), doubt=doubt)
    value = _plain(value)
    if isinstance(value, Mapping):
        items = _named_items(value, place).items()
        return Node({name: _item(key, own, place.at(0, name), depth + 1) for name, (key, own) in items}, place)
    if _is_list(value):
        if len(value) > MAX_VALUES:
            raise place.error(f'has over {MAX_VALUES:,} values. Give data as a file, {{"file": PATH}}.')
        return Node([read_value(item, place, depth + 1) for item in value], place)
    return _scalar(value, place)


def _item(key: object, value: object, place: Place, depth: int) -> Node:
    node = read_value(value, place, depth)
    if isinstance(_plain(key), str) and not _is_plain_enum(key):
        return node
    return replace(node, doubt=f'the key {key} would reach the function as text. Write it as "{key}", or use a list.')


def _named_items(mapping: Mapping[Any, Any], place: Place) -> dict[str, tuple[object, object]]:
    """Returns each key and value by the key's text."""
    items: dict[str, tuple[object, object]] = {}
    for key, value in mapping.items():
        if not isinstance(own := _plain(key), str | int | float | None):
            raise place.error(f"a key must be text or a number, not {_described(key)}")
        if (name := _scalar(own, place).raw) in items:
            raise place.at(0, name).error(f"repeated key, as {items[name][0]!r} and {key!r}. Keep one of them.")
        items[name] = key, value
    return items


def _is_plain_enum(value: object) -> bool:
    """Whether it is an enum's member that isn't equal to its value, as those of an IntEnum or a StrEnum are."""
    return isinstance(value, enum.Enum) and not isinstance(value, str | int | float)


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence | KeysView | ValuesView) and not isinstance(value, str | bytes | bytearray)


def _plain(value: Any) -> Any:
    """Returns Python's own form of an enum's member, a path, and the numbers and arrays of NumPy and its kin."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type) or not hasattr(value, "tolist"):
        return value
    if getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M"):  # a time would become a bare number
        return value
    return value.tolist()


def _scalar(value: Any, place: Place) -> Node:
    if value is None or isinstance(value, bool):
        return Node(value, place, "null" if value is None else str(value).lower())
    if isinstance(value, str):
        return Node(str(value), place, str(value), is_literal=True)
    if isinstance(value, int):
        return Node(int(value), place, str(int(value)))
    if isinstance(value, float):
        if not math.isfinite(value):
            raise place.error(f"{value} is not a finite number. Use a large number or None.")
        return Node(number := float(value) + 0.0, place, repr(number))  # −0.0 is 0.0
    raise place.error(f"{_described(value)} can't be part of a sweep. {_advice(value)}")


def _described(value: object) -> str:
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        return f"the {'class' if isinstance(value, type) else 'function'} {name}"
    return f"an object of the class {type(value).__name__}"


def _advice(value: object) -> str:
    if isinstance(value, Set):
        return "A set has no order, so write sorted(...)."
    if hasattr(value, "__next__"):
        return "Write list(...)."
    if type(value).__module__.startswith(("ray.tune.", "optuna.")):
        return 'Write a range under "search", as in {"space": {"lr": {"low": 1e-4, "high": 0.1, "log": True}}}.'
    return (
        "Values are numbers, text, True, False, None, lists and dicts. Give it a name here, and look that up in your "
        'code, as in ACTIVATIONS[config["activation"]].'
    )
