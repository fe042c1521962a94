"""The numbers of a table: for each variant and config, each metric's estimate over the seeds."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .exports import all_keys, canonical
from .results import Results
from .statistics import Estimate, estimate, holm, paired_difference
from .store import Entry, TableLayout

VARIANT = "variant"
METRICS_NAMED = 20


@dataclass(frozen=True)
class Group:
    """The seeds of one variant at one config. Only runs that are `done` enter an estimate.

    `differences` are from the baseline, paired by seed, with p-values corrected over the groups of the table.
    """

    labels: dict[str, str]
    statuses: Counter[str]
    estimates: dict[str, Estimate]
    differences: dict[str, Estimate]
    #: What else tells a search's groups apart: "phase", "trial" and "verdict", or "parameter" among importances.
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    sweep: str
    profile: str
    overrides: tuple[str, ...]
    layout: TableLayout
    #: Each metric, and "higher", "lower" or "" for which way is best.
    metrics: dict[str, str]
    groups: tuple[Group, ...]
    notes: tuple[str, ...]
    #: Set where tables of several storages are shown together.
    storage: str = ""
    kind: Literal["grid", "search", "importances"] = "grid"
    #: The metrics that a search chose by.
    judged: tuple[str, ...] = ()


def make_table(results: Results, layout: TableLayout) -> Table:
    manifest = results.manifest
    entries = [manifest.entries[i] for i in layout.entries]
    metrics = layout.metrics or _reported(results, entries)
    axes = layout.rows + layout.columns
    pairs = _baselines(entries, [_labels(entry, axes) for entry in entries], layout.baseline)
    return Table(
        manifest.sweep,
        manifest.profile,
        manifest.overrides,
        layout,
        {name: manifest.better.get(name, "") for name in metrics},
        group_entries(results, entries, axes, metrics, pairs),
        tuple(notes_on(results, entries, metrics)),
    )


def group_entries(
    results: Results, entries: Sequence[Entry], axes: Sequence[str], metrics: Sequence[str], pairs: Mapping[int, int]
) -> tuple[Group, ...]:
    """`pairs` gives the index of the baseline of each entry that has one."""
    done = [_done(results, entry) for entry in entries]
    values = [{name: _finite(seeds, name) for name in metrics} for seeds in done]
    differences: list[dict[str, Estimate]] = [{} for _ in entries]
    for name in metrics:
        raw = [paired_difference(values[i][name], values[base][name]) for i, base in pairs.items()]
        for i, difference, p in zip(pairs, raw, holm([d.p for d in raw]), strict=True):
            differences[i][name] = replace(difference, p=p)
    return tuple(
        Group(
            _labels(entry, axes),
            Counter(map(results.status, entry.run_ids)),
            {name: estimate(list(by_seed.values())) for name, by_seed in values[i].items()},
            differences[i],
        )
        for i, entry in enumerate(entries)
    )


def notes_on(results: Results, entries: Sequence[Entry], metrics: Sequence[str]) -> list[str]:
    """What a reader must know to trust these entries' figures."""
    manifest, reported = results.manifest, _reported(results, entries)
    notes = _provenance_notes(results, entries)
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


def _reported(results: Results, entries: Sequence[Entry]) -> list[str]:
    return all_keys(metrics for entry in entries for metrics in _done(results, entry).values())


def _labels(entry: Entry, axes: Sequence[str]) -> dict[str, str]:
    labels = {axis: "" if axis in entry.unsearched else _label(entry.config, axis) for axis in axes if axis != VARIANT}
    return {VARIANT: entry.variant} | labels


def _done(results: Results, entry: Entry) -> dict[int, dict[str, float]]:
    runs = zip(entry.seeds, entry.run_ids, strict=True)
    return {seed: results.records[run_id].metrics for seed, run_id in runs if results.status(run_id) == "done"}


def _finite(seeds: dict[int, dict[str, float]], name: str) -> dict[int, float]:
    return {seed: metrics[name] for seed, metrics in seeds.items() if math.isfinite(metrics.get(name, math.nan))}


def _baselines(entries: list[Entry], labels: list[dict[str, str]], baseline: str | None) -> dict[int, int]:
    """For each other entry, the baseline variant's entry at the same point of the grid."""
    bases = [i for i, entry in enumerate(entries) if entry.variant == baseline]
    # An axis on which the baseline has one value, such as a parameter that the variants set, tells no points apart.
    axes = [axis for axis in labels[0] if len({labels[i][axis] for i in bases}) > 1]
    points = [tuple(own[axis] for axis in axes) for own in labels]
    base_at = {points[i]: i for i in bases}
    return {i: base_at[at] for i, at in enumerate(points) if at in base_at and entries[i].variant != baseline}


def _label(config: dict[str, Any], axis: str) -> str:
    """Different values get different labels: text is quoted where it would read as another type."""
    if axis not in config:
        outer, _, inner = axis.partition(".")
        return _label(config[outer], inner) if isinstance(config.get(outer), dict) else ""
    value = config[axis]
    if isinstance(value, dict) and value.keys() == {"file", "sha256"}:
        return value["file"]
    if isinstance(value, str) and value and value == value.strip():
        try:
            json.loads(value)
        except ValueError:
            return value
    return canonical(value)


def _provenance_notes(results: Results, entries: Sequence[Entry]) -> list[str]:
    records = [results.records[r] for entry in entries for r in entry.run_ids if results.status(r) == "done"]
    notes = []
    for key in ("device", "precision"):
        kinds = sorted({record.provenance[key] for record in records if key in record.provenance})
        if len(kinds) > 1:
            notes.append(f"This table mixes {key}s: {', '.join(kinds)}.")
    return notes
