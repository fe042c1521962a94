"""Finds every object that a run can reach, and notices what changes in them."""

import functools
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import kinds
from .code import OwnCode
from .kinds import Kind, Parts

#: The steps of a path that mean nothing to a reader.
_INSIDES = re.compile(r"\.(__dict__|__class__|_modules|_parameters|_buffers|<\w+>)|\+")


@dataclass(frozen=True)
class Found:
    """An object, and its parts as they were when it was found."""

    thing: Any
    kind: Kind
    parts: Parts


class Anatomy:
    """Each object has a path, by which the same object is known in another run of the same model.

    Those that `earlier` has keep their paths. Those for which `is_data` holds aren't looked into, and parts
    whose names are `ignored` are left out.
    """

    def __init__(
        self,
        roots: Mapping[str, object],
        own: OwnCode,
        is_data: Callable[[Any], bool],
        earlier: "Anatomy | None" = None,
        ignored: tuple[str, ...] = (),
    ) -> None:
        self.roots, self.own, self.is_data = roots, own, is_data
        self.ignored = ignored
        self.nodes: dict[str, Found] = {}
        self.paths: dict[int, str] = {}
        known, taken = (earlier.paths, earlier.nodes) if earlier else ({}, {})
        # A set's order differs from run to run, so it gives paths only to what nothing else holds.
        in_order: deque[tuple[str, Any]] = deque(roots.items())
        in_sets: deque[tuple[str, Any]] = deque()
        while in_order or in_sets:
            path, thing = (in_order or in_sets).popleft()
            if kinds.is_atom(thing) or id(thing) in self.paths:
                continue
            waiting = in_sets if isinstance(thing, set | frozenset) else in_order
            if made := kinds.pieces(thing):
                waiting += ((f"{path}.{i}", piece) for i, piece in enumerate(made[1], -1))
                continue
            while id(thing) not in known and (path in taken or path in self.nodes):
                path += "+"
            path = self.paths[id(thing)] = known.get(id(thing), path)
            kind = kinds.CONSTANT if is_data(thing) else kinds.kind_of(thing, own)
            node = self.nodes[path] = Found(thing, kind, kind.parts(thing, own))
            for name in ignored:
                node.parts.pop(name, None)
            for i, (key, value) in enumerate(node.parts.items()):
                if not isinstance(key, str | int):
                    waiting.append((f"{path}.<key{i}>", key))
                if not kinds.is_atom(value):
                    waiting.append((f"{path}.{key if isinstance(key, str) else i}", value))

    def again(self) -> "Anatomy":
        """As things are now."""
        return Anatomy(self.roots, self.own, self.is_data, self, self.ignored)

    def things(self, kind: Kind) -> dict[str, Any]:
        return {path: node.thing for path, node in self.nodes.items() if node.kind is kind}

    def changed(self) -> Iterator[str]:
        """The objects whose parts are now others. What is written into a tensor's memory doesn't count."""
        return (path for path, node in self.changeable if not node.kind.still_has(node.thing, node.parts, self.own))

    @functools.cached_property
    def changeable(self) -> list[tuple[str, Found]]:
        return [(path, node) for path, node in self.nodes.items() if node.kind not in (kinds.CONSTANT, kinds.MEMORY)]

    def opaque(self) -> list[str]:
        """The names of the objects that can't be looked into."""
        return [readable(path) for path, node in self.nodes.items() if kinds.OPAQUE in node.parts]


def readable(path: str) -> str:
    """A path's last steps, as the model's code would write them."""
    _, is_code, rest = path.rpartition(".__class__.")
    steps = _INSIDES.sub("", f".{rest}" if is_code else path).strip(".").split(".")
    if is_code:  # from the last name on
        return ".".join(steps[max((i for i, step in enumerate(steps) if not step.isdigit()), default=0) :])
    return ".".join(steps[1:] if steps[0] == "model" and steps[1:] else steps)
