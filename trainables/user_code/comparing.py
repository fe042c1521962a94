"""Finds where an object of this process differs from the one that a run would import."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from . import bytecode, rebuild
from .class_recipes import class_recipe
from .homes import importable
from .recipes import ATOMS, Recipe, Uncopyable, in_order, recipe_of
from .writing import contents, function_attributes

#: Code that names one of these may read any variable of the modules that it names, or of its own.
_READS_MODULES, _READS_ITS_OWN = {"getattr", "vars", "__dict__"}, {"globals", "eval"}
_ABSENT = object()
#: The step from an array or a tensor to its content.
_INTO_NUMBERS = object()


@dataclass(frozen=True)
class Discrepancy:
    """A difference, by the way to it."""

    steps: tuple[object, ...]

    def names(self) -> list[str]:
        return [step for step in self.steps if isinstance(step, str)]

    def is_in_array(self) -> bool:
        return _INTO_NUMBERS in self.steps


@dataclass(frozen=True)
class _Pair:
    here: Any
    there: Any
    steps: tuple[object, ...]

    def part(self, step: object, here: object, there: object) -> "_Pair":
        return _Pair(here, there, (*self.steps, step))

    def parts(self, here: Mapping[Any, object], there: Mapping[Any, object]) -> Iterator["_Pair"]:
        return (self.part(key, here.get(key, _ABSENT), there.get(key, _ABSENT)) for key in {**here, **there})


class Comparer:
    """Walks two objects side by side, through all that their code names.

    `modules` has each of the user's modules as this process has it, and as it was imported anew. Objects with an id in
    `trusted` are taken to be the same.
    """

    def __init__(
        self, modules: Mapping[str, tuple[ModuleType, ModuleType]], named: Iterable[str], trusted: Collection[int]
    ) -> None:
        self.modules, self.named, self.trusted = modules, set(named), trusted
        #: The modules of which any variable may be read.
        self.open_modules: set[str] = set()
        #: For the id of each object here, its pair, which keeps both alive.
        self.seen: dict[int, _Pair] = {}

    def discrepancies(self, starts: Sequence[tuple[str, object, object]]) -> Iterator[Discrepancy]:
        """Each start is a name, its object here, and its object there."""
        waiting = [_Pair(here, there, (name,)) for name, here, there in reversed(starts)]
        visited: set[tuple[str, str]] = set()
        while waiting:
            pair = waiting.pop()
            if (parts := self._parts(pair)) is None:
                yield Discrepancy(pair.steps)
            waiting += reversed(list(parts or ()))
            if not waiting:
                waiting += self._variables(visited)

    def _variables(self, visited: set[tuple[str, str]]) -> Iterator[_Pair]:
        """Yields the modules' variables that the code so far may read as attributes, or import."""
        for module, (here, there) in self.modules.items():
            names = vars(there).keys() if module in self.open_modules else set[str]()
            for name in sorted(self.named | names):
                if not name.startswith("__") and (module, name) not in visited:
                    visited.add((module, name))
                    yield _Pair(vars(here).get(name, _ABSENT), vars(there).get(name, _ABSENT), (f"{module}.{name}",))

    def _parts(self, pair: _Pair) -> Iterable[_Pair] | None:
        """Returns what remains to be compared, or None if they differ."""
        here, there, kind = pair.here, pair.there, type(pair.here)
        if here is there or id(here) in self.trusted:
            return ()
        if isinstance(here, ModuleType):  # a package has as attributes whichever of its modules have been imported
            return () if there is _ABSENT or getattr(there, "__name__", None) == here.__name__ else None
        if kind.__qualname__ != type(there).__qualname__ or here is _ABSENT or there is _ABSENT:
            return () if here is _ABSENT and isinstance(there, ModuleType) else None
        if kind in ATOMS:
            return () if _is_same_atom(here, there) else None
        if kind is not tuple and (earlier := self.seen.get(id(here))):
            is_parted = earlier.there is not there and (kind in (list, dict, set) or kind.__module__ in self.modules)
            return None if is_parted else ()
        self.seen[id(here)] = pair
        if kind in (set, frozenset):
            return _in_turn(pair, in_order(here), in_order(there))
        if kind in (list, tuple):
            return _in_turn(pair, here, there)
        if kind is dict:
            return _of_dicts(pair)
        if kind is FunctionType:
            return self._of_functions(pair)
        if isinstance(here, type):
            if here.__module__ not in self.modules and _is_named_in_its_module(here):
                return None  # a library has it, so it would be the same object
            return _of_recipes(pair.part(here.__name__, here, there), class_recipe(here), class_recipe(there))
        try:
            return _of_recipes(pair, recipe_of(here), recipe_of(there))
        except Uncopyable:  # such as a lock, which each import makes for itself
            return ()

    def _of_functions(self, pair: _Pair) -> Iterable[_Pair] | None:
        here, there = pair.here, pair.there
        if not bytecode.same_code(here.__code__, there.__code__):
            return None
        parts = list(pair.parts(function_attributes(here), function_attributes(there)))
        cells = zip(here.__code__.co_freevars, here.__closure__ or (), there.__closure__ or (), strict=True)
        parts += [pair.part(name, tuple(contents(ours)), tuple(contents(theirs))) for name, ours, theirs in cells]
        if here.__globals__ is not there.__globals__:
            self._note_reads(here)
            names = [name for name in bytecode.globals_read(here.__code__) if not name.endswith("__")]
            parts += pair.parts(*({name: f.__globals__.get(name, _ABSENT) for name in names} for f in (here, there)))
        return parts

    def _note_reads(self, function: FunctionType) -> None:
        variables, attributes = bytecode.globals_read(function.__code__), bytecode.attributes_read(function.__code__)
        self.named.update(attributes)
        if _READS_ITS_OWN.intersection(variables):
            self.open_modules.add(function.__globals__.get("__name__", ""))
        if _READS_MODULES.intersection([*variables, *attributes]):
            values = map(function.__globals__.get, variables)
            named = [value.__name__ for value in values if isinstance(value, ModuleType)]
            named += bytecode.modules_imported(function.__code__)
            self.open_modules.update(module for module in self.modules if module.startswith(tuple(named)))


def _is_named_in_its_module(kind: type) -> bool:
    return getattr(importable(kind.__module__), kind.__qualname__, None) is kind


def _in_turn(pair: _Pair, here: Any, there: Any) -> Iterable[_Pair] | None:
    if len(here) != len(there):
        return None
    items = enumerate(zip(here, there, strict=True))
    return [pair.part(i, ours, theirs) for i, (ours, theirs) in items if not _is_same_atom(ours, theirs)]


def _is_same_atom(here: object, there: object) -> bool:
    if type(here) not in ATOMS or type(here) is not type(there):
        return False
    return repr(here) == repr(there) if type(here) in (float, complex) else here == there


def _of_dicts(pair: _Pair) -> Iterable[_Pair] | None:
    here, there = pair.here, pair.there
    if len(here) != len(there):
        return None
    items = enumerate(zip(here.items(), there.items(), strict=True))
    return [pair.part(ours[0] if isinstance(ours[0], str) else i, ours, theirs) for i, (ours, theirs) in items]


def _of_recipes(pair: _Pair, here: Recipe, there: Recipe) -> Iterable[_Pair]:
    def later(recipe: Recipe) -> dict[object, object]:
        return {call.label or i: (call.function, call.arguments) for i, call in enumerate(recipe.later)}

    step = _INTO_NUMBERS if here.make in (rebuild.array, rebuild.storage) else None
    made = pair.part(step, (here.make, here.arguments), (there.make, there.arguments))
    return [made, *pair.parts(later(here), later(there))]
