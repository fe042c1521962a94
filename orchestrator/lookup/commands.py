"""Finds the files of a sweep's `command`, and the schema that its parameters are checked against."""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...search_spaces.identity import replace_files
from ...search_spaces.keys import CLUSTER_FILE, SWEEP_FILE
from ...search_spaces.schema import Schema
from ...trainables.command.command import Command
from ...trainables.command.finding import read_command
from ...trainables.command.template import with_value
from ...trainables.trainable import Trainable

_OUR_KEYS = {*SWEEP_FILE.schema["properties"], *CLUSTER_FILE.schema["properties"]}


def find_command(text: str, folder: Path) -> tuple[Trainable, Schema]:
    command = read_command(text, folder, _is_sweep_file)

    def require_runnable(params: Mapping[str, Any]) -> None:
        command.template.require_fit(replace_files(dict(params), lambda file: str(file.path)))

    doubts = functools.partial(_relative_files, command, folder)
    return command, Schema(
        command.name, command.version, doubts=doubts, require_runnable=require_runnable, reads=lambda keys: False
    )


def _is_sweep_file(path: Path) -> bool:
    """Whether a file among a program's configs is one of ours, by the keys at the start of its lines."""
    keys = set(re.findall(r"(?m)^([A-Za-z]\w*):", path.read_text(encoding="utf-8-sig", errors="replace")))
    names_code = bool(keys & {"command", "extends", "sweeps"}) or {"trainable"} < keys
    return names_code and keys <= _OUR_KEYS


def _relative_files(command: Command, folder: Path, values: Sequence[tuple[str, Any]]) -> Iterator[str]:
    """Warns of text that makes a word into the relative path of a file, which a run won't find from its own folder."""
    missed: dict[str, str] = {}
    for name, value in (pair for pair in values if isinstance(pair[1], str)):
        for word in filter(None, (with_value(word, name, value) for word in command.template.words)):
            path = word.rpartition("=")[2]
            if "." in path and not os.path.isabs(path) and os.path.isfile(folder / path):
                missed.setdefault(name, path)
    for name, path in missed.items():
        yield (
            f"{name} leads to the file {path}, which a run won't find from its own folder. To read that file, make the "
            f"value {{file: {path}}}, and pass it as {{{name}}} alone."
        )
