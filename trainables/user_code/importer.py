"""Imports a user's modules from their text as it was at launch."""

import _thread
import importlib
import importlib.machinery
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

#: Workers need these as they are, even where one is installed from a checkout.
RESERVED = sys.stdlib_module_names | {"catsweep", "numpy", "ray", "torch"}


@dataclass(frozen=True)
class Module:
    path: str
    text: str


@dataclass(frozen=True)
class Loaded:
    """What an import added to the path, and the user's modules that it found by itself, outside the snapshot."""

    folders: tuple[Path, ...] = ()
    modules: frozenset[str] = frozenset()

    def __or__(self, other: "Loaded") -> "Loaded":
        return Loaded(tuple(dict.fromkeys(self.folders + other.folders)), self.modules | other.modules)


class EndOfScript(BaseException):
    """A module has come to where it would start a sweep of its own. It is imported as far as there."""


def is_installed(folder: Path) -> bool:
    """Whether a package manager put its contents there."""
    return bool({"site-packages", "dist-packages"} & set(folder.parts)) or any(folder.glob("*.dist-info"))


class _Importer:
    """Imports from one snapshot at a time, since two sweeps may each have a model.py. `__file__` stays the real one."""

    def __init__(self) -> None:
        self.roots: Sequence[Path] = ()
        self.modules: Mapping[str, Module] = {}
        self.packages: set[str] = set()
        #: The folders that the code itself has put on the path.
        self.extended: list[Path] = []
        self.displaced: dict[str, ModuleType] = {}
        self.added: list[str] = []
        self.present: set[str] = set()
        self.busy = False
        #: Held by a thread for as long as it needs a user's modules, and the working folder, to stay as they are.
        self.lock = _thread.RLock()  # a runner must not import `threading`

    def load(self, name: str, roots: Sequence[Path], modules: Mapping[str, Module]) -> ModuleType:
        """As if it were run with no arguments from the last root, whatever the process was started with and where."""
        if self.busy:  # or every worker would start a launch of its own
            raise RuntimeError('it launches a sweep when imported. Put that under `if __name__ == "__main__":`')
        self.serve(roots, modules)
        arguments, sys.argv, path, self.busy = sys.argv, [modules[name].path], list(sys.path), True
        try:
            with chdir(roots[-1]) if roots and roots[-1].is_dir() else nullcontext():
                try:
                    return importlib.import_module(name)
                finally:
                    self._note_additions(path)
        finally:
            sys.argv, self.busy = arguments, False

    def _note_additions(self, before: list[str]) -> None:
        """Libraries add folders of their own, which must stay."""
        for i, entry in enumerate(sys.path):
            if entry not in before and not is_installed(folder := Path(entry).resolve()):
                sys.path[i] = str(folder)
                self.extended.append(folder)
                if str(folder) not in before:
                    self.added.append(str(folder))

    def loaded(self) -> Loaded:
        own = frozenset(self._served(sys.modules.keys() - self.present))
        return Loaded(tuple(self.extended), own - self.modules.keys())

    def serve(self, roots: Sequence[Path], modules: Mapping[str, Module]) -> None:
        if (roots, modules) == (self.roots, self.modules):
            return
        for name in self._served(list(sys.modules)):
            del sys.modules[name]
        sys.modules.update(self.displaced)
        sys.path[:] = [folder for folder in sys.path if folder not in self.added]
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

        self.roots, self.modules, self.extended = roots, modules, []
        self.packages = {name.partition(".")[0] for name in modules}
        namesakes = [name for name in list(sys.modules) if name.partition(".")[0] in self.packages]
        self.displaced = {name: sys.modules.pop(name) for name in namesakes}
        self.present = set(sys.modules)
        # For what no import statement names: importlib.import_module, and processes that the code spawns.
        self.added = [str(root) for root in roots if str(root) not in sys.path]
        sys.path += self.added
        if modules:
            sys.meta_path.insert(0, self)

    def _served(self, names: Iterable[str]) -> list[str]:
        """Those of these imported modules that are the user's."""
        folders = (*self.added, *map(str, self.roots))

        def is_served(name: str) -> bool:
            package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
            if package in self.packages:
                return True
            if package in RESERVED or not file.startswith(folders):
                return False
            own = self.added if name in self.present else folders
            return any(file.startswith(str(Path(folder, package))) for folder in own)

        return list(filter(is_served, names)) if self.packages or folders else []

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        modules = self.modules
        if name in modules:
            file = Path(modules[name].path)
            folders = [str(file.parent)] if file.name == "__init__.py" else None
            loader: Any = self
            return importlib.util.spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)
        for other, code in modules.items():
            if other.startswith(f"{name}."):  # a folder with no __init__.py
                depth = other.count(".") - name.count(".") + code.path.endswith("__init__.py")
                spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [str(Path(code.path).parents[depth - 1])]
                return spec
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Leaves that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        code = self.modules[module.__name__]
        linecache.cache[code.path] = (len(code.text), None, code.text.splitlines(keepends=True), code.path)
        with suppress(EndOfScript):
            exec(compile(code.text, code.path, "exec", dont_inherit=True), module.__dict__)


IMPORTER = _Importer()
