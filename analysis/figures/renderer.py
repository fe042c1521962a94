"""The figures of the renderer and its kin, from their runs' arrays: supports, error maps and reconstructions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import NDArray

from ..results import Results
from ..statistics import Floats
from ..store import Record
from ..tables.table import Table
from .canvas import COLOURS, NUMBERS, PANELS, Chart, left_out, panels, words
from .seeds import name_of

#: For each trainable that stores scenes, where those are from that aren't from its support.
ELSEWHERE = {"renderer": "anywhere", "attributes": "anywhere, unblurred", "clevr": "off the support"}
ARRAYS = {"scenes", "reconstructions", "scene_is_id"}
SEEDS = 20


@dataclass(frozen=True)
class _Row:
    """What is drawn for one row.

    `arrays` are those of its first seed that is done, and `errors` the mean of its seeds' error maps, if any.
    """

    name: str
    record: Record
    arrays: dict[str, NDArray[Any]]
    errors: Floats


def renderer_charts(results: Results, table: Table, read: Callable[[Record], dict[str, Any]]) -> Iterator[Chart]:
    groups = [i for i in range(len(table)) if table.kind == "grid" or table.tags["phase"][i] == "search"]
    rows = []
    for group in groups[:PANELS]:
        done = [results.records[run] for run in table.entries[group].run_ids if results.status(run) == "done"]
        stored = [
            (r, arrays) for r in done[:SEEDS] if r.trainable in ELSEWHERE and (arrays := read(r)).keys() >= ARRAYS
        ]
        if stored:
            errors = np.mean([arrays.get("error_map", np.empty(0)) for _, arrays in stored], 0)
            rows.append(_Row(name_of(table, group), *stored[0], errors))
    if not rows:
        return
    rest = left_out(PANELS, len(groups), "rows")
    if mapped := [row for row in rows if row.errors.size]:
        caption = "Supports: the x of the first two sprites in training scenes, in unit latents."
        yield Chart("supports", caption + rest, partial(_draw_supports, mapped))
        caption = "Error maps: pixel MSE over the x of the first two sprites, as a mean over the seeds."
        yield Chart("error maps", f"{caption} Training scenes are in red.{rest}", partial(_draw_errors, mapped))
    caption = "True scenes above their reconstructions, from each row's first seed."
    yield Chart("scenes", caption + rest, partial(_draw_scenes, rows))


def _planes(figure: Figure, rows: list[_Row], margin: float = 0.0) -> Iterator[tuple[Axes, _Row]]:
    for axes, row in zip(panels(figure, len(rows), (2.2, 2.35), margin), rows, strict=True):
        yield axes, row
        axes.set(title=words(row.name, 28), xlabel="x of sprite 1", ylabel="x of sprite 2", aspect="equal")
        axes.set(xlim=(-0.035, 1.035), ylim=(-0.035, 1.035), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))


def _scatter(axes: Axes, row: _Row, **look: Any) -> None:
    axes.plot(*row.arrays["support"][:, :2, 0].T, ".", markeredgewidth=0, **look)


def _draw_supports(rows: list[_Row], figure: Figure) -> None:
    for axes, row in _planes(figure, rows):
        _scatter(axes, row, color=COLOURS[0], alpha=0.5, markersize=4)


def _draw_errors(rows: list[_Row], figure: Figure) -> None:
    errors = np.concatenate([row.errors.ravel() for row in rows])
    errors = errors[np.isfinite(errors) & (errors > 0)]
    # One model that fails by far would leave no colours to tell the others' cells apart.
    low, high, usual = np.percentile(errors if errors.size else [1.0], [0, 100, 50])
    norm = LogNorm(low, max(min(high, 10 * usual), 1.01 * low))
    for axes, row in _planes(figure, rows, margin=0.8):
        edge = 0.5 / (len(row.errors) - 1)
        image = axes.imshow(row.errors.T, origin="lower", extent=(-edge, 1 + edge, -edge, 1 + edge), norm=norm)
        _scatter(axes, row, color="#ff2020", alpha=0.6, markersize=2)
    look: dict[str, Any] = {"label": "MSE", "format": NUMBERS, "extend": "max" if high > 10 * usual else "neither"}
    bar = figure.colorbar(image, ax=figure.axes, ticks=LogLocator(subs=(1.0, 2.0, 5.0)), shrink=0.8, aspect=25, **look)
    bar.ax.yaxis.set_minor_formatter(NullFormatter())


def _draw_scenes(rows: list[_Row], figure: Figure) -> None:
    columns = min(2, len(rows))
    lines = -(-len(rows) // columns)
    figure.set_size_inches(5.0 * columns, 1.6 * lines)
    for i, row in enumerate(rows):
        axes, is_id = figure.add_subplot(lines, columns, i + 1), row.arrays["scene_is_id"]
        pairs = np.stack([row.arrays["scenes"], row.arrays["reconstructions"]])
        size = pairs.shape[2]
        border = max(1, size // 16)
        tiles = np.pad(pairs, [(0, 0), (0, 0), (0, border), (0, border), (0, 0)], constant_values=255)
        parts = [np.hstack([np.vstack(pair) for pair in tiles.swapaxes(0, 1)[chosen]]) for chosen in (is_id, ~is_id)]
        space = np.full((len(parts[0]), 3 * border, 3), 255, np.uint8)
        axes.imshow(np.hstack([parts[0], space, parts[1]]))
        middles = parts[0].shape[1] / 2, parts[0].shape[1] + space.shape[1] + parts[1].shape[1] / 2
        axes.set_xticks(middles, ["on the support", ELSEWHERE[row.record.trainable]])
        axes.set_yticks([size / 2, border + 1.5 * size], ["true", "model"])
        axes.set_title(f"{words(row.name, 60, 1)} (seed {row.record.seed})")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
