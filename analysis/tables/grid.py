"""The table of a grid: each measure of each variant and config."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..results import Results
from ..store import Manifest, TableLayout
from .labels import VARIANT, labels_of
from .notes import notes_on
from .runs import Runs
from .table import Measure, Table

GAP = "gap"


def make_table(results: Results, layout: TableLayout) -> Table:
    manifest = results.manifest
    entries = [manifest.entries[i] for i in layout.entries]
    labels = labels_of(entries, layout.rows + layout.columns)
    runs = Runs(results, entries, _baselines(labels, layout.baseline))
    named = [*(metric for metric in layout.gap or () if metric not in layout.metrics), *layout.metrics]
    metrics = named if named or layout.checks else runs.reported
    measures = [_with_published(m, manifest, labels[VARIANT]) for m in _measures(runs, manifest, layout, metrics)]
    measures += [runs.check(name, bounds) for name, bounds in layout.checks.items()]
    needed = list(dict.fromkeys([*metrics, *(metric for bounds in layout.checks.values() for metric in bounds)]))
    notes = tuple(notes_on(results, entries, runs, needed))
    return Table(
        manifest,
        layout,
        entries,
        labels,
        runs.seeds,
        runs.outcomes,
        measures,
        runs.compared,
        notes,
        origins=results.origins,
    )


def directions(manifest: Manifest) -> dict[str, str]:
    """Which way is best: as the sweep says, or else as its `stop` or `select` implies."""
    ways = {"maximize": "higher", "minimize": "lower"}
    implied = {rule[key]: way for rule in manifest.rules.values() for key, way in ways.items() if key in rule}
    return implied | manifest.better


def _measures(runs: Runs, manifest: Manifest, layout: TableLayout, metrics: list[str]) -> Iterator[Measure]:
    better, last_of_gap = directions(manifest), max(layout.gap, key=metrics.index) if layout.gap else None
    for name in metrics:
        yield runs.measure(name, layout.headings.get(name, name), better.get(name, ""), runs.samples(name))
        if layout.gap and name == last_of_gap:
            way = better.get(layout.gap[0]) or better.get(layout.gap[1])
            # Turned so that a loss of quality is positive.
            first, second = reversed(layout.gap) if way == "lower" else layout.gap
            with np.errstate(all="ignore"):
                samples = runs.samples(first) - runs.samples(second)
            yield runs.measure(f"{first} - {second}", layout.headings.get(GAP, GAP), "lower" if way else "", samples)


def _with_published(measure: Measure, manifest: Manifest, variants: list[str]) -> Measure:
    figures = {
        variant: by_metric[measure.name]
        for published in reversed(manifest.published)
        for variant, by_metric in published.figures.items()
        if measure.name in by_metric
    }
    return (
        replace(measure, published={i: figures[v] for i, v in enumerate(variants) if v in figures})
        if figures
        else measure
    )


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
