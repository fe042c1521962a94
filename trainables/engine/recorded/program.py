"""Turns a recording into a Python function of one line for each operation.

Half of a step's operations only make views. The function leaves those out, and gives the same numbers bit for bit.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..native.joining import joined
from ..native.machine import NativeMachine
from ..recorder import Call, Literal, Recorder, Use
from .folding import split_off_fixed
from .reuse import reusing_memory


def replay(recording: Recorder) -> Callable[[], None]:
    """Runs on the very memory that the recorded step used."""
    (once, calls), memory = split_off_fixed(recording.calls), _memory(recording)
    made = {use.name: use for call in once for use in call.results if use}
    needed = {use.name: made[use.name] for call in calls for use in call.uses() if use.name in made}

    def keep(tensors: list[Tensor]) -> None:
        memory.update(zip(needed, (tensor.untyped_storage() for tensor in tensors), strict=True))

    _runnable(_Writer({}, [*once, Call(keep, keep, (tuple(needed.values()),), {}, (None,), False)]))()
    calls = list(joined(calls, recording.machine)) if isinstance(recording.machine, NativeMachine) else calls
    return _runnable(_Writer(memory, reusing_memory(calls)))


def excerpt(recording: Recorder, calls: Iterable[Call]) -> Callable[[], None]:
    """Runs these calls in place of the recording's own."""
    return _runnable(_Writer(_memory(recording), calls))


def _memory(recording: Recorder) -> dict[str, torch.UntypedStorage]:
    return {name: storage for storage, name in recording.constants.items()}


def _runnable(writer: "_Writer") -> Callable[[], None]:
    function, tensors = writer.function(), writer.tensors

    def run() -> None:
        with torch._C._AutoDispatchBelowADInplaceOrView():  # as the operations ran when they were recorded
            function(tensors)

    return run


def compiled(recording: Recorder, backend: str) -> Callable[[], None]:
    writer = _ViewWriter(recording)
    function = writer.function()
    # The compiler keeps its work by the function, so packs with the same program share one compilation.
    key = writer.source, repr(writer.values), backend
    if key not in _compiled:
        _compiled.clear()
        _compiled[key] = torch.compile(function, backend=backend, dynamic=False, fullgraph=True)
    return functools.partial(_compiled[key], writer.tensors)


_compiled: dict[object, Callable[[list[Tensor]], None]] = {}


class _Writer:
    def __init__(self, storages: dict[str, torch.UntypedStorage], calls: Iterable[Call]) -> None:
        self.storages = storages
        self.tensors: list[Tensor] = []
        self.values: dict[str, object] = {}
        self.made: dict[str, Use] = {}
        self.last_line: dict[str, int] = {}
        self.lines: list[str] = []
        for call in calls:
            self.lines.append(self.line(call))
        # Each variable goes after its last use, so that the next takes memory that is still in the cache.
        for name, line in self.last_line.items():
            self.lines[line] += f"; del {name}"
        self.source = "def replay(tensors):\n" + "".join(f"    {line}\n" for line in self.lines)

    def function(self) -> Callable[[list[Tensor]], None]:
        space: dict[str, Any] = dict(self.values)
        exec(self.source, space)
        return space["replay"]

    def line(self, call: Call) -> str:
        named = (f"**{{{key!r}: {self.text(value)}}}" for key, value in call.kwargs.items())
        arguments = ", ".join([*map(self.text, call.args), *named])
        for use in filter(None, call.results):
            self.made[use.name], self.last_line[use.name] = use, len(self.lines)
        names = [use.name if use else "_" for use in call.results]
        targets = f"[{', '.join(names)}]" if call.unpacks else names[0]
        return f"{targets} = {self.callee(call)}({arguments})"

    def callee(self, call: Call) -> str:
        return self.value(call.function)

    def text(self, value: object) -> str:
        if type(value) is tuple:
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, Literal):
            return self.tensor(value.tensor)
        if not isinstance(value, Use):
            return self.value(value)
        if value.name in self.storages:
            return self.constant(value)
        self.last_line[value.name] = len(self.lines)
        return value.name if value == self.made[value.name] else self.view(value)

    def view(self, use: Use) -> str:
        return f"{use.name}.as_strided{use.shape, use.strides, use.offset}"

    def constant(self, use: Use) -> str:
        return self.tensor(self.whole(use).as_strided(use.shape, use.strides, use.offset))

    def whole(self, use: Use) -> Tensor:
        storage = self.storages[use.name]
        return torch.empty(0, dtype=use.dtype, device=storage.device).set_(storage)

    def tensor(self, tensor: Tensor) -> str:
        self.tensors.append(tensor)
        return f"tensors[{len(self.tensors) - 1}]"

    def value(self, value: object) -> str:
        self.values[name := f"k{len(self.values)}"] = value
        return name


class _ViewWriter(_Writer):
    """A compiler lays memory out as it likes, and can fuse only across views that don't speak of strides."""

    def __init__(self, recording: Recorder) -> None:
        self.wholes: dict[tuple[str, torch.dtype], tuple[str, int]] = {}
        # Memory is given in the shape in which it is last written. Only then does the compiler fuse its update with
        # the operations that read it, and so make one pass of Adam.
        targets = (call.args[0] for call in recording.calls if call.args and not any(call.results))
        self.shapes = {use.name: use.shape for use in targets if isinstance(use, Use)}
        super().__init__(_memory(recording), recording.calls)

    def callee(self, call: Call) -> str:
        return self.value(call.name)

    def view(self, use: Use) -> str:
        made = self.made[use.name]
        order = sorted(range(len(made.shape)), key=lambda dim: -made.strides[dim])
        return _carved(_permuted(use.name, order), math.prod(made.shape), use)

    def constant(self, use: Use) -> str:
        if (use.name, use.dtype) not in self.wholes:
            whole, shape = self.whole(use), self.shapes.get(use.name, ())
            shaped = whole.view(shape) if math.prod(shape) == len(whole) > 1 else whole
            self.wholes[use.name, use.dtype] = self.tensor(shaped), len(whole)
        return _carved(*self.wholes[use.name, use.dtype], use)


def _carved(whole: str, length: int, use: Use) -> str:
    """The expression for `use`, from one for all of its memory as a contiguous tensor."""
    dims = sorted((d for d, n in enumerate(use.shape) if n > 1 and use.strides[d]), key=lambda d: -use.strides[d])
    strides = [length, *(use.strides[dim] for dim in dims), 1]
    grid = [outer // inner for outer, inner in itertools.pairwise(strides)] if length else [0]
    starts = [use.offset // stride % max(1, n) for stride, n in zip(strides[1:], grid, strict=False)]
    stops = [start + n for start, n in zip(starts, [*(use.shape[dim] for dim in dims), 1], strict=False)]
    if 0 in use.shape or math.prod(grid) != length or any(stop > n for stop, n in zip(stops, grid, strict=True)):
        return f"{whole}.view(-1).as_strided{use.shape, use.strides, use.offset}"
    if math.prod(use.shape[dim] for dim in dims) == length:
        carved = f"{whole}.view({grid[:-1]})"
    else:
        cuts = [f"{start}:{stop}" for start, stop in zip(starts[:-1], stops, strict=False)]
        carved = f"{whole}.view({grid})[{', '.join([*cuts, str(starts[-1])])}]"
    # Nothing calls `view` from here on, as the compiler would copy a transposed matrix for it.
    carved = _permuted(carved, sorted(range(len(dims)), key=dims.__getitem__))
    if len(dims) < len(use.shape):
        carved += f"[{', '.join(':' if dim in dims else 'None' for dim in range(len(use.shape)))}]"
    is_broadcast = len(dims) < sum(n > 1 for n in use.shape)
    return f"{carved}.expand({use.shape})" if is_broadcast else carved


def _permuted(tensor: str, order: list[int]) -> str:
    return tensor if order == sorted(order) else f"{tensor}.permute({order})"
