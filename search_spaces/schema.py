"""Checks parameters against what a trainable accepts, and gives them their types and defaults."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from .errors import InputError, Place, suggest
from .identity import DataFile, StageWeights, folder_digest, map_leaves, replace_files, stage_weights_in
from .stages import WeightsOf, is_weights_of, read_weights_of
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
    #: False for a function that seems only to return, and so not to be fit for pruning.
    reports_epochs: bool = True
    #: Takes the names and values that a sweep's parameters have, and warns of those that the code seems to ignore.
    doubts: Callable[[Sequence[tuple[str, Any]]], Iterable[str]] = lambda values: ()
    #: Takes a function's parameters for one config, and raises a ValueError if it can't run with them.
    require_runnable: Callable[[Mapping[str, Any]], None] = lambda params: None
    #: Whether it knows any of these keys within a parameter. A model's types have vouched for them.
    reads: Callable[[Set[str]], bool] = lambda keys: True
    #: The fields of `model` that hold the run's seed. They are no parameters.
    seed_fields: tuple[str, ...] = ()
    #: The parameters that may not be null, though their type allows it, each with the reason.
    not_null: Mapping[str, str] = field(default_factory=dict)
    #: Whether it may report metrics named train_NAME besides its `metrics`.
    logs_terms: bool = False
    #: The `neutral` parameters that an earlier release counted in ids at every value: see `Namer`.
    once_counted: frozenset[str] = frozenset()

    def parameters(self) -> list[str]:
        """Returns the names that a sweep may set. A function doesn't say."""
        return [name for name in (self.model.model_fields if self.model else ()) if name not in self.seed_fields]


class Binder:
    """Turns nodes into the parameters of one trainable. `place` is blamed where no single value is at fault."""

    def __init__(self, schema: Schema, place: Place, chosen: Mapping[str, StageWeights] = {}) -> None:
        """`chosen` answers each `{weights_of: ...}` by its key. Until there is an answer, a placeholder stands in."""
        self.schema, self.place, self.chosen = schema, place, chosen
        self.files: dict[str, DataFile] = {}
        #: Each `{weights_of: ...}` that it has met, and its value, by how and where that was written.
        self.wanted: dict[tuple[Path, str], tuple[WeightsOf, StageWeights]] = {}

    def bind(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Returns a config's parameters, with their types and defaults. `check` must have seen each name."""
        _refuse_dots(nodes)
        values = {name: self.value(node) for name, node in nodes.items()}
        model = self.schema.model
        if model is None:
            try:
                self.schema.require_runnable(values)
            except ValueError as error:
                raise self.place.error(str(error)) from None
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
        for name, reason in self.schema.not_null.items():
            if typed[name] is None:
                raise (nodes[name].place if name in nodes else self.place).error(reason)
        for name, value in vars(config).items():
            if isinstance(value, set | frozenset):  # whose order differs from process to process
                typed[name].sort(key=json.dumps)
            elif name in nodes and isinstance(nodes[name].value, dict | list):
                _refuse_dropped_keys(nodes[name], typed.get(name))
        for name in (name for name in self.schema.folders if isinstance(typed[name], str)):
            typed[name] = self.folder(name, nodes.get(name, Node(typed[name], self.place, typed[name])))
        files = {str(file.path): file for file in self.files.values() if not file.is_folder}
        files |= {str(weights.path): weights for weights in stage_weights_in(values)} if self.wanted else {}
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

    def takes_fractions(self, path: tuple[str, ...]) -> bool | None:
        """Whether the parameter may be a fraction, or None for a function, which doesn't say."""
        if self.schema.model is None:
            return None
        try:
            self._validate(self.schema.model, Node(nested(path, Node(0.5, self.place)), self.place).plain())
        except ValidationError as error:
            return not any(e["loc"][: len(path)] == path and e["type"] in _NOT_WHOLE for e in error.errors())
        return True

    def metric(self, node: Node) -> str:
        """Returns a metric's name, checked if the trainable declares its metrics."""
        return node.choice(self.schema.metrics, "metric") if self.schema.metrics else node.text()

    def _validate(self, model: type[BaseModel], values: dict[str, Any], seed: int = 0) -> BaseModel:
        """Validates strictly, so that true is no number and "5" no integer. Yet 1e3 may stand for the integer 1000."""
        values = values | dict.fromkeys(self.schema.seed_fields, seed)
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

    def _refuse_seeded_values(self, config: BaseModel, reseeded: BaseModel) -> None:
        """Refuses a parameter that is computed from the seed, as every run would get the value of seed 0."""
        for name in self.schema.parameters():
            if getattr(config, name) != getattr(reseeded, name):
                raise self.place.error(
                    f"the parameter {name} of {self.schema.name} is computed from the seed, but a config's runs share "
                    "their parameters. Make it a property of the config."
                )

    def _check_names(self, nodes: Mapping[str, Node]) -> None:
        _refuse_dots(nodes)
        model = self.schema.model
        for name, node in nodes.items():
            if name == "seed":
                raise node.place.error("the seed is not a parameter. Write `seeds: 3` or `seeds: [0, 1, 2]`.")
            if name in self.schema.seed_fields:
                raise node.place.error(
                    f"{name} is marked Seed, so it holds each run's seed and is not a parameter. "
                    "Write `seeds: 3` or `seeds: [0, 1, 2]`."
                )
            if model is not None and name not in model.model_fields:
                advice = suggest(name, self.schema.parameters())
                raise node.place.error(f"{self.schema.name} has no such parameter. {advice}")

    def value(self, node: Node) -> Any:
        """Returns a node's plain value, with each `{file: ...}` hashed."""
        if node.doubt and self.schema.model is None:
            raise node.place.error(node.doubt)
        if isinstance(node.value, list):
            return [self.value(item) for item in node.value]
        if not isinstance(node.value, dict):
            return node.value
        if list(node.value) == ["file"]:
            return self._file(node.value["file"])
        if is_weights_of(node):
            return self._weights(node)
        return {key: self.value(item) for key, item in node.value.items()}

    def _weights(self, node: Node) -> StageWeights:
        if (written := (node.value["weights_of"].place.folder, repr(node.plain()))) not in self.wanted:
            wanted = read_weights_of(node)
            self.wanted[written] = wanted, self.chosen.get(wanted.key, StageWeights.of(wanted.label(), wanted.key, {}))
        return self.wanted[written][1]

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
            own = self.schema.model.model_fields.get(path[0]) if self.schema.model else None
            about = f" {own.description}" if own and own.description else ""
            return self.place.error(f"{self.schema.name} needs the parameter {path[0]!r}. Add it under params.{about}")
        if path and path[0] in self.schema.seed_fields:
            return self.place.error(f"{self.schema.name} must take any seed from 0 in its field {path[0]}: {message}")
        if not path or path[0] not in nodes:
            return self.place.error(f"{self.schema.name} rejects these parameters: {message}")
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


def _refuse_dots(nodes: Mapping[str, Node]) -> None:
    """Refuses a name such as opt.lr beside a mapping named opt."""
    for name in (name for name in nodes if "." in name):
        outer, _, inner = name.partition(".")
        if inner and outer in nodes and isinstance(nodes[outer].value, dict):
            raise nodes[name].place.error(
                f"a dotted name can't set a key of {outer}. Write {outer}: {{{inner}: VALUE}}, or in a grid "
                f"{outer}: [{{{inner}: A}}, {{{inner}: B}}]; these merge with its other keys."
            )


def _refuse_dropped_keys(node: Node, typed: object) -> None:
    """Refuses the unknown keys that a model nested in a config would ignore."""
    if isinstance(node.value, dict) and isinstance(typed, dict):
        for key, item in node.mapping(typed).items():
            _refuse_dropped_keys(item, typed[key])
    elif isinstance(node.value, list) and isinstance(typed, list):
        for item, own in zip(node.value, typed, strict=False):
            _refuse_dropped_keys(item, own)


def _has_file(node: Node) -> bool:
    if isinstance(node.value, dict):
        return list(node.value) == ["file"] or is_weights_of(node) or any(map(_has_file, node.value.values()))
    return isinstance(node.value, list) and any(map(_has_file, node.value))


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value
