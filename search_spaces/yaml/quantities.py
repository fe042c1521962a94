"""Times and sizes, which are written with their units."""

import re

from .nodes import Node

TIME_ADVICE = "write a time above 0 with its units, such as 4h, 1h30m or 90s"

_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_SECONDS = {"d": 86_400, "h": 3_600, "min": 60, "m": 60, "s": 1}
_PREFIXES = "kmgt"


def parse_duration(text: str) -> float:
    """In seconds. It is 0 if the text is no time."""
    part, text = rf"({_NUMBER}) *({'|'.join(_SECONDS)}) *", text.strip().lower()
    is_time = not re.sub(part, "", text)
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text)) if is_time else 0.0


def read_duration(node: Node) -> float:
    if not (seconds := parse_duration(node.raw)):
        raise node.place.error(f"{TIME_ADVICE}, not {node.describe()}")
    return seconds


def read_size(node: Node) -> int:
    """In bytes. GB and G are powers of 1000, and GiB and Gi of 1024."""
    match = re.fullmatch(rf"({_NUMBER}) *([{_PREFIXES}])(i?)b?", node.raw.strip().lower())
    if not match or not float(match[1]):
        raise node.place.error(f"write a size above 0 with its unit, such as 8GB or 500MB, not {node.describe()}")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** (_PREFIXES.index(match[2]) + 1))
