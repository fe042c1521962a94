"""Instructions that run without a break, with their memory planned once."""

import array
import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path

import torch

from ...native import compiled
from .instructions import TYPES, Instruction, Number, Operand

SOURCE = Path(__file__).with_name("kernels") / "machine.cpp"
#: The slots of machine.cpp.
_NUMBER, _SCRATCH = -1, -2
_CACHE_LINE = 64
#: More would push the scratch memory out of a core's own cache.
_FETCHED_BYTES = 2**19


def library() -> ctypes.CDLL | None:
    """The kernels spell their vectors out, and the compiler's own search for them would only take time."""
    return compiled(SOURCE, "-fno-tree-vectorize")


class Stretch:
    """The caller gives the memory with the `outside` names. The rest is scratch, which each member uses anew."""

    def __init__(self, instructions: Sequence[Instruction], outside: Sequence[str]) -> None:
        built = library()
        assert built is not None
        self.library, self.slots = built, {name: slot for slot, name in enumerate(outside)}
        names = {instruction.kernel for instruction in instructions}
        self.kernels = {name: ctypes.cast(built[f"kernel_{name}"], ctypes.c_void_p).value or 0 for name in names}
        self.places, size = _planned(instructions, self.slots)
        self.scratch_bytes = built.spare_bytes() + size
        self.ranges = array.array("q", _to_fetch(instructions, self.slots))
        self.code = array.array("q", (word for instruction in instructions for word in self._words(instruction)))

    def run(self, addresses: Sequence[int], members: int, threads: int) -> None:
        scratch, memory = torch.empty(threads * self.scratch_bytes, dtype=torch.uint8), array.array("Q", addresses)
        ranges = self.ranges.buffer_info()[0], len(self.ranges) // 3
        arguments = *self.code.buffer_info(), *ranges, memory.buffer_info()[0], scratch.data_ptr(), self.scratch_bytes
        self.library.run(*map(ctypes.c_long, (*arguments, members, threads)))

    def _words(self, instruction: Instruction) -> list[int]:
        kernel, rank = self.kernels[instruction.kernel], len(instruction.sizes)
        words = [kernel, rank, rank - instruction.inner, len(instruction.operands), *instruction.sizes]
        for operand in instruction.operands:
            if isinstance(operand, Number):
                words += [_NUMBER, _bits(operand), 0, TYPES.index(operand.dtype), *[0] * rank]
                continue
            if operand.name in self.slots:
                words += [self.slots[operand.name], operand.offset, operand.member_step]
            else:
                words += [_SCRATCH, self.places[operand.name] + operand.offset, 0]
            words += [TYPES.index(operand.dtype), *operand.strides]
        return words


def _to_fetch(instructions: Sequence[Instruction], slots: dict[str, int]) -> list[int]:
    """The ranges of `Ahead` in block.h: what a member needs after the last product, and then the next one's rest."""
    last = max((turn for turn, each in enumerate(instructions) if each.kernel.endswith("product")), default=0)
    ranges: dict[str, tuple[int, int, bool]] = {}
    for turn, instruction in enumerate(instructions):
        for operand in (operand for operand in instruction.in_memory() if operand.name in slots and operand.span):
            ranges.setdefault(operand.name, (slots[operand.name], operand.span, turn <= last))
    fits = sum(span for _, span, _ in ranges.values()) <= _FETCHED_BYTES
    return [word for each in sorted(ranges.values(), key=lambda each: each[2]) for word in each] if fits else []


def _bits(number: Number) -> int:
    value = ctypes.c_float(number.value) if number.dtype == torch.float32 else ctypes.c_double(number.value)
    return struct.unpack("q", bytes(value).ljust(8, b"\0"))[0]


def _planned(instructions: Sequence[Instruction], outside: dict[str, int]) -> tuple[dict[str, int], int]:
    """Each name's place in the scratch memory, and its size. Low places are preferred, since they are cached."""
    last_use = {operand.name: turn for turn, each in enumerate(instructions) for operand in each.in_memory()}
    places: dict[str, int] = {}
    taken: dict[str, tuple[int, int]] = {}
    size = 0
    for turn, instruction in enumerate(instructions):
        operands = [operand for operand in instruction.in_memory() if operand.name not in outside]
        spent = {operand.name for operand in operands if last_use[operand.name] == turn}
        for operand in (operand for operand in operands if operand.name not in places):
            overwritten = (n for n in sorted(spent & taken.keys()) if _may_overwrite(instruction, operand, n))
            name = next(overwritten, None)
            taken[operand.name] = taken.pop(name) if name else _lowest_gap(taken, operand.member_step)
            places[operand.name], size = taken[operand.name][0], max(size, taken[operand.name][1])
        for name in spent:
            taken.pop(name, None)
    return places, size


def _may_overwrite(instruction: Instruction, result: Operand, name: str) -> bool:
    """Whether each number of that memory is read just before the result would take its place."""
    read = (operand for operand in instruction.in_memory() if operand.name == name)
    is_result = instruction.is_elementwise and result is instruction.operands[0]
    return is_result and all(operand == result._replace(name=name) for operand in read)


def _lowest_gap(taken: dict[str, tuple[int, int]], size: int) -> tuple[int, int]:
    """With a line to spare, or large tensors would all fall into the same sets of the cache."""
    start, size = 0, (-(-size // _CACHE_LINE) + 1) * _CACHE_LINE
    for low, high in sorted(taken.values()):
        if low - start >= size:
            break
        start = high
    return start, start + size
