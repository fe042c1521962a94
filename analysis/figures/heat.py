"""Heat maps, whose cells have the text of the table's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from ..marks import BOLD
from ..statistics import Floats, Mask
from ..tables import cells
from ..tables.layout import is_heat_map
from ..tables.table import BLANK, Measure, Table
from .canvas import NUMBERS, PANELS, Chart, left_out, words
from .seeds import drawn

#: Light enough throughout for black text. The page shades its tables with it too.
SHADES = LinearSegmentedColormap.from_list("shades", colormaps["YlGnBu"](np.linspace(0.03, 0.55, 32)))
#: A larger map has colours alone, and names just some of its rows and columns.
MOST_WITH_TEXT = 40, 14


@dataclass(frozen=True)
class _Map:
    shades: Floats
    texts: cells.Texts
    bold: Mask
    #: The names of the rows and the columns, and of their axes.
    names: tuple[list[str], list[str]]
    axes: tuple[str, str]
    #: Set if one colour scale serves the whole map.
    measure: Measure | None = None


def heat_maps(table: Table) -> Iterator[Chart]:
    """Yields a table's heat maps.

    A pivot has one for each measure. Any other table is one map, with a column for each.
    """
    measures = drawn(table)
    if not measures or not is_heat_map(table):
        return
    at, n = table.arranged(), table.counts()["done"]
    down, side = _names(table, table.row_axes(), at.max(1).tolist())
    others = cells.not_done(table.counts())
    most = np.full(len(n), n.max())
    parts = [
        (cells.shades(m), np.asarray(cells.means(m, most, others, table.seeds)), m.marks == BOLD)
        for m in measures[:PANELS]
    ]
    caption = f"Mean ± half-width of the 95% interval, over {n.max()} seeds unless a cell says otherwise."
    if not table.layout.columns:
        shades, texts, bold = (np.stack(own, 1)[at[:, 0]] for own in zip(*parts, strict=True))
        found = _Map(shades, texts, bold, (down, [m.title for m in measures[:PANELS]]), (side, ""))
        caption += " Within each column, darker is better, or higher if the metric has no direction." + left_out(
            PANELS, len(measures), "metrics"
        )
        yield Chart("heat map", f"Heat map. {caption}", partial(_draw, found))
        return
    across, top = _names(table, table.layout.columns, at.max(0).tolist())
    for measure, (shades, texts, bold) in zip(measures, parts, strict=False):
        filled = at != BLANK
        matrices = np.where(filled, shades[at], np.nan), np.where(filled, texts[at], ""), filled & bold[at]
        found = _Map(*matrices, (down, across), (side, top), measure)
        way = "better" if measure.direction else "higher"
        said = f"Heat map of {measure.heading}. {caption} Darker is {way}."
        yield Chart(f"heat map {measure.name}", said, partial(_draw, found))


def _names(table: Table, axes: tuple[str, ...], groups: list[int]) -> tuple[list[str], str]:
    names = [", ".join(table.labels[axis][group] for axis in axes) for group in groups]
    return names, ", ".join(map(table.heading, axes))


def _draw(found: _Map, figure: Figure) -> None:
    rows, columns = found.shades.shape
    has_text = rows <= MOST_WITH_TEXT[0] and columns <= MOST_WITH_TEXT[1]
    down, across = [words(name, 44) for name in found.names[0]], [words(name, 16, 3) for name in found.names[1]]
    margin = 0.6 + 0.065 * max(len(line) for name in down for line in name.split("\n"))
    if found.measure:
        margin += 0.9
    cell = max(1.15, 0.2 + 0.07 * max(map(len, found.texts.ravel().tolist())))
    figure.set_size_inches((margin + columns * cell, 1.1 + 0.34 * rows) if has_text else (margin + 6, 6))
    axes = figure.subplots()
    axes.imshow(found.shades, cmap=SHADES, vmin=0, vmax=1, aspect="auto")
    for (row, column), text in np.ndenumerate(found.texts) if has_text else ():
        axes.text(
            column, row, text, ha="center", va="center", size=7.5, weight="bold" if found.bold[row, column] else None
        )
    for axis, names, most in zip((axes.yaxis, axes.xaxis), (down, across), MOST_WITH_TEXT, strict=True):
        step = 1 if has_text else -(-len(names) * 2 // most)
        axis.set_ticks(range(0, len(names), step), names[::step])
    axes.set(ylabel=words(found.axes[0], 50), xlabel=words(found.axes[1], 50))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if measure := found.measure:
        axes.set_title(words(measure.title, 60))
        means, (low, high) = measure.estimates.mean, cells.shaded_range(measure)
        norm = (LogNorm if cells.is_logarithmic(measure) else Normalize)(low, high)
        beyond = ("neither", "min", "max", "both")[int((means < low).any()) + 2 * int((means > high).any())]
        scale = ScalarMappable(norm, SHADES.reversed() if measure.direction == "lower" else SHADES)
        bar = figure.colorbar(scale, ax=axes, format=NUMBERS, aspect=12, extend=beyond)
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
