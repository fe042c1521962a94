"""Decides which runs train together."""

import math
from collections.abc import Sequence
from typing import TypeVar, cast

from ...search_spaces.expansion import Point
from ...search_spaces.identity import content, replace_files
from ...search_spaces.schema import Schema
from ...search_spaces.sweep import Sweep
from ...trainables.config import Config, free_fields, typed
from ...trainables.trainable import Trainable
from .devices import Needs
from .jobs import PlannedRun

T = TypeVar("T")

#: Runs of a function share a trial. Each device gets several trials, since their lengths aren't known. It gets more,
#: up to the second number, as long as each has runs enough to be worth the 0.1 s that it takes to start.
TRIALS_PER_DEVICE = 4, 32
RUNS_PER_TRIAL = 256


def pack_limit(sweep: Sweep[Trainable], point: Point, needs: Needs) -> int:
    if not sweep.running.speed_ups:
        return 1
    return max(1, typed_config(sweep, point).pack_limit(needs.gpus > 0))


def typed_config(sweep: Sweep[Trainable], point: Point, seed: int = 0) -> Config:
    return typed(config_of(sweep.schema), replace_files(point.params, lambda file: str(file.path)), seed)


def shape_of(sweep: Sweep[Trainable], point: Point) -> str:
    """Equal for the points that may share a pack."""
    free = free_fields(config_of(sweep.schema))
    return content({name: value for name, value in point.params.items() if name not in free})


def resumed_packs(runs: Sequence[PlannedRun], most: int) -> list[list[PlannedRun]]:
    """The packs that were cut off, as they were, up to a size."""
    packs: dict[tuple[str, int], list[PlannedRun]] = {}
    for run in runs:
        if run.pack:
            packs.setdefault((run.pack, run.epoch), []).append(run)
    return [pack for pack in packs.values() if len(pack) <= most]


def make_packs(sweep: Sweep[Trainable], runs: Sequence[PlannedRun], needs: Needs, share: int) -> list[list[PlannedRun]]:
    """Packs that keep `share` devices busy.

    Runs may share a pack if they differ only in marked fields, start from the same epoch, and pause at the same one.
    """
    if not runs:
        return []
    packable = sweep.trainable.packable
    may_use_session = sweep.trainable.imports("ray") and not packable  # Tune has one session for a trial
    if may_use_session or not sweep.running.speed_ups:
        return [[run] for run in runs]
    points = {run.point.config_id: run.point for run in runs} if packable else {}
    shared = {key: shape_of(sweep, point) for key, point in points.items()}
    groups: dict[tuple[str | None, int, int | None], list[PlannedRun]] = {}
    for run in runs:
        groups.setdefault((shared.get(run.point.config_id), run.epoch, run.pause_at), []).append(run)
    few, many = TRIALS_PER_DEVICE
    least = 1 if sweep.search else few  # a search's batch is one turn already
    turns = min(max(least, math.ceil(len(runs) / share / RUNS_PER_TRIAL)), many)
    most = math.ceil(len(runs) / share / turns)
    limits = [pack_limit(sweep, group[0].point, needs) if packable else most for group in groups.values()]
    return cut_into_packs(list(zip(groups.values(), limits, strict=True)), share)


def config_of(schema: Schema) -> type[Config]:
    return cast(type[Config], schema.model)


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
    """Cuts the runs evenly, in their order. No pack is empty."""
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
