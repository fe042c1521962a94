"""Acts at the moment when a library is imported."""

import builtins
import importlib.util
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Hook:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name, self.action, self.is_asking = name, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Gives the spec that Python would have found, whose loader then acts too."""
        if name != self.name or self.is_asking:
            return None
        self.is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self.action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


@contextmanager
def once_imported(name: str, action: Callable[[], object]) -> Iterator[None]:
    """Calls `action` now if the module is there, and else as soon as it has been imported inside."""
    if name in sys.modules:
        action()
        yield
        return
    sys.meta_path.insert(0, hook := _Hook(name, action))
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(hook)


@contextmanager
def around_libraries(modules: Collection[str], context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Inside, a library's first import runs in a `context`, with all that it imports. The `modules` are the user's."""
    real, packages = builtins.__import__, {module.partition(".")[0] for module in modules}
    is_inside = False

    def stand_in(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
        nonlocal is_inside
        if is_inside or level or name in sys.modules or name.partition(".")[0] in packages:
            return real(name, globals, locals, fromlist, level)
        is_inside = True
        try:
            with context():
                return real(name, globals, locals, fromlist, level)
        finally:
            is_inside = False

    builtins.__import__ = stand_in
    try:
        yield
    finally:
        if builtins.__import__ is stand_in:  # a library may have put its own around it
            builtins.__import__ = real
