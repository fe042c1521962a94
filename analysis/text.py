"""Words for messages, and users' names made safe to print."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

CHOICES_NAMED = 40
LONGEST_SLUG = 50


def numbered(name: str) -> tuple[str, int] | None:
    """Splits a metric such as acc_4_seen into its series, with K in place of the number, and that number."""
    match = re.fullmatch(r"(.+?_)([0-9]{1,9})(_.*)?", name)
    return (f"{match[1]}K{match[3] or ''}", int(match[2])) if match else None


def count(number: float, noun: str) -> str:
    return f"{int(number) if number == int(number) else number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Spells out control characters, so that a name can't break a row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


def slug(name: str) -> str:
    """Reduces a name to letters, digits and hyphens, which every disk and LaTeX's \\input take."""
    spelled = re.sub("[α-ω]", lambda m: unicodedata.name(m[0]).split()[-1].replace("LAMDA", "LAMBDA"), name.lower())
    ascii_only = unicodedata.normalize("NFKD", spelled).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", ascii_only))[:LONGEST_SLUG] or "x"


def nearest(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence with the closest of the valid names, or else with the first of them."""
    folded = {choice.lower(): choice for choice in valid}
    if close := difflib.get_close_matches(name.lower(), folded, 1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from: {some(list(folded.values()), CHOICES_NAMED, ', ')}." if folded else "There are none."


def some(items: list[str], most: int, separator: str = "; ") -> str:
    """Joins the first `most` items, and counts the rest."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join(items[:most] + rest)
