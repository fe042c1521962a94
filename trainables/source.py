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
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType


@dataclass(frozen=True)
class Module:
    path: str
    text: str


@dataclass(frozen=True)
class Source:
    """`modules` are by dotted name, below the folder `root`. `libraries` are the other top-level names imported."""

    root: str
    modules: Mapping[str, Module]
    libraries: frozenset[str]

    def digest(self) -> str:
        """Depends on the code alone: not on comments, layout, paths or Python's version."""
        trees = [(name, _outline(ast.parse(self.modules[name].text))) for name in sorted(self.modules)]
        return hashlib.sha256(ascii(trees).encode()).hexdigest()[:16]

    def import_module(self, name: str) -> ModuleType:
        if _IMPORTER.busy:  # or every worker would start a launch of its own
            raise RuntimeError('it launches a sweep when imported. Put that under `if __name__ == "__main__":`')
        _IMPORTER.serve(self)
        _IMPORTER.busy = True
        try:
            return importlib.import_module(name)
        finally:
            _IMPORTER.busy = False


def locate(root: Path, name: str) -> Path | None:
    """The file of a module below `root`."""
    stem = root.joinpath(*name.split("."))
    return next((path for path in (stem / "__init__.py", stem.parent / f"{stem.name}.py") if path.is_file()), None)


def snapshot(root: Path, entry: str, installed: bool) -> Source:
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
        path = locate(root, name) if is_local else None
        if path is None:
            libraries.add(name.partition(".")[0])
            continue
        modules[name] = Module(str(path), importlib.util.decode_source(path.read_bytes()))
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        waiting += _imports(ast.parse(modules[name].text, path), package)
    return Source(str(root), modules, frozenset(libraries - {name.partition(".")[0] for name in modules}))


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
        self.source = Source("", {}, frozenset())
        self.busy = False

    def serve(self, source: Source) -> None:
        if source == self.source:
            return
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        tops = {name.partition(".")[0] for name in (*self.source.modules, *source.modules)}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        self.source = source

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        modules = self.source.modules
        if name in modules:
            file = Path(modules[name].path)
            folders = [str(file.parent)] if file.name == "__init__.py" else None
            return importlib.util.spec_from_file_location(name, file, loader=self, submodule_search_locations=folders)
        if any(other.startswith(f"{name}.") for other in modules):  # a folder with no __init__.py
            return importlib.machinery.PathFinder.find_spec(name, [str(Path(self.source.root, *name.split(".")[:-1]))])
        return None

    def exec_module(self, module: ModuleType) -> None:
        code = self.source.modules[module.__name__]
        linecache.cache[code.path] = (len(code.text), None, code.text.splitlines(keepends=True), code.path)
        exec(compile(code.text, code.path, "exec", dont_inherit=True), module.__dict__)


_IMPORTER = _Importer()
