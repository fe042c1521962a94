"""Decides which runs train together."""

import math
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def cut_into_packs(groups: Sequence[tuple[Sequence[T], int]], devices: int) -> list[list[T]]:
    """Each group is runs that could share a pack, and the most that one pack may hold.

    Every device has work before any pack grows, and the packs come in whole rounds of the devices where there are
    runs enough. The packs of a group differ by at most one run.
    """
    total = sum(len(runs) for runs, _ in groups)
    share = math.ceil(total / devices)
    counts = [math.ceil(len(runs) / min(limit, share)) for runs, limit in groups]
    counts = _cut_largest([len(runs) for runs, _ in groups], counts, -sum(counts) % devices)
    return [pack for (runs, _), packs in zip(groups, counts, strict=True) for pack in cut(runs, packs)]


def cut(runs: Sequence[T], packs: int) -> list[list[T]]:
    """In order, and evenly. None is empty."""
    packs = min(packs, len(runs))
    return [list(runs[len(runs) * i // packs : len(runs) * (i + 1) // packs]) for i in range(packs)]


def spread(sizes: Sequence[int], devices: int) -> list[int]:
    """Into how many parts to cut each pack, so that every device has work and the largest part is smallest."""
    return _cut_largest(sizes, [1] * len(sizes), devices - len(sizes))


def _cut_largest(sizes: Sequence[int], counts: list[int], more: int) -> list[int]:
    """Adds up to `more` parts to `counts`, each where the parts are largest."""
    for _ in range(min(more, sum(sizes) - sum(counts))):
        counts[max(range(len(sizes)), key=lambda i: sizes[i] / counts[i])] += 1
    return counts
