"""The report as one HTML page, which has no script and loads nothing."""

import base64
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from matplotlib.colors import to_hex

from ..figures.canvas import DPI
from ..figures.heat import SHADES
from ..tables.layout import Page, lay_out
from ..tables.table import Table
from ..text import printable

#: A browser stalls on a table of many thousands of rows.
ROWS = 1000
#: On the page, an inch of a figure takes this many CSS pixels, if there is room.
PIXELS_PER_INCH = 110


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes

    @property
    def source(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"

    @property
    def size(self) -> list[int]:
        return [pixels * PIXELS_PER_INCH // DPI for pixels in struct.unpack_from(">II", self.png, 16)]


@dataclass(frozen=True)
class Exhibit:
    """A table and its figures, as the page shows them. `name` is that of the table's files."""

    name: str
    table: Table
    pictures: list[Picture]


def render_page(exhibits: Sequence[Exhibit], warnings: Sequence[str]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["printable"] = printable
    sweeps = [(sweep, list(map(_shown, own))) for sweep, own in itertools.groupby(exhibits, _sweep)]
    return templates.get_template("page.html").render(sweeps=sweeps, warnings=warnings)


def _sweep(exhibit: Exhibit) -> str:
    return f"{exhibit.table.manifest.sweep} ({exhibit.table.manifest.profile})"


def _shown(exhibit: Exhibit) -> dict[str, Any]:
    page = lay_out(exhibit.table)
    spans = [(span, len(list(same))) for span, same in itertools.groupby(column.span for column in page.columns)]
    return {
        "exhibit": exhibit,
        "page": page,
        "spans": spans if any(span for span, _ in spans) else [],
        "rows": [list(_cells(page, row)) for row in range(min(ROWS, len(page.columns[0].texts)))],
        "total": len(page.columns[0].texts),
    }


def _cells(page: Page, row: int) -> Iterator[tuple[str, bool, str]]:
    """Yields the text of each cell in a row, whether it is bold, and its colour."""
    for column in page.columns:
        shade = math.nan if column.shades is None else float(column.shades[row])
        colour = "" if math.isnan(shade) else to_hex(SHADES(shade))
        yield column.texts[row], column.bold is not None and bool(column.bold[row]), colour
