"""Learning curves, with a band over the seeds."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..results import Results
from ..statistics import Floats, estimate_rows
from ..store import History, MetricColumns
from ..tables.directions import directions
from ..tables.runs import STEP
from ..tables.table import Table
from .canvas import LINES, PANELS, Chart, add_legend, fit, left_out, panels, pen, words
from .seeds import SEEDS, counted_names, drawn

#: A longer curve is thinned to about this many evaluations.
POINTS = 400

#: The epochs or steps, and the values as (epochs, seeds), with NaN where a seed has none.
Curve = tuple[Floats, Floats]


def curves(results: Results, table: Table) -> Iterator[Chart]:
    groups = [i for i in range(len(table)) if table.kind == "grid" or table.tags["phase"][i] == "search"]
    runs = [table.runs_of(i)[:SEEDS] for i in groups[:LINES]]
    records = [[results.records[run] for of_seed in own for run in of_seed] for own in runs]
    better = directions(results.manifest)
    titles = {"train_loss": "train_loss ↓"} | {measure.name: measure.title for measure in drawn(table)}
    titles |= {metric: metric for bounds in table.layout.reached.values() for metric in bounds if metric not in titles}
    columns = [[(r.stated_epochs() or r.history.epochs, _columns(r.history)) for r in own] for own in records]
    unit = "epoch"
    if all((np.diff(metrics.column(STEP)[0], prepend=-1) > 0).all() for own in columns for _, metrics in own):
        unit, columns = STEP, [[(metrics.column(STEP)[0].tolist(), metrics) for _, metrics in own] for own in columns]
        titles.pop(STEP, None)
    found = {}
    for metric, title in titles.items():
        lines = [_curve(own, metric, len(seeds)) for own, seeds in zip(columns, runs, strict=True)]
        # One value, or the same one throughout, is no curve.
        if any(len(epochs) > 1 and (np.fmax.reduce(values) > np.fmin.reduce(values)).any() for epochs, values in lines):
            found[title] = lines, better.get(metric) == "lower"
    if found:
        caption = "Learning curves: the mean over the seeds that are done, with its 95% interval as a band."
        if any(np.isnan(values).any() for lines, _ in found.values() for _, values in lines):
            caption += " Where some seeds have stopped, the others continue as thin lines."
        caption += left_out(LINES, len(groups), "rows") + left_out(PANELS, len(found), "metrics")
        caption += left_out(SEEDS, len(table.seeds), "seeds")
        names = counted_names(table, groups[:LINES])
        yield Chart("curves", caption, partial(_draw, unit, names, dict(list(found.items())[:PANELS])))


def _columns(history: History) -> MetricColumns:
    return MetricColumns(history.names, [history.numbers])


def _curve(runs: list[tuple[Sequence[float], MetricColumns]], metric: str, seeds: int) -> Curve:
    """Where each seed has several runs in a row, as with folds, its curve is their mean."""
    known = []
    for epochs, columns in runs:
        values = columns.column(metric)[0]
        known.append((np.array(epochs, float)[np.isfinite(values)], values[np.isfinite(values)]))
    every = np.unique(np.concatenate([[], *(epochs for epochs, _ in known)]))
    by_run = np.full((len(every), len(known)), np.nan)
    for run, (at, values) in enumerate(known):
        by_run[np.searchsorted(every, at), run] = values
    by_seed = by_run.reshape(len(every), seeds, -1).mean(2) if by_run.size else by_run
    has_value = ~np.isnan(by_seed)
    every, by_seed = every[has_value.any(1)], by_seed[has_value.any(1)][:, has_value.any(0)]
    kept = np.unique(np.linspace(0, len(every) - 1, min(len(every), POINTS)).round().astype(int))
    return every[kept], by_seed[kept]


def _draw(unit: str, names: list[str], found: dict[str, tuple[list[Curve], bool]], figure: Figure) -> None:
    for axes, (title, (lines, is_loss)) in zip(panels(figure, len(found)), found.items(), strict=True):
        for i, (epochs, values) in enumerate(lines):
            # A mean over just the seeds that last longest would bend the curve.
            whole, look = ~np.isnan(values).any(1), pen(i)
            estimates = estimate_rows(values[whole])
            mean, half = estimates.mean, estimates.half_widths
            axes.plot(epochs[whole], mean, markevery=max(1, len(mean) // 8), markersize=2.5, **look)
            axes.fill_between(epochs[whole], mean - half, mean + half, color=look["color"], alpha=0.14, linewidth=0)
            for seed in values.T if not whole.all() else ():
                axes.plot(epochs[~np.isnan(seed)], seed[~np.isnan(seed)], color=look["color"], linewidth=0.4, alpha=0.7)
        seen = np.concatenate([values[np.isfinite(values)] for _, values in lines])
        fit(axes, "y", seen, is_loss and seen.max() > 20 * seen.min())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=all((epochs % 1 == 0).all() for epochs, _ in lines)))
        axes.set(title=words(title), xlabel=unit)
    add_legend(figure, names if len(names) > 1 else [])
