"""A function or a class of the user's, with all the code that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .source import Source


@dataclass(frozen=True)
class Definition:
    """`target` is the `attribute` of `module`, from the launch's own import of `source`, which made `start_values`."""

    source: Source
    module: str
    attribute: str
    target: Any
    start_values: Mapping[str, int]
