"""Writes the instructions for one of PyTorch's calls. Each is for one member, and knows the way to the next."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ..recorder import Use
from . import views
from .views import require

#: In the order of `Type` in block.h.
TYPES = torch.float32, torch.bool, torch.uint8, torch.int32, torch.int64, torch.float64
#: The names of the memory that an instruction leaves for a later one of the same call begin with this.
TEMPORARY = "temporary"

Value = Use | float


class Operand(NamedTuple):
    """`offset` and `member_step` are in bytes, and `reach` is where the first member's part ends."""

    name: str
    dtype: torch.dtype
    offset: int
    member_step: int
    reach: int
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """The size of the stretch of memory to which each member keeps, or 0 if they don't keep apart."""
        return self.member_step if self.reach <= self.member_step else 0


class Number(NamedTuple):
    value: float
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Instruction:
    """The kernel takes the last `inner` dimensions at once."""

    kernel: str
    sizes: tuple[int, ...]
    operands: tuple[Operand | Number, ...]
    inner: int
    is_elementwise: bool = False

    def in_memory(self) -> list[Operand]:
        return [operand for operand in self.operands if isinstance(operand, Operand)]


class Builder:
    """A method makes its own result, unless it is given one as `out`."""

    def __init__(self, members: int, bfloat16: bool) -> None:
        self.members, self.bfloat16 = members, bfloat16
        self.instructions: list[Instruction] = []
        self.temporaries = 0

    def empty(self, shape: Sequence[int], order: Iterable[int] | None = None) -> Use:
        self.temporaries += 1
        strides = views.dense_strides(shape, order or range(len(shape)))
        return Use(f"{TEMPORARY}{self.temporaries}", torch.float32, tuple(shape), strides, 0)

    def map(self, kernel: str, *inputs: Value, out: Use | None = None) -> Use:
        """One of elementwise.h, with PyTorch's broadcasting."""
        require(all(isinstance(value, Use | int | float) for value in inputs))
        if out is None:
            tensors = [value for value in inputs if isinstance(value, Use)]
            shape = _broadcast(tensor.shape for tensor in tensors)
            require(len(shape) > 0)
            largest = max(tensors, key=lambda tensor: math.prod(tensor.shape))
            out = self.empty(shape, views.order_in_memory(views.expand(largest, shape)))
        require(all(stride or size == 1 for size, stride in zip(out.shape, out.strides, strict=True)))
        given = [out, *(views.expand(v, out.shape) if isinstance(v, Use) else Number(v) for v in inputs)]
        uses = [value for value in given if isinstance(value, Use)]
        dims = _merged(uses, views.order_in_memory(out)[1:])
        # An input that lies across the result is transposed in tiles, for which its own rows must be the kernel's.
        for place, use in enumerate(uses):
            if dims and dims[-1].strides[place] > 1 and use.dtype == torch.float32:
                dims[:-1] = sorted(dims[:-1], key=lambda dim: dim.strides[place] == 1)
        self._add(kernel, given, dims, inner=2, is_elementwise=True)
        return out

    def reduce(self, kind: str, x: Use, dims: Iterable[int]) -> Use:
        """The "sum" or the "max", with the dimensions kept as 1."""
        left = {dim for dim in (views.own_dim(x, dim) for dim in dims) if x.shape[dim] > 1}
        while left:
            *order, last = views.order_in_memory(x)
            if x.dtype != torch.float32 or x.strides[last] != 1 or x.shape[last] == 1:
                x = self.map("copy", x)
                continue
            # The outermost run of dimensions that can be taken as one goes first.
            order, run = [*order[1:], last], list[int]()
            for dim in (dim for dim in order if dim in left):
                if not run or x.strides[run[-1]] == x.strides[dim] * x.shape[dim]:
                    run.append(dim)
            out = self.empty([1 if dim in run else size for dim, size in enumerate(x.shape)], [0, *order])
            uses = [views.expand(out, x.shape), x]
            others, gone = _merged(uses, [dim for dim in order if dim not in run]), _merged(uses, run)
            if last in run:
                self._add(f"{kind}_each_row", uses, [*others, *gone], inner=2)
            else:
                self._add(f"{kind}_each_column", uses, [*others[:-1], *gone, others[-1]], inner=2)
            x, left = out, left - set(run)
        return x

    def product(self, left: Use, right: Use, out: Use | None = None) -> Use:
        """Of stacks of matrices, which broadcast."""
        return self._product("bfloat16_product" if self.bfloat16 else "product", left, right, out)

    def add_product(self, left: Use, right: Use, out: Use) -> None:
        """`out` broadcasts too, and its matrices may overlap, since they take their turns."""
        stacks = _broadcast(x.shape[:-2] for x in (left, right, out))
        self._product(
            "added_product",
            views.expand(left, (*stacks, *left.shape[-2:])),
            right,
            views.expand(out, (*stacks, *out.shape[-2:])),
        )

    def _product(self, kernel: str, left: Use, right: Use, out: Use | None) -> Use:
        require(left.dtype == right.dtype == torch.float32 and min(len(left.shape), len(right.shape)) >= 2)
        stacks = _broadcast(x.shape[:-2] for x in (left, right))
        (rows, depth), columns = left.shape[-2:], right.shape[-1]
        require(len(stacks) > 0 and depth == right.shape[-2])
        left, right = (self._with_a_contiguous_side(views.expand(x, (*stacks, *x.shape[-2:]))) for x in (left, right))
        out = out or self.empty((*stacks, rows, columns))
        require(out.shape == (*stacks, rows, columns) and out.dtype == torch.float32)
        if columns > 1 and out.strides[-1] != 1:
            require(out.strides[-2] == 1)
            self._product(kernel, views.transposed(right), views.transposed(left), views.transposed(out))
            return out
        (down, across), (left_down, left_deep), (right_deep, right_across) = (_steps(x) for x in (out, left, right))
        matrix = [
            _Dim(rows, (down, left_down, 0)),
            _Dim(columns, (across, 0, right_across)),
            _Dim(depth, (0, left_deep, right_deep)),
        ]
        dims = [*_merged([out, left, right], range(1, len(stacks))), *matrix]
        self._add(kernel, [out, left, right], dims, inner=3)
        return out

    def _with_a_contiguous_side(self, x: Use) -> Use:
        return x if 1 in _steps(x) else self.laid_out(x)

    def laid_out(self, x: Use, order: Sequence[int] | None = None) -> Use:
        """Dense in memory, with its dimensions in this order or in their own."""
        order = order or range(len(x.shape))
        return (
            x
            if views.is_contiguous(views.permute(x, order)) and x.dtype == torch.float32
            else self.map("copy", x, out=self.empty(x.shape, order))
        )

    def by_rows(self, kernel: str, values: Use, table: Use, rows: Use) -> None:
        """Of (members, count, ...), (members, the table's count, ...) and (members, count), as rows.h says."""
        require(values.dtype == table.dtype == torch.float32 and rows.dtype == torch.int64)
        values, table = (views.view(x, (*x.shape[:2], math.prod(x.shape[2:]))) for x in (values, table))
        (_, count, width), length = values.shape, table.shape[1]
        dims = [_Dim(count, (width, 0, rows.strides[1])), _Dim(length, (0, width, 0)), _Dim(width, (1, 1, 0))]
        self._add(kernel, [values, table, rows], dims, inner=3)

    def adam(self, tensors: Sequence[Use], lr: Use, steps: Use, numbers: Sequence[float]) -> None:
        """`tensors` and `numbers` are as the kernel takes them."""
        flat = [views.view(tensor, (self.members, math.prod(tensors[0].shape[1:]))) for tensor in tensors]
        uses = [*flat, *(views.expand(views.unsqueeze(x, -1), flat[0].shape) for x in (lr, steps))]
        require(all(use.dtype == torch.float32 for use in uses))
        given: list[Use | Number] = [*uses, *(Number(number, torch.float64) for number in numbers)]
        self._add("adam", given, _merged(uses, [1]), inner=1)

    def _add(
        self,
        kernel: str,
        given: Sequence[Use | Number],
        dims: list["_Dim"],
        inner: int,
        is_elementwise: bool = False,
    ) -> None:
        uses = [value for value in given if isinstance(value, Use)]
        require(all(use.shape[:1] == (self.members,) and use.dtype in TYPES[:-1] for use in uses))
        dims = [*[_Dim(1, (0,) * len(uses))] * (inner - len(dims)), *dims]
        sizes = tuple(dim.size for dim in dims)
        if 0 in sizes:
            return
        found = (_operand(use, sizes, tuple(dim.strides[place] for dim in dims)) for place, use in enumerate(uses))
        operands = tuple(next(found) if isinstance(value, Use) else value for value in given)
        instruction = Instruction(kernel, sizes, operands, inner, is_elementwise)
        # A member sees only its own part of a temporary, whatever its first dimension happens to stand for.
        require(all(each.span or not each.name.startswith(TEMPORARY) for each in instruction.in_memory()))
        self.instructions.append(instruction)


class _Dim(NamedTuple):
    """One dimension of an instruction, with the stride of each operand in it."""

    size: int
    strides: tuple[int, ...]


def _merged(uses: Sequence[Use], order: Iterable[int]) -> list[_Dim]:
    """These dimensions, as few as they can be made."""
    dims: list[_Dim] = []
    for dim in (dim for dim in order if uses[0].shape[dim] != 1):
        size, strides = uses[0].shape[dim], tuple(use.strides[dim] for use in uses)
        if dims and dims[-1].strides == tuple(size * stride for stride in strides):
            size *= dims.pop().size
        dims.append(_Dim(size, strides))
    return dims


def _broadcast(shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
    return tuple(map(max, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]


def _steps(matrices: Use) -> tuple[int, ...]:
    """The strides of the last two dimensions. One of size 1 counts as contiguous."""
    return tuple(s if size > 1 else 1 for size, s in zip(matrices.shape[-2:], matrices.strides[-2:], strict=True))


def _operand(use: Use, sizes: Sequence[int], strides: tuple[int, ...]) -> Operand:
    last = use.offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    offset, member_step, reach = (count * use.dtype.itemsize for count in (use.offset, use.strides[0], last + 1))
    return Operand(use.name, use.dtype, offset, member_step, reach, strides)


def renamed(instruction: Instruction, names: dict[str, str], suffix: str) -> Instruction:
    """With other names for its memory. Those that `names` lacks get the suffix."""
    operands = tuple(
        operand._replace(name=names.get(operand.name, operand.name + suffix))
        if isinstance(operand, Operand)
        else operand
        for operand in instruction.operands
    )
    return replace(instruction, operands=operands)
