"""The numbers of a table, which every format and figure is made from.

A group is the seeds of one variant at one config. It has a place in each list here, and a row in each matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..statistics import Estimates, Floats, Mask
from ..store import Entry, Figure, Manifest, TableLayout
from ..text import slug
from .labels import VARIANT, value_of

STATUSES = ("diverged", "done", "failed", "pending", "pruned")
#: In place of an index, where a cell has no group or a group lacks a seed.
BLANK = -1
_ARROWS = {"higher": " ↑", "lower": " ↓", "": ""}


@dataclass(frozen=True)
class Measure:
    """A metric, a gap, a check or a goal. `samples` has a column for each seed, and only runs that are `done`."""

    name: str
    heading: str
    #: "higher", "lower" or "", for which way is best.
    direction: str
    samples: Floats
    estimates: Estimates
    bold: Mask
    #: How many seeds are in the lower group, where they fall into two. Elsewhere 0.
    lower: NDArray[np.intp]
    #: From each group's baseline, paired by seed, with `p` corrected over the groups.
    differences: Estimates | None = None
    p: Floats | None = None
    published: dict[int, Figure] = field(default_factory=dict)
    #: A check's samples are 1 for a pass and 0 for a miss.
    is_check: bool = False
    #: Of a goal: the seeds that are done and never reached it, and whether the others' samples are steps or epochs.
    never: Mask | None = None
    unit: str = ""

    @property
    def title(self) -> str:
        return self.heading + _ARROWS[self.direction]

    def holds(self) -> dict[int, bool]:
        """Whether our interval holds the published figure, for each group that has both."""
        mean, half = self.estimates.mean, self.estimates.half_widths()
        figures = ((i, float(figure.value)) for i, figure in self.published.items() if self.estimates.n[i] > 1)
        return {i: bool(abs(mean[i] - value) <= half[i]) for i, value in figures}


@dataclass(frozen=True)
class Table:
    manifest: Manifest
    layout: TableLayout
    entries: list[Entry]
    labels: dict[str, list[str]]
    seeds: list[int]
    #: For each group and seed, an index into `STATUSES`.
    outcomes: NDArray[np.int8]
    measures: list[Measure]
    #: Which groups have a baseline.
    compared: Mask
    #: What a reader must know to trust the figures.
    notes: tuple[str, ...]
    kind: Literal["grid", "search", "importances"] = "grid"
    #: What else tells a search's groups apart: "phase", "trial" and "verdict", or "parameter" among importances.
    tags: dict[str, list[str]] = field(default_factory=dict)
    #: The metrics that a search chose by.
    judged: tuple[str, ...] = ()
    #: The axes that are no parameters, with what each stands for: "sweep", "profile", "phase" or "launch".
    origins: dict[str, str] = field(default_factory=dict)
    #: "launch" and "storage", where the sweep and profile don't say which results these are.
    source: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def title(self) -> str:
        manifest = self.manifest
        profile = manifest.profile_text()
        details = filter(None, [profile, self.layout.where, *(f"{key} {text}" for key, text in self.source.items())])
        return f"{manifest.sweep}: {self.layout.name} ({'; '.join(details)})"

    @property
    def slug(self) -> str:
        return "-".join(map(slug, [self.manifest.sweep, self.manifest.profile, self.layout.name]))

    def counts(self) -> dict[str, NDArray[np.intp]]:
        """Returns how many of each group's runs have each status."""
        return {status: (self.outcomes == code).sum(1) for code, status in enumerate(STATUSES)}

    def heading(self, axis: str) -> str:
        return self.layout.headings.get(axis, axis)

    def row_axes(self) -> tuple[str, ...]:
        return self.layout.rows or (() if VARIANT in self.layout.columns else (VARIANT,))

    def name_of(self, group: int, axes: Sequence[str] | None = None) -> str:
        """Names a group, as in "Full, beta = 0.01".

        By default it is on all of the table's axes, unless the variant will do.
        """
        if axes is None:
            axes = (*self.row_axes(), *self.layout.columns)
            axes = [VARIANT] if VARIANT in axes and len(set(self.labels[VARIANT])) == len(self) else axes
        named = ((axis, self.labels[axis][group]) for axis in axes)
        return ", ".join(text if axis == VARIANT else f"{self.heading(axis)} = {text}" for axis, text in named if text)

    def arranged(self) -> NDArray[np.intp]:
        """Returns the group in each cell, as (rows, columns).

        Both are in the order in which they first appear, row by row. Numbers that no one grid lists, since variants set
        them or launches are pooled, are in ascending order.
        """
        row_of, column_of = (self._distinct(axes) for axes in (self.row_axes(), self.layout.columns))
        at = np.full((row_of.max(initial=-1) + 1, column_of.max(initial=0) + 1), BLANK)
        at[row_of, column_of] = np.arange(len(self))
        at = at[:, list(dict.fromkeys(column_of[np.argsort(row_of, kind="stable")].tolist())) or [0]]
        return self._ascending(self._ascending(at, self.row_axes()).T, self.layout.columns).T

    def _ascending(self, at: NDArray[np.intp], axes: Sequence[str]) -> NDArray[np.intp]:
        listed = not self.origins and (self.manifest.axes is None or set(self.manifest.axes) & set(axes))
        if listed or not at.size or not axes:
            return at
        places = [[value_of(self.entries[group], axis) for axis in axes] for group in at.max(1).tolist()]
        if any(type(value) not in (int, float) for place in places for value in place):
            return at
        return at[sorted(range(len(at)), key=places.__getitem__)]

    def _distinct(self, axes: Sequence[str]) -> NDArray[np.intp]:
        keys = zip(*(self.labels[axis] for axis in axes), strict=True) if axes else [()] * len(self)
        index: dict[tuple[str, ...], int] = {}
        return np.array([index.setdefault(key, len(index)) for key in keys], np.intp)
