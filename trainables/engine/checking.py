"""Sets a pack beside the plain loop at length, and times both, for `catsweep check`."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ..config import typed
from ..events import Member
from ..outputs import Outputs
from ..packable import Packable
from .alone import Alone
from .choosing import CHECKED_STEPS, Choice, TooLarge, checked_plan, planned
from .comparison import Comparison, compare
from .epochs import unsavable_notice
from .feed import Feed
from .members.parting import Parted
from .packed.pack import Pack
from .speed import graphs
from .speed.mode import Mode
from .state.snapshots import Unsavable
from .training import parting_notice
from .way import Plan, Way

ROUNDS, ROUND_SECONDS = 7, 0.1


@dataclass(frozen=True)
class Checked:
    """Of the `members` that can share the first one's pack. If that trains alone, a notice says why."""

    members: tuple[int, ...]
    device: str
    metrics: tuple[str, ...]
    #: The loss and the terms that a step logs.
    terms: tuple[str, ...]
    arrays: tuple[str, ...]
    notices: tuple[str, ...]
    comparison: Comparison | None
    #: Of one step of all the members, in the pack and one after another.
    seconds: tuple[float, float] | None


def check_pack(model: type[Packable], members: Sequence[Member], device: torch.device, steps: int) -> Checked:
    """Not compiled, and in float32 unless bfloat16 is asked for. The model's own errors pass through."""
    configs = [typed(model.config_class, member.params, member.seed) for member in members]
    mode, kept = replace(Mode.best(device, bfloat16=False), compiler=None), list(range(len(members)))
    notices: list[str] = []
    while True:
        try:
            with planned(model, [configs[m] for m in kept], [members[m].seed for m in kept], device, mode, 1) as choice:
                return _check(choice, tuple(kept), steps, notices)
        except Parted as parted:
            ways = parted.ways or range(len(kept))
            alike = [member for member, way in zip(kept, ways, strict=True) if way == ways[0]]
            kept = alike if len(alike) < len(kept) else kept[:1]
            notices.append(parting_notice(model, parted, len(kept) > 1).text)
        except TooLarge as error:
            kept = kept[: error.most]
            if len(kept) == 1:
                notices.append(parting_notice(model, Parted("the model is too large to gain from a pack"), False).text)


def _check(choice: Choice, members: tuple[int, ...], steps: int, notices: list[str]) -> Checked:
    plan, comparison, seconds = choice.plan, None, None
    if len(members) > 1:
        plan = checked_plan(choice)
        comparison = compare(plan, steps, choice.habits.is_opaque)
        if comparison.refusal and plan.mode != choice.plan.mode:
            comparison = replace(comparison, refusal=_first_refusal(choice.plan) or comparison.refusal)
        seconds = _times(plan)
    way = Pack(plan) if comparison else Alone(plan)
    with way.epoch(1):
        for inputs in itertools.islice(way.feed.epoch(0), CHECKED_STEPS if comparison else steps):
            way.take_step(inputs)
    notices = [*notices, *(notice.text for notice in (*choice.notices, *way.notices))]
    try:
        way.states([0], way.device)
    except Unsavable as name:
        notices.append(unsavable_notice(plan.model, name).text)
    scores = way.scores([0], 1)[0]
    if not isinstance(scores, Outputs):
        raise scores
    notices += [notice.text for notice in scores.notices()]
    if not _is_repeatable(plan):
        notices.append("data() returns different data at each call, so runs can't be compared. Seed its generator.")
    found = tuple(scores.metrics), tuple(way.step.totals), tuple(scores.arrays), tuple(dict.fromkeys(notices))
    return Checked(members, way.provenance()["device"], *found, comparison, seconds)


def _first_refusal(plan: Plan) -> str | None:
    """Returns why the step isn't recorded in the plan's own mode, which the pack has since given up.

    The mode that it falls back to can't pause for a scheduler, and so would blame the scheduler for any refusal.
    """
    try:
        return compare(plan.of([0, 1]), CHECKED_STEPS, evaluates=False).refusal
    except Parted:
        return None


def _is_repeatable(plan: Plan) -> bool:
    again = Feed(plan.model, plan.feed.configs[:1], plan.feed.seeds[:1], {}, plan.feed.device).train
    return all(torch.allclose(t, again[name], equal_nan=True) for name, t in plan.feed.data[0].train.items())


def _times(plan: Plan) -> tuple[float, float]:
    """The plain loop has torch's own dropout, which is faster for one run."""
    packed, alone = _step_seconds(Pack(plan)), plan.of([0])
    alone.feed.keyed = False
    return packed, _step_seconds(Alone(alone)) * len(plan.feed.seeds)


def _step_seconds(way: Way) -> float:
    """The median of some rounds, all on the first batch. Some schedulers raise after the steps that they expect."""
    inputs = replace(next(way.feed.epoch(0)), ends_stretch=False)
    rounds: list[float] = []
    left = way.feed.configs[0].epochs * way.feed.steps if way.step.has_own_optimizers else math.inf
    with way.epoch(1):
        while left and len(rounds) <= ROUNDS:
            graphs.wait(way.device)
            start, calls = time.perf_counter(), 0
            while left and (calls < (1 if rounds else CHECKED_STEPS) or time.perf_counter() - start < ROUND_SECONDS):
                way.take_step(inputs)
                calls, left = calls + 1, left - 1
            graphs.wait(way.device)
            rounds.append((time.perf_counter() - start) / calls)
    return statistics.median(rounds[1:] or rounds)
