"""Reads the names of files and modules out of a text that isn't Python, such as a shell script or a config."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..user_code.snapshot import imported_names

#: A shell's or make's expansion, or a placeholder, with no other inside it.
_VARIABLE = re.compile(r"\$\([^()\n]*\)|\$?\{[^{}\n]*\}|\$(?:\w+|[@*])|`[^`\n]*`")
_REDIRECTION = re.compile(r"(?<![-=])>+ *[^\s;&|]+|\btee +(?:-a +)?[^\s;&|]+")
_WORD = re.compile(r"[\w./~+*-]+")
_MODULE = re.compile(r"\s-m\s+['\"]?([\w*][\w.*]*)")
_TARGET = re.compile(r"_target_['\"]?:\s*['\"]?(\w[\w.]*)")
_IMPORT = re.compile(r"\b(?:from +[\w.]+ +)?import +(?:\([^()]*\)|[\w., *]+)")
_OUTPUT = re.compile(r"(?<![a-z])(out|output|save|log|result|metric)s?(dir|file|path)?(?![a-z])|^-o ", re.IGNORECASE)
#: What these programs read without being told.
_IMPLIED = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile",), "snakemake": ("Snakefile",)}


class Name(NamedTuple):
    """A word that may be a path, with `*` for each variable in it, and the word before it."""

    pattern: str
    before: str = ""

    def is_run(self) -> bool:
        """Whether it is code, whatever its ending."""
        return self.before in ("source", ".", "include", "sh", "bash", *_IMPLIED)

    def seems_output(self) -> bool:
        """Whether the option before it, its folder or its own name suggests that the program writes it."""
        return _OUTPUT.search(" ".join([self.before, *self.pattern.split("/")[-2:]])) is not None


def without_comments(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text)


def path_names(text: str) -> list[Name]:
    """Returns every word but the targets of redirections, and the files that its programs and modules imply."""
    text = re.sub(r"\$\{?HOME\b\}?", "~", text)
    names: list[Name] = []
    for piece in _flattened(text):
        piece = _REDIRECTION.sub("", re.sub(r"[\"']", "", re.sub(r"[\"'](?=\w)(?<=\w.)", " ", piece)))
        words = [os.path.expanduser(re.sub(r"\*+", "*", word)) for word in _WORD.findall(piece)]
        names += map(Name, words, ["", *words])
        names += [Name(file, word) for word in words for file in _IMPLIED.get(os.path.basename(word), ())]
        names += [Name(f"{module.replace('.', '/')}.py") for module in _MODULE.findall(piece) if "*" in module]
    return list(dict.fromkeys(names))


def _flattened(text: str) -> Iterator[str]:
    """Yields what each variable holds, as in ${1:-train.py}, and then the text with `*` in their places."""
    while found := _VARIABLE.findall(text):
        yield from (inside[1:].replace(":-", " ") for inside in found)
        text = _VARIABLE.sub("*", text)
    yield text


def run_modules(text: str) -> list[str]:
    """Returns the modules that it runs with -m."""
    return [name for name in _MODULE.findall(text) if "*" not in name]


def targets(text: str) -> list[str]:
    """Returns the classes and functions that a config has Hydra import."""
    return _TARGET.findall(text)


def embedded_imports(text: str) -> Iterator[str]:
    """Yields what the Python inside it imports, as in a here-document or after -c."""
    for statement in _IMPORT.findall(text):
        with suppress(SyntaxError):
            yield from imported_names(ast.parse(statement), "")
