"""The numbers of a table: for each variant and config, each metric's estimate over the seeds."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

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


def make_tables(results: Results) -> list[Table]:
    return [make_table(results, layout) for layout in results.manifest.tables]


def make_table(results: Results, layout: TableLayout) -> Table:
    manifest = results.manifest
    entries = [manifest.entries[i] for i in layout.entries]
    done = [_done(results, entry) for entry in entries]
    reported = all_keys(metrics for seeds in done for metrics in seeds.values())
    metrics = layout.metrics or reported
    values = [{name: _finite(seeds, name) for name in metrics} for seeds in done]

    axes = [axis for axis in layout.rows + layout.columns if axis != VARIANT]
    labels = [{VARIANT: e.variant} | {axis: _label(e.config, axis) for axis in axes} for e in entries]
    differences: list[dict[str, Estimate]] = [{} for _ in entries]
    pairs = _baselines(entries, labels, layout.baseline)
    for name in metrics:
        raw = [paired_difference(values[i][name], values[base][name]) for i, base in pairs.items()]
        for i, difference, p in zip(pairs, raw, holm([d.p for d in raw]), strict=True):
            differences[i][name] = replace(difference, p=p)

    groups = tuple(
        Group(
            labels[i],
            Counter(map(results.status, entry.run_ids)),
            {name: estimate(list(by_seed.values())) for name, by_seed in values[i].items()},
            differences[i],
        )
        for i, entry in enumerate(entries)
    )
    notes = _provenance_notes(results, entries)
    if manifest.half_rerun(results.records):
        notes.append("A --rerun didn't finish, so results from before it may be mixed with new ones.")
    if reported and (missing := [name for name in metrics if name not in reported]):
        others = f" Reported: {', '.join(reported)}." if len(reported) <= METRICS_NAMED else ""
        notes.append(f"No run reported {', '.join(missing)}.{others}")
    directions = {name: manifest.better.get(name, "") for name in metrics}
    return Table(manifest.sweep, manifest.profile, manifest.overrides, layout, directions, groups, tuple(notes))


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
        return ""
    value = config[axis]
    if isinstance(value, dict) and value.keys() == {"file", "sha256"}:
        return value["file"]
    if isinstance(value, str) and value and value == value.strip():
        try:
            json.loads(value)
        except ValueError:
            return value
    return canonical(value)


def _provenance_notes(results: Results, entries: list[Entry]) -> list[str]:
    records = [results.records[r] for entry in entries for r in entry.run_ids if results.status(r) == "done"]
    notes = []
    for key in ("device", "precision"):
        kinds = sorted({record.provenance[key] for record in records if key in record.provenance})
        if len(kinds) > 1:
            notes.append(f"This table mixes {key}s: {', '.join(kinds)}.")
    return notes
