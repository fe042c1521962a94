"""Gives a fork the global random generators that a new process would have after the import.

One that the import has seeded keeps its state, and any other is seeded afresh. Left alone, a fork would get both wrong:
Python seeds `random` anew in each, and NumPy and PyTorch would repeat the same draws in each.
"""

import gc
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

from .import_hook import around_libraries, once_imported

#: For each module: its function that seeds the generator, and how to read the generator's state.
_GENERATORS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "random": ("seed", lambda module: module.getstate()),
    "numpy.random": ("seed", lambda module: pickle.dumps(module.get_state())),
    "torch": ("manual_seed", lambda module: module.get_rng_state().tolist()),
}


def _has_seed(values: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return any(value is not None for value in (*values, *named.values()))


def _is_in_use(entropies: list[int]) -> bool:
    """Whether a generator of NumPy's that one of these has seeded is alive anywhere, as inside a library's object.

    `RandomState(0)` asks for entropy too, but drops it.
    """
    if not (entropies and (numpy := sys.modules.get("numpy.random"))):
        return False
    seeds = (thing.entropy for thing in gc.get_objects() if type(thing) is numpy.SeedSequence)
    return any(isinstance(seed, int) and seed in entropies for seed in seeds)


class _Watched:
    """One global generator, from the import of its module on."""

    def __init__(self, state: Callable[[], object]) -> None:
        self.state = state
        self.unseeded_state, self.is_seeded, self.drew_unseeded = self.state(), False, False

    def seed(self, real_seed: Callable[..., Any], /, *values: Any, **named: Any) -> Any:
        self.settle()
        result = real_seed(*values, **named)
        self.is_seeded = _has_seed(values, named)
        if not self.is_seeded:
            self.unseeded_state = self.state()
        return result

    def settle(self) -> None:
        """Notes what has become of it. Code may seed it for a moment, and then put its state back."""
        if self.state() == self.unseeded_state:
            self.is_seeded = False
        elif not self.is_seeded:
            self.drew_unseeded = True


class GlobalGenerators:
    def __init__(self) -> None:
        #: The modules whose generator the import has seeded.
        self.seeded: set[str] = set()
        #: Whether it has drawn numbers that another import wouldn't.
        self.drew_unseeded = False
        self.python_state: object = None
        self._watched: dict[str, _Watched] = {}
        #: What NumPy has taken from `secrets` for the import, to seed generators with.
        self._entropies: list[int] = []
        self._is_over = False

    @contextmanager
    def watched(self, modules: Collection[str]) -> Iterator[None]:
        """The import of the user's `modules` happens inside."""
        watched = self._watched

        def watch(name: str) -> None:
            seeding, read = _GENERATORS[name]
            watched[name] = _Watched(partial(read, sys.modules[name]))
            self._intercept(name, seeding, watched[name].seed)
            if name == "numpy.random":
                self._entropies.clear()  # NumPy has just seeded its global generator, which `reset` seeds again
                self._intercept(name, "default_rng", self._note_new_generator)

        with ExitStack() as stack:
            stack.enter_context(
                once_imported("secrets", lambda: self._intercept("secrets", "randbits", self._note_entropy))
            )
            for name in _GENERATORS:
                stack.enter_context(once_imported(name, partial(watch, name)))
            stack.enter_context(around_libraries(modules, self._overlooked))
            yield
        self._settle()
        self.drew_unseeded |= _is_in_use(self._entropies)
        self._is_over = True
        self.seeded = {name for name, generator in watched.items() if generator.is_seeded}
        self.python_state = watched["random"].state() if "random" in self.seeded else None

    def _intercept(self, module: str, name: str, watcher: Callable[..., Any]) -> None:
        """During the import, a call of this function goes to `watcher`, with the real function as its first argument.

        The stand-in stays afterwards, since numba and pickle know a function by its identity.
        """
        real = getattr(sys.modules[module], name)

        @wraps(real)
        def stand_in(*values: Any, **named: Any) -> Any:
            return real(*values, **named) if self._is_over else watcher(real, *values, **named)

        stand_in.__module__, stand_in.__qualname__ = module, name
        setattr(sys.modules[module], name, stand_in)

    def _note_entropy(self, randbits: Callable[..., int], /, *values: Any, **named: Any) -> int:
        self._entropies.append(entropy := randbits(*values, **named))
        return entropy

    def _note_new_generator(self, default_rng: Callable[..., Any], /, *values: Any, **named: Any) -> Any:
        """The import may keep what it draws from this generator, and drop the generator."""
        self.drew_unseeded |= not _has_seed(values, named)
        return default_rng(*values, **named)

    def _settle(self) -> None:
        for generator in self._watched.values():
            generator.settle()
            self.drew_unseeded |= generator.drew_unseeded

    @contextmanager
    def _overlooked(self) -> Iterator[None]:
        """What a library draws as it is imported doesn't count. `rich` draws ids, and scikit-learn imports it."""
        self._settle()
        before = self.drew_unseeded, self._entropies.copy()
        try:
            yield
        finally:
            self.drew_unseeded, self._entropies = before
            for generator in self._watched.values():
                generator.drew_unseeded = False
                if not generator.is_seeded:
                    generator.unseeded_state = generator.state()

    def reset(self) -> None:
        """Is called in the fork."""
        if self.python_state:
            sys.modules["random"].setstate(self.python_state)
        if (numpy := sys.modules.get("numpy.random")) and "numpy.random" not in self.seeded:
            numpy.seed()
        if (torch := sys.modules.get("torch")) and "torch" not in self.seeded:
            torch.default_generator.seed()
