"""The numbers of a table: for each variant and config, each metric's estimate over the seeds."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .exports import canonical
from .results import Results
from .statistics import Estimates, Floats, estimate_rows, holm
from .store import Entry, MetricColumns, Record, TableLayout, all_names

VARIANT = "variant"
STATUSES = ("diverged", "done", "failed", "pending", "pruned")
METRICS_NAMED = 20


@dataclass(frozen=True)
class Groups:
    """A group is the seeds of one variant at one config, and has a place in each list and array here.

    Only runs that are `done` enter an estimate.
    """

    labels: dict[str, list[str]]
    #: How many of a group's runs have each of `STATUSES`.
    statuses: dict[str, NDArray[np.intp]]
    estimates: dict[str, Estimates]
    #: Which groups have a baseline. `differences` are from it, paired by seed, with `p` corrected over these groups.
    compared: NDArray[np.bool_]
    differences: dict[str, Estimates] = field(default_factory=dict)
    p: dict[str, Floats] = field(default_factory=dict)
    #: What else tells a search's groups apart: "phase", "trial" and "verdict", or "parameter" among importances.
    tags: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.compared)


@dataclass(frozen=True)
class Table:
    sweep: str
    profile: str
    overrides: tuple[str, ...]
    layout: TableLayout
    #: Each metric, and "higher", "lower" or "" for which way is best.
    metrics: dict[str, str]
    groups: Groups
    notes: tuple[str, ...]
    #: Set where tables of several storages are shown together.
    storage: str = ""
    kind: Literal["grid", "search", "importances"] = "grid"
    #: The metrics that a search chose by.
    judged: tuple[str, ...] = ()


def make_table(results: Results, layout: TableLayout) -> Table:
    manifest = results.manifest
    entries = [manifest.entries[i] for i in layout.entries]
    runs = Runs(results, entries)
    metrics = layout.metrics or runs.reported
    labels = labels_of(entries, layout.rows + layout.columns)
    return Table(
        manifest.sweep,
        manifest.profile,
        manifest.overrides,
        layout,
        {name: manifest.better.get(name, "") for name in metrics},
        runs.grouped(labels, metrics, _baselines(labels, layout.baseline)),
        tuple(notes_on(results, runs, metrics)),
    )


class Runs:
    """The runs of a table's entries."""

    def __init__(self, results: Results, entries: Sequence[Entry]) -> None:
        run_ids = [run_id for entry in entries for run_id in entry.run_ids]
        codes = {status: code for code, status in enumerate(STATUSES)}
        status = np.array([codes[results.status(run_id)] for run_id in run_ids], np.intp)
        group = np.repeat(np.arange(len(entries)), [len(entry.run_ids) for entry in entries])
        seeds, seed = np.unique([seed for entry in entries for seed in entry.seeds], return_inverse=True)
        is_done = status == codes["done"]
        self.statuses = {
            name: np.bincount(group[status == code], minlength=len(entries)) for name, code in codes.items()
        }
        self.done: list[Record] = [results.records[run_ids[i]] for i in np.flatnonzero(is_done).tolist()]
        self.reported = all_names(record.metrics.names for record in self.done)
        self._shape, self._places = (len(entries), len(seeds)), (group[is_done], seed[is_done])

    def grouped(self, labels: dict[str, list[str]], metrics: Sequence[str], pairs: Mapping[int, int]) -> Groups:
        """`pairs` gives the index of the baseline of each entry that has one."""
        columns = MetricColumns.of([record.metrics for record in self.done])
        base = np.full(self._shape[0], -1)
        base[list(pairs)] = list(pairs.values())
        groups = Groups(labels, self.statuses, {}, compared=base >= 0)
        for name in metrics:
            by_seed = np.full(self._shape, np.nan)
            by_seed[self._places] = columns.column(name)[0]
            groups.estimates[name] = estimate_rows(by_seed)
            if pairs:
                with np.errstate(all="ignore"):
                    differences = np.where(groups.compared[:, None], by_seed - by_seed[base], np.nan)
                groups.differences[name] = estimate_rows(differences)
                groups.p[name] = holm(groups.differences[name].p_values())
        return groups


def notes_on(results: Results, runs: Runs, metrics: Sequence[str]) -> list[str]:
    """What a reader must know to trust these runs' figures."""
    manifest, reported = results.manifest, runs.reported
    notes = _provenance_notes(runs.done)
    if stop := manifest.rules.get("stop"):
        notes.append(
            f"Runs stop after {stop['patience']} epochs with no better {stop.get('minimize') or stop['maximize']}."
        )
    for way, metric in manifest.rules.get("select", {}).items():
        notes.append(
            f"Each run's metrics are from its epoch of {'highest' if way == 'maximize' else 'lowest'} {metric}."
        )
    if manifest.half_rerun(results.records):
        notes.append("A --rerun didn't finish, so results from before it may be mixed with new ones.")
    if reported and (missing := [name for name in metrics if name not in reported]):
        others = f" Reported: {', '.join(reported)}." if len(reported) <= METRICS_NAMED else ""
        notes.append(f"No run reported {', '.join(missing)}.{others}")
        notes += ["With stop or select, what a function gives only at its end doesn't count."] * bool(manifest.rules)
    return notes + [f"Warning: {warning.replace('`', '')}" for warning in manifest.warnings]


def labels_of(entries: Sequence[Entry], axes: Sequence[str]) -> dict[str, list[str]]:
    labels = {VARIANT: [entry.variant for entry in entries]}
    for axis in (axis for axis in axes if axis != VARIANT):
        labels[axis] = ["" if axis in entry.unsearched else _label(entry.config, axis) for entry in entries]
    return labels


def _baselines(labels: Mapping[str, list[str]], baseline: str | None) -> dict[int, int]:
    """For each other entry, the baseline variant's entry at the same point of the grid."""
    variants = labels[VARIANT]
    if not (bases := [i for i, variant in enumerate(variants) if variant == baseline]):
        return {}
    # An axis on which the baseline has one value, such as a parameter that the variants set, tells no points apart.
    axes = [axis for axis in labels.values() if len({axis[i] for i in bases}) > 1]
    points = [tuple(axis[i] for axis in axes) for i in range(len(variants))]
    base_at = {points[i]: i for i in bases}
    return {i: base_at[at] for i, at in enumerate(points) if at in base_at and variants[i] != baseline}


def _label(config: dict[str, Any], axis: str) -> str:
    """Different values get different labels: text is quoted where it would read as another type."""
    if axis not in config:
        outer, _, inner = axis.partition(".")
        return _label(config[outer], inner) if isinstance(config.get(outer), dict) else ""
    value = config[axis]
    if isinstance(value, dict) and value.keys() == {"file", "sha256"}:
        return value["file"]
    return canonical(value) if isinstance(value, dict | list) else _scalar_label(value)


@functools.lru_cache(maxsize=2**12, typed=True)
def _scalar_label(value: object) -> str:
    if isinstance(value, str) and value and value == value.strip():
        try:
            json.loads(value)
        except ValueError:
            return value
    return canonical(value)


def _provenance_notes(records: Sequence[Record]) -> list[str]:
    notes = []
    for key in ("device", "precision"):
        kinds = sorted({record.provenance[key] for record in records if key in record.provenance})
        if len(kinds) > 1:
            notes.append(f"This table mixes {key}s: {', '.join(kinds)}.")
    return notes
