"""The runs behind a table's cells: single entries, means over several of them, or the ones that were chosen.

`mean_over`, `tune` and the Average column are one mechanism. Each turns `Groups` into fewer groups, with a function
from the runs' matrix to theirs. Every measure, mark and format therefore works on the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..statistics import Floats, Indices, Mask
from ..store import Entry
from .runs import Runs
from .table import BLANK, DONE, STATUSES

#: Where the runs of one seed ended differently, the last of these outcomes stands for them all.
_SEVERITY = np.array([DONE, BLANK, *map(STATUSES.index, ("pending", "pruned", "diverged", "failed"))], np.int8)


@dataclass(frozen=True)
class Groups:
    """Groups of runs, each of which has one value for each seed."""

    runs: Runs
    #: An entry to label each group with.
    entries: list[Entry]
    #: The entries of `runs` that each group's values come from.
    members: list[tuple[int, ...]]
    outcomes: NDArray[np.int8]
    #: Turns a matrix with a row for each entry of `runs` into one with a row for each group.
    combine: Callable[[Floats], Floats]

    @staticmethod
    def of(runs: Runs) -> "Groups":
        """Returns a group for each entry."""
        members: list[tuple[int, ...]] = [(i,) for i in range(len(runs.entries))]
        return Groups(runs, list(runs.entries), members, runs.outcomes, lambda values: values)

    def __len__(self) -> int:
        return len(self.entries)

    def samples(self, metric: str) -> Floats:
        return self.combine(self.runs.samples(metric))

    def all_of(self, flags: Mask) -> Mask:
        """Marks the groups whose members all have a flag."""
        return self.combine(flags[:, None].astype(float))[:, 0] == 1

    @cached_property
    def twins(self) -> Indices:
        """For each group, the first one with the same runs. Two variants with one config count once in tests."""
        firsts: dict[object, int] = {}
        keys = (tuple([self.runs.entries[member].run_ids for member in own]) for own in self.members)
        return np.array([firsts.setdefault(key if any(key) else i, i) for i, key in enumerate(keys)], np.intp)

    def averaged(self, places: Indices, whole: Mask | bool = True) -> "Groups":
        """Joins the groups at each place, by their mean within each seed.

        A seed that any of them lacks has no mean, and neither has any seed at a place that isn't `whole`.
        """
        parts = Partition(places)
        sizes = np.where(whole, parts.sizes, np.nan)[:, None]

        def combine(values: Floats) -> Floats:
            with np.errstate(all="ignore"):
                return np.add.reduceat(self.combine(values)[parts.order], parts.starts) / sizes

        members = [tuple(member for group in own for member in self.members[group]) for own in parts.lists()]
        entries = [self.entries[first] for first in parts.order[parts.starts].tolist()]
        return Groups(self.runs, entries, members, self._worst(parts), combine)

    def chosen(self, places: Indices, winners: Indices, axes: Sequence[str]) -> "Groups":
        """Keeps the winner at each place. Where that is `BLANK`, it keeps a group with no value on these axes."""
        parts, has_winner = Partition(places), winners != BLANK
        entries, members = [], []
        for winner, first in zip(winners.tolist(), parts.order[parts.starts].tolist(), strict=True):
            entries.append(self.entries[winner] if winner != BLANK else without_runs(self.entries[first], axes))
            members.append(self.members[winner] if winner != BLANK else ())
        outcomes = np.where(has_winner[:, None], self.outcomes[winners], self._worst(parts))

        def combine(values: Floats) -> Floats:
            return np.where(has_winner[:, None], self.combine(values)[winners], np.nan)

        return Groups(self.runs, entries, members, outcomes, combine)

    def _worst(self, parts: "Partition") -> NDArray[np.int8]:
        severities = np.argsort(_SEVERITY)[self.outcomes - BLANK]
        return _SEVERITY[np.maximum.reduceat(severities[parts.order], parts.starts)]


class Partition:
    """Items sorted by their places, which are numbered from 0 with no gaps."""

    def __init__(self, places: Indices) -> None:
        self.order, self.sizes = np.argsort(places, kind="stable"), np.bincount(places)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def lists(self) -> list[list[int]]:
        order = self.order.tolist()
        return [order[start : start + size] for start, size in np.c_[self.starts, self.sizes].tolist()]


def without_runs(entry: Entry, unset: Sequence[str]) -> Entry:
    """Returns an entry that keeps the place of a config which couldn't be chosen."""
    return entry.model_copy(update={"seeds": (), "run_ids": (), "unsearched": (*entry.unsearched, *unset)})
