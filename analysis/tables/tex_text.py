"""Any text as LaTeX that sets just that text."""

import re
import unicodedata

from ..text import printable


def tex_numbers(text: str) -> str:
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
    "·": r"$\cdot$",
    "°": r"$^\circ$",
}
_COMMANDS |= {raised: f"$^{digit}$" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
_COMMANDS |= {lowered: f"$_{digit}$" for digit, lowered in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that LaTeX has commands for
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].lower().replace("lamda", "lambda")
    _COMMANDS[_letter] = f"$\\{_name.capitalize() if _letter.isupper() else _name}$"


#: What pdflatex can set in its default fonts.
_SETTABLE = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ğİıŁ-ńŇňŌ-œŘ-šŤťŪ-űŹ-žȘ-ț‘’“”—…]")


def tex_text(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # TeX would join these pairs into one sign


def _character(character: str) -> str:
    """Returns a character in LaTeX. One that only a Unicode engine can set shows as its code in any other."""
    if character in _COMMANDS or _SETTABLE.match(character):
        return _COMMANDS.get(character, character)
    return rf"{{\ifdefined\Umathchar {character}\else[U+{ord(character):04X}]\fi}}"
