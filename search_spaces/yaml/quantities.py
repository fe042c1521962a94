"""The forms of times, sizes, shares of devices, and figures with a ±."""

import re

from .forms import NAME, NUMBER, ValueForm, of_type
from .nodes import Node

TIME_ADVICE = "write a time above 0 with its units, such as 4h, 1h30m or 90s"
#: Of a core or a GPU. Ray counts in smaller parts, but nothing trains on them.
LEAST_SHARE = 0.01

_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_SIGNED = rf"[-+]?(?:{_NUMBER})(?:[eE][-+]?[0-9]{{1,2}})?"
_SECONDS = {"d": 86_400, "h": 3_600, "min": 60, "m": 60, "s": 1}
_PREFIXES = "kmgt"


def parse_duration(text: str) -> float:
    """Returns the seconds, or 0 if the text is no time."""
    part, text = rf"({_NUMBER}) *({'|'.join(_SECONDS)}) *", text.strip().lower()
    is_time = not re.sub(part, "", text)
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text)) if is_time else 0.0


def _duration(node: Node) -> float:
    if not (seconds := parse_duration(node.raw)):
        raise node.place.error(f"{TIME_ADVICE}, not {node.describe()}")
    return seconds


def _size(node: Node) -> int:
    """Returns the bytes. GB and G are powers of 1000, and GiB and Gi of 1024."""
    match = re.fullmatch(rf"({_NUMBER}) *([{_PREFIXES}])(i?)b?", node.raw.strip().lower())
    if not match or not float(match[1]):
        raise node.place.error(f"write a size above 0 with its unit, such as 8GB or 500MB, not {node.describe()}")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** (_PREFIXES.index(match[2]) + 1))


def _figure(node: Node) -> dict[str, str]:
    """Returns a published number and its ±, with the digits that were typed."""
    match = re.fullmatch(rf"({_SIGNED})(?: *(?:±|\+-|\+/-) *({_SIGNED}))?", node.raw.strip().replace("−", "-"))
    if not match:
        raise node.expected("a number such as 0.95 or 0.95 ± 0.01")
    return {"value": match[1], "spread": match[2] or ""}


def device_amount(least: int) -> ValueForm:
    """The form of a whole number of cores or GPUs, or of a share of one."""

    def read(node: Node) -> float:
        amount = NUMBER.read(node)
        if not (LEAST_SHARE <= amount < 1 or (amount >= least and amount == int(amount))):
            raise node.place.error(f"expected a whole number from {least}, or a fraction from {LEAST_SHARE} to 1")
        return amount

    return ValueForm(read, of_type("number", minimum=0))


DURATION = ValueForm(_duration, of_type("string"))
SIZE = ValueForm(_size, of_type("string"))
FIGURE = ValueForm(_figure, NAME.schema)
