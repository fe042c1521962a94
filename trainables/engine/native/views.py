"""Views of a `Use`, as PyTorch's methods of the same names give them. The first dimension is always the members'."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from ..recorder import Use


class Untranslatable(Exception):
    """The kernels don't cover this call, so PyTorch keeps it."""


def require(holds: object) -> None:
    if not holds:
        raise Untranslatable


def own_dim(use: Use, dim: int) -> int:
    """Counted from the front. Members must not meet in it."""
    require(use.shape and dim % len(use.shape))
    return dim % len(use.shape)


def dense_strides(shape: Sequence[int], order: Iterable[int]) -> tuple[int, ...]:
    """`order` has the outermost dimension first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(list(order)):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def order_in_memory(use: Use) -> list[int]:
    """The members, then the dimensions that only repeat, and then the others from the outermost in."""
    steps = [stride if stride and size > 1 else math.inf for size, stride in zip(use.shape, use.strides, strict=True)]
    return [0, *sorted(range(1, len(steps)), key=lambda dim: -steps[dim])]


def is_contiguous(use: Use) -> bool:
    wanted = dense_strides(use.shape, range(len(use.shape)))
    return all(size == 1 or a == b for size, a, b in zip(use.shape, use.strides, wanted, strict=True))


def overlap(a: Use, b: Use) -> bool:
    if a.name != b.name or a.dtype != b.dtype:
        return a.name == b.name
    ends = (use.offset + sum((n - 1) * step for n, step in zip(use.shape, use.strides, strict=True)) for use in (a, b))
    marks = torch.zeros(max(ends) + 1, dtype=torch.bool)
    marks.as_strided(a.shape, a.strides, a.offset).fill_(True)
    return bool(marks.as_strided(b.shape, b.strides, b.offset).any())


def view(use: Use, shape: Sequence[int]) -> Use:
    require(is_contiguous(use) and math.prod(shape) == math.prod(use.shape))
    return replace(use, shape=tuple(shape), strides=dense_strides(shape, range(len(shape))))


def expand(use: Use, shape: Sequence[int]) -> Use:
    missing = len(shape) - len(use.shape)
    require(missing >= 0 and all(own in (1, size) for own, size in zip(use.shape, shape[missing:], strict=True)))
    strides = (stride if size > 1 else 0 for size, stride in zip(use.shape, use.strides, strict=True))
    return replace(use, shape=tuple(shape), strides=(*[0] * missing, *strides))


def permute(use: Use, order: Sequence[int]) -> Use:
    return replace(use, shape=tuple(use.shape[d] for d in order), strides=tuple(use.strides[d] for d in order))


def transposed(use: Use) -> Use:
    """In its last two dimensions."""
    rank = len(use.shape)
    return permute(use, [*range(rank - 2), rank - 1, rank - 2])


def unsqueeze(use: Use, dim: int) -> Use:
    dim %= len(use.shape) + 1
    return replace(
        use, shape=(*use.shape[:dim], 1, *use.shape[dim:]), strides=(*use.strides[:dim], 0, *use.strides[dim:])
    )


def sliced(use: Use, dim: int, start: int | None, stop: int | None, step: int = 1) -> Use:
    dim = own_dim(use, dim)
    places, shape, strides = range(use.shape[dim])[start:stop:step], list(use.shape), list(use.strides)
    shape[dim], strides[dim] = len(places), step * use.strides[dim]
    return Use(use.name, use.dtype, tuple(shape), tuple(strides), use.offset + places.start * use.strides[dim])
