"""The values of a file, each with the place where it was written, and how layers of them merge."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

from ..errors import InputError, Place, suggest


@dataclass(frozen=True, slots=True)
class Node:
    """A value of a file. `value` is a scalar, a list of nodes or a dict of nodes. `raw` is a scalar as typed.

    `doubt` says why it is probably not what was meant, as a parameter of a function, which has no types to show that.
    """

    value: Any
    place: Place
    raw: str = ""
    doubt: str = ""
    #: Whether it has quotes or a tag, and so is meant just as it is.
    is_literal: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether nothing was written after the key."""
        return self.value is None and not self.raw

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def describe(self) -> str:
        if isinstance(self.value, dict | list):
            return "a mapping" if isinstance(self.value, dict) else "a list"
        return f"the text {self.raw!r}" if isinstance(self.value, str) else self.raw or "nothing"

    def expected(self, wanted: str) -> InputError:
        return self.place.error(f"expected {wanted}, but found {self.describe()}")

    def mapping(self, keys: Collection[str] | None = None) -> dict[str, "Node"]:
        """Returns its nodes by key. An empty value counts as an empty mapping. With `keys`, others are refused."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.expected("a mapping (`key: value`)")
        for key, node in self.value.items():
            if keys is not None and key not in keys:
                advice = suggest(key, keys)
                if node.place.key == key and isinstance(node.value, dict | list) and advice.startswith("Choose"):
                    advice += " If the key only holds YAML anchors, start its name with _."
                raise node.place.error(f"unknown key. {advice}")
        return self.value

    def items(self) -> list["Node"]:
        """Returns its one or more items. A lone scalar counts as a list of one."""
        if isinstance(self.value, dict):
            raise self.expected("a list, such as [a, b]")
        if self.value == [] or self.is_blank:
            raise self.place.error("is empty. Give at least one value, or remove the key.")
        return self.value if isinstance(self.value, list) else [self]

    def text(self) -> str:
        """Returns it as a name, exactly as typed: `1.10`, `off` and `null` are names like any other."""
        if isinstance(self.value, dict | list) or not self.raw.strip():
            raise self.expected("a name")
        return self.raw

    def path(self) -> Path:
        """Returns it as a path, relative to the file that it is written in."""
        return self.place.folder / os.path.expanduser(self.text())

    def choice(self, choices: Collection[str], what: str) -> str:
        if (name := self.text()) not in choices:
            raise self.place.error(f"unknown {what} {name!r}. {suggest(name, choices)}")
        return name

    def given(self, keys: Collection[str] | None = None) -> dict[str, "Node"]:
        """Returns its `mapping` without the keys that are `null`, which is how a later layer takes one away."""
        return {key: node for key, node in self.mapping(keys).items() if node.value is not None}


def option(name: str, text: str) -> Node:
    """Returns the value of a command's option, whose paths are relative to the working folder."""
    return Node(text, Place(name, Path.cwd()), text)


def nested(path: Sequence[str], node: Node) -> dict[str, Node]:
    """Returns the mapping that has just this node, at the end of these keys."""
    for key in reversed(path[1:]):
        node = Node({key: node}, replace(node.place, key=node.place.key.removesuffix(f".{key}")))
    return {path[0]: node}


def merge(base: Node, over: Node) -> Node:
    """Merges two mappings. Anything else replaces the base, except that a key left empty leaves a mapping alone."""
    if not isinstance(base.value, dict):
        return over
    if over.is_blank:
        return base
    if not isinstance(over.value, dict):
        return over
    doubt, is_literal = over.doubt, base.is_literal or over.is_literal
    if any(
        list(one) == ["file"] and other and "file" not in other for one, other in permutations([base.value, over.value])
    ):
        doubt = f"a data file and a mapping would be merged, from here and {base.place}. Give each variant its own."
    return Node(merge_keys(base.value, over.value), over.place, doubt=doubt, is_literal=is_literal)


def merge_keys(base: dict[str, Node], over: dict[str, Node]) -> dict[str, Node]:
    return base | {key: merge(base[key], node) if key in base else node for key, node in over.items()}
