"""Follows a program's files to the other files that it runs or is configured by, without running any of them.

The files that it finds count toward run ids. A Python file leads to the user's modules that it imports, and to Hydra's
config folder. A config leads to the modules in its `_target_`, and to the configs other than JSON that it names. Any
other script leads to the scripts, configs and sourced files that it names, where a variable matches any text.

A JSON file, or a config with a variable in its name, is left out if its name suggests that the program writes it. Data,
and what Python code opens or starts as a subprocess, are left out too, and are only watched for edits.
"""

import ast
import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..user_code.importer import RESERVED, Loaded, Module, is_installed
from ..user_code.snapshot import imported_names, snapshot
from ..user_code.source import Source
from .declarations import config_paths
from .interpreters import import_roots, own_spec
from .names import Name, embedded_imports, path_names, run_modules, targets, without_comments
from .project import Project, is_foreign, project_roots
from .script_files import COPIED_BYTES, PARENTS, ScriptFile, ScriptFiles, sha256_of, stamp_of

_YAML = {".yaml", ".yml"}
#: The files that count where a script names them. Any other may be its data or its output.
_CODE = {".py", ".sh", ".bash", ".zsh", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".pl", ".rb", ".m", ".awk", ".jar"}
_CONFIGS = {*_YAML, ".toml", ".gin", ".json", ".ini", ".cfg", ".conf", ".env"}
#: A larger file with one of those endings is presumably data.
_CONFIG_BYTES = 2**20
#: How many of the files that one name matches are watched for edits, if they don't count.
_MOST_MENTIONED = 50


class Gatherer:
    """Collects files for a command whose paths are relative to `folder`. Sweep files are no configs of a program."""

    def __init__(self, folder: Path, is_sweep_file: Callable[[Path], bool]) -> None:
        self.folder, self.is_sweep_file = folder, is_sweep_file
        self.files: dict[Path, ScriptFile] = {}
        self.trees: dict[Path, ast.Module] = {}
        self.libraries: set[str] = set()
        #: The folders in which the program's imports start.
        self.roots: list[Path] = []
        self.python_path: list[Path] = []
        #: The folders that a script names by an absolute path.
        self.absolute: set[Path] = set()
        self.has_relative_paths = False
        #: The names that configs have given Hydra to import, and that are yet to be followed.
        self.targets: set[str] = set()
        self.project = Project()
        #: The folders of the sweep and of its scripts, and those that the scripts name.
        self.homes, self.named_folders = [folder], list[Path]()
        #: The Pythons that the program may run in, other than catsweep's.
        self.interpreters: list[Path] = []
        #: The imports that no folder has answered where they were made.
        self.unanswered: set[str] = set()
        #: The files that are named, but don't count.
        self.mentioned: set[Path] = set()
        #: A module that has Hydra read a folder which can't be told from its text.
        self.unknown_configs: Path | None = None

    def result(self) -> ScriptFiles:
        sought: set[str] = set()
        while self.targets or self.unanswered - sought:
            waiting, self.targets = self.targets, set()
            for root in list(self.roots) if waiting else ():
                self.add_imports(waiting, root)
            missing = self.unanswered - sought
            sought |= missing
            self._seek_imports(missing)
        in_place = frozenset(path for path, file in self.files.items() if self._is_read_in_place(path, file))
        below = [path.relative_to(self.folder) for path in self.files if path.is_relative_to(self.folder)]
        linked = sorted({self.folder / path.parts[0] for path in below if self.has_relative_paths})
        python_path, mentioned = tuple(dict.fromkeys(self.python_path)), frozenset(self.mentioned)
        return ScriptFiles(self.files, in_place, python_path, tuple(linked), mentioned, tuple(self.project.too_large))

    def _seek_imports(self, names: set[str]) -> None:
        """Adds each module of the user's that these imports may find, once the program has set up its path."""
        tops = sorted({name.partition(".")[0] for name in names})
        answers = [import_roots(python, tops) for python in dict.fromkeys(self.interpreters) if tops]
        for top in tops:
            roots = [root for answer in answers for root in answer.get(top, ())]
            is_library = not answers and (spec := own_spec(top)) and spec.origin
            if not (roots or is_library):
                roots = [path.parent for path in self._search(self.homes, top, f"{top}.py")]
            roots += [
                own for own in self.named_folders if os.path.exists(own / top) or os.path.exists(own / f"{top}.py")
            ]
            for root in (root for root in dict.fromkeys(roots) if not is_installed(root)):
                known = set(self.files)
                with suppress(SyntaxError, UnicodeDecodeError):  # a program that works doesn't import that one
                    self.add_imports([name for name in names if name.partition(".")[0] == top], root)
                self.absolute.update(path.parent for path in self.files.keys() - known)

    def _search(self, folders: Sequence[Path], *patterns: str) -> list[Path]:
        """Returns the matches below these folders, or if no code is among them, those in their whole projects."""
        for scope in (folders, project_roots(folders)):
            found = [path for pattern in patterns for path in self.project.anywhere(scope, pattern)]
            if any(path.is_file() or any(path.glob("*.py")) for path in found):
                break
        return found

    def _is_read_in_place(self, path: Path, file: ScriptFile) -> bool:
        """A folder far above the project, such as /tmp, is presumably named for another reason."""
        own_folders = path.parents[: file.label.count("/") + 1]
        named = self.absolute.intersection(path.parents)
        return file.content is None or any(own in own_folders or own.is_relative_to(self.folder) for own in named)

    def add_file(self, path: Path, label: str, is_run: bool = False) -> None:
        """Adds a file, and all that it leads to. One that `is_run` is a script, whatever its ending."""
        if path in self.files:
            return
        content = path.read_bytes() if path.stat().st_size <= COPIED_BYTES else None
        shebang = content.partition(b"\n")[0] if content and content.startswith(b"#!") else b""
        if content is not None and (path.suffix == ".py" or b"python" in shebang):
            if shebang and is_python(python := os.fsdecode(shebang[2:].strip())) and os.path.isfile(python):
                self.interpreters.append(Path(python))
            tree = self._add_python(path, label, content)
            self.homes.append(path.parent)
            self.add_imports(imported_names(tree, ""), path.parent, [path])
            return
        sha256 = sha256_of(path) if content is None else hashlib.sha256(content).hexdigest()
        is_executable = os.access(path, os.X_OK)
        self.files[path] = ScriptFile(label, sha256[:16], sha256, content, is_executable, False, stamp_of(path))
        is_script = bool(shebang) or is_run or path.suffix.lower() in {"", ".env", *_CODE}
        is_config = not is_script and path.suffix in _CONFIGS and len(content or b"") <= _CONFIG_BYTES
        if content and b"\0" not in content and (is_script or is_config):
            self.add_named_in(content.decode(errors="replace"), path.parent, is_config)

    def _add_python(self, path: Path, label: str, content: bytes) -> ast.Module:
        text, sha256 = importlib.util.decode_source(content), hashlib.sha256(content).hexdigest()
        self.trees[path] = ast.parse(text, path)
        # Docstrings don't count, unless docopt takes the defaults from one.
        digest = sha256[:16] if "docopt" in text else Source(modules={"": Module(str(path), text)}).digests()[""]
        self.files[path] = ScriptFile(label, digest, sha256, content, os.access(path, os.X_OK), True, stamp_of(path))
        return self.trees[path]

    def add_module(self, name: str) -> bool:
        """Adds what `python -m` would run in the command's folder, and returns whether that is the user's own."""
        return self.add_code(ast.Import([ast.alias(f"{name}.__main__")]))

    def add_code(self, tree: ast.AST) -> bool:
        """Adds what this code would import in the command's folder, and returns whether any of it is the user's."""
        if is_own := self.add_imports(imported_names(tree, ""), self.folder):
            self.python_path.insert(0, self.folder)
        return is_own

    def add_imports(self, names: Iterable[str], root: Path, importers: Sequence[Path] = ()) -> bool:
        """Adds the user's modules that these names lead to, and returns whether there are any."""
        self.roots += [] if root in self.roots else [root]
        wanted, extended, known = Loaded((), frozenset(names)), list[Path](), None
        paths = list(importers)
        while known != (extended := list(dict.fromkeys(f for p in paths for f in self._put_on_path(p)))):
            source, known = snapshot((root, *extended), "", False, wanted), extended
            fresh = {Path(m.path): name for name, m in source.modules.items() if Path(m.path) not in self.files}
            for path, name in fresh.items():
                parts = path.parts[-name.count(".") - (2 if path.name == "__init__.py" else 1) :]
                self._add_python(path, "/".join(parts), path.read_bytes())
                if (own_root := path.parents[len(parts) - 1]) not in (root, *extended):
                    self.python_path.append(own_root)  # as of an editable install, whose copy must come first
            paths += fresh
        self.libraries |= source.libraries
        imported = {*wanted.modules, *(name for path in paths for name in imported_names(self.trees[path], ""))}
        self.unanswered |= {name for name in imported if name.partition(".")[0] in source.libraries - RESERVED}
        for path in paths if "hydra" in source.libraries else ():
            self._add_hydra_configs(path)
        return bool(source.modules)

    def _put_on_path(self, path: Path) -> list[Path]:
        """Returns the folders that a module which changes `sys.path` may have put there."""
        if not any(map(_is_sys_path, ast.walk(self.trees[path]))):
            return []
        near = list(path.parents[: PARENTS + 1])
        named = self._folders_named(_strings([self.trees[path]]), near)
        return [folder for folder in (*named, *near) if not is_installed(folder)]

    def _add_hydra_configs(self, path: Path) -> None:
        """Adds the folders in which a module has Hydra look. A computed one is presumably named by some text."""
        for stated in config_paths(self.trees[path]):
            if stated is None:
                texts = [text for text in _strings(self.trees.values()) if text.strip("./")]
                folders = self._folders_named(texts, path.parents[: PARENTS + 1])
                folders = [folder for folder in folders if any(folder.glob("*.y*ml"))]
                self.unknown_configs = None if folders else path
            else:
                folders = self._folders_named([stated], [path.parent])
            for folder in folders:
                self.add_config_folder(folder)

    def _folders_named(self, texts: Iterable[str], bases: Sequence[Path]) -> list[Path]:
        """Returns the folders that these texts name. One that starts with a slash may also be the end of a path."""
        found = []
        for text in texts:
            if _is_absolute_folder(text):
                self.absolute.add(Path(text).resolve())
                found.append(Path(text).resolve())
            paths = (os.path.normpath(f"{base}/{text}") for base in bases)
            found += [Path(path) for path in paths if os.path.isdir(path)]
        return found

    def add_config_folder(self, folder: Path) -> None:
        """Adds the YAML files below a folder, but for those in a storage, an environment or a hidden folder."""
        for place, folders, names in os.walk(folder, followlinks=True):
            is_skipped = is_foreign(Path(place))
            folders[:] = [] if is_skipped else sorted(name for name in folders if not name.startswith("."))
            for path in (Path(place, name) for name in sorted(names) if not is_skipped):
                if path.suffix in _YAML and path.is_file() and not self.is_sweep_file(path):
                    self.add_file(path, path.relative_to(folder).as_posix())

    def add_named_in(self, text: str, folder: Path, is_config: bool = False) -> None:
        """Adds the scripts, configs and modules that the text of a file in `folder` names."""
        text = without_comments(text)
        names, near = path_names(text), [folder, self.folder]
        self.targets.update(targets(text))
        if is_config:
            for name in (name for name in names if "." in name.pattern):
                self._add_matches(name, self._files_at(near, name.pattern), is_in_config=True)
            return
        self.homes.append(folder)
        near.append(folder.parent)  # a script may change to the folder above its own, or to one that it names
        self.add_folders([name.pattern for name in names], near)
        for name in names:
            self._add_named(name, near)
        for module in run_modules(text):
            self.add_module(module)
        self.add_imports(embedded_imports(text), folder)

    def add_folders(self, patterns: Sequence[str], near: Sequence[Path]) -> None:
        """Notes the folders among these names, as places where the program may look for scripts and modules."""
        absolute = [Path(pattern).resolve() for pattern in patterns if _is_absolute_folder(pattern)]
        self.absolute.update(absolute)
        relative = [_from_any_folder(pattern) for pattern in patterns if not os.path.isabs(pattern)]
        inner = [
            (base / name).resolve() for base in (*near, *absolute) for name in relative if os.path.isdir(base / name)
        ]
        self.named_folders = list(dict.fromkeys([*self.named_folders, *absolute, *inner]))

    def _add_named(self, name: Name, near: Sequence[Path]) -> None:
        """Adds every file that a script may mean by a name, as its working folder and variables aren't known."""
        pattern, is_absolute = _from_any_folder(name.pattern), os.path.isabs(name.pattern)
        if not re.search(r"\w", os.path.basename(pattern)):
            return
        close = [] if is_absolute else self._files_at(near, pattern)
        others = self._files_at(self.named_folders or near, name.pattern if is_absolute else pattern)
        if not is_absolute and ("." in os.path.basename(pattern) or name.is_run()):
            folders = near[:2]
            found = self.project.anywhere(folders, pattern) if close or others else self._search(folders, pattern)
            others += filter(os.path.isfile, found)
        programs = [path.with_name("python") if path.name == "activate" else path for path in (*close, *others)]
        self.interpreters += [path for path in programs if is_python(path.name) and os.access(path, os.X_OK)]
        counted = self._add_matches(name, [*close, *others])
        if pattern == name.pattern and not is_absolute:
            self.has_relative_paths |= any(path.resolve() in counted for path in self.project.at(self.folder, pattern))
        # The copy may not be where the script looks for the others.
        self.absolute.update(path.parent for path in set(counted) - {path.resolve() for path in close})

    def add_choices(self, name: Name) -> list[Path]:
        """Adds and returns the files that a word with placeholders may become."""
        return self._add_matches(name, self.project.at(self.folder, name.pattern))

    def _files_at(self, bases: Sequence[Path], pattern: str) -> list[Path]:
        return [path for base in dict.fromkeys(bases) for path in self.project.at(base, pattern)]

    def _add_matches(self, name: Name, matches: Iterable[Path], is_in_config: bool = False) -> list[Path]:
        """Adds and returns those that count, and notes the others."""
        own = (path for path in matches if not (is_installed_program(path) or is_installed(path.parent)))
        paths = [path for path in dict.fromkeys(path.resolve() for path in own) if os.access(path, os.R_OK)]
        paths = [path for path in paths if not (path.suffix in _YAML and self.is_sweep_file(path))]
        counted = [path for path in paths if self._counts(path, name, is_in_config)]
        for path in counted:
            try:
                self.add_file(path, path.name, name.is_run())
            except (SyntaxError, UnicodeDecodeError):
                if len(counted) == 1:  # among several, it may be one that the program never runs
                    raise
        self.mentioned.update(paths[:_MOST_MENTIONED])
        return counted

    def _counts(self, path: Path, name: Name, is_in_config: bool) -> bool:
        if is_installed_program(path) or any(map(is_foreign, set(path.parents) - {self.folder, *self.folder.parents})):
            return False
        if path.is_relative_to("/etc") or (path.parent == Path.home() and path.name.startswith(".")):
            return False  # such as ~/.bashrc, which sets up a machine
        if path.suffix == ".json":
            return not (is_in_config or name.seems_output()) and path.stat().st_size <= _CONFIG_BYTES
        if is_in_config:
            return path.suffix in _CONFIGS and "*" not in name.pattern
        if path.suffix in _CONFIGS and "*" in name.pattern and name.seems_output():
            return False
        is_program = not path.suffix and os.access(path, os.X_OK)
        return path.suffix.lower() in _CODE | _CONFIGS or path.name == ".env" or name.is_run() or is_program


def _from_any_folder(pattern: str) -> str:
    """Returns a path without the variables at its start, such as $(dirname "$0"), which lead to some folder."""
    return re.sub(r"^(\*/+)+", "", pattern)


def is_python(word: str) -> bool:
    return re.fullmatch(r"(python|pypy)[0-9.]*t?", os.path.basename(word)) is not None


def is_installed_program(path: Path) -> bool:
    """Whether it is a program of the system or of an environment, which counts no more than a library does."""
    prefix = path.parent.parent
    is_environment = (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()
    is_system = str(prefix) in ("/", "/usr", "/usr/local")
    return is_python(path.name) or (path.parent.name in ("bin", "sbin") and (is_system or is_environment))


def _is_absolute_folder(text: str) -> bool:
    return os.path.isabs(text) and bool(text.strip("./")) and os.path.isdir(text)


def _is_sys_path(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "path" and getattr(node.value, "id", "") == "sys"


def _strings(trees: Iterable[ast.AST]) -> list[str]:
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return list(dict.fromkeys(value for value in constants if isinstance(value, str)))
