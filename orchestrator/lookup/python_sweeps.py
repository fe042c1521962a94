"""Reads a sweep that is given as a dict, with the functions and classes in it."""

from collections.abc import Mapping
from typing import Any

from ...search_spaces.layers import SweepFile
from ...trainables.user_code.definition import Definition


def read_mapping(sweep: Mapping[str, Any]) -> tuple[SweepFile, dict[str, Definition]]:
    """Returns it as if it had been read from a file, and its objects by the text that stands for each there."""
    raise NotImplementedError
