"""Tables drawn for a terminal: with rules, real bold and underlines, and in blocks that fit its width.

It doesn't use rich, which an install for reports alone lacks.
"""

import os
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from ..marks import BOLD, PLAIN
from ..text import printable
from .layout import lay_out
from .markdown import markdown
from .page import Column, Page, spans_of
from .table import Table

#: For each mark.
_STYLES = ("{}", "\x1b[4m{}\x1b[0m", "\x1b[1m{}\x1b[0m")
_SPACE = 2


def for_stream(tables: Sequence[Table], stream: TextIO) -> Iterable[str]:
    """Returns the tables as a terminal shows them best, or as Markdown for any other stream."""
    if stream.isatty() and os.environ.get("TERM") != "dumb":
        return [drawn(tables, shutil.get_terminal_size().columns)]
    return markdown(tables)


def drawn(tables: Sequence[Table], width: int) -> str:
    pages = (page for table in tables for page in lay_out(table))
    return "\n".join("".join(f"{line}\n" for line in _lines(page, width)) for page in pages)


def _lines(page: Page, width: int) -> Iterator[str]:
    yield from map(_STYLES[BOLD].format, textwrap.wrap(printable(page.title), width))
    cells = [column.escaped(printable) for column in page.columns]
    headings = [printable(column.short or column.heading) for column in page.columns]
    widths = [max(map(_width, {heading, *own})) for heading, own in zip(headings, cells, strict=True)]
    for block in _blocks(page, widths, width):
        columns, own = [page.columns[i] for i in block], [widths[i] for i in block]
        spans = _widen_for_spans(columns, own)
        rule = "─" * (sum(own) + _SPACE * (len(own) - 1))
        yield rule
        if spans:
            yield _joined([_centred(text, room) for text, room in spans])
        yield _joined([_cell(headings[i], PLAIN, c, room) for i, c, room in zip(block, columns, own, strict=True)])
        yield rule
        padded = [
            [_cell(text, mark, column, room) for text, mark in column.marked(cells[i])]
            for i, column, room in zip(block, columns, own, strict=True)
        ]
        yield from map(_joined, zip(*padded, strict=True))
    yield rule
    yield from textwrap.wrap(printable(" ".join(page.notes)), width)


def _blocks(page: Page, widths: list[int], width: int) -> list[list[int]]:
    """Cuts the columns into blocks that fit, each of which starts with the labels."""
    labels = list(range(page.label_columns))
    blocks = [labels]
    for i in range(page.label_columns, len(widths)):
        own = [widths[j] for j in (*blocks[-1], i)]
        _widen_for_spans([page.columns[j] for j in (*blocks[-1], i)], own)
        if blocks[-1] != labels and sum(own) + _SPACE * (len(own) - 1) > width:
            blocks.append(labels)
        blocks[-1] = [*blocks[-1], i]
    return blocks


def _widen_for_spans(columns: list[Column], widths: list[int]) -> list[tuple[str, int]]:
    """Widens the columns that are too narrow for their upper heading, and returns each such heading with its room."""
    spans, start = [], 0
    for span, size in spans_of(columns):
        text, room = printable(span), sum(widths[start : start + size]) + _SPACE * (size - 1)
        widths[start] += max(0, _width(text) - room)
        spans.append((text, max(room, _width(text))))
        start += size
    return spans


def _centred(text: str, room: int) -> str:
    spare = room - _width(text)
    if not text or spare < 4:
        return " " * spare + text
    return f"{'─' * (spare // 2 - 1)} {text} {'─' * (spare - spare // 2 - 1)}"


def _cell(text: str, mark: int, column: Column, room: int) -> str:
    padding, styled = " " * (room - _width(text)), _STYLES[mark].format(text)
    return styled + padding if column.is_name else padding + styled


def _joined(cells: Sequence[str]) -> str:
    return (" " * _SPACE).join(cells).rstrip()


def _width(text: str) -> int:
    """Counts the cells of a terminal that the text takes: two for a wide character, and none for an accent."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
