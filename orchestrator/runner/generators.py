"""Gives a fork the global random generators that a new process would have after the import.

One that the import has seeded keeps its state, and any other is seeded afresh. Left alone, a fork would get both wrong:
Python seeds `random` anew in each, and NumPy and PyTorch would repeat the same draws in each.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .import_hook import once_imported
from .tune_scripts import replaced


class GlobalGenerators:
    def __init__(self) -> None:
        #: The modules, of `random` and `numpy.random`, whose generator the import has seeded.
        self.seeded: set[str] = set()
        self.python_state: object = None
        #: The seed that PyTorch drew for itself.
        self.first_torch_seed: int | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """The import happens inside."""
        with ExitStack() as stack:

            def watch(name: str, *setters: str) -> None:
                module = sys.modules[name]
                stack.enter_context(replaced([(module, setter, self._noting(module, setter)) for setter in setters]))

            stack.enter_context(once_imported("random", lambda: watch("random", "seed", "setstate")))
            stack.enter_context(once_imported("numpy.random", lambda: watch("numpy.random", "seed", "set_state")))
            stack.enter_context(once_imported("torch", self._note_torch_seed))
            yield
        if "random" in self.seeded:
            self.python_state = sys.modules["random"].getstate()

    def _noting(self, module: Any, setter: str) -> Any:
        real = getattr(module, setter)

        def noted(*values: Any, **named: Any) -> Any:
            is_seeded = any(value is not None for value in (*values, *named.values()))
            (self.seeded.add if is_seeded else self.seeded.discard)(module.__name__)
            return real(*values, **named)

        return noted

    def _note_torch_seed(self) -> None:
        self.first_torch_seed = sys.modules["torch"].initial_seed()

    def reset(self) -> None:
        """Is called in the fork."""
        if self.python_state:
            sys.modules["random"].setstate(self.python_state)
        if (numpy := sys.modules.get("numpy.random")) and "numpy.random" not in self.seeded:
            numpy.seed()
        if (torch := sys.modules.get("torch")) and torch.initial_seed() == self.first_torch_seed:
            torch.default_generator.seed()
