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


def _intercept(module: Any, name: str, call: Callable[..., Any]) -> None:
    """Sends the calls of a module's function to `call`, for good: numba and pickle know a function by its identity."""

    @wraps(getattr(module, name))
    def stand_in(*values: Any, **named: Any) -> Any:
        return call(*values, **named)

    stand_in.__module__, stand_in.__qualname__ = module.__name__, name
    setattr(module, name, stand_in)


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

    def __init__(self, module: Any, seeding: str, read: Callable[[Any], object]) -> None:
        self.state, self.real_seed = partial(read, module), getattr(module, seeding)
        self.unseeded_state, self.is_seeded, self.drew_unseeded = self.state(), False, False
        self.is_over = False

    def seed(self, *values: Any, **named: Any) -> Any:
        if self.is_over:
            return self.real_seed(*values, **named)
        self.settle()
        result = self.real_seed(*values, **named)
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
            watched[name] = _Watched(sys.modules[name], *_GENERATORS[name])
            _intercept(sys.modules[name], _GENERATORS[name][0], watched[name].seed)
            if name == "numpy.random":
                self._entropies.clear()  # that of its global generator
                _intercept(sys.modules[name], "default_rng", partial(self._make, sys.modules[name].default_rng))

        def watch_entropy() -> None:
            _intercept(sys.modules["secrets"], "randbits", partial(self._take, sys.modules["secrets"].randbits))

        with ExitStack() as stack:
            stack.enter_context(once_imported("secrets", watch_entropy))
            for name in _GENERATORS:
                stack.enter_context(once_imported(name, partial(watch, name)))
            stack.enter_context(around_libraries(modules, self._overlooked))
            yield
        self._settle()
        self.drew_unseeded |= _is_in_use(self._entropies)
        self._is_over = True
        for generator in watched.values():
            generator.is_over = True
        self.seeded = {name for name, generator in watched.items() if generator.is_seeded}
        self.python_state = watched["random"].state() if "random" in self.seeded else None

    def _take(self, randbits: Callable[..., int], *values: Any, **named: Any) -> int:
        entropy = randbits(*values, **named)
        if not self._is_over:
            self._entropies.append(entropy)
        return entropy

    def _make(self, default_rng: Callable[..., Any], *values: Any, **named: Any) -> Any:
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
