"""A command line as a trainable, which loads as an ordinary generator function."""

import functools
import importlib.util
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..trainable import Trainable
from ..user_code.importer import Module
from ..user_code.source import Source
from .running import OWN_PYTHON, Invocation, run
from .script_files import ScriptFiles
from .template import METRICS, Template


@dataclass(frozen=True, kw_only=True)
class Command(Trainable):
    """`module` is what messages call the program. Its `source` is empty, as a runner imports nothing of it."""

    template: Template
    #: For each word that ends in a path, by its place: what comes before that, and the path at launch.
    #: If the word has placeholders, it is the folder that the path starts from.
    paths: Mapping[int, tuple[str, Path]]
    script: ScriptFiles
    #: The libraries that its Python files import.
    libraries: frozenset[str]
    has_terminal: bool = False

    @property
    def runs_own_python(self) -> bool:
        """Whether its program is the Python that catsweep runs in, and so has the same libraries."""
        return self.template.words[0] in OWN_PYTHON

    def load(self) -> Any:
        """Returns a function of a config, which runs the program in the working folder and yields its metrics."""
        invocation = Invocation(self.module, self.version, self.template, self.paths, self.script, self.has_terminal)
        return functools.partial(run, invocation)

    def interactive(self) -> Self:
        """Returns a copy for a debugger. Its program has this process's streams, and runs from the user's own files."""
        return replace(self, has_terminal=True)

    def shown(self, params: Mapping[str, Any], seed: int) -> str:
        """Returns one run's command line, as it would be typed in a shell."""
        filled = self.template.filled({**params, "seed": seed, METRICS: "metrics.jsonl"})
        return shlex.join(argument for arguments in filled for argument in arguments)

    def python_files(self) -> Source:
        """Returns its Python files by their paths, for guesses at what they read."""
        files = {str(path): file.content or b"" for path, file in self.script.files.items() if file.is_python}
        modules = {path: Module(path, importlib.util.decode_source(content)) for path, content in files.items()}
        return Source((), modules, self.libraries)
