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
from ...trainables.command.names import Name
from ...trainables.command.template import literal, with_value
from ...trainables.trainable import Trainable

_OUR_KEYS = {*SWEEP_FILE.schema["properties"], *CLUSTER_FILE.schema["properties"]}


def find_command(text: str, folder: Path) -> tuple[Trainable, Schema]:
    command = read_command(text, folder, _is_sweep_file)

    def require_runnable(params: Mapping[str, Any]) -> None:
        command.template.require_fit(replace_files(dict(params), lambda file: str(file.path)))

    doubts = functools.partial(_doubts, command, folder)
    return command, Schema(
        command.name, command.version, doubts=doubts, require_runnable=require_runnable, reads=lambda keys: False
    )


def _is_sweep_file(path: Path) -> bool:
    """Whether a file among a program's configs is one of ours, by the keys at the start of its lines."""
    keys = set(re.findall(r"(?m)^([A-Za-z]\w*):", path.read_text(encoding="utf-8-sig", errors="replace")))
    names_code = bool(keys & {"command", "extends", "sweeps"}) or {"trainable"} < keys
    return names_code and keys <= _OUR_KEYS


def _doubts(command: Command, folder: Path, values: Sequence[tuple[str, Any]]) -> Iterator[str]:
    yield from _relative_paths(command, folder, values)
    for large in command.script.too_large[:1]:
        yield (
            f"{large} has too many files to search for all of the command's code, so an edit deep inside it may go "
            "unnoticed. `catsweep list` shows the files that are tracked."
        )


def _relative_paths(command: Command, folder: Path, values: Sequence[tuple[str, Any]]) -> Iterator[str]:
    """Warns of the words that are or become relative paths, which a run won't find from its own folder."""
    words, missed = command.template.words, dict[str, str]()
    texts = [(name, value) for name, value in values if isinstance(value, str)]
    for index, word in enumerate(words):
        if index in command.paths:
            continue
        for name, text in [("", literal(word)), *((name, with_value(word, name, value)) for name, value in texts)]:
            key, _, path = (text or "").rpartition("=")
            if not path or os.path.isabs(path):
                continue
            if name and "." in path and os.path.isfile(folder / path):
                missed.setdefault(
                    name,
                    f"{name} points to the file {path}, which a run won't find from its own folder. To read that file, "
                    f"make the value {{file: {path}}}, and pass it as {{{name}}} alone.",
                )
            elif os.path.isdir(folder / path) and _is_input_folder(key or f"{words[index - 1]} {name}", path):
                missed.setdefault(
                    name or path,
                    f"{path} is a folder beside the sweep, but a run looks for it in its own folder, which starts "
                    f"empty. To read it, write {os.path.abspath(folder / path)}.",
                )
    yield from missed.values()


def _is_input_folder(option: str, path: str) -> bool:
    """A bare word, as in --model resnet, may have a folder's name by chance."""
    is_path = "/" in path or re.search("data|dir|path|root|folder|input", f"{option} {path}", re.IGNORECASE)
    return bool(is_path) and not Name("", option).seems_output()
