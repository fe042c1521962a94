"""Makes a `Command` of a sweep's text: it finds the program, and the files that the words name."""

import ast
import difflib
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from ..outputs import summary
from ..user_code.source import Source
from .command import Command
from .declarations import declared_options
from .gathering import Gatherer, is_installed_program, is_python
from .interpreters import own_spec
from .names import Name
from .running import OWN_PYTHON, search_path
from .template import Template, joined, literal, wildcards
from .words import program_index, split

_SCRIPTS = (".py", ".sh", ".R", ".jl", ".js")
_CONFIG_NAME, _CONFIG_DIR, _CONFIG_PATH = ("--config-name", "-cn"), ("--config-dir", "-cd"), ("--config-path", "-cp")


def read_command(text: str, folder: Path, is_sweep_file: Callable[[Path], bool]) -> Command:
    """Returns the command with its files as they are now. A ValueError says why it can't run."""
    words = split(text)
    gatherer = Gatherer(folder.resolve(), is_sweep_file)
    reader = _WordReader(words, gatherer)
    try:
        reader.read()
        script = gatherer.result()
    except SyntaxError as error:
        raise ValueError(f"{error.filename or 'its code'} can't be read: {summary(error)}") from None
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"one of its files can't be read: {summary(error)}") from None
    if gatherer.unknown_configs:
        raise ValueError(
            f"{gatherer.unknown_configs.name} computes its config_path, so the configs that count toward its runs' ids "
            "can't be found. Add --config-path FOLDER to the command."
        )
    named = [script.files[path].digest for path in reader.named if path in script.files]
    return Command(
        # The words are in the name, and not in the version, so that `version` pins the files alone.
        name=f"command: {joined(reader.portable)}",
        version=hashlib.sha256(ascii([named, script.digests()]).encode()).hexdigest()[:16],
        module=reader.title,
        attribute="",
        packable=False,
        source=Source(),
        template=Template(tuple(words), declared_options(gatherer.trees.values()), "hydra" in gatherer.libraries),
        paths=reader.paths,
        script=script,
        libraries=frozenset(gatherer.libraries),
    )


class _WordReader:
    """Finds the words that are paths, and has the gatherer follow them."""

    def __init__(self, words: list[str], gatherer: Gatherer) -> None:
        self.texts, self.gatherer, self.folder = list(map(literal, words)), gatherer, gatherer.folder
        self.words, self.first = words, program_index(words)
        #: The words with each file of the user's by its name alone, so that they are the same wherever it lies.
        self.portable = list(words)
        #: For each word that ends in a path, what comes before that, and the path.
        self.paths: dict[int, tuple[str, Path]] = {}
        #: The files that the words name, in their order.
        self.named: list[Path] = []
        #: What messages call the program.
        self.title = os.path.basename(words[self.first])
        #: The file or the module that is run, once it is found. The words after it are its own arguments.
        self.script: Path | None = None

    def read(self) -> None:
        if (program := self.texts[self.first]) is not None:
            self._read_program(program)
        for index, text in enumerate(self.texts):
            before = self.texts[index - 1] or ""
            if text is None:
                self._read_pattern(index, before)
            elif index != self.first and text:
                self._read_argument(index, text, before)
        if self.script is None and is_python(program or "") and (word := self._computed_script()):
            raise ValueError(
                f"the script's whole name is the placeholder {word}, so its files can't be found. Put the extension "
                f"in the command, as in python {word}.py, and leave it out of the values."
            )
        if self.script is None or (self.script in self.gatherer.files and self.script not in self.gatherer.trees):
            # A shell or a tool such as make may find more in its arguments.
            rest = [wildcards(word) for index, word in enumerate(self.words) if index not in self.paths]
            self.gatherer.add_named_in(" ".join(["", *rest]), self.folder)

    def _computed_script(self) -> str | None:
        """Returns the first word after Python's own options, if it is just a placeholder."""
        word = next((word for word in self.words[self.first + 1 :] if word in ("-m", "-c") or word[:1] != "-"), "")
        return word if wildcards(word) == "*" else None

    def _read_program(self, word: str) -> None:
        if word in OWN_PYTHON:
            return
        installed = None if "/" in word else shutil.which(word, path=search_path())
        path = Path(installed or os.path.abspath(self.folder / os.path.expanduser(word)))
        if is_python(word):
            self.gatherer.interpreters.append(path)
        if installed:
            return
        if not path.is_file():
            raise ValueError(f"there is no program {word}, {self._nearby(path) if '/' in word else 'on the PATH.'}")
        if not os.access(path, os.X_OK):
            starter = "python" if path.suffix == ".py" else "bash" if path.suffix == ".sh" else "INTERPRETER"
            raise ValueError(f"{word} is not executable. Write {starter} {word}, or run chmod +x {word}.")
        if is_installed_program(path):
            self.paths[self.first] = "", path
        else:
            self._add_file(self.first, "", path)
            self.script = path.resolve()

    def _read_argument(self, index: int, text: str, before: str) -> None:
        key, equals, value = text.partition("=")
        option, prefix, name = (key, key + equals, value) if equals else (before, "", text)
        path = self.folder / os.path.expanduser(name)
        program = self.texts[self.first] or ""
        is_leading = self.script is None and index > self.first
        if is_leading and before in ("-m", "--module"):
            self._add_module(text, must_exist=program in OWN_PYTHON)
        elif is_leading and before == "-c" and is_python(program):
            self.gatherer.add_code(ast.parse(text))
            self.script = self.folder
        elif index < self.first and key == "PYTHONPATH":
            self.gatherer.add_folders(os.path.expanduser(value).split(os.pathsep), [self.folder])
            if value and os.path.isdir(path):
                self.paths[index], self.portable[index] = (prefix, path.resolve()), prefix + os.path.basename(value)
        elif "hydra" in self.gatherer.libraries and text in ("-m", "--multirun") and self.script:
            raise ValueError(f"Hydra's {text} would mix several runs' metrics. Put the values under `grid`.")
        elif "hydra" in self.gatherer.libraries and option in (*_CONFIG_NAME, *_CONFIG_DIR, *_CONFIG_PATH):
            self._add_configs(index, option, prefix, name)
        elif os.path.isfile(path) and (set(name) & set("./") or not (equals or option.startswith("--"))):
            if not is_installed_program(Path(os.path.abspath(path))):
                self._add_file(index, prefix, path)
            if (is_leading and not equals and not option.startswith("--")) or path.suffix in _SCRIPTS:
                self.title = path.name if is_leading else self.title
                self.script = self.script or path.resolve()
        elif is_leading and not equals and name.endswith(_SCRIPTS):
            raise ValueError(f"there is no file {name}, {self._nearby(path)}")

    def _read_pattern(self, index: int, before: str) -> None:
        """Adds the scripts and configs that a word with placeholders may name, as train_{model}.py does."""
        key, equals, value = self.words[index].partition("=")
        option, prefix, name = (key, key + equals, value) if equals else (before, "", key)
        pattern, is_leading = os.path.expanduser(wildcards(name)), self.script is None and not equals
        if is_leading and before in ("-m", "--module"):
            for path in self.gatherer.project.at(self.folder, f"{pattern.replace('.', '/')}.py"):
                self.gatherer.add_module(".".join(path.relative_to(self.folder).with_suffix("").parts))
            return
        is_path = os.path.splitext(pattern)[1].strip(".*") and literal(prefix) == prefix and option not in _CONFIG_NAME
        if is_path and (files := self.gatherer.add_choices(Name(pattern, option))):
            self.named += files
            head = name[: name.partition("{")[0].rfind("/") + 1]
            self.paths[index], self.portable[index] = (prefix, self.folder), prefix + name.removeprefix(head)
            if is_leading and (index == self.first or name.endswith(_SCRIPTS)):
                self.title, self.script = os.path.basename(name), files[0]

    def _add_file(self, index: int, prefix: str, path: Path) -> None:
        self.gatherer.add_file(path.resolve(), path.name)
        self.named.append(path.resolve())
        self.paths[index], self.portable[index] = (prefix, path.resolve()), prefix + path.name

    def _add_module(self, name: str, must_exist: bool) -> None:
        if self.gatherer.add_module(name):
            self.title, self.script = name, self.folder.joinpath(*name.split("."))
        elif must_exist and not own_spec(name.partition(".")[0]):
            raise ValueError(f"there is no module {name}, in {self.folder} or installed")

    def _add_configs(self, index: int, option: str, prefix: str, name: str) -> None:
        """Hydra takes --config-dir from the working folder, and --config-path from the script's."""
        base = self.script.parent if self.script and option in _CONFIG_PATH else self.folder
        if option not in _CONFIG_NAME and (folder := (base / os.path.expanduser(name)).resolve()).is_dir():
            self.gatherer.add_config_folder(folder)
            self.gatherer.unknown_configs = None
            self.paths[index], self.portable[index] = (prefix, folder), prefix + os.path.basename(name.rstrip("/"))

    def _nearby(self, path: Path) -> str:
        names = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        close = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(path.name, names, 1))
        return f"relative to {self.folder}.{close}"
