"""A table's measures, with each seed as a dot: row by row, and against each numeric parameter."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from ..tables.cells import is_logarithmic, not_done
from ..tables.labels import VARIANT, value_of
from ..tables.table import Measure, Table
from .canvas import COLOURS, LINES, PANELS, Chart, add_legend, fit, left_out, panels, pen, spans_decades, use_log, words

ROWS = 40
#: More dots than this would only make the PDF large.
SEEDS = 200


def drawn(table: Table) -> list[Measure]:
    return [measure for measure in table.measures if not measure.is_check and measure.estimates.n.any()]


def dots(table: Table) -> Iterator[Chart]:
    if measures := drawn(table):
        caption = "Each seed as a dot, with the mean and its 95% interval."
        if any(measure.published for measure in measures):
            caption += " A cross is the published value."
        caption += left_out(ROWS, len(table), "rows") + left_out(PANELS, len(measures), "metrics")
        caption += left_out(SEEDS, len(table.seeds), "seeds")
        yield Chart("seeds", caption, partial(_draw_dots, table, measures[:PANELS]))


def name_of(table: Table, group: int) -> str:
    if table.kind == "grid":
        return table.name_of(group)
    trial = table.tags["trial"][group]
    study = [axis for axis in table.layout.rows if axis in (VARIANT, *(table.manifest.axes or ()))]
    parts = list(filter(None, [table.name_of(group, study)]))
    parts.append("a stored config" if trial == "stored" else f"trial {trial}")
    if table.tags["phase"][group] == "confirm":
        parts.append("fresh seeds")
    return ", ".join(parts)


def counted_names(table: Table, groups: Iterable[int]) -> list[str]:
    """Returns the groups' names, each with a count of its runs that have no dot or curve."""
    others = not_done(table.counts())
    return [name_of(table, group) + (f" ({others[group]})" if group in others else "") for group in groups]


def _draw_dots(table: Table, measures: list[Measure], figure: Figure) -> None:
    rows = np.arange(min(len(table), ROWS))
    names = [words(name, 44) for name in counted_names(table, rows.tolist())]
    margin = 0.065 * max(len(line) for name in names for line in name.split("\n"))
    size = 2.1, 0.7 + len(rows) * (0.32 if "\n" in "".join(names) else 0.22)
    for axes, measure in zip(panels(figure, len(measures), size, margin, sharey=True), measures, strict=True):
        samples, found = measure.samples[rows, :SEEDS], measure.estimates
        across = rows[:, None] + np.linspace(-0.2, 0.2, samples.shape[1] + 2)[1:-1]
        line = {"color": "0.15", "marker": "|", "markersize": 9, "linestyle": "", "elinewidth": 0.8}
        axes.errorbar(found.mean[rows], rows, xerr=np.nan_to_num(found.half_widths[rows], posinf=0), **line)  # type: ignore[arg-type]
        axes.plot(samples.ravel(), across.ravel(), "o", color=COLOURS[0], alpha=0.7, markeredgewidth=0, markersize=4.5)
        cited = {row: float(own.value) for row, own in measure.published.items() if row < ROWS}
        axes.plot(list(cited.values()), list(cited), "x", color=COLOURS[1], markersize=5.5, markeredgewidth=1.3)
        fit(axes, "x", np.append(samples, list(cited.values())), is_logarithmic(measure))
        if axes.get_xscale() == "linear":
            axes.locator_params("x", nbins=3)
        axes.set(title=words(measure.title, 28), yticks=rows, yticklabels=names, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="y", color="0.93")


def trends(table: Table) -> Iterator[Chart]:
    measures, axes = drawn(table), (*table.row_axes(), *table.layout.columns)
    for axis in axes if measures else ():
        values = [None if axis in entry.unsearched else value_of(entry, axis) for entry in table.entries]
        x = np.array([value if type(value) in (int, float) else np.nan for value in values], float)
        series = _series(table, axis, x)
        if not any(len(groups) > 1 for groups in series.values()):
            continue
        caption = f"Against {table.heading(axis)}: each seed as a dot, and the means with their 95% intervals."
        if np.isnan(x).any():
            caption += " Its non-numeric values are left out."
        for others in not_done({status: runs.sum(keepdims=True) for status, runs in table.counts().items()}).values():
            caption += f" Runs that aren't drawn: {others}."
        caption += left_out(LINES, len(series), "lines") + left_out(PANELS, len(measures), "metrics")
        lines = dict(list(series.items())[:LINES])
        yield Chart(f"against {axis}", caption, partial(_draw_trend, table.heading(axis), x, lines, measures[:PANELS]))


def _series(table: Table, axis: str, x: np.ndarray) -> dict[str, list[int]]:
    """Returns the groups on each line, by its name.

    Variants share a line if all that they change is on the table's axes.
    """
    others = [other for other in (*table.row_axes(), *table.layout.columns) if other != axis]
    unlisted = {repr({k: v for k, v in entry.config.items() if k not in table.labels}) for entry in table.entries}
    for by in ([other for other in others if other != VARIANT], others)[len(unlisted) > 1 :]:
        series: dict[str, list[int]] = {}
        for group in np.flatnonzero(~np.isnan(x)).tolist():
            series.setdefault(table.name_of(group, by), []).append(group)
        if all(len(set(x[groups].tolist())) == len(groups) for groups in series.values()):
            break
    places = {name: [value_of(table.entries[groups[0]], other) for other in by] for name, groups in series.items()}
    is_numeric = all(type(value) in (int, float) for place in places.values() for value in place)
    names = sorted(series, key=places.__getitem__) if is_numeric else series
    return {name: sorted(series[name], key=x.__getitem__) for name in names}


def _draw_trend(
    axis: str, x: np.ndarray, series: dict[str, list[int]], measures: list[Measure], figure: Figure
) -> None:
    shown = [group for groups in series.values() for group in groups]
    for axes, measure in zip(panels(figure, len(measures)), measures, strict=True):
        if spans_decades(x[shown]) and len(set(np.diff(np.unique(x[shown])).round(12).tolist())) > 1:
            use_log(axes, "x", x[shown])
        mean, half = measure.estimates.mean, np.nan_to_num(measure.estimates.half_widths, posinf=0)
        for i, groups in enumerate(series.values()):
            samples, look = measure.samples[groups, :SEEDS], pen(i)
            bars = axes.errorbar(x[groups], mean[groups], half[groups], elinewidth=0.7, **look)
            seeds = axes.plot(
                x[groups].repeat(samples.shape[1]), samples.ravel(), ".", color=look["color"], alpha=0.35, mew=0, ms=6
            )
            # Lines are set a little apart, or their intervals would cover each other.
            points = (i - (len(series) - 1) / 2) * min(2.0, 8 / len(series))
            for part in (*bars.get_children(), *seeds):
                part.set_transform(offset_copy(axes.transData, figure, x=points, units="points"))
        fit(axes, "y", measure.samples[shown], is_logarithmic(measure))
        axes.set(title=words(measure.title), xlabel=words(axis))
    add_legend(figure, list(series))
