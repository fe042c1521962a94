"""Tables as booktabs LaTeX, which pdflatex compiles whatever the names hold."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from ..text import printable
from .layout import Page, lay_out
from .table import Table

#: A float can't break across pages, so a longer table is cut into several.
ROWS_PER_FLOAT = 30
#: Nor can a box be wider than TeX's largest length, or be read once it is shrunk that far.
COLUMNS_PER_FLOAT = 16


def latex(tables: Sequence[Table]) -> str:
    blocks = []
    for page in map(lay_out, tables):
        cells, labels = page.escaped(_text, _numbers, r"\textbf{{\boldmath {}}}".format), range(page.label_columns)
        rows, columns = range(len(cells[0])), range(page.label_columns, len(cells))
        parts = list(itertools.product(_cut(columns, COLUMNS_PER_FLOAT), _cut(rows, ROWS_PER_FLOAT)))
        for i, (across, down) in enumerate(parts):
            caption = f"{page.title}, continued." if i else f"{page.title}. {' '.join(page.notes)}"
            shown = [*labels, *across]
            lines = (" & ".join(cells[column][row] for column in shown) + r" \\" for row in down)
            blocks.append("\n".join(_float(page, shown, caption, lines)) + "\n" + "\\clearpage\n" * (len(parts) > 4))
    return "\n".join(blocks)


def _cut(indices: range, most: int) -> list[range]:
    return [indices[start : start + most] for start in range(0, max(1, len(indices)), most)]


def _float(page: Page, shown: list[int], caption: str, rows: Iterator[str]) -> Iterator[str]:
    yield r"% needs \usepackage{booktabs}; with graphicx, a wide table shrinks to fit"
    yield r"\begin{table}"
    yield r"\centering"
    yield rf"\caption{{{_text(caption)}}}"
    yield r"\providecommand{\resizebox}[3]{#3}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{'l' * page.label_columns}{'r' * (len(shown) - page.label_columns)}}}"
    yield r"\toprule"
    columns = [page.columns[i] for i in shown]
    spans = [(span, len(list(same))) for span, same in itertools.groupby(column.span for column in columns)]
    if any(span for span, _ in spans):
        yield " & ".join(rf"\multicolumn{{{size}}}{{c}}{{{_text(span)}}}" for span, size in spans) + r" \\"
        ends = itertools.accumulate(size for _, size in spans)
        yield "".join(
            rf"\cmidrule(lr){{{end - n + 1}-{end}}}" for (span, n), end in zip(spans, ends, strict=True) if span
        )
    yield " & ".join(_text(column.short or column.heading) for column in columns) + r" \\"
    yield r"\midrule"
    yield from rows
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield r"\end{table}"


def _numbers(text: str) -> str:
    text = text.replace("-", "−").replace("e−", "e-")
    for sign in "−±–<†":
        text = text.replace(sign, _COMMANDS[sign])
    return text


_COMMANDS = {character: f"\\{character}" for character in "&%$#_{}"} | {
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
    "→": r"$\rightarrow$",
    "†": r"$\dagger$",
    "µ": r"$\mu$",
    "²": "$^2$",
    "³": "$^3$",
    "·": r"$\cdot$",
    "°": r"$^\circ$",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that LaTeX has commands for
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _COMMANDS[_letter] = f"$\\{_name.capitalize() if _letter.isupper() else _name}$"


#: What pdflatex can set in its default fonts.
_SETTABLE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ğİıŁ-ńŇňŌ-œŘ-šŤťŪ-űŹ-žȘ-ț‘’“”—…]")


def _text(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # TeX would join these pairs into one sign


def _character(character: str) -> str:
    """One that only a Unicode engine can set shows as its code in any other."""
    if character in _COMMANDS or _SETTABLE.match(character):
        return _COMMANDS.get(character, character)
    return rf"{{\ifdefined\Umathchar {character}\else[U+{ord(character):04X}]\fi}}"
