"""The table of a grid: each measure of each variant and config."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..exports import all_keys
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
    runs = Runs(results, entries, _baselines(results, labels, layout.baseline))
    named = [*(metric for metric in layout.gap or () if metric not in layout.metrics), *layout.metrics]
    metrics = named if named or layout.checks or layout.reached else runs.reported
    measures = [_with_published(m, manifest, labels[VARIANT]) for m in _measures(runs, manifest, layout, metrics)]
    measures += [runs.reached(name, bounds) for name, bounds in layout.reached.items()]
    measures += [runs.check(name, bounds) for name, bounds in layout.checks.items()]
    needed = all_keys(
        [metrics, *layout.checks.values(), *(layout.reached[m.name] for m in measures if _is_blank_goal(m))]
    )
    notes = (
        *_unmatched(labels[VARIANT], layout.baseline, runs),
        *_idle_axes(labels, results.origins, runs, measures),
        *notes_on(results, entries, runs, needed, labels),
    )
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
    """Returns which way is best: as the sweep says, or else as its `stop` or `select` implies."""
    ways = {"maximize": "higher", "minimize": "lower"}
    implied = {rule[key]: way for rule in manifest.rules.values() for key, way in ways.items() if key in rule}
    return implied | manifest.better


def _measures(runs: Runs, manifest: Manifest, layout: TableLayout, metrics: list[str]) -> Iterator[Measure]:
    better, last_of_gap = directions(manifest), max(layout.gap, key=metrics.index) if layout.gap else None
    for name in metrics:
        yield runs.measure(name, layout.headings.get(name, name), better.get(name, ""), runs.samples(name))
        if layout.gap and name == last_of_gap:
            ways = {better[metric] for metric in layout.gap if metric in better}
            way = ways.pop() if len(ways) == 1 else ""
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


def _is_blank_goal(measure: Measure) -> bool:
    return measure.never is not None and not measure.never.any() and not measure.estimates.n.any()


def _idle_axes(
    labels: Mapping[str, list[str]], origins: Collection[str], runs: Runs, measures: list[Measure]
) -> Iterator[str]:
    """Yields a note on each axis along which neither the training loss nor any measure moves."""
    if "train_loss" not in runs.reported:
        return
    figures = [runs.samples("train_loss"), *(measure.samples for measure in measures)]
    for axis in (axis for axis in labels if axis not in (VARIANT, *origins) and not np.isnan(figures[0]).any()):
        firsts: dict[tuple[str, ...], int] = {}
        places = zip(*(texts for name, texts in labels.items() if name != axis), strict=True)
        pairs = ((i, first) for i, place in enumerate(places) if (first := firsts.setdefault(place, i)) != i)
        alike = (all(np.allclose(f[i], f[first], 1e-5, 0, equal_nan=True) for f in figures) for i, first in pairs)
        if next(alike, False) and all(alike):
            yield f"No seed's results change with {axis}. Does the model use it?"


def _unmatched(variants: list[str], baseline: str | None, runs: Runs) -> Iterator[str]:
    if baseline and np.count_nonzero(runs.compared) + variants.count(baseline) < len(variants):
        yield f"A row has no Δ where {baseline} wasn't run at its point of the grid."


def _baselines(results: Results, labels: Mapping[str, list[str]], baseline: str | None) -> dict[int, int]:
    """Returns for each other entry the baseline variant's entry at the same point of the grid."""
    variants = labels[VARIANT]
    if not (bases := [i for i, variant in enumerate(variants) if variant == baseline]):
        return {}
    # What the variants set is no part of a point. Nor is the sweep or the launch, unless the baseline has several.
    sources = {axis for axis, origin in results.origins.items() if origin in ("sweep", "launch")}
    grid = set(results.manifest.axes or ()) - {VARIANT, *sources}
    axes = [own for axis, own in labels.items() if axis in grid or len({own[i] for i in bases}) > 1]
    points = [tuple(axis[i] for axis in axes) for i in range(len(variants))]
    base_at = {points[i]: i for i in bases}
    return {i: base_at[at] for i, at in enumerate(points) if at in base_at and variants[i] != baseline}
