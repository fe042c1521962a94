"""Finds the module from which another process could import an object of this one."""

import functools
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .importer import RESERVED, is_installed

_MISSING = object()


class Home(NamedTuple):
    module: str
    #: It has dots if the object lies inside a class.
    name: str


def importable(name: object) -> ModuleType | None:
    """Returns the module of this name, unless it is a script, a notebook, or a file loaded under another name."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    if not isinstance(name, str) or module is None or module is sys.modules.get("__main__"):
        return None
    if name.partition(".")[0] in RESERVED:
        return module
    if not (file := _file(module)):
        return module if "." in name or hasattr(module, "__path__") else None
    path = Path(file)
    stem = path.parent.name if path.name.startswith("__init__.") else path.name.partition(".")[0]
    return module if stem == name.rpartition(".")[2] or is_installed(path.parent) else None


def module_with(variables: Mapping[str, Any]) -> ModuleType | None:
    """Returns the importable module whose global variables these are."""
    module = importable(variables.get("__name__"))
    return module if module is not None and vars(module) is variables else None


def _file(module: ModuleType) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


def own_modules() -> dict[str, ModuleType]:
    """Returns the imported modules that no package manager has copied."""
    installed = functools.cache(is_installed)
    others = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in RESERVED}
    files = {name: file for name, module in others.items() if (file := _file(module)).endswith(".py")}
    roots = {name: root for name in sorted(files) if (root := root_of(name, Path(files[name])))}
    return {name: others[name] for name, root in roots.items() if not installed(root) and importable(name)}


def root_of(module: str, file: Path) -> Path | None:
    """Returns the folder that a module's dotted name starts from."""
    depth, folders = module.count(".") + (file.name == "__init__.py"), file.absolute().parents
    return folders[depth] if depth < len(folders) else None


def _with_parents(module: str) -> Iterator[str]:
    """Yields the outermost package first, as its names are the least likely to change."""
    parts = module.split(".")
    return (".".join(parts[:depth]) for depth in range(1, len(parts) + 1))


class Homes:
    """It assumes that no module changes while it is in use."""

    def __init__(self) -> None:
        self.own = own_modules()
        self._names: dict[str, dict[int, str]] = {}

    def of(self, value: object) -> Home | None:
        return self._by_its_name(value) or self._by_identity(value)

    def _by_its_name(self, value: object) -> Home | None:
        if not callable(value):
            return None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # any `__getattr__` may run here
            module = getattr(value, "__module__", None) or type(value).__module__
            names = [getattr(value, attribute, None) for attribute in ("__qualname__", "__name__")]
            for holder in [module] if module in self.own else _with_parents(module):
                for name in names if importable(holder) else ():
                    if isinstance(name, str) and _attribute(sys.modules[holder], name) is value:
                        return Home(holder, name)
        return None

    def _by_identity(self, value: object) -> Home | None:
        """Finds a variable of the user's modules, or a library's one object of its kind, such as a global generator."""
        library = type(value).__module__
        holders = [*self.own, *(() if library == "builtins" else (*_with_parents(library), "sys"))]
        if isinstance(value, type):
            holders.append("types")
        for holder in holders:
            if holder not in self._names:
                variables = vars(module) if (module := importable(holder)) else {}
                names = sorted((name for name in variables if not name.startswith("__")), reverse=True)
                self._names[holder] = {id(variables[name]): name for name in names}
            if name := self._names[holder].get(id(value)):
                return Home(holder, name)
        return None


def _attribute(owner: object, dotted: str) -> object:
    for name in dotted.split("."):
        owner = getattr(owner, name, _MISSING)
    return owner
