"""Tables as Markdown, LaTeX and CSV. In each, users' text stays text."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .exports import all_keys
from .layout import Page, lay_out
from .statistics import Floats
from .tables import VARIANT, Table

#: How many lines of a CSV are in the making at a time.
_CSV_LINES = 50_000


def count(number: float, noun: str) -> str:
    return f"{int(number) if number == int(number) else number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name can't break a row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


def _escaped(column: Sequence[str], escape: Callable[[str], str]) -> list[str]:
    escaped = {text: escape(text) for text in set(column)}
    return list(map(escaped.__getitem__, column))


def markdown(tables: Sequence[Table]) -> str:
    return "\n".join(_markdown_page(lay_out(table)) for table in tables)


def _markdown_page(page: Page) -> str:
    padded = []
    for i, (name, column) in enumerate(zip(map(_markdown_text, page.header), page.columns, strict=True)):
        is_label = i < page.label_columns
        texts = _escaped(column, _markdown_text) if is_label else column
        width = max(3, len(name), max(map(len, texts), default=0))
        rule = "-" * (width - 1) + ("-" if is_label else ":")
        padded.append(map(str.ljust if is_label else str.rjust, [name, rule, *texts], itertools.repeat(width)))
    lines = (f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))
    return "\n".join([f"### {_markdown_text(page.title)}", "", *lines, "", _markdown_text(" ".join(page.notes)), ""])


def _markdown_text(text: str) -> str:
    # An underscore inside a word and a < before a number mean nothing to Markdown, and read better bare.
    return re.sub(r"[\\`*|\[\]&~$]|<(?![0-9.]+\))|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def latex(tables: Sequence[Table]) -> str:
    blocks = []
    for page in map(lay_out, tables):
        columns = "l" * page.label_columns + "r" * (len(page.header) - page.label_columns)
        lines = [
            r"% needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex_text(page.title + '. ' + ' '.join(page.notes))}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(_latex_text, page.header)) + r" \\",
            r"\midrule",
            *_latex_rows(page),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _latex_rows(page: Page) -> Iterator[str]:
    labels = [_escaped(column, _latex_text) for column in page.columns[: page.label_columns]]
    numbers = (_latex_numbers(" & ".join(row)) for row in zip(*page.columns[page.label_columns :], strict=True))
    return (" & ".join(row) + r" \\" for row in zip(*labels, numbers, strict=True))


def _latex_numbers(text: str) -> str:
    text = text.replace("-", "−").replace("e−", "e-")
    for sign in "−±–<":
        text = text.replace(sign, _LATEX[sign])
    return text


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after the \\ that ends a row, [ and * would be its arguments
    "*": "{*}",
    "–": r"\textendash{}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "≈": r"$\approx$",
    "≠": r"$\neq$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that LaTeX has commands for
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _LATEX[_letter] = f"$\\{_name.capitalize() if _letter.isupper() else _name}$"


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in printable(text)))


def tidy_csv(tables: Sequence[Table]) -> str:
    """One header, and a line for each table, row and metric, with every digit."""
    listed = [(table, _csv_labels(table)) for table in tables if len(table.groups) and table.metrics]
    names = all_keys([["sweep", "profile", "table", VARIANT], *(labels for _, labels in listed)])
    numbers = ["metric", "mean", "ci95", "n", "diverged", "failed", "pending", "diff", "diff_ci95", "p"]
    parts = [",".join(map(_csv_field, [*names, *numbers])) + "\n"]
    for table, labels in listed:
        blank = [""] * len(table.groups)
        fields = (_escaped(labels.get(name, blank), lambda text: _csv_field(_csv_text(text))) for name in names)
        parts += _csv_lines(table, list(map(",".join, zip(*fields, strict=True))))
    return "".join(parts)


def _csv_labels(table: Table) -> dict[str, list[str]]:
    shared = {"storage": table.storage} if table.storage else {}
    shared |= {"sweep": table.sweep, "profile": table.profile, "table": table.layout.name}
    shared |= {"overrides": ", ".join(table.overrides)} if table.overrides else {}
    own = {axis if axis == VARIANT else f"params_{axis}": labels for axis, labels in table.groups.labels.items()}
    return {name: [text] * len(table.groups) for name, text in shared.items()} | own | table.groups.tags


def _csv_lines(table: Table, starts: list[str]) -> Iterator[str]:
    """Many lines at a time. `starts` are the labels of each group."""
    groups, undefined = table.groups, np.full(len(starts), np.nan)
    counted = zip(*(groups.statuses[status].tolist() for status in ("diverged", "failed", "pending")), strict=True)
    others = [",".join(map(str, counts)) for counts in counted]
    floats = {}
    for metric, own in groups.estimates.items():
        found = groups.differences.get(metric)
        compared = [found.mean, found.half_widths(), groups.p[metric]] if found else [undefined] * 3
        floats[metric] = [own.mean, own.half_widths(), *compared]

    def lines_of(metric: str, part: slice) -> Iterator[str]:
        name, n = itertools.repeat(_csv_field(_csv_text(metric))), groups.estimates[metric].n[part].tolist()
        mean, half, *difference = (_csv_numbers(values[part]) for values in floats[metric])
        lines = map(",".join, zip(starts[part], name, mean, half, map(str, n), others[part], *difference, strict=False))
        if table.kind == "importances":  # a parameter has no line for an objective that gave it no share
            return (line if size else "" for line, size in zip(lines, n, strict=True))
        return lines

    step = max(1, _CSV_LINES // len(floats))
    for start in range(0, len(starts), step):
        by_group = zip(*(lines_of(metric, slice(start, start + step)) for metric in floats), strict=True)
        yield "\n".join(filter(None, itertools.chain.from_iterable(by_group))) + "\n"


def _csv_numbers(values: Floats) -> Iterable[str]:
    texts, known = np.full(len(values), "", object), ~np.isnan(values)
    texts[known] = list(map(repr, values[known].tolist()))
    return texts.tolist()


def _csv_field(text: str) -> str:
    quoted = io.StringIO()
    csv.writer(quoted, lineterminator="\n").writerow([text, ""])  # an empty field alone would get quotes
    return quoted.getvalue().removesuffix(",\n")


def _csv_text(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula. An apostrophe keeps it text."""
    is_formula = text.lstrip()[:1] in tuple("=+-@") and not re.fullmatch(r"-?[0-9.]+(e[-+]?[0-9]+)?", text)
    return "'" * is_formula + printable(text)


#: Each format's writer and file ending.
FORMATS: dict[str, tuple[Callable[[Sequence[Table]], str], str]] = {
    "markdown": (markdown, "md"),
    "latex": (latex, "tex"),
    "csv": (tidy_csv, "csv"),
}
