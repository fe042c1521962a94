"""The curves so far of the runs that are in training, beside those that are done."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..in_training import RunInTraining, own_runs, watched_metrics
from ..results import Results
from ..run_names import ConfigNames
from ..statistics import Floats
from ..store import MetricColumns, Record
from ..tables.directions import directions
from ..text import count
from .canvas import COLOURS, Chart, add_legend, fit, left_out, panels, words
from .curves import POINTS

#: It is drawn again and again, so it is kept smaller than a paper's figure may be.
METRICS, RUNS, DONE_RUNS = 12, 200, 40
_MARKERS = "osD^v"
_TRAINING = {"linestyle": "--", "linewidth": 0.9, "markerfacecolor": "white", "markeredgewidth": 0.8}
_DONE = {"linestyle": "-", "linewidth": 0.6, "alpha": 0.6}
_GREY = "0.6"
#: The legend names so many configs. Beyond them, colours and markers repeat.
NAMED = 20


class _Line(NamedTuple):
    record: Record
    look: dict[str, Any]


def training_charts(results: Results, training: Mapping[str, Record]) -> Iterator[Chart]:
    manifest = results.manifest
    entries = manifest.entries
    if not manifest.search:
        entries = tuple(entries[i] for i in sorted({i for layout in manifest.tables for i in layout.entries}))
    shown = {run for entry in entries for run in entry.run_ids}
    runs = [run for run in own_runs(results, training) if run.record.run_id in shown and run.record.history.epochs]
    chief, others = watched_metrics(manifest, runs)
    names_all = bool(manifest.tables) and all(layout.named_metrics() for layout in manifest.tables)
    if not (metrics := chief if chief and names_all else chief + others):
        return
    looks, labels = _config_looks(runs[:RUNS], ConfigNames(manifest))
    lines = [_Line(record, looks[record.config_id] | _TRAINING | {"markevery": [-1]}) for _, record in runs[:RUNS]]
    stored = (results.records[run] for entry in entries for run in entry.run_ids if results.status(run) == "done")
    done = sorted({record.run_id: record for record in stored}.values(), key=lambda own: own.config_id not in looks)
    for record in done[:DONE_RUNS]:
        lines.insert(0, _Line(record, _DONE | {"color": looks.get(record.config_id, {"color": _GREY})["color"]}))

    legend = {label: looks[config] | _TRAINING for config, label in itertools.islice(labels.items(), NAMED)}
    caption = f"Still training: {count(len(runs), 'run')}, each as a dashed line that ends at its latest evaluation."
    caption += " They are not in any table yet."
    if done:
        legend["done"] = _DONE | {"color": _GREY}
        caption += " Solid lines are runs that are done, in grey if no seed of their config is training."
    caption += left_out(RUNS, len(runs), "runs in training") + left_out(DONE_RUNS, len(done), "finished runs")
    caption += left_out(METRICS, len(metrics), "metrics")
    if len(labels) > NAMED:
        caption += f" The legend names the first {NAMED} of {len(labels):,} configs."
    losses = {metric for metric, way in ({"train_loss": "lower"} | directions(manifest)).items() if way == "lower"}
    yield Chart("training curves", caption, partial(_draw, lines, metrics[:METRICS], losses, legend))


def _config_looks(runs: Sequence[RunInTraining], names: ConfigNames) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the colour and marker of each config, and its name."""
    entries = {record.config_id: entry for entry, record in runs}
    looks = {
        config: {"color": COLOURS[i % len(COLOURS)], "marker": _MARKERS[i // len(COLOURS) % len(_MARKERS)]}
        for i, config in enumerate(entries)
    }
    return looks, {config: ", ".join(names.parts(entry)) or "in training" for config, entry in entries.items()}


def _points(record: Record, columns: MetricColumns, metric: str) -> tuple[Floats, Floats]:
    values = columns.column(metric)[0]
    finite = np.flatnonzero(np.isfinite(values))
    kept = finite[np.linspace(0, len(finite) - 1, min(len(finite), POINTS)).round().astype(int)]
    return np.array(record.history.epochs, float)[kept], values[kept]


def _draw(
    lines: list[_Line], metrics: list[str], losses: set[str], legend: dict[str, dict[str, Any]], figure: Figure
) -> None:
    columns = [MetricColumns.of_histories([line.record.history]) for line in lines]
    for axes, metric in zip(panels(figure, len(metrics)), metrics, strict=True):
        points = [_points(line.record, own, metric) for line, own in zip(lines, columns, strict=True)]
        for line, (epochs, values) in zip(lines, points, strict=True):
            if len(epochs):
                axes.plot(epochs, values, **line.look)
        seen = np.concatenate([values for _, values in points])
        fit(axes, "y", seen, bool(metric in losses and seen.size and seen.max() > 20 * seen.min()))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=all((epochs % 1 == 0).all() for epochs, _ in points)))
        axes.set(title=words(metric), xlabel="epoch")
    add_legend(figure, list(legend), list(legend.values()))
