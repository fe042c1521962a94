"""What a step keeps or decides in Python, which a recorded step doesn't repeat."""

import gc
import itertools
import random
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .lending import PACKED_DRAWS

MOST_OBJECTS, MOST_ITEMS = 200_000, 1000
#: Objects of these modules' classes only hold others. Those of other libraries lead on to all of the process.
_CONTAINERS = ("builtins", "collections", "functools", "itertools", "types")
_READS = ("item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__")


def python_state(model: nn.Module, modules: Container[str]) -> list[object]:
    """The numbers and texts that the model can reach. `modules` are the names of the user's own."""
    found: list[object] = []
    seen: dict[int, object] = {}  # it keeps them alive, so that no id comes twice
    waiting: deque[object] = deque([model])
    while waiting and len(seen) < MOST_OBJECTS:
        value = waiting.popleft()
        if isinstance(value, int | float | str | np.generic):
            found.append(repr(value))
        elif id(value) not in seen:
            seen[id(value)] = value
            waiting += _parts(value, modules)
    return found


def _parts(value: Any, modules: Container[str]) -> Iterable[object]:
    if isinstance(value, ModuleType):
        return _named(vars(value)) if value.__name__ in modules else ()
    if isinstance(value, type):
        return [*_named(vars(value)), *value.__bases__] if value.__module__ in modules else ()
    if isinstance(value, FunctionType):
        variables = _named(value.__globals__) if value.__module__ in modules else ()
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *variables]
    if isinstance(value, GeneratorType):
        return [value.gi_frame.f_lasti, *value.gi_frame.f_locals.values()] if value.gi_frame else ()
    if isinstance(value, dict | list | tuple | set | deque):
        return [len(value), *itertools.islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS)]
    if isinstance(value, np.ndarray):
        return value.flat[:MOST_ITEMS].tolist()
    if isinstance(value, itertools.count):
        return [repr(value)]
    if isinstance(value, random.Random):
        return [hash(value.getstate())]
    if isinstance(value, Iterator) and type(value).__module__ in _CONTAINERS:
        with suppress(TypeError):  # its position is no Python object, but pickling tells it
            return value.__reduce__()[1:]
    if isinstance(value, nn.Module | Iterator) or type(value).__module__ in modules:
        slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
        return [type(value), getattr(value, "__dict__", None), *slots]
    return gc.get_referents(value) if type(value).__module__ in _CONTAINERS else ()


def _named(variables: Any) -> list[object]:
    return [value for name, value in variables.items() if name == "__call__" or not name.startswith("__")]


class Spy(TorchFunctionMode):
    """Notes whether a step reads a tensor's value, and whether it draws a single number with no device named."""

    reads_values = draws_on_cpu = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, before = kwargs or {}, torch.get_rng_state()
        result = func(*args, **kwargs)
        self.reads_values |= getattr(func, "__name__", "") in _READS
        # A GPU's kernel takes no larger tensor from the CPU. A beta draw is made as a pair.
        is_single = isinstance(result, Tensor) and result.numel() <= 2
        if is_single and func not in PACKED_DRAWS and kwargs.get("device") is None:
            self.draws_on_cpu |= not torch.equal(before, torch.get_rng_state())
        return result
