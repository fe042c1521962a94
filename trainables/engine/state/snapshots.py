"""One run's state as plain data, taken from a pack or a lone run and loaded into either."""

import os
import pickle
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..members.numbers import PerMember
from . import kinds
from .anatomy import Anatomy, Found, readable
from .kinds import same_parts


@dataclass(frozen=True)
class Link:
    """Stands for the object at a path."""

    path: str


@dataclass(frozen=True)
class AsBuilt:
    """Stands for a file's path that training has left alone. The model's next copy of the file may lie elsewhere."""


@dataclass(frozen=True)
class Form:
    """An object's parts. Each is an atom, a `Link`, or a tuple of a function and the parts that it is called with.

    `blank` is the pickle of an empty object, for one that the model isn't built with.
    """

    keys: tuple[Any, ...]
    values: tuple[Any, ...]
    blank: bytes | None = None


@dataclass(frozen=True)
class Snapshot:
    """By path: the objects that have changed or come since the model was built, and the bytes of its memory."""

    forms: dict[str, Form]
    memory: dict[str, Tensor]
    #: For the memory that has come since: whether it is a generator, and whether it belongs on the CPU.
    new_memory: dict[str, tuple[bool, bool]]

    def detached(self) -> "Snapshot":
        """On the CPU, and in memory of its own. A view would be saved with its whole pack."""
        return replace(self, memory={path: row.to("cpu", copy=True) for path, row in self.memory.items()})


class Memory(Protocol):
    """Reads and writes the bytes of a storage or a generator, for each member."""

    size: int
    device: torch.device

    def rows(self, thing: Any) -> Sequence[Tensor] | Tensor: ...

    def fill(self, thing: Any, rows: Sequence[Tensor]) -> None: ...

    def number(self, values: Sequence[Any]) -> Any: ...

    def each(self, tensor: Tensor) -> Tensor: ...


class Unsavable(Exception):
    """Its text names an object."""

    explanation = (
        "A checkpoint can hold tensors and what pickle can save, but not a Python generator, an open file or a lambda "
        "that a step makes."
    )


class UnfinishedHistory(Unsavable):
    explanation = (
        "It has an autograd history that no backward pass has used yet. If you need only its value, keep its .detach()."
    )


class Unlike(Exception):
    """The members' snapshots differ in more than numbers. `ways` has what each of them holds at `path`."""

    def __init__(self, path: str, ways: Sequence[object]) -> None:
        self.name, self.ways = readable(path), [repr(way) for way in ways]


class Misfit(Exception):
    """A snapshot is of other layers, as after an edit under a pinned `version`."""


def take(
    now: Anatomy,
    built: Anatomy | None,
    memory: Memory,
    members: Sequence[int],
    unchanged: Container[str] = (),
    device: torch.device | None = None,
) -> list[Snapshot]:
    """Of what differs from `built`, or of everything. Memory that isn't `unchanged` is copied to `device`."""
    changes = forms(now, built)
    if not members:
        return []
    things = {path: thing for path, thing in now.things(kinds.MEMORY).items() if path not in unchanged}
    rows = {path: _copied(memory.rows(thing), device) for path, thing in things.items()}
    new = {
        path: (isinstance(thing, torch.Generator), _belongs_on_cpu(thing, memory.device))
        for path, thing in things.items()
        if built and path not in built.nodes
    }
    return [
        Snapshot({path: of_member(form, m) for path, form in changes.items()}, {p: r[m] for p, r in rows.items()}, new)
        for m in members
    ]


def _belongs_on_cpu(thing: Any, device: torch.device) -> bool:
    """A run that trained on the CPU may resume on a GPU, and its optimiser's state must then move with it."""
    return thing.device.type == "cpu" and (device.type != "cpu" or isinstance(thing, torch.Generator))


def require_picklable(snapshots: Sequence[Snapshot]) -> None:
    for path, form in (item for snapshot in snapshots for item in snapshot.forms.items()):
        try:
            pickle.dumps(form)
        except Exception:
            raise Unsavable(readable(path)) from None


def _copied(rows: Sequence[Tensor] | Tensor, device: torch.device | None) -> Sequence[Tensor] | Tensor:
    if isinstance(rows, Tensor):
        return rows.to(device, copy=True)
    copies = {id(row): row for row in rows}
    copies = {key: row.to(device, copy=True) for key, row in copies.items()}
    return [copies[id(row)] for row in rows]


def forms(now: Anatomy, built: Anatomy | None) -> dict[str, Form]:
    found = {}
    for path, node in now.nodes.items():
        if node.kind is kinds.MEMORY:
            continue
        if built is None:
            found[path] = form_of(node, now)
        elif path not in built.nodes:
            found[path] = form_of(node, now, _blank(node, path, now))
        elif not same_parts(node.parts, built.nodes[path].parts):
            found[path] = _without_built_paths(form_of(node, now), built.nodes[path].parts)
    return found


def _without_built_paths(form: Form, built: kinds.Parts) -> Form:
    def is_built_path(key: Any, value: Any) -> bool:
        return isinstance(value, str | PurePath) and os.path.isabs(value) and built.get(key) is value

    values = (AsBuilt() if is_built_path(*part) else part[1] for part in zip(form.keys, form.values, strict=True))
    return replace(form, values=tuple(values))


def _with_built_paths(form: Form | None, built: Found | None) -> Form | None:
    if form is None or not any(type(value) is AsBuilt for value in form.values):
        return form
    parts = dict(zip(form.keys, form.values, strict=True))
    for key in (key for key, value in parts.items() if type(value) is AsBuilt):
        if built is None or key not in built.parts:
            raise Misfit
        parts[key] = built.parts[key]
    return replace(form, values=tuple(parts.values()))


def _blank(node: Found, path: str, anatomy: Anatomy) -> bytes:
    base = anatomy.paths.get(id(node.thing.base)) if isinstance(node.thing, np.ndarray) else None
    shares_memory = base and anatomy.nodes[base].kind is not kinds.CONSTANT  # which a loaded copy wouldn't
    if kinds.OPAQUE in node.parts or shares_memory:
        raise Unsavable(readable(path))
    try:
        return b"" if node.kind is kinds.SEALED else node.kind.blank(node.thing)
    except Exception:
        raise Unsavable(readable(path)) from None


def form_of(node: Found, anatomy: Anatomy, blank: bytes | None = None) -> Form:
    def encode(value: Any) -> Any:
        if type(value) is int and value in anatomy.paths:  # as in `state[id(parameter)]`
            return id, Link(anatomy.paths[value])
        if kinds.is_atom(value):
            return value
        made = kinds.pieces(value)
        return (made[0], *map(encode, made[1])) if made else Link(anatomy.paths[id(value)])

    values = list(map(encode, node.parts.values()))
    if type(node.thing) is set:  # its order may follow from addresses
        values.sort(key=repr)
    return Form(tuple(map(encode, node.parts)), tuple(values), blank)


def of_member(form: Form, member: int) -> Form:
    def pick(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(pick, value))
        return value.values[member] if type(value) is PerMember else value

    return Form(form.keys, pick(form.values), form.blank)


def merged(snapshots: Sequence[Snapshot], built: Anatomy, memory: Memory) -> dict[str, Form]:
    """The forms for all members at once. Numbers in which they differ become one `PerMember`."""

    def merge(path: str, values: Sequence[Any]) -> Any:
        first = values[0]
        if all(type(value) is type(first) for value in values):
            if type(first) is tuple and all(len(value) == len(first) for value in values):
                return tuple(merge(path, column) for column in zip(*values, strict=True))
            if all(value is first or value == first for value in values):
                return first
        if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
            return memory.number(values)
        raise Unlike(path, values)

    found = {}
    for path in dict.fromkeys(path for snapshot in snapshots for path in snapshot.forms):
        saved = (_with_built_paths(s.forms.get(path), built.nodes.get(path)) for s in snapshots)
        own = [form or _as_built(built, path, m) for m, form in enumerate(saved)]
        if own[0] is None or any(
            form is None or (form.keys, form.blank) != (own[0].keys, own[0].blank) for form in own
        ):
            raise Unlike(path, [form and (form.keys, form.blank) for form in own])
        columns = zip(own[0].keys, zip(*(form.values for form in own if form), strict=True), strict=True)
        found[path] = Form(own[0].keys, tuple(merge(f"{path}.{key}", column) for key, column in columns), own[0].blank)
    return found


def _as_built(built: Anatomy, path: str, member: int) -> Form | None:
    return of_member(form_of(built.nodes[path], built), member) if path in built.nodes else None


def load(snapshots: Sequence[Snapshot], built: Anatomy, memory: Memory) -> None:
    """Gives each member its snapshot. The objects must be as they were built."""
    things = {}
    for path in dict.fromkeys(path for snapshot in snapshots for path in snapshot.memory):
        if path in built.nodes:
            things[path] = built.nodes[path].thing
        elif new := next((s.new_memory[path] for s in snapshots if path in s.new_memory), None):
            device = torch.device("cpu") if new[1] else memory.device
            size = next(len(s.memory[path]) for s in snapshots if path in s.memory)
            things[path] = torch.Generator(device) if new[0] else torch.UntypedStorage(size, device=device)
        else:
            raise Misfit
        own = memory.rows(things[path])
        rows = [snapshot.memory.get(path, own[m]) for m, snapshot in enumerate(snapshots)]
        if len(sizes := {len(row) for row in rows}) > 1:
            raise Unlike(path, [len(row) for row in rows])
        if sizes != {len(own[0])} and not any(_links(form.values, {path}) for form in snapshots[0].forms.values()):
            raise Misfit  # had training resized it, the snapshot would hold a new form of its tensor
        memory.fill(things[path], rows)
    refill(merged(snapshots, built, memory), built, things)


def undo(anatomy: Anatomy) -> None:
    """Gives the objects back the parts that they were found with."""
    refill({path: form_of(anatomy.nodes[path], anatomy) for path in anatomy.changed()}, anatomy, {})


def refill(changes: dict[str, Form], built: Anatomy, things: dict[str, Any]) -> None:
    sealed = {
        path
        for path, form in changes.items()
        if form.keys[:1] == ("<pickle>",) and (path not in built.nodes or _differs(form, built, path))
    }
    if sealed & built.nodes.keys():  # whatever holds one needs its replacement
        holders = {path: form_of(node, built) for path, node in built.nodes.items() if node.parts}
        changes = {path: form for path, form in holders.items() if _links((form.keys, form.values), sealed)} | changes

    def parts(form: Form) -> kinds.Parts:
        return dict(zip(map(decode, form.keys), map(decode, form.values), strict=True))

    def thing_at(path: str) -> Any:
        if path not in things:
            if path in sealed:
                old = built.nodes[path].thing if path in built.nodes else None
                things[path] = kinds.SEALED.make(parts(changes[path]), old)
            elif path in built.nodes:
                things[path] = built.nodes[path].thing
            elif path in changes and (blank := changes[path].blank):
                things[path] = pickle.loads(blank)
            else:
                raise Misfit
        return things[path]

    def decode(value: Any) -> Any:
        if type(value) is tuple:
            return value[0](*map(decode, value[1:]))
        return thing_at(value.path) if type(value) is Link else value

    # A gradient must have its shape before it is given to its tensor, and is found after it.
    for path, form in reversed(changes.items()):
        thing = thing_at(path)
        if "<memory>" in form.keys and path not in built.nodes:
            thing.data = thing.data.to(decode(form.values[0]).device, form.values[1].dtype)
        kind = built.nodes[path].kind if path in built.nodes else kinds.kind_of(thing, built.own)
        kind.refill(thing, parts(form), built.own)


def _differs(form: Form, built: Anatomy, path: str) -> bool:
    node = built.nodes[path]
    return not same_parts(node.parts, node.kind.parts(node.thing, built.own)) or form != form_of(node, built)


def _links(value: Any, paths: Container[str]) -> bool:
    if type(value) is tuple:
        return any(_links(item, paths) for item in value)
    return type(value) is Link and value.path in paths
