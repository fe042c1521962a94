"""What all figures share: their style, their panels and axes, and their saving."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from ..statistics import Floats
from ..text import printable

#: Okabe and Ito's colours, which stay apart for colour-blind readers, and three more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#888888")
MARKERS = "osD^v"
DASHES = ("-", "--", ":", "-.")
#: A figure has at most this many panels, and a panel this many lines.
PANELS, LINES = 24, 20
DPI = 200
#: For a logarithmic axis, whose own labels would need the mathematics that is turned off.
NUMBERS = "{x:g}"
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "image.interpolation": "nearest",
}


@dataclass(frozen=True)
class Chart:
    """A figure that is yet to be drawn.

    `name` goes into its files' names. Its title and `caption` are not drawn, as a paper sets its own.
    """

    name: str
    caption: str
    draw: Callable[[Figure], None]

    def save(self) -> dict[str, bytes]:
        """Draws it, and returns the content of each file by its ending."""
        files = {}
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure(layout="constrained", dpi=DPI)
            self.draw(figure)
            for ending, metadata in {"png": {"Software": None}, "pdf": {"CreationDate": None}}.items():
                figure.savefig(file := io.BytesIO(), format=ending, metadata=metadata)
                figure.set_layout_engine("none")  # laying out is half of the work, and once is enough
                files[ending] = file.getvalue()
        return files


def words(text: str, width: int = 34, lines: int = 2) -> str:
    """Wraps and shortens a name until it fits."""
    text = printable(text)
    return "\n".join(textwrap.wrap(text if len(text) <= width * lines else text[: width * lines - 1] + "…", width))


def panels(
    figure: Figure, count: int, size: tuple[float, float] = (2.5, 2.0), margin: float = 0.0, **shared: bool
) -> list[Axes]:
    """Lays panels out in even rows of at most four.

    `size` is each one's, and `margin` the room for names at the left, in inches.
    """
    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    figure.set_size_inches(max(3.4, margin + columns * size[0]), rows * size[1])
    grid: list[Axes] = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for unused in grid[count:]:
        unused.remove()
    return grid[:count]


def pen(i: int) -> dict[str, Any]:
    """Returns the look of the i-th line."""
    turn, colour = divmod(i, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[turn % 4], "marker": MARKERS[turn % 5]}


def add_legend(figure: Figure, names: Sequence[str], pens: Sequence[dict[str, Any]] | None = None) -> None:
    """Adds a legend under the panels, which keep their size."""
    if not any(names):
        return
    texts, (width, height) = [words(name, 60, 1) for name in names], figure.get_size_inches()
    each = 0.65 + 0.068 * max(map(len, texts))
    columns = min(len(texts), max(1 + (len(texts) > 6), int(width / each)))
    figure.set_size_inches(max(width, columns * each), height + 0.15 + 0.17 * math.ceil(len(texts) / columns))
    handles = [Line2D([], [], **own) for own in pens or map(pen, range(len(texts)))]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns)


def use_log(axes: Axes, which: str, values: Floats) -> None:
    """Makes an axis logarithmic. With a 0 among the values, the scale is linear below the least of the others."""
    set_scale, axis = (axes.set_xscale, axes.xaxis) if which == "x" else (axes.set_yscale, axes.yaxis)
    if values.min() > 0:
        set_scale("log")
        axis.set_major_locator(LogLocator(subs=(1.0,) if values.max() > 100 * values.min() else (1.0, 3.0), numticks=6))
    else:
        set_scale("symlog", linthresh=10 ** math.floor(math.log10(values[values > 0].min())), linscale=0.6)
    axis.set_major_formatter(NUMBERS)
    axis.set_minor_formatter(NullFormatter())


def spans_decades(values: Floats) -> bool:
    positive = values[values > 0]
    return bool(values.size and values.min() >= 0 and positive.size and positive.max() >= 10 * positive.min())


def fit(axes: Axes, which: str, values: Floats, log: bool) -> None:
    """Fits an axis to the seeds' values. Intervals over few seeds can be far wider, and are cut off at the edge."""
    if not (values := values[np.isfinite(values)]).size:
        axes.text(0.5, 0.5, "no values", ha="center", va="center", color="0.5", transform=axes.transAxes)
        return
    low, high = float(values.min()), float(values.max())
    if log and low > 0:
        use_log(axes, which, values)
        limits = low / (high / low) ** 0.08 / 1.05, high * (high / low) ** 0.08 * 1.05
    elif 0 < (usual := float(np.percentile(np.abs(values), 80))) < max(-low, high) / 20:
        # A few far values would press all the others into one spot, so the scale turns logarithmic beyond those.
        linear = 10.0 ** math.ceil(math.log10(usual))
        (axes.set_xscale if which == "x" else axes.set_yscale)("symlog", linthresh=linear, linscale=2)
        axis = axes.xaxis if which == "x" else axes.yaxis
        axis.set_major_formatter(NUMBERS)
        axis.set_tick_params(labelrotation=45 if which == "x" else 0)
        limits = low - 0.4 * abs(low) - 0.1 * linear, high + 0.1 * linear + 0.4 * max(0, high - linear)
    else:
        room = max(0.12 * (high - low), 1e-6 * abs(high)) if high > low else 0.05 * abs(high) or 0.05
        limits = low - room, high + room
    (axes.set_xlim if which == "x" else axes.set_ylim)(*limits)


def left_out(shown: int, total: int, what: str) -> str:
    """Returns the end of a caption, which says what the figure leaves out."""
    return f" Only the first {shown} of {total:,} {what} are drawn." if total > shown else ""
