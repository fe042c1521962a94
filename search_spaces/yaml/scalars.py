"""The type of a value without quotes, and the ways in which people mistype one."""

import math
import re

from ..errors import InputError, Place
from .syntax import NO_BREAK, NO_BREAK_ADVICE

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,30}")
_NUMBER = r"[-+]?(?:[0-9]+(?:_[0-9]{3})*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FLOAT = re.compile(_NUMBER)
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
COMMA_NUMBER = re.compile(r"[-+]?[0-9]+(,[0-9]+)+([eE][-+]?[0-9]+)?")
_DASHES = dict.fromkeys(map(ord, "\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"), "-")

_LOOKALIKES = {
    re.compile("None"): "For no value, write null.",
    re.compile("[“”„‘’].*[“”‘’]"): "These quotes are curly. Type straight ones.",
    re.compile(rf"\( *{_NUMBER}( *,.*)?|{_NUMBER} *\)"): "Write a list in square brackets, as in [1, 2].",
    re.compile(rf"{_NUMBER}((\s+|\s*;\s*){_NUMBER})+"): "Write a list as [1, 2], and a number with no spaces.",
    re.compile(rf"{_NUMBER},"): "Remove the comma.",
    re.compile(
        rf"{_NUMBER}( *(\*\*?|[/^×]) *{_NUMBER})+"
    ): "A sweep file doesn't evaluate arithmetic. Write out the number.",
}


def read_scalar(raw: str, place: Place) -> object:
    """Returns the value by YAML 1.2's types, so `off` and `no` are text, and `1e-3` is a number."""
    if _INTEGER.fullmatch(raw):
        return int(raw)
    if raw.lower() in _WORDS and raw in (raw.lower(), raw.upper(), raw.capitalize()):
        return _WORDS[raw.lower()]
    if _NOT_FINITE.fullmatch(raw) or (_FLOAT.fullmatch(raw) and math.isinf(float(raw))):
        raise place.error(f"{raw} is not a finite number. Use a large number or null, or quote it to mean text.")
    if _FLOAT.fullmatch(raw):
        return float(raw) + 0.0  # −0.0 is 0.0
    if COMMA_NUMBER.fullmatch(raw):
        raise comma_error(raw, place)
    if "," in raw and all(_FLOAT.fullmatch(part.strip()) for part in raw.split(",")):
        raise place.error(f"write a list in brackets, [{raw}], and text in quotes")
    if NO_BREAK in raw:
        raise place.error(NO_BREAK_ADVICE)
    return raw


def lookalike(text: str) -> str:
    """Returns advice if this text without quotes was probably meant as something else."""
    if (plain := text.translate(_DASHES)) != text and _FLOAT.fullmatch(plain):
        return f"Its minus sign is not the ASCII hyphen. Write {plain}."
    return next((advice for pattern, advice in _LOOKALIKES.items() if pattern.fullmatch(text)), "")


def is_text(raw: str) -> bool:
    return raw.lower() not in _WORDS and not _FLOAT.fullmatch(raw)


def comma_error(raw: str, place: Place) -> InputError:
    if raw.count(",") > 1 and not re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", raw):
        return place.error(f"write a list in brackets, [{raw.replace(',', ', ')}], and text in quotes")
    return place.error(
        f"{raw} has a comma. Write a decimal with a point ({raw.replace(',', '.', 1)}), thousands with no separator, "
        "a list as [1, 2] with a space after every comma, and text in quotes."
    )
