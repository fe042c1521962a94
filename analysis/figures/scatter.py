"""One metric against another, with both intervals and the Pareto front."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from ..statistics import Floats, Indices
from ..tables.labels import VARIANT
from ..tables.table import BLANK, Table
from .canvas import LINES, MARKERS, PANELS, Chart, add_legend, fit, left_out, panels, pen, spans_decades, words

#: A panel with more points than this has no intervals off the front, as they would hide the points.
MOST_WITH_INTERVALS = 200
#: The most points of a panel that are named. With more, only those on the front are.
MOST_NAMED = 20
_FRONT: dict[str, Any] = {"color": "0.6", "linewidth": 1.0, "zorder": 1}
_RING: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "markeredgewidth": 0.8}


def scatter(table: Table) -> Iterator[Chart]:
    across, up = table.measures[:2]
    if not ((across.estimates.n > 0) & (up.estimates.n > 0)).any():
        return
    columns = [groups[groups != BLANK] for groups in table.arranged().T]
    caption = f"{up.heading} against {across.heading}: the means over the seeds, with their 95% intervals."
    if table.front is not None:
        caption += " The ringed points are the Pareto front: no other is as good in both metrics and better in one."
    if max(map(len, columns)) > MOST_WITH_INTERVALS:
        caption += " There are many points, so only those on the front show intervals."
    yield Chart("scatter", caption + left_out(PANELS, len(columns), "columns"), partial(_draw, table, columns[:PANELS]))


def _draw(table: Table, columns: list[Indices], figure: Figure) -> None:
    """Colours tell the variants apart, or else the first of several axes. Points are named by the other axes."""
    axes = [axis for axis in table.row_axes() if len(set(table.labels[axis])) > 1]
    by = [axis for axis in axes if axis == VARIANT] or axes[:-1][:1]
    by = by if by and len(set(table.labels[by[0]])) <= LINES else []
    series = np.array([table.name_of(group, by) for group in range(len(table))], object)
    means = np.stack([measure.estimates.mean for measure in table.measures[:2]], 1)
    names = list(dict.fromkeys(series[np.isfinite(means).all(1)].tolist()))
    pens = [pen(i) | {"linestyle": "", "marker": MARKERS[i % len(MARKERS)]} for i in range(len(names))]
    size = (4.2, 3.1) if len(columns) == 1 else (2.9, 2.5)
    for panel, groups in zip(panels(figure, len(columns), size), columns, strict=True):
        for name, look in zip(names, pens, strict=True):
            _draw_points(panel, table, groups[series[groups] == name], look, len(groups) <= MOST_WITH_INTERVALS)
        _fit(panel, table, groups)
        front = groups[:0] if table.front is None else groups[table.front[groups]]
        _draw_front(panel, table, front)
        order = np.append(front, np.setdiff1d(groups, front))
        order = order[np.isfinite(means[order]).all(1)]
        named = order[: MOST_NAMED if len(order) <= MOST_NAMED else min(len(front), MOST_NAMED)].tolist()
        texts = [words(table.name_of(group, [axis for axis in axes if axis not in by]), 30, 1) for group in named]
        _name_points(panel, means[order], texts, [pens[names.index(series[group])]["color"] for group in named], size)
        panel.set_title(words(table.name_of(groups[0], table.layout.columns)))
    shown = [(name, look) for name, look in zip(names, pens, strict=True) if name]
    shown += [] if table.front is None else [("Pareto front", _FRONT | _RING)]
    add_legend(figure, [name for name, _ in shown], [look for _, look in shown])


def _draw_points(panel: Axes, table: Table, groups: Indices, look: dict[str, Any], all_intervals: bool) -> None:
    x, y = (measure.estimates for measure in table.measures[:2])
    panel.plot(x.mean[groups], y.mean[groups], markersize=4, zorder=3, **look)
    if not all_intervals:
        groups = groups[:0] if table.front is None else groups[table.front[groups]]
    across, up = (np.nan_to_num(own.half_widths[groups], posinf=0) for own in (x, y))
    panel.errorbar(x.mean[groups], y.mean[groups], up, across, fmt="none", ecolor=look["color"], elinewidth=0.7)


def _fit(panel: Axes, table: Table, groups: Indices) -> None:
    for which, measure in zip("xy", table.measures, strict=False):
        values = measure.samples[groups][np.isfinite(measure.samples[groups])]
        fit(panel, which, values, measure.direction != "higher" and spans_decades(values))
        (panel.set_xlabel if which == "x" else panel.set_ylabel)(words(measure.title))


def _draw_front(panel: Axes, table: Table, groups: Indices) -> None:
    across, up = table.measures[:2]
    groups = groups[np.argsort(across.estimates.mean[groups])]
    x, y = across.estimates.mean[groups], up.estimates.mean[groups]
    panel.step(x, y, where="pre" if across.direction == "higher" else "post", **_FRONT)
    panel.plot(x, y, linestyle="", **_FRONT, **_RING)


def _name_points(panel: Axes, points: Floats, names: list[str], colours: list[str], size: tuple[float, float]) -> None:
    """Names the first points, each at a corner where that covers no other point or name. `size` is the panel's."""
    places = (panel.transScale + panel.transLimits).transform(points)
    inch = 1 / (np.array(size) - 0.6)
    taken: list[Bbox] = []
    for point, place, name, colour in zip(points, places, names, colours, strict=False):
        for corner in np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) if name else ():
            ends = place + corner * inch * [(0.02, 0.02), (0.13 + 0.05 * len(name), 0.17)]
            box = Bbox(np.sort(ends, 0))
            if ((ends >= 0) & (ends <= 1)).all() and not (box.count_overlaps(taken) or box.count_contains(places)):
                taken.append(box)
                sides = {"ha": "left" if corner[0] > 0 else "right", "va": "bottom" if corner[1] > 0 else "top"}
                look: dict[str, Any] = {"size": 6, "color": colour, **sides}
                panel.annotate(name, point, corner * (5, 3), textcoords="offset points", **look)
                break
