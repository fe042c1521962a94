"""Finds the files of a sweep's `command`, and the schema that its parameters are checked against."""

from pathlib import Path

from ...search_spaces.schema import Schema
from ...trainables.trainable import Trainable


def find_command(text: str, folder: Path) -> tuple[Trainable, Schema]:
    raise NotImplementedError
