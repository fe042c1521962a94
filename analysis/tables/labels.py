"""The names of a table's rows and columns."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..exports import all_keys, canonical
from ..statistics import Indices
from ..store import Entry, Manifest, SearchState, StoredFile, StudyState, is_stage_weights

VARIANT = "variant"


def value_of(entry: Entry, axis: str) -> Any:
    """Returns an entry's value on an axis, or None. A search's axis may reach into a nested parameter."""
    return entry.variant if axis == VARIANT else _nested(entry.config, axis)


def varies(entries: Sequence[Entry], axis: str) -> bool:
    values = (value_of(entry, axis) for entry in entries)
    first = next(values, None)
    return any(value is not first and canonical(value) != canonical(first) for value in values)


def _nested(config: Mapping[str, Any], axis: str) -> Any:
    outer, _, inner = axis.partition(".")
    if axis not in config and isinstance(config.get(outer), dict):
        return _nested(config[outer], inner)
    return config.get(axis)


def labels_of(entries: Sequence[Entry], axes: Sequence[str]) -> dict[str, list[str]]:
    labels = {VARIANT: [entry.variant for entry in entries]}
    for axis in (axis for axis in axes if axis != VARIANT):
        labels[axis] = ["" if axis in entry.unsearched else _label_in(entry.config, axis) for entry in entries]
        files = [i for i, entry in enumerate(entries) if is_file(entry.config.get(axis))]
        texts = {entry.config[axis] for entry in entries if isinstance(entry.config.get(axis), str)} if files else ()
        for i in (i for i in files if labels[axis][i] in texts):
            labels[axis][i] = f"{{file: {labels[axis][i]}}}"
    return labels


def places_of(labels: Mapping[str, list[str]], axes: Sequence[str]) -> Indices:
    """Numbers the distinct combinations of labels on some axes, in the order in which they first appear."""
    keys = zip(*(labels[axis] for axis in axes), strict=True) if axes else [()] * len(labels[VARIANT])
    index: dict[tuple[str, ...], int] = {}
    return np.array([index.setdefault(key, len(index)) for key in keys], np.intp)


def study_example(manifest: Manifest, study: StudyState) -> Entry:
    """Returns the study's first entry, or before it has one, an entry with just its point of the grid."""
    own = (entry for entry in manifest.entries if (entry.variant, entry.point) == (study.variant, study.point))
    return next(own, None) or Entry(variant=study.variant, config_id="", config=study.fixed, seeds=(), run_ids=())


def study_axes(search: SearchState) -> list[str]:
    """Returns the axes that tell the studies apart."""
    variant = [VARIANT] if len({study.variant for study in search.studies}) > 1 else []
    return all_keys([variant, *(study.fixed for study in search.studies)])


def study_names(search: SearchState) -> list[str]:
    """Names each study by what tells it from the others, as in "SVM, dataset = wine"."""
    has_variants = VARIANT in study_axes(search)
    return [", ".join(([study.variant] if has_variants else []) + point_of(study)) for study in search.studies]


def point_of(study: StudyState) -> list[str]:
    """Returns words such as "dataset = wine", for each axis of the grid."""
    return [f"{axis} = {label(value)}" for axis, value in study.fixed.items()]


def _label_in(config: Mapping[str, Any], axis: str) -> str:
    if axis not in config:
        outer, _, inner = axis.partition(".")
        return _label_in(config[outer], inner) if isinstance(config.get(outer), dict) else ""
    return label(config[axis])


def is_file(value: object) -> bool:
    """Whether it is a data file as a config has it, or as a table's `where` names it."""
    return isinstance(value, dict) and (value.keys() == {"file"} or StoredFile.of(value) is not None)


def label(value: Any) -> str:
    """Returns a value's label.

    Different values get different ones: text is quoted where it would read as another type.
    """
    if is_stage_weights(value):
        return value["weights_of"]
    if isinstance(value, dict | list):
        return str(value["file"]) if isinstance(value, dict) and is_file(value) else canonical(value)
    return _scalar_label(value)


@functools.lru_cache(maxsize=2**12, typed=True)
def _scalar_label(value: object) -> str:
    if isinstance(value, str) and value and value == value.strip():
        try:
            json.loads(value)
        except ValueError:
            return value
    return canonical(value)
