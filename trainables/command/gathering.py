"""Follows a program's files to the other files that it runs or is configured by, without running any of them."""

import ast
import hashlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..user_code.importer import Loaded, Module, is_installed
from ..user_code.snapshot import _imports, locate, snapshot
from ..user_code.source import Source
from .declarations import config_paths
from .script_files import COPIED_BYTES, PARENTS, ScriptFile, ScriptFiles, sha256_of, stamp_of

_YAML = {".yaml", ".yml"}
#: The files that count where a script names them. Any other may be its data or its output.
_CODE = {".py", ".sh", ".bash", ".zsh", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".pl", ".rb", ".m", ".awk", ".jar"}
_CONFIGS = {*_YAML, ".toml", ".gin"}
_PATH = re.compile(r"(\$\{?\w+\}?|[)}\"](?=/))?([\w./~+-]+)")
#: How a shell script runs a module, and how a config names a class for Hydra.
_MODULE = re.compile(r"\s-m\s+['\"]?(\w[\w.]*)")
_TARGET = re.compile(r"_target_:\s*['\"]?(\w[\w.]*)")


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
        #: A module that has Hydra read a folder which can't be told from its text.
        self.unknown_configs: Path | None = None

    def result(self) -> ScriptFiles:
        while self.targets:
            targets, self.targets = self.targets, set()
            for root in list(self.roots):
                self.add_imports(targets, root)
        in_place = frozenset(path for path, file in self.files.items() if self._is_read_in_place(path, file))
        below = [path.relative_to(self.folder) for path in self.files if path.is_relative_to(self.folder)]
        linked = sorted({self.folder / path.parts[0] for path in below if self.has_relative_paths})
        return ScriptFiles(self.files, in_place, tuple(dict.fromkeys(self.python_path)), tuple(linked))

    def _is_read_in_place(self, path: Path, file: ScriptFile) -> bool:
        """A folder far above the project, such as /tmp, is presumably named for another reason."""
        own_folders = path.parents[: file.label.count("/") + 1]
        named = self.absolute.intersection(path.parents)
        return file.content is None or any(own in own_folders or own.is_relative_to(self.folder) for own in named)

    def add_file(self, path: Path, label: str) -> None:
        """Adds a file, and all that it leads to."""
        if path in self.files:
            return
        content = path.read_bytes() if path.stat().st_size <= COPIED_BYTES else None
        shebang = content.partition(b"\n")[0] if content and content.startswith(b"#!") else b""
        if content is not None and (path.suffix == ".py" or b"python" in shebang):
            tree = self._add_python(path, label, content)
            self.add_imports(_imports(tree, ""), path.parent, [path])
            return
        sha256 = sha256_of(path) if content is None else hashlib.sha256(content).hexdigest()
        is_executable = os.access(path, os.X_OK)
        self.files[path] = ScriptFile(label, sha256[:16], sha256, content, is_executable, False, stamp_of(path))
        if content and b"\0" not in content and (shebang or path.suffix.lower() in {"", *_CODE, *_CONFIGS}):
            self.add_named_in(content.decode(errors="replace"), path.parent, is_config=path.suffix in _CONFIGS)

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
        if is_own := self.add_imports(_imports(tree, ""), self.folder):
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
            is_foreign = bool({"catsweep.json", "pyvenv.cfg", "conda-meta"} & {*names, *folders})
            folders[:] = [] if is_foreign else sorted(name for name in folders if not name.startswith("."))
            for path in (Path(place, name) for name in sorted(names) if not is_foreign):
                if path.suffix in _YAML and path.is_file() and not self.is_sweep_file(path):
                    self.add_file(path, path.relative_to(folder).as_posix())

    def add_named_in(self, text: str, folder: Path, is_config: bool = False) -> None:
        """Adds the scripts, configs and modules that the text of a file in `folder` names."""
        text = re.sub(r"\$\{?HOME\b\}?", "~", re.sub(r"(?m)^\s*#.*", "", text))
        words = [(start, os.path.expanduser(word)) for start, word in dict.fromkeys(_PATH.findall(text))]
        # A script may change to a folder that it names, or to the one above its own.
        entered = [Path(word).resolve() for start, word in words if not start and _is_absolute_folder(word)]
        near, entered = ([folder, self.folder], []) if is_config else ([folder, self.folder, folder.parent], entered)
        self.absolute.update(entered)
        for start, word in words:
            # What comes before a path, such as $(dirname "$0"), presumably leads to one of those folders.
            bases = [Path("/")] if os.path.isabs(word) and not start else [*near, *entered]
            for base in (base for base in bases if os.path.isfile(f"{base}/{word}")):
                if self._counts_if_named(path := Path(f"{base}/{word}").resolve(), is_config):
                    if base not in near:
                        self.absolute.add(path.parent)
                    self.has_relative_paths |= base == self.folder and not (start or is_config)
                    self.add_file(path, path.name)
        self.targets.update(_TARGET.findall(text))
        for name in _MODULE.findall(text):
            if not self.add_module(name):
                for base in (base for base in (*near, *entered) if locate([base], name)):
                    self.add_imports([f"{name}.__main__"], base)

    def _counts_if_named(self, path: Path, is_in_config: bool) -> bool:
        if is_installed_program(path) or is_installed(path.parent):
            return False
        if path.suffix in _CONFIGS:
            return not self.is_sweep_file(path)
        return not is_in_config and (path.suffix.lower() in _CODE or (not path.suffix and os.access(path, os.X_OK)))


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
