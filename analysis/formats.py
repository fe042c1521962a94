"""Tables as Markdown, LaTeX and CSV. In each, users' text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from .exports import all_keys
from .layout import lay_out
from .tables import VARIANT, Table


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name can't break a row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for page in map(lay_out, tables):
        grid = [[_markdown_text(cell) for cell in row] for row in (page.header, *page.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
        left = [i < page.label_columns for i in range(len(widths))]
        grid.insert(
            1, ["-" * (width - 1) + ("-" if is_left else ":") for width, is_left in zip(widths, left, strict=True)]
        )
        lines = [
            "| " + " | ".join(c.ljust(widths[i]) if left[i] else c.rjust(widths[i]) for i, c in enumerate(row)) + " |"
            for row in grid
        ]
        notes = _markdown_text(" ".join(page.notes))
        blocks.append("\n".join([f"### {_markdown_text(page.title)}", "", *lines, "", notes, ""]))
    return "\n".join(blocks)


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
            _latex_row(page.header, len(page.header)),
            r"\midrule",
            *(_latex_row(row, page.label_columns) for row in page.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def _latex_row(cells: Sequence[str], label_columns: int) -> str:
    texts = [_latex_text(cell if i < label_columns else re.sub(r"(?<!e)-", "−", cell)) for i, cell in enumerate(cells)]
    return " & ".join(texts) + r" \\"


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
    labels, numbers = [], []
    for table in tables:
        for group in table.groups:
            for metric, estimate in group.estimates.items():
                labels.append(
                    ({"storage": table.storage} if table.storage else {})
                    | {"sweep": table.sweep, "profile": table.profile, "table": table.layout.name}
                    | ({"overrides": ", ".join(table.overrides)} if table.overrides else {})
                    | {axis if axis == VARIANT else f"params_{axis}": label for axis, label in group.labels.items()}
                    | group.tags
                )
                difference = group.differences.get(metric)
                numbers.append(
                    [_csv_text(metric), estimate.mean, estimate.half_width, estimate.n]
                    + [group.statuses[status] for status in ("diverged", "failed", "pending")]
                    + ([difference.mean, difference.half_width, difference.p] if difference else [math.nan] * 3)
                )
    names = all_keys([dict.fromkeys(["sweep", "profile", "table", VARIANT]), *labels])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*names, "metric", "mean", "ci95", "n", "diverged", "failed", "pending", "diff", "diff_ci95", "p"])
    for label, values in zip(labels, numbers, strict=True):
        row = [_csv_text(label.get(name, "")) for name in names]
        writer.writerow(row + ["" if isinstance(v, float) and math.isnan(v) else v for v in values])
    return text.getvalue()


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
