"""A snapshot of a user's code: the trainable's module, and the local modules that it imports.

The snapshot gives the trainable its version, and is what workers import. So an edit during a launch reaches no run.
"""

import ast
import hashlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

NEIGHBOURS_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Module:
    path: str
    text: str


@dataclass(frozen=True)
class Source:
    """`modules` are by dotted name, installed or below `roots`. `libraries` are the other top-level imports."""

    roots: tuple[Path, ...] = ()
    modules: Mapping[str, Module] = field(default_factory=dict)
    libraries: frozenset[str] = frozenset()

    def digest(self) -> str:
        """Depends on the code alone: not on comments, layout, paths or Python's version."""
        trees = [(name, _outline(ast.parse(self.modules[name].text))) for name in sorted(self.modules)]
        return hashlib.sha256(ascii(trees).encode()).hexdigest()[:16]

    def neighbours(self) -> dict[Path, bytes]:
        """The Python files beside the code, and in the packages there, for imports that no statement names."""
        found, room, folders = {}, NEIGHBOURS_BYTES, list(dict.fromkeys(self.roots))
        for folder in folders:
            for path in sorted(folder.glob("*.py")):
                with suppress(OSError):
                    if (size := path.stat().st_size) <= room:
                        found[path], room = path.read_bytes(), room - size
            folders += [init.parent for init in sorted(folder.glob("*/__init__.py")) if not init.parent.is_symlink()]
        return found

    def unpacked(self, folder: Path, neighbours: Mapping[Path, bytes]) -> "Source":
        """For a machine that lacks the user's files: the same code, with real files below `folder`."""

        def moved(path: Path | str) -> Path:
            return folder / os.path.normpath(path).lstrip("/")

        for path, content in {**neighbours, **{Path(m.path): m.text.encode() for m in self.modules.values()}}.items():
            moved(path).parent.mkdir(parents=True, exist_ok=True)
            moved(path).write_bytes(content)
        modules = {name: Module(str(moved(module.path)), module.text) for name, module in self.modules.items()}
        return Source(tuple(map(moved, self.roots)), modules, self.libraries)

    def import_module(self, name: str) -> ModuleType:
        if _IMPORTER.busy:  # or every worker would start a launch of its own
            raise RuntimeError('it launches a sweep when imported. Put that under `if __name__ == "__main__":`')
        _IMPORTER.serve(self)
        _IMPORTER.busy = True
        try:
            return importlib.import_module(name)
        finally:
            _IMPORTER.busy = False

    @contextmanager
    def inspected(self, name: str) -> Iterator[ModuleType]:
        """The module, for a look. Afterwards the process has its own modules of these names again."""
        try:
            yield self.import_module(name)
        finally:
            if not _IMPORTER.busy:
                _IMPORTER.serve(Source())


def locate(roots: Sequence[Path], name: str) -> Path | None:
    """The file of a module, below the first root that has it."""
    stems = [root.joinpath(*name.split(".")) for root in roots]
    paths = [path for stem in stems for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py")]
    return next((path for path in paths if path.is_file()), None)


def snapshot(roots: tuple[Path, ...], entry: str, installed: bool) -> Source:
    """What lies beside an `installed` package is other people's libraries, so only that package counts as local."""
    modules: dict[str, Module] = {}
    libraries = set()
    waiting, seen = [entry], set()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if "." in name:
            waiting.append(name.rpartition(".")[0])
        is_local = name and (not installed or name.partition(".")[0] == entry.partition(".")[0])
        path = locate(roots, name) if is_local else None
        if path is None:
            libraries.add(name.partition(".")[0])
            continue
        modules[name] = Module(str(path), importlib.util.decode_source(path.read_bytes()))
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        waiting += _imports(ast.parse(modules[name].text, path), package)
    return Source(
        () if installed else roots, modules, frozenset(libraries - {name.partition(".")[0] for name in modules})
    )


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that could be a module. `from a import b` may mean the module a.b."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _outline(node: object) -> object:
    """ast.dump without what Python's versions disagree on: empty fields, and empty pieces of f-strings."""
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", *(_outline(v) for v in node.values if not isinstance(v, ast.Constant) or v.value != "")]
    if isinstance(node, ast.AST):
        fields = [(name, _outline(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
        return [type(node).__name__, *fields]
    return [_outline(item) for item in node] if isinstance(node, list) else node


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports from one snapshot at a time, since two sweeps may each have a model.py. `__file__` stays the real one."""

    def __init__(self) -> None:
        self.source = Source()
        self.displaced: dict[str, ModuleType] = {}
        self.added: list[str] = []
        self.busy = False

    def serve(self, source: Source) -> None:
        if source == self.source:
            return
        for name, module in list(sys.modules.items()):
            if self._is_served(name, module):
                del sys.modules[name]
        sys.modules.update(self.displaced)
        sys.path[:] = [folder for folder in sys.path if folder not in self.added]
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

        self.source = source
        self.displaced = {name: sys.modules.pop(name) for name in list(sys.modules) if self._shares_package(name)}
        # For what no import statement names: importlib.import_module, and processes that the code spawns.
        self.added = [str(root) for root in source.roots if str(root) not in sys.path]
        sys.path += self.added
        if source.modules:
            sys.meta_path.insert(0, self)

    def _shares_package(self, name: str) -> bool:
        return any(other.partition(".")[0] == name.partition(".")[0] for other in self.source.modules)

    def _is_served(self, name: str, module: ModuleType) -> bool:
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        stems = tuple(str(Path(folder, name.partition(".")[0])) for folder in self.added if file.startswith(folder))
        return self._shares_package(name) or file.startswith(stems)

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        modules = self.source.modules
        if name in modules:
            file = Path(modules[name].path)
            folders = [str(file.parent)] if file.name == "__init__.py" else None
            return importlib.util.spec_from_file_location(name, file, loader=self, submodule_search_locations=folders)
        for other, code in modules.items():
            if other.startswith(f"{name}."):  # a folder with no __init__.py
                depth = other.count(".") - name.count(".") + code.path.endswith("__init__.py")
                spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(Path(code.path).parents[depth - 1])]
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = self.source.modules[module.__name__]
        linecache.cache[code.path] = (len(code.text), None, code.text.splitlines(keepends=True), code.path)
        exec(compile(code.text, code.path, "exec", dont_inherit=True), module.__dict__)


_IMPORTER = _Importer()
