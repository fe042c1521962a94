"""What stands under a table: how to read it, and what a reader must know to trust it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ..exports import all_keys, canonical
from ..results import Results
from ..store import Bounds, Entry, Requirement
from ..text import some
from .labels import varies
from .runs import FRESH, Runs
from .table import Table

METRICS_NAMED = 20
ROWS_NAMED = 6


def notes_on(
    results: Results, entries: Sequence[Entry], runs: Runs, metrics: Sequence[str], axes: Collection[str] = ()
) -> Iterator[str]:
    if unseen := _unlabelled(results, entries, axes):
        yield f"The launches in this table also differ in {some(unseen, ROWS_NAMED)}."
    for key in ("device", "precision"):
        kinds = sorted({record.provenance[key] for record in runs.done if key in record.provenance})
        if len(kinds) > 1:
            yield f"This table mixes {key}s: {', '.join(kinds)}."
    shared = {
        (entries[first].variant, entries[i].variant): 0 for i, first in enumerate(runs.twin.tolist()) if first != i
    }
    if shared:
        yield f"These show the same runs: {some([' and '.join(pair) for pair in shared], ROWS_NAMED)}."
    parts = results.parts or (results,)
    notes = [dict.fromkeys(_launch_notes(part)) for part in parts]
    yield from dict.fromkeys(
        note if all(note in other for other in notes) else f"In {part.manifest.sweep}: {note}"
        for part, own in zip(parts, notes, strict=True)
        for note in own
    )
    if runs.reported and (missing := [name for name in metrics if name not in runs.reported]):
        others = f" Reported: {', '.join(runs.reported)}." if len(runs.reported) <= METRICS_NAMED else ""
        yield f"No run reported {', '.join(missing)}.{others}"
        if results.manifest.rules:
            yield "With stop or select, what a function gives only at its end doesn't count."


def _unlabelled(results: Results, entries: Sequence[Entry], axes: Collection[str]) -> list[str]:
    """Returns what each pooled launch of one trainable and profile holds fixed, at another value than the others."""
    shown = {entry.config_id for entry in entries} if results.parts else set()
    fixed: dict[tuple[str, str, str], set[str]] = {}
    for manifest in (part.manifest for part in results.parts):
        if shown.isdisjoint(entry.config_id for entry in manifest.entries):
            continue
        own = {"the trainable's code": manifest.version}
        for name in all_keys(entry.config for entry in manifest.entries):
            if name not in axes and not varies(manifest.entries, name):
                own[name] = canonical(manifest.entries[0].config.get(name))
        for name, value in own.items():
            fixed.setdefault((manifest.trainable, manifest.profile, name), set()).add(value)
    return list(dict.fromkeys(name for (*_, name), values in fixed.items() if len(values) > 1))


def _launch_notes(results: Results) -> Iterator[str]:
    manifest = results.manifest
    if "patience" in (stop := manifest.rules.get("stop", {})):
        yield f"Runs stop after {stop['patience']} epochs with no better {stop.get('minimize') or stop['maximize']}."
    for way, metric in manifest.rules.get("select", {}).items():
        yield f"Each run's metrics are from its epoch of {'highest' if way == 'maximize' else 'lowest'} {metric}."
    if manifest.half_rerun(results.records):
        yield "A --rerun didn't finish, so results from before it may be mixed with new ones."
    yield from (f"Warning: {warning.replace('`', '')}" for warning in manifest.warnings)


def legend(table: Table) -> Iterator[str]:
    layout, measures = table.layout, table.measures
    yield "Mean ± half-width of a 95% Student t interval, over n seeds."
    if any(measure.bold.any() for measure in measures):
        if any((measure.estimates.n > 1).any() for measure in measures):
            yield "Bold is each metric's best, and any that can't be told from it."
        else:
            yield "Bold is each metric's best, which with one seed may be chance."
        if len({entry.phase == FRESH for entry in table.entries}) > 1:
            yield "A search's fresh seeds are compared only with other fresh seeds."
    if layout.baseline and table.compared.any():
        yield f"Δ is the difference from {layout.baseline}, paired by seed; p has Holm's correction."
    for measure in measures:
        if layout.gap and measure.name in (" - ".join(layout.gap), " - ".join(reversed(layout.gap))):
            yield f"The gap is {measure.name.replace(' - ', ' − ')}, seed by seed."
    for measure in (measure for measure in measures if measure.never is not None):
        goal = _all_bounds(layout.reached[measure.name])
        yield f"“{measure.name}” is the first evaluated {measure.unit} with {goal}."
    if any(measure.never is not None and measure.never.any() for measure in measures):
        yield "A seed that never got there is left out of that mean, which then can't be bold."
    if layout.checks:
        checks = (f"{name} is {_all_bounds(bounds)}" for name, bounds in layout.checks.items())
        yield f"Checked on each seed: {'; '.join(checks)}."
        if table.counts()["diverged"].any():
            yield "A seed that diverged passes no check."
    if sources := _sources(table):
        yield f"Published figures are from {'; '.join(sources)}, and marked as inside or outside our interval."
    if flagged := _two_groups(table):
        yield f"† The seeds fall into two groups, which the mean hides: {some(flagged, ROWS_NAMED)}."


def _all_bounds(bounds: Mapping[str, Bounds]) -> str:
    return " and ".join(map(bounds_text, bounds, bounds.values()))


def bounds_text(metric: str, bounds: Bounds | Requirement) -> str:
    signs = {"≥": bounds.min, "≤": bounds.max}
    return f"{metric} {' and '.join(f'{sign} {bound:.15g}' for sign, bound in signs.items() if bound is not None)}"


def _sources(table: Table) -> list[str]:
    shown = {id(figure) for measure in table.measures for figure in measure.published.values()}
    cited = (
        p for p in table.manifest.published if any(id(f) in shown for own in p.figures.values() for f in own.values())
    )
    return list(dict.fromkeys(published.source for published in cited))


def _two_groups(table: Table) -> list[str]:
    """Describes for each flagged row the two groups in the first of its flagged measures.

    Later rows are only counted.
    """
    first = {group: m for m in reversed(table.measures) for group in np.flatnonzero(m.lower).tolist()}
    texts = [""] * len(first)
    for i, group in enumerate(sorted(first)[:ROWS_NAMED]):
        measure = first[group]
        values = np.sort(measure.samples[group][np.isfinite(measure.samples[group])])
        low, high = (f"{len(part)} near {part.mean():.3g}" for part in np.split(values, [measure.lower[group]]))
        texts[i] = f"{table.name_of(group)} has {low} and {high} in {measure.heading}"
    return texts
