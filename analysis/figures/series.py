"""Metrics that differ just in a number, such as the accuracy after K steps, against that number."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from ..tables.cells import is_logarithmic
from ..tables.table import Measure, Table
from ..text import numbered
from .canvas import LINES, PANELS, Chart, add_legend, fit, left_out, panels, pen, use_log, words
from .seeds import SEEDS, counted_names, drawn

LEAST = 3


def series_charts(table: Table) -> Iterator[Chart]:
    found: dict[str, dict[int, Measure]] = {}
    for measure in drawn(table):
        if member := numbered(measure.name):
            found.setdefault(member[0], {})[member[1]] = measure
    series = [(name, dict(sorted(own.items()))) for name, own in found.items() if len(own) >= LEAST]
    if series:
        caption = (
            "Against the number K in the metrics' names: each seed as a dot, and the means with their 95% intervals."
        )
        caption += left_out(LINES, len(table), "rows") + left_out(PANELS, len(series), "metrics")
        names = counted_names(table, range(min(LINES, len(table))))
        yield Chart("series", caption, partial(_draw, names, dict(series[:PANELS])))


def _draw(names: list[str], series: dict[str, dict[int, Measure]], figure: Figure) -> None:
    for axes, (title, own) in zip(panels(figure, len(series), (3.4, 2.3)), series.items(), strict=True):
        x, measures = np.array(list(own), float), list(own.values())
        if x[-1] > 20 * max(1, x[0]):
            use_log(axes, "x", x)
        else:
            axes.locator_params("x", integer=True)
        mean = np.stack([m.estimates.mean for m in measures], 1)
        half = np.nan_to_num(np.stack([m.estimates.half_widths for m in measures], 1), posinf=0)
        samples = np.stack([m.samples[: len(names), :SEEDS] for m in measures], 1)
        for i, seeds in enumerate(samples):
            look = pen(i)
            axes.plot(x, mean[i], **look)
            axes.fill_between(x, mean[i] - half[i], mean[i] + half[i], color=look["color"], alpha=0.14, linewidth=0)
            axes.plot(x, seeds, ".", color=look["color"], alpha=0.35, markeredgewidth=0, markersize=5)
        fit(axes, "y", samples, all(map(is_logarithmic, measures)))
        axes.set(title=words(title), xlabel="K")
    add_legend(figure, names if len(names) > 1 else [])
