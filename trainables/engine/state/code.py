"""Tells a model's own code, whose variables are part of its state, from the libraries that it calls."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from ...config import Config
from ...packable import Packable

#: By name, since a cluster's modules or another environment may lend theirs through the path.
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_ENGINE = (__name__.partition(".state.")[0], Config.__module__, Packable.__module__)


class OwnCode:
    """The packages that define the model's class, and all code that isn't installed."""

    def __init__(self, model: type[Packable]) -> None:
        self.packages = {_package(kind.__module__) for kind in model.__mro__ if issubclass(kind, Packable)}
        self.has = functools.cache(self._has)

    def _has(self, module: str | None) -> bool:
        if module is None or module.startswith(_ENGINE):
            return False
        if _package(module) in self.packages:
            return True
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return _package(module) not in {*sys.stdlib_module_names, "torch"} and _INSTALLED.isdisjoint(file.parts)


def _package(module: str) -> str:
    return module.partition(".")[0]


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function names, with those of the functions inside it."""
    return tuple(dict.fromkeys(_names(code)))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
