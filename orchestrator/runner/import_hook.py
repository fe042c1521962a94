"""Acts at the moment when a library has been imported, whoever imports it."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType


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
