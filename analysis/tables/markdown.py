"""Tables as Markdown."""

import itertools
import re
from collections.abc import Sequence

from ..text import printable
from .layout import Page, lay_out
from .table import Table


def markdown(tables: Sequence[Table]) -> str:
    return "\n".join(_page(lay_out(table)) for table in tables)


def _page(page: Page) -> str:
    padded = []
    for i, (column, texts) in enumerate(zip(page.columns, page.escaped(_text, None, "**{}**".format), strict=True)):
        is_label, name = i < page.label_columns, _text(column.heading)
        width = max(3, len(name), max(map(len, texts), default=0))
        rule = "-" * (width - 1) + ("-" if is_label else ":")
        padded.append(map(str.ljust if is_label else str.rjust, [name, rule, *texts], itertools.repeat(width)))
    lines = (f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))
    return "\n".join([f"### {_text(page.title)}", "", *lines, "", _text(" ".join(page.notes)), ""])


def _text(text: str) -> str:
    # An underscore inside a word and a < before a number mean nothing to Markdown, and read better bare.
    return re.sub(r"[\\`*|\[\]&~$]|<(?![0-9.]+\))|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
