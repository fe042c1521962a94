"""Writes a parameter's value as the text of one argument."""

import json
import re
from decimal import Decimal
from typing import Any

_HYDRA_WORD = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_/][\w./-]*", re.ASCII | re.IGNORECASE)


def plain_text(value: Any) -> str:
    """Returns text as it is, and anything else as JSON, in which a float reads back exactly."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and -1 < value < 0:  # argparse takes -1e-05 for an option
        return format(Decimal(repr(value)), "f")
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def hydra_text(value: Any) -> str:
    """Returns the value in the grammar of Hydra's overrides, where a comma or a space in bare text means more."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {hydra_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(hydra_text, value)) + "]"
    if isinstance(value, str) and not _HYDRA_WORD.fullmatch(value):
        # Backslashes escape only in front of a quote, the closing one included.
        escaped = re.sub(r"\\+(?='|\Z)", lambda run: run[0] * 2, value).replace("'", "\\'")
        return f"'{escaped}'"
    return plain_text(value)
