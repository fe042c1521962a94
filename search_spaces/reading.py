"""Reads YAML into nodes.

Values are built from ruamel.yaml's composed nodes, since its loader would drop lines, turn the name `1.10` into 1.1
and `[0,001]` into `[0, 1]`, and expand aliases without bound.
"""

import itertools
import math
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml import nodes as yaml
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from .errors import InputError, Place
from .nodes import Node

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 150_000

_NO_BREAK = "\N{NO-BREAK SPACE}"
_NO_BREAK_ADVICE = "the line has a no-break space, as pasted text often does. Type a plain space, or quote the text."
_TAG = "tag:yaml.org,2002:"
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+(_[0-9]{3})*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?[0-9]+(,[0-9]+)+([eE][-+]?[0-9]+)?")


def read_file(path: Path, name: str | None = None) -> Node:
    """`name` stands for the file in messages."""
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
    return read_text(text, place)


def read_text(text: str, place: Place) -> Node:
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        root = reader.compose(text)
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, place) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise place.at(line).error(f"{str(error).splitlines()[0]}. Save the file as plain UTF-8 text.") from None
    return Node(None, place) if root is None else _Builder(text).build(root, place, 0)


def _syntax_error(error: Any, text: str, place: Place) -> InputError:
    line = (error.problem_mark or error.context_mark).line
    lines = [*text.split("\n"), ""]
    before = [i for i in range(line) if lines[i].strip() and not lines[i].lstrip().startswith("#")][-1:]
    if isinstance(error, MaxDepthExceededError):
        problem = f"nested past the limit of {MAX_DEPTH} levels"
    elif re.match(r" *\t", lines[line]):
        problem = "the line is indented with a tab. YAML needs spaces."
    elif spaces := [i for i in (line, *before) if _NO_BREAK in lines[i]]:
        line, problem = spaces[0], _NO_BREAK_ADVICE
    else:
        start = f" from line {error.context_mark.line + 1}" if error.context_mark and place.line else ""
        problem = f"not valid YAML: {error.problem}" + (f" ({error.context}{start})" if error.context else "")
    return place.at(line + 1).error(problem)


class _Builder:
    def __init__(self, text: str) -> None:
        self.text = text
        self.values = 0

    def build(self, node: Any, place: Place, depth: int) -> Node:
        self.values += 1
        if self.values > MAX_VALUES:
            raise place.error(f"the aliases expand past the limit of {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise place.error(f"nested past the limit of {MAX_DEPTH} levels")
        if not node.tag.startswith(_TAG) or node.tag.startswith(f"{_TAG}python"):
            raise place.error(f"the tag {node.tag} is not supported")
        if isinstance(node, yaml.ScalarNode):
            is_text = node.style or "!!str " in self.text[node.start_mark.index : node.end_mark.index]
            return Node(node.value if is_text else _scalar(node.value, place), place, node.value)
        if isinstance(node, yaml.SequenceNode):
            _refuse_split_numbers(list(itertools.pairwise(node.value)), place)
            return Node([self.build(item, place.at(item.start_mark.line + 1), depth + 1) for item in node.value], place)
        return Node(self._mapping(node, place, depth), place)

    def _mapping(self, node: Any, place: Place, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for (key, value), following in itertools.zip_longest(node.value, node.value[1:]):
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise place.at(line).error("a key must be a name, not a list or a mapping")
            if key.tag == f"{_TAG}merge":
                sources = self.build(value, place, depth + 1)
                for source in sources.value if isinstance(sources.value, list) else [sources]:
                    merged = merged | source.mapping() | merged  # an earlier source wins, and keeps its order
                continue
            here = place.at(line, key.value)
            if _NO_BREAK in key.value and not key.style:
                raise here.error(_NO_BREAK_ADVICE)
            if key.value in own:
                raise here.error(f"repeated key, first written at {own[key.value].place}. Keep one of them.")
            if following and _touch(value, following[0]):
                raise _comma_error(f"{value.value},{following[0].value}", here)
            if node.flow_style and not key.style and ":" in key.value and value.value == "":
                raise here.error("a space must follow the colon")
            own[key.value] = self.build(value, here, depth + 1)
        return merged | own


def _scalar(raw: str, place: Place) -> object:
    """YAML 1.2's types, so `off` and `no` are text, and `1e-3` is a number."""
    if raw.lower() in _WORDS and raw in (raw.lower(), raw.upper(), raw.capitalize()):
        return _WORDS[raw.lower()]
    if _INTEGER.fullmatch(raw):
        return int(raw)
    if _NOT_FINITE.fullmatch(raw) or (_FLOAT.fullmatch(raw) and math.isinf(float(raw))):
        raise place.error(f"{raw} is not a finite number. Use a large number or null, or quote it to mean text.")
    if _FLOAT.fullmatch(raw):
        return float(raw) + 0.0  # −0.0 is 0.0
    if _COMMA_NUMBER.fullmatch(raw):
        raise _comma_error(raw, place)
    if "," in raw and all(_FLOAT.fullmatch(part.strip()) for part in raw.split(",")):
        raise place.error(f"write a list in brackets, [{raw}], and text in quotes")
    if _NO_BREAK in raw:
        raise place.error(_NO_BREAK_ADVICE)
    return raw


def _touch(left: Any, right: Any) -> bool:
    """Whether two scalars could be one number, cut in two at its comma."""
    return (
        all(isinstance(node, yaml.ScalarNode) and not node.style for node in (left, right))
        and right.start_mark.index == left.end_mark.index + 1
        and _COMMA_NUMBER.fullmatch(f"{left.value},{right.value}") is not None
    )


def _refuse_split_numbers(pairs: list[tuple[Any, Any]], place: Place) -> None:
    """`[1,2,3]` is three numbers. A leading zero (`[0,001]`) or uneven spacing (`[0,5, 0,9]`) betrays a comma."""
    spaced = any(right.start_mark.index > left.end_mark.index + 1 for left, right in pairs)
    for left, right in pairs:
        if _touch(left, right) and (spaced or re.match("0[0-9]", right.value)):
            raise _comma_error(f"{left.value},{right.value}", place.at(left.start_mark.line + 1))


def _comma_error(raw: str, place: Place) -> InputError:
    return place.error(
        f"{raw} has a comma. Write a fraction with a point ({raw.replace(',', '.', 1)}), thousands with no separator, "
        "a list as [1, 2] with a space after every comma, and text in quotes."
    )
