"""Checks parameters against what a trainable accepts, and gives them their types and defaults."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from .errors import InputError, Place, suggest
from .identity import DataFile, folder_digest, map_leaves, replace_files
from .yaml.nodes import Node, nested
from .yaml.scalars import lookalike

_NOT_WHOLE = ("int_type", "literal_error")


@dataclass(frozen=True)
class Schema:
    """What this package knows of a trainable. A function has no `model`, and takes any parameters as typed."""

    name: str
    version: str
    model: type[BaseModel] | None = None
    neutral: Mapping[str, object] = field(default_factory=dict)
    #: "higher", "lower" or "neither" for each metric. Empty if they aren't known before training.
    metrics: Mapping[str, str] = field(default_factory=dict)
    #: The parameters that name a folder, each with the function that checks it and says what it holds.
    folders: Mapping[str, Callable[[Path], str]] = field(default_factory=dict)
    #: For a metric that only some configs report: the parameter that decides, and its least value.
    metric_needs: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    #: False for a function that can only return, and so can't be pruned.
    reports_epochs: bool = True
    #: Of a function: the keys that its code reads, and all the names by which it could be reading a parameter.
    keys: frozenset[str] = frozenset()
    words: frozenset[str] = frozenset()
    #: The fields of `model` that hold the run's seed. They are no parameters.
    seed_fields: tuple[str, ...] = ()
    #: Takes a parameter's name and a value of the right type, and says why the trainable can't have that, or None.
    refusal: Callable[[str, object], str | None] | None = None
    #: Whether it may report metrics named train_NAME besides its `metrics`.
    logs_terms: bool = False
    #: The `neutral` parameters that an earlier release counted in ids at every value: see `earlier_ids`.
    once_counted: frozenset[str] = frozenset()

    def parameters(self) -> list[str]:
        """The names that a sweep may set. A function doesn't say."""
        return [name for name in (self.model.model_fields if self.model else ()) if name not in self.seed_fields]


class Binder:
    """Turns nodes into the parameters of one trainable. `place` is blamed where no single value is at fault."""

    def __init__(self, schema: Schema, place: Place) -> None:
        self.schema, self.place = schema, place
        self.files: dict[str, DataFile] = {}
        self._sound_names: set[tuple[str, ...]] = set()

    def bind(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        self._check_names(nodes)
        values = {name: self.value(node) for name, node in nodes.items()}
        model = self.schema.model
        if model is None:
            return values
        given = replace_files(values, lambda file: str(file.path))
        try:
            config = self._validate(model, given)
            reseeded = self._validate(model, given, seed=1) if self.schema.seed_fields else config
        except ValidationError as error:
            raise self._explain(error.errors()[0], nodes) from None
        typed = config.model_dump(mode="json", exclude=set(self.schema.seed_fields))
        if reseeded is not config:
            self._refuse_seeded_values(config, reseeded)
        self._refuse_unusable(typed, nodes)
        for name, value in vars(config).items():
            if isinstance(value, set | frozenset):  # whose order differs from process to process
                typed[name].sort(key=json.dumps)
            elif name in nodes and isinstance(nodes[name].value, dict | list):
                _refuse_dropped_keys(nodes[name], typed.get(name))
        for name in (name for name in self.schema.folders if isinstance(typed[name], str)):
            typed[name] = self.folder(name, nodes.get(name, Node(typed[name], self.place, typed[name])))
        files = {str(file.path): file for file in self.files.values() if not file.is_folder}
        return map_leaves(typed, lambda leaf: files.get(leaf, leaf)) if files else typed

    def check(self, nodes: Mapping[str, Node]) -> None:
        """Checks each of some parameters alone. Data files needn't exist, as they may be for another machine."""
        self._check_names(nodes)
        if self.schema.model is None:
            return
        values = {name: node.plain() for name, node in nodes.items() if not _has_file(node)}
        try:
            self._validate(self.schema.model, values)
        except ValidationError as error:
            for found in error.errors():
                # A validator's own error may come of the parameters that are left out here.
                if found["loc"] and found["loc"][0] in nodes and found["type"] not in ("missing", "value_error"):
                    raise self._explain(found, nodes) from None
        self._refuse_unusable({name: value for name, value in values.items() if value is not None}, nodes)

    def takes_fractions(self, path: tuple[str, ...]) -> bool | None:
        """None for a function, which doesn't say."""
        if self.schema.model is None:
            return None
        try:
            self._validate(self.schema.model, Node(nested(path, Node(0.5, self.place)), self.place).plain())
        except ValidationError as error:
            return not any(e["loc"][: len(path)] == path and e["type"] in _NOT_WHOLE for e in error.errors())
        return True

    def metric(self, node: Node) -> str:
        """A metric's name, checked if the trainable declares its metrics."""
        return node.choice(self.schema.metrics, "metric") if self.schema.metrics else node.text()

    def _validate(self, model: type[BaseModel], values: dict[str, Any], seed: int = 0) -> BaseModel:
        return _validate(model, values | dict.fromkeys(self.schema.seed_fields, seed))

    def _refuse_seeded_values(self, config: BaseModel, reseeded: BaseModel) -> None:
        """A config's seeds share its parameters, so every run would get the value of seed 0."""
        for name in self.schema.parameters():
            if getattr(config, name) != getattr(reseeded, name):
                raise self.place.error(
                    f"the parameter {name} of {self.schema.name} is computed from the seed, but a config's runs share "
                    "their parameters. Make it a property of the config."
                )

    def _refuse_unusable(self, values: Mapping[str, Any], nodes: Mapping[str, Node]) -> None:
        if self.schema.refusal is None:
            return
        for name, value in values.items():
            if reason := self.schema.refusal(name, value):
                raise (nodes[name].place if name in nodes else self.place).error(reason)

    def _check_names(self, nodes: Mapping[str, Node]) -> None:
        if (names := tuple(nodes)) in self._sound_names:
            return
        model = self.schema.model
        for name, node in nodes.items():
            if name == "seed":
                raise node.place.error("the seed is not a parameter. Write `seeds: 3` or `seeds: [0, 1, 2]`.")
            if name in self.schema.seed_fields:
                raise node.place.error(
                    f"{name} is marked Seed, so it holds each run's seed and is not a parameter. "
                    "Write `seeds: 3` or `seeds: [0, 1, 2]`."
                )
            outer, _, inner = name.partition(".")
            is_unread = model is None and name not in self.schema.words
            is_mapping = (
                isinstance(nodes[outer].value, dict) if outer in nodes else is_unread and outer in self.schema.keys
            )
            if inner and is_mapping:
                raise node.place.error(
                    f"a dot doesn't reach into {outer}. Write {outer}: {{{inner}: VALUE}}, or in a grid "
                    f"{outer}: [{{{inner}: A}}, {{{inner}: B}}]; these merge with its other keys."
                )
            if model is not None and name not in model.model_fields:
                advice = suggest(name, self.schema.parameters())
                raise node.place.error(f"{self.schema.name} has no such parameter. {advice}")
            for meant in sorted(self.schema.keys | (self.schema.words & nodes.keys())) if is_unread else ():
                if _is_slip(name, meant):
                    raise node.place.error(f"the code of {self.schema.name} never reads this. Did you mean {meant!r}?")
        if not any("." in name for name in names):  # whether a dot is a mistake depends on the values
            self._sound_names.add(names)

    def value(self, node: Node) -> Any:
        """A node's plain value, with each `{file: ...}` hashed."""
        if node.doubt and self.schema.model is None:
            raise node.place.error(node.doubt)
        if isinstance(node.value, list):
            return [self.value(item) for item in node.value]
        if not isinstance(node.value, dict):
            return node.value
        if list(node.value) == ["file"]:
            return self._file(node.value["file"])
        return {key: self.value(item) for key, item in node.value.items()}

    def _file(self, node: Node) -> DataFile:
        path = node.path()
        if str(path) not in self.files:
            try:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
            except IsADirectoryError:
                raise node.place.error(f"{path} is a folder. Name a file, or give its absolute path as text.") from None
            except OSError as error:
                raise node.place.error(f"{path} can't be read: {error.strerror}") from None
            self.files[str(path)] = DataFile(node.text(), path, digest)
        return self.files[str(path)]

    def folder(self, name: str, node: Node) -> DataFile:
        path = node.path().absolute()
        if (key := f"{name} {path}") not in self.files:
            try:
                digest = folder_digest(path, self.schema.folders[name])
            except (ValueError, OSError) as error:
                raise node.place.error(str(error)) from None
            self.files[key] = DataFile(node.text(), path, digest, is_folder=True)
        return self.files[key]

    def _explain(self, error: Any, nodes: Mapping[str, Node]) -> InputError:
        path, message = error["loc"], error["msg"].removeprefix("Value error, ")
        if error["type"] == "missing" and len(path) == 1:
            fields = self.schema.model.model_fields if self.schema.model else {}
            about = "".join(
                f" {own.description}" for name, own in fields.items() if name == path[0] and own.description
            )
            return self.place.error(f"{self.schema.name} needs the parameter {path[0]!r}. Add it under params.{about}")
        if path and path[0] in self.schema.seed_fields:
            return self.place.error(f"{self.schema.name} must take any seed from 0 in its field {path[0]}: {message}")
        if not path or path[0] not in nodes:
            return self.place.error(f"{self.schema.name} refuses these parameters: {message}")
        node = nodes[path[0]]
        for step in path[1:]:
            with suppress(LookupError, TypeError):  # a step may name a member of a union instead
                node = node.value[step] if isinstance(node.value, dict | list) else node
        hint = {"bool_type": " Write true or false.", "string_type": " Put text in quotes."}.get(error["type"], "")
        if isinstance(node.value, str) and node.doubt.startswith(node.raw):
            hint = f" {lookalike(node.raw)}"
        if isinstance(node.value, list) and error["type"].endswith("_type"):
            hint = " To try several values, put them under grid."
        return node.place.error(f"{message.replace('Input should', 'it should')}, but found {node.describe()}.{hint}")


def _is_slip(typed: str, meant: str) -> bool:
    """Whether they differ just in case and underscores, or by one letter more or less, or two that are swapped."""
    a, b = sorted((re.sub("[_-]", "", name.lower()) for name in (typed, meant)), key=len)
    shorter = (b[:i] + b[i + 1 :] for i in range(len(b)) if b[i].isalpha())
    swapped = (b[:i] + b[i + 1] + b[i] + b[i + 2 :] for i in range(len(b) - 1) if b[i : i + 2].isalpha())
    return a == b or (len(a) > 3 and not re.search("[_-].$", typed) and a in (*shorter, *swapped))


def _refuse_dropped_keys(node: Node, typed: object) -> None:
    """A model nested in a config ignores unknown keys, unless it forbids them."""
    if isinstance(node.value, dict) and isinstance(typed, dict):
        for key, item in node.mapping(typed).items():
            _refuse_dropped_keys(item, typed[key])
    elif isinstance(node.value, list) and isinstance(typed, list):
        for item, own in zip(node.value, typed, strict=False):
            _refuse_dropped_keys(item, own)


def _has_file(node: Node) -> bool:
    if isinstance(node.value, dict):
        return list(node.value) == ["file"] or any(map(_has_file, node.value.values()))
    return isinstance(node.value, list) and any(map(_has_file, node.value))


def _validate(model: type[BaseModel], values: dict[str, Any]) -> BaseModel:
    """Strictly, so that true is no number and "5" no integer. Yet 1e3 may stand for the integer 1000."""
    try:
        return model.model_validate_json(json.dumps(values), strict=True)
    except ValidationError as error:
        errors = [e for e in error.errors() if e["loc"]]
    names = {e["loc"][0] for e in errors if e["type"] in _NOT_WHOLE}
    # Defaults are checked as JSON too, which one such as a Path is not.
    defaults = {e["loc"][0]: e["input"] for e in errors if len(e["loc"]) == 1 and e["type"].endswith("_type")}
    values = to_jsonable_python(defaults, fallback=str) | values
    whole = {name: map_leaves(value, _whole) for name, value in values.items() if name in names}
    return model.model_validate_json(json.dumps(values | whole), strict=True)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value
