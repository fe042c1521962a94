"""The report as one HTML page, and its tables for a notebook. Neither has a script or loads anything."""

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
from ..marks import BOLD, PLAIN, UNDERLINED
from ..tables.layout import lay_out
from ..tables.page import Page, spans_of
from ..tables.table import Table
from ..text import printable

#: A browser stalls on a table of many thousands of rows.
ROWS = 1000
#: On the page, an inch of a figure takes this many CSS pixels, if there is room.
PIXELS_PER_INCH = 110
_ELEMENTS = {PLAIN: "", UNDERLINED: "u", BOLD: "b"}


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
    pages: list[Page]
    pictures: list[Picture]


def render_page(exhibits: Sequence[Exhibit], warnings: Sequence[str]) -> str:
    sweeps = [(sweep, list(own)) for sweep, own in itertools.groupby(exhibits, _sweep)]
    return _template("page.html").render(sweeps=sweeps, warnings=warnings, shown=_shown)


def render_tables(tables: Sequence[Table]) -> str:
    """Returns a fragment of HTML, for the output of a notebook's cell."""
    pages = [page for table in tables for page in lay_out(table)]
    return _template("notebook.html").render(pages=pages, shown=_shown)


def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["printable"] = printable
    return templates.get_template(name)


def _sweep(exhibit: Exhibit) -> str:
    return f"{exhibit.table.manifest.sweep} ({exhibit.table.manifest.profile})"


def _shown(page: Page) -> dict[str, Any]:
    total = len(page.columns[0].texts)
    rows = [list(_cells(page, row)) for row in range(min(ROWS, total))]
    return {"spans": spans_of(page.columns), "rows": rows, "total": total}


def _cells(page: Page, row: int) -> Iterator[tuple[str, bool, str, str]]:
    """Yields the text of each cell in a row, whether that is a name, the element for its mark, and its colour."""
    for column in page.columns:
        shade = math.nan if column.shades is None else float(column.shades[row])
        colour = "" if math.isnan(shade) else to_hex(SHADES(shade))
        element = _ELEMENTS[PLAIN if column.marks is None else column.marks[row]]
        yield column.texts[row].as_py(), column.is_name, element, colour
