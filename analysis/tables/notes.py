"""The legend under a table, which says how to read it."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..marks import BOLD, UNDERLINED
from ..store import Bounds, Requirement
from ..text import some
from .labels import places_of
from .table import AVERAGE, FRESH, ROWS_NAMED, Table


def legend(table: Table, underlined: str) -> Iterator[str]:
    layout, measures = table.layout, table.measures
    yield "Mean ± half-width of a 95% Student t interval, over n seeds."
    if layout.mean_over:
        yield f"Each seed's value is its mean over {', '.join(map(table.heading, layout.mean_over))}."
    yield from _marks(table, underlined)
    yield from _summary(table)
    if table.front is not None:
        yield "A row is on the Pareto front if no other has as good a mean in both metrics, and a better one in one."
    if layout.baseline and table.compared.any():
        yield f"Δ is the difference from {layout.baseline}, paired by seed; p has Holm's correction."
    for measure in measures:
        if layout.gap and measure.name in (" - ".join(layout.gap), " - ".join(reversed(layout.gap))):
            yield f"The gap is {measure.name.replace(' - ', ' − ')}, seed by seed."
    for measure in (measure for measure in measures if measure.never is not None):
        goal = _all_bounds(layout.reached[measure.name])
        yield f"“{measure.name}” is the first evaluated {measure.unit} with {goal}."
    if any(measure.never is not None and measure.never.any() for measure in measures):
        yield "A seed that never reached the goal is left out of that mean, which then can't be bold."
    if layout.checks:
        checks = (f"{name} is {_all_bounds(bounds)}" for name, bounds in layout.checks.items())
        yield f"Checked on each seed: {'; '.join(checks)}."
        if table.counts()["diverged"].any():
            yield "A seed that diverged passes no check."
    if sources := _sources(table):
        yield f"Published values are from {'; '.join(sources)}, and marked as inside or outside our interval."
    if flagged := _two_groups(table):
        yield f"† The seeds fall into two groups, which the mean hides: {some(flagged, ROWS_NAMED)}."


def _marks(table: Table, underlined: str) -> Iterator[str]:
    layout, average = table.layout, table.summary.average if table.summary else None
    compared = [m for m in table.measures if m.direction and np.count_nonzero(m.estimates.n) > 1]
    if table.kind != "grid" or layout.bold_within() == "none" or not compared:
        return
    marks = [measure.marks for measure in (*compared, *(average.measures if average else ()))]
    is_by_column = layout.bold_within() == "column" if layout.columns else layout.metrics_in == "columns"
    scope = "column" if is_by_column else "metric"
    if not any(own.any() for own in marks):
        yield "Nothing is bold, as no mean is clearly worse than the best."
        return
    if any((measure.estimates.n > 1).any() for measure in compared):
        close = any((own == UNDERLINED).any() for own in marks)
        yield f"Bold is each {scope}'s best{f', and {underlined} values are not clearly worse' if close else ''}."
    else:
        yield f"Bold is each {scope}'s best, which with one seed may be chance."
    column_of = places_of(table.labels, layout.columns if layout.bold_within() == "column" else ())
    if any(len(set(column_of[m.marks == BOLD].tolist())) <= column_of.max() for m in compared):
        yield f"A {scope} has no marks if nothing in it is clearly worse than its best."
    if len({entry.phase == FRESH for entry in table.entries if entry.run_ids}) > 1:
        yield "A search's fresh seeds are compared only with other fresh seeds."


def _summary(table: Table) -> Iterator[str]:
    if table.summary and table.summary.average:
        yield f"{table.heading(AVERAGE)} is each seed's mean over the columns."
    if table.summary and table.summary.ranks:
        yield "Ranks start at 1 for the best mean, and tied rows share a rank."
        if any(np.isnan(ranks).any() for ranks in table.summary.ranks.values()):
            yield "A row that lacks a value isn't ranked."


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
