"""Reads a sweep that is given as a dict, with the functions and classes in it."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ...search_spaces.errors import Place
from ...search_spaces.layers import SweepFile
from ...search_spaces.yaml.python_values import read_value
from ...search_spaces.yaml.reading import ANCHOR_HOLDERS
from ...search_spaces.yaml.syntax import MAX_DEPTH
from ...trainables.user_code.definition import Definition
from .objects import FoundObject, find_score_object, find_trainable_object, name_of

#: What messages call it, where they would name a file.
SOURCE = "the dict"
DEFAULT_NAME = "sweep"
_WITH_PARAMETERS = ("params", "grid", "variants", "search")


def read_mapping(sweep: Mapping[str, Any]) -> tuple[SweepFile, dict[str, Definition]]:
    """Returns it as if it had been read from a file, and its objects by the text that stands for each there."""
    place, objects = Place(SOURCE, Path.cwd()), _Objects()
    with redirect_stdout(sys.stderr):  # what a user's module prints on import is no part of the tables
        root = read_value(objects.in_sweep(sweep, place, 0), place)
    return SweepFile(Path(SOURCE), _default_name(sweep), False, root), objects.definitions


def _default_name(sweep: Mapping[str, Any]) -> str:
    """Returns the name of the trainable, or else of the sweep that it extends."""
    named = [layer.get("trainable") for layer in (sweep, *_profiles(sweep).values())]
    if (trainable := next((own for own in named if own is not None), None)) is None:
        name = Path(base).stem if isinstance(base := sweep.get("extends"), str | Path) else ""
        name = name and f"{name}_extended"
    else:
        name = name_of(trainable) if callable(trainable) else str(trainable).rpartition(":")[2]
    return re.sub(r"[^\w-]", "_", name).lstrip("_-") or DEFAULT_NAME


def _profiles(sweep: Mapping[str, Any]) -> dict[Any, Mapping[str, Any]]:
    profiles = sweep.get("profiles")
    items = profiles.items() if isinstance(profiles, Mapping) else ()
    return {name: profile for name, profile in items if isinstance(profile, Mapping)}


def _is_function(trainable: object) -> bool:
    return callable(trainable) and not isinstance(trainable, type)


def _tuples(value: object, name: str, lists_choices: bool, depth: int) -> Iterator[str]:
    """Yields the keys of the values that hold tuples. One that just lists a grid's or a search's choices is none."""
    if depth > MAX_DEPTH:  # `read_value` refuses it
        return
    if isinstance(value, Mapping):
        for key, own in value.items():
            if key != "weights_of":
                is_axes = lists_choices or key in ("grid", "search", "when")
                yield from _tuples(own, f"{name}.{key}".lstrip("."), is_axes, depth + 1)
    elif isinstance(value, tuple) and not lists_choices:
        yield name
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tuples(item, name, False, depth + 1)


class _Objects:
    """Makes copies of sweeps, with text in the place of each function and class."""

    def __init__(self) -> None:
        self.definitions: dict[str, Definition] = {}
        #: Each trainable by its id, as several sweeps may have it.
        self.trainables: dict[int, FoundObject] = {}

    def in_sweep(self, sweep: Mapping[str, Any], place: Place, depth: int) -> dict[str, Any]:
        sweep = {key: value for key, value in sweep.items() if not re.match(ANCHOR_HOLDERS, str(key))}
        profiles, inside = _profiles(sweep), place.at(0, "profiles")
        places = {name: inside.at(0, str(name)) for name in profiles}
        model = self._trainable(sweep, place)
        models = {name: self._trainable(own, places[name]) or model for name, own in profiles.items()}
        scored = [models[name] for name, own in profiles.items() if "score" not in own] if profiles else [model]
        if any(_is_function(layer.get("trainable")) for layer in (sweep, *profiles.values())):
            layers = [{key: own.get(key) for key in _WITH_PARAMETERS} for own in (sweep, *profiles.values())]
            for name in dict.fromkeys(name for layer in layers for name in _tuples(layer, "", False, depth)):
                logging.getLogger("catsweep").warning(
                    f"warning: {name} holds a tuple, which reaches the function as a list, and [2, 3] != (2, 3). "
                    "Write a list, and call tuple(...) in the function if it needs one."
                )
        copy = self._in_layer({key: sweep[key] for key in sweep if key != "profiles"}, place, scored, depth)
        if "profiles" in sweep:
            copies = {name: self._in_layer(own, places[name], [models[name]], depth) for name, own in profiles.items()}
            copy["profiles"] = {**sweep["profiles"], **copies} if profiles else sweep["profiles"]
        return copy

    def _trainable(self, layer: Mapping[str, Any], place: Place) -> FoundObject | None:
        if not callable(target := layer.get("trainable")):
            return None if target is None else FoundObject(str(target))
        if id(target) not in self.trainables:
            try:
                self.trainables[id(target)] = find_trainable_object(target)
            except ValueError as error:
                raise place.at(0, "trainable").error(str(error)) from None
        return self.trainables[id(target)]

    def _in_layer(
        self, layer: Mapping[str, Any], place: Place, models: Sequence[FoundObject | None], depth: int
    ) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, value in layer.items():
            here = place.at(0, str(key))
            if key == "trainable" and callable(value):
                copy[key] = self._reference(self.trainables[id(value)])
            elif key == "score":
                copy[key] = self._scores(value, here, list({id(own): own for own in models if own}.values()))
            else:
                copy[key] = self._nested(value, here, key == "sweeps", depth + 1)
        return copy

    def _scores(self, value: object, place: Place, models: Sequence[FoundObject]) -> object:
        if isinstance(value, list | tuple):
            return [self._scores(item, place, models) if callable(item) else item for item in value]
        if not callable(value):
            return value
        try:
            return self._reference(find_score_object(value, models))
        except ValueError as error:
            raise place.error(str(error)) from None

    def _nested(self, value: object, place: Place, is_sweep: bool, depth: int) -> object:
        """Finds the sweeps inside a value, which stand under `sweeps` and `weights_of`."""
        if depth > MAX_DEPTH:  # `read_value` refuses it
            return value
        if isinstance(value, list | tuple):
            return [self._nested(item, place, is_sweep, depth + 1) for item in value]
        if not isinstance(value, Mapping):
            return value
        if is_sweep and not value.keys().isdisjoint({"trainable", "command", "extends", "profiles"}):
            copy = self.in_sweep(value, place, depth)
            return copy | {"name": _default_name(value)} if copy.get("name") is None else copy
        return {
            key: self._nested(own, place.at(0, str(key)), is_sweep or key == "weights_of", depth + 1)
            for key, own in value.items()
        }

    def _reference(self, found: FoundObject) -> str:
        """Two objects may have one name, as two partials of a function do."""
        text, definition, number = found.reference, found.definition, 1
        while definition and self.definitions.setdefault(text, definition).source != definition.source:
            number += 1
            text = f"{found.reference} ({number})"
        return text
