"""Writes a report into a folder: every table in every format, the figures, and the page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..figures.choosing import charts_of
from ..results import read_arrays
from ..store import Record, StorageError
from ..tables.formats import FORMATS
from ..tables.latex import bare_latex
from ..tables.layout import lay_out
from ..text import count, slug, some
from .page import Exhibit, Picture, render_page
from .sections import Report

PAGE = "index.html"


@dataclass(frozen=True)
class Written:
    text: str
    warnings: list[str]


def write_report(report: Report, folder: Path, training: Mapping[str, Record] | None = None) -> Written:
    """Writes the report's files. It replaces files of the same names, and removes none.

    The runs in `training` get a figure of their own, and are in nothing else.
    """
    out, arrays, exhibits, warnings = _Folder(folder), _Arrays(report), [], []
    for form in FORMATS.values():
        out.write(f"tables.{form.ending}", form.write(report.tables).encode())
    for section in report.sections:
        for table in section.tables:
            stem = out.claim(table.slug)
            for form in FORMATS.values():
                out.write(f"tables/{stem}.{form.ending}", form.write([table]).encode())
            pages = lay_out(table)
            for page, ending in zip(pages, ("bare.tex", "chosen.bare.tex"), strict=False):
                out.write(f"tables/{stem}.{ending}", bare_latex(page).encode())
            pictures = []
            for chart in charts_of(section.results, section.tables, table, arrays.read, training):
                name = out.claim(f"{stem}-{slug(chart.name)}")
                try:
                    files = chart.save()
                except (ValueError, OverflowError) as error:  # such as values too large for an axis
                    warnings.append(f"the figure {name} can't be drawn: {error}")
                    continue
                for ending, content in files.items():
                    out.write(f"figures/{name}.{ending}", content)
                pictures.append(Picture(name, chart.caption, files["png"]))
            exhibits.append(Exhibit(stem, table, pages, pictures))
    if arrays.missing:
        warnings.append(f"figures leave out runs whose arrays can't be read: {some(list(arrays.missing), 3)}")
    out.write(PAGE, render_page(exhibits, [*report.warnings, *warnings]).encode())
    figures = count(sum(len(exhibit.pictures) for exhibit in exhibits), "figure")
    return Written(f"wrote {count(len(exhibits), 'table')} and {figures}; open {folder / PAGE}", warnings)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        """Returns a file name that is still free, since names that differ only in signs must not share a file."""
        name, number = wanted, 1
        while name in self.taken:
            number += 1
            name = f"{wanted}-{number}"
        self.taken.add(name)
        return name

    def write(self, name: str, content: bytes) -> None:
        path = self.path / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise StorageError(f"can't write {error.filename or path}: {error.strerror}") from error


class _Arrays:
    """Reads a run's arrays from whichever storage has them. A copy made to save space may lack them."""

    def __init__(self, report: Report) -> None:
        self.storages = report.storages
        self.missing: dict[str, None] = {}

    def read(self, record: Record) -> dict[str, Any]:
        for storage in self.storages:
            with suppress(StorageError):
                return read_arrays(storage, record)
        self.missing[record.run_id] = None
        return {}
