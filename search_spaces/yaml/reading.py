"""Reads a YAML file into nodes."""

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import yaml

from ..errors import InputError, Place
from .nodes import Node
from .scalars import COMMA_NUMBER, comma_error, is_text, lookalike, read_scalar
from .syntax import NO_BREAK, NO_BREAK_ADVICE, Typed, parse

MAX_BYTES = 256 * 1024
#: Top-level keys that mean nothing.
ANCHOR_HOLDERS = "^(_|x-)"

_TAG = "tag:yaml.org,2002:"
_TYPES = {"int": int, "float": float, "bool": bool, "null": type(None), "str": str, "seq": list, "map": dict}


def read_text(text: str, place: Place) -> Node:
    root = parse(text, place)
    return Node(None, place) if root is None else _build(root, place)


def read_file(path: Path, name: str | None = None, read: Callable[[str, Place], Node] = read_text) -> Node:
    """Reads a file, which messages call `name` if that is given."""
    place = Place(name or str(path), path.absolute().parent, line=1)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{place.source}: the file is over the limit of {MAX_BYTES // 1024} KB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{place.source}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise place.at(line).error("the file is not UTF-8 text. Save it as UTF-8.") from None
    root = read(text, place)
    if not isinstance(root.value, dict):
        return root
    return replace(root, value={key: node for key, node in root.value.items() if not re.match(ANCHOR_HOLDERS, key)})


def _build(typed: Typed, place: Place) -> Node:
    if typed.event.tag:
        return replace(_tagged(typed, place), is_literal=True)
    if (raw := typed.text) is None:
        return _collection(typed, place)
    value = read_scalar(raw, place) if typed.is_bare else raw
    advice = lookalike(raw) if typed.is_bare and isinstance(value, str) else ""
    doubt = advice and f"{raw} would be read as text. {advice} If you mean text, put it in quotes."
    return Node(value, place, raw, doubt, is_literal=not typed.is_bare)


def _tagged(typed: Typed, place: Place) -> Node:
    tag, raw = typed.event.tag.replace(_TAG, "!!"), typed.text
    if (kind := _TYPES.get(tag.removeprefix("!!"))) is None:
        raise place.error(f"the tag {tag} is not supported")
    node = (
        _collection(typed, place) if raw is None else Node(raw if kind is str else read_scalar(raw, place), place, raw)
    )
    if kind is float and type(node.value) is int:
        return replace(node, value=float(node.value))
    if type(node.value) is not kind:
        raise place.error(f"the tag {tag} doesn't fit {node.describe()}")
    return node


def _collection(typed: Typed, place: Place) -> Node:
    if isinstance(typed.event, yaml.MappingStartEvent):
        return Node(_mapping(typed, place), place)
    _refuse_split_numbers(list(itertools.pairwise(typed.items)), place)
    places = {line: place.at(line) for line in {item.line for item in typed.items}}
    return Node([_build(item, places[item.line]) for item in typed.items], place)


def _mapping(typed: Typed, place: Place) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    keys, values = typed.items[::2], typed.items[1::2]
    for key, value, following, its_value in itertools.zip_longest(keys, values, keys[1:], values[1:]):
        if (name := key.text) is None:
            raise place.at(key.line).error("a key must be a name, not a list or a mapping")
        if name == "<<" and key.is_bare:
            if merged:
                raise place.at(key.line).error("repeated key <<. Merge several mappings as <<: [*first, *second].")
            sources = _build(value, place.at(key.line))
            for source in sources.value if isinstance(sources.value, list) else [sources]:
                merged = merged | source.mapping() | merged  # an earlier source wins, and keeps its order
            continue
        here = place.at(key.line, name)
        if NO_BREAK in name and key.is_bare:
            raise here.error(NO_BREAK_ADVICE)
        if name in own:
            raise here.error(f"repeated key, first written at {own[name].place}. Keep one of them.")
        if following and its_value.text == "" and _touch(value, following, r"[-+]?[0-9]+,[0-9].*"):
            raise comma_error(f"{value.text},{following.text}", here)
        if typed.event.flow_style and key.is_bare and value.text == "" and key.gap_to(value) == 0:
            if ":" in name or "=" in name:
                raise here.error("a space must follow the colon" if ":" in name else "write `key: value`")
            if is_text(name) and not here.key.endswith(f"variants.{name}"):
                raise here.error("this has no value. Write `key: value`, and a list in square brackets.")
        own[name] = _build(value, here)
        if key.is_bare and not is_text(name):
            doubt = f'the key {name} would reach the function as text. Write it in quotes, "{name}", or use a list.'
            own[name] = replace(own[name], doubt=doubt)
    return merged | own


def _touch(left: Typed, right: Typed, number: str | re.Pattern[str] = COMMA_NUMBER) -> bool:
    """Whether two scalars could be one number, cut in two at its comma."""
    adjacent = left.gap_to(right) == 1 and left.is_bare and right.is_bare
    return adjacent and re.fullmatch(number, f"{left.text},{right.text}") is not None


def _refuse_split_numbers(pairs: list[tuple[Typed, Typed]], place: Place) -> None:
    """Refuses decimal commas, which a leading zero (`[0,001]`) or uneven spacing (`[0,5, 0,9]`) betrays."""
    spaced = any(left.gap_to(right) > 1 for left, right in pairs if left.text is not None and left.line == right.line)
    for left, right in pairs:
        if (spaced or re.match("0[0-9]", right.text or "")) and _touch(left, right):
            raise comma_error(f"{left.text},{right.text}", place.at(left.line))
