"""Finds other tools' syntax among a sweep's values. What launches as it is gets a warning, and an error gets advice.

Quotes around text, or `!!map` before a mapping, silence the warning, and neither changes a run's id.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ..errors import InputError, Place
from ..reference import QUOTE_PLACEHOLDERS
from ..yaml.nodes import Node
from ..yaml.reading import read_text
from .expressions import CALL, MOST_CHARACTERS, expressions_in, read_expression, read_loop
from .files import DEFAULTS
from .mappings import read_mapping
from .meanings import Advice, Fixed, Foreign, as_yaml, comma_list, setting, within

#: For each key that holds parameters, how many keys lead from the top of the file to a parameter's name.
_DEPTHS = {"params": 1, "grid": 1, "variants": 2, "search": 2}


@dataclass(frozen=True)
class Finding:
    """`keys` lead to the value from the top of the file. `text` is the value, unless it is a mapping."""

    place: Place
    keys: tuple[str, ...]
    foreign: Foreign
    text: str = ""
    in_search: bool = False

    def advice(self) -> str:
        """Returns the same in our form."""
        meaning, depth = self.foreign.meaning, _DEPTHS.get(self.keys[0], 0)
        path = ["seed"] if self.keys == ("seeds",) else self.keys[depth:] or self.keys[-1:]
        if isinstance(meaning, Advice):
            return meaning.text.replace("NAME", path[-1])
        keys, value = setting(path, meaning, self.in_search or self.keys[0] == "search")
        if isinstance(meaning, Fixed) and self.keys[0] == "variants":
            keys = list(self.keys)
        if self.place.line is None:
            key = ".".join(f'"{key}"' if "." in key else key for key in keys)
            return f"Write --set {shlex.quote(f'{key}={as_yaml(value)}')}."
        return f"Write `{keys[0]}: {as_yaml(within(keys[1:], value))}`."

    def explanation(self) -> str:
        return f"{self.text or 'This'} is {self.foreign.tool}'s syntax. {self.advice()}"

    def warning(self) -> str:
        key, silencer = ".".join(self.keys), "put it in quotes" if self.text else "write !!map before it"
        if self.text and self.place.line is None:
            silencer = """put it in quotes that reach catsweep, as in --set 'KEY="TEXT"'"""
        return (
            f"{key} is {f'`{self.text}`, which is' if self.text else 'in'} {self.foreign.tool}'s syntax, and your "
            f"code gets it as it is written. {self.advice()} If you intended that, {silencer}."
        )

    def covers(self, place: Place) -> bool:
        return place.source == self.place.source and f"{place.key}.".startswith(f"{self.place.key}.")


def find_in(settings: dict[str, Node]) -> list[Finding]:
    """Searches the merged keys of a sweep, before any of them has been checked."""
    in_search = "search" in settings and bool(settings["search"].value)
    found = (own for key in (*_DEPTHS, "seeds") if key in settings for own in _walk(settings[key], (key,)))
    return [replace(finding, in_search=in_search) for finding in found]


def _walk(node: Node, keys: tuple[str, ...], is_item: bool = False) -> Iterator[Finding]:
    is_value = len(keys) > _DEPTHS.get(keys[0], 0)
    if is_value and node.is_literal:
        return
    if keys[0] == "grid" and len(keys) == 2 and not is_item and _is_long_axis(node):
        yield from _walk(node.value["values"], keys)
    elif is_value and (finding := _recognised(node, keys, is_item)):
        yield finding
    elif isinstance(node.value, list):
        for item in _rejoined(node.value):
            yield from _walk(item, keys, is_item=True)
    elif isinstance(node.value, dict):
        is_dimension = keys[0] == "search" and len(keys) == 3 and not is_item
        for key, own in node.value.items():
            if keys != ("search",) or key == "space":
                yield from _walk(own, keys if is_dimension else (*keys, key), is_item or is_dimension)


def _is_long_axis(node: Node) -> bool:
    return isinstance(node.value, dict) and {"values"} <= node.value.keys() <= {"values", "when"}


def _recognised(node: Node, keys: tuple[str, ...], is_item: bool) -> Finding | None:
    foreign, text = None, ""
    if isinstance(node.value, dict):
        foreign = read_mapping(node)
        foreign = None if foreign and foreign.common_keys and is_item else foreign
    elif isinstance(node.value, list) and not any(item.is_literal for item in node.value):
        words = [item.raw for item in node.value]
        text = f"[{', '.join(words)}]"
        foreign = read_loop(text)
        if keys[-1] == "defaults" and "_self_" in words:
            foreign, text = Foreign("Hydra", Advice(DEFAULTS)), "[…, _self_]"
    elif isinstance(node.value, str):
        # A comma is ordinary in a file's text, but not where several values are expected.
        may_list = not is_item and (node.place.line is None or keys[0] in ("grid", "search"))
        foreign, text = read_expression(node.value) or (comma_list(node.value) if may_list else None), node.value
    return Finding(node.place, keys, foreign, text) if foreign else None


def _rejoined(items: Sequence[Node]) -> Iterator[Node]:
    """Puts together a call that YAML has cut at its commas, as in [choice(a, b)]."""
    parts: list[Node] = []
    for item in items:
        if parts or (not item.is_literal and CALL.match(item.raw[:MOST_CHARACTERS])):
            parts.append(item)
            text = ", ".join(repr(part.raw) if part.is_literal else part.raw for part in parts)
            if text.count("(") <= text.count(")") or len(text) > MOST_CHARACTERS:
                yield Node(text, parts[0].place, text)
                parts = []
        else:
            yield item
    yield from parts


def warnings_of(findings: Iterable[Finding], reads: Callable[[Set[str]], bool]) -> list[str]:
    """`reads` tells whether the trainable knows some keys, which makes a mapping of them an ordinary parameter."""
    meant = (own for own in findings if not (own.foreign.common_keys and reads(own.foreign.common_keys)))
    return list(dict.fromkeys(finding.warning() for finding in meant))


@contextmanager
def explaining(find: Callable[[Place], Iterable[Finding]]) -> Iterator[None]:
    """Adds advice to an error inside, if it is about a value in another tool's syntax."""
    try:
        yield
    except InputError as error:
        if finding := next(iter(find(error.place)), None) if error.place else None:
            raise InputError(f"{error}\n{finding.explanation()}") from None
        raise


def read_explained(text: str, place: Place) -> Node:
    """As `read_text`, with advice where another tool's syntax keeps the text from being read."""
    try:
        with explaining(lambda wrong: find_in_text(text, wrong)):
            return read_text(text, place)
    except InputError as error:
        if error.place and _is_at_placeholder(text, error.place):
            raise InputError(f"{error}\n{QUOTE_PLACEHOLDERS}") from None
        raise


def _is_at_placeholder(text: str, place: Place) -> bool:
    """Whether the line is part of a `command` that is written as a list, and has a placeholder with no quotes."""
    lines = "\n".join(text.split("\n")[: place.line])
    return (
        re.search(r"command:\s*[\[-](.*\n\s*(?!\w+:))*.*\{[\w.-]+\}(?![\"']).*\Z", lines[-MOST_CHARACTERS:]) is not None
    )


def find_in_text(text: str, place: Place) -> Iterator[Finding]:
    """Searches the line at which a file couldn't be read, or the value of an option."""
    if place.line is None:
        line, keys = text[:MOST_CHARACTERS], tuple(place.key.split("."))
    else:
        line = "".join(text.split("\n")[place.line - 1 : place.line]).partition(" #")[0][:MOST_CHARACTERS]
        keys = ("params", place.key.rpartition(".")[2] or "NAME")
    listed = line.rpartition(": ")[2].strip()
    if (place.line is None or re.search("(?m)^hydra:", text)) and (foreign := comma_list(listed)):
        yield Finding(place, keys, foreign, listed)
    for start, expression in expressions_in(line):
        if foreign := read_expression(expression):
            typed = re.findall(r"([\w.-]+)['\"]?:", line[:start])
            own = ("seeds",) if typed[-1:] == ["seeds"] else ("params", typed[-1]) if typed else keys
            yield Finding(place, own, foreign, expression, in_search=bool(re.search(r"(?m)^search:", text)))
