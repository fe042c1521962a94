"""Judges configs on their seeds together: which meet the requirements, which are best, and which are confirmed.

A search decides by these functions, and its tables and `catsweep best` read the same ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .results import Results
from .store import Bounds, Entry, Goal, Requirement


@dataclass(frozen=True)
class Score:
    """How well a config did. `means` are the objectives'. `losses` are the same, turned so that lower is better."""

    means: tuple[float, ...]
    losses: tuple[float, ...]
    #: By how much each requirement is missed. It is met at 0 or below, and missed without end if there is no value.
    shortfalls: tuple[float, ...]

    @property
    def feasible(self) -> bool:
        return all(shortfall <= 0 for shortfall in self.shortfalls)

    def order(self) -> tuple[float, ...]:
        """Returns a key that sorts the feasible first, by their losses, and then the others, by how close they come."""
        return sum(max(shortfall, 0) for shortfall in self.shortfalls), *self.losses


@dataclass(frozen=True)
class Standing:
    """A config's status and score.

    Only a config that is `done` has a score. It is `unscored` if a seed ended with no finite objective.
    """

    entry: Entry
    status: str
    score: Score | None = None


def judge(goal: Goal, seeds: Sequence[Mapping[str, float]]) -> Score | None:
    """Scores a config from each seed's metrics. One seed with no finite objective leaves it with no score."""
    means = tuple(_mean([metrics.get(o.metric, math.nan) for metrics in seeds]) for o in goal.objectives)
    if any(map(math.isnan, means)):
        return None
    losses = tuple(-mean if o.maximize else mean for o, mean in zip(goal.objectives, means, strict=True))
    return Score(means, losses, tuple(_shortfall(r, [m.get(r.metric, math.nan) for m in seeds]) for r in goal.require))


def _mean(values: Sequence[float]) -> float:
    """Returns the mean. Equal values give exactly that value, so that seeds which all sit on a bound meet it."""
    if not values or not all(map(math.isfinite, values)):
        return math.nan
    return min(max(math.fsum(value / len(values) for value in values), min(values)), max(values))


def reach(bounds: Bounds | Requirement) -> tuple[float, float]:
    """Returns the bounds, widened to allow for float32 rounding, so that an accuracy of 90/100 meets `min: 0.9`."""
    low, high = -math.inf if bounds.min is None else bounds.min, math.inf if bounds.max is None else bounds.max
    with np.errstate(over="ignore"):
        return min(low, float(np.float32(low))), max(high, float(np.float32(high)))


def _shortfall(requirement: Requirement, values: Sequence[float]) -> float:
    if math.isnan(mean := _mean(values)):
        return math.inf
    low, high = (mean, mean) if requirement.over == "mean" else (min(values), max(values))
    least, most = reach(requirement)
    return max(least - low if least > -math.inf else least, high - most if most < math.inf else -most)


def standing(results: Results, entry: Entry, goal: Goal) -> Standing:
    statuses = set(map(results.status, entry.run_ids))
    for status in ("pending", "diverged", "failed", "pruned"):
        if status in statuses:
            return Standing(entry, status)
    score = judge(goal, [results.records[run_id].metrics for run_id in entry.run_ids])
    return Standing(entry, "done" if score else "unscored", score)


def ranked(scores: Sequence[Score | None]) -> list[int]:
    """Returns the indices of those with a score, best first. Of equals, the earlier comes first."""
    return [i for _, i in sorted((score.order(), i) for i, score in enumerate(scores) if score)]


def front(scores: Sequence[Score | None]) -> list[int]:
    """Returns the Pareto front of the feasible ones, sorted by the first objective."""
    feasible = [(i, score.losses) for i in ranked(scores) if (score := scores[i]) and score.feasible]
    if not feasible:
        return []
    # Equal points stand or fall together. Among distinct points in order, only an earlier one can beat a later.
    points, point_of = np.unique([losses for _, losses in feasible], axis=0, return_inverse=True)
    unbeaten = _unbeaten(points[:, 1:])[point_of.ravel()]
    return [i for (i, _), stands in zip(feasible, unbeaten.tolist(), strict=True) if stands]


def _unbeaten(points: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Returns the rows for which no earlier one is as low in every column."""
    if points.shape[1] == 1:
        return points[:, 0] < np.minimum.accumulate(np.append(np.inf, points[:-1]))
    unbeaten, left = np.zeros(len(points), bool), np.arange(len(points))
    while len(left):
        unbeaten[left[0]] = True
        left = left[(points[left] < points[left[0]]).any(1)]
    return unbeaten


def finalists(scores: Sequence[Score | None], top: int) -> list[int]:
    """Returns the best feasible ones.

    With several objectives, they are spread evenly along the front, from end to end.
    """
    if _several_objectives(scores):
        best = front(scores)
        return best if len(best) <= top else [best[round(i * (len(best) - 1) / max(top - 1, 1))] for i in range(top)]
    return [i for i in ranked(scores) if (score := scores[i]) and score.feasible][:top]


@dataclass(frozen=True)
class Contest:
    """The configs of one search, in the order of their proposals, and their confirmations by config id."""

    searched: list[Standing]
    confirmed: dict[str, Standing]

    def scores(self) -> list[Score | None]:
        return [s.score for s in self.searched]

    def is_confirmed(self) -> bool:
        return bool(self.confirmed) and all(s.status != "pending" for s in self.confirmed.values())

    def is_pending(self) -> bool:
        return any(s.status == "pending" for s in (*self.searched, *self.confirmed.values()))

    def eligible(self) -> list[Standing]:
        """Returns those that can win, each with the score that counts: on fresh seeds, once all of those are in."""
        by_rank = [self.searched[i] for i in ranked(self.scores())]
        feasible = [s for s in by_rank if s.score and s.score.feasible]
        if not self.is_confirmed():
            return feasible
        again = [self.confirmed[s.entry.config_id] for s in feasible if s.entry.config_id in self.confirmed]
        return [s for s in again if s.score and s.score.feasible]

    def why_none(self) -> str:
        """Returns why it has no winner."""
        if any(s.status == "failed" for s in self.confirmed.values()):
            return "Runs on the fresh seeds failed. The next launch tries them again."
        if self.is_confirmed():
            return "No confirmed config held up on fresh seeds. Raise confirm.top to try the next ones."
        if any(self.scores()):
            return "No config meets the requirements."
        return (
            "No config has a score on every seed: each has a seed that diverged, failed, "
            "reported no objective or is pending."
        )


def contests_of(results: Results, goal: Goal) -> list[Contest]:
    """Returns a contest for each study of a search, in their order, or for each variant of a grid."""
    search = results.manifest.search
    contests = {(study.variant, study.point): Contest([], {}) for study in (search.studies if search else ())}
    for entry in results.manifest.entries:
        contest = contests.setdefault((entry.variant, entry.point), Contest([], {}))
        if entry.phase == "confirm":
            contest.confirmed[entry.config_id] = standing(results, entry, goal)
        else:
            contest.searched.append(standing(results, entry, goal))
    return list(contests.values())


def winners(eligible: Sequence[Standing]) -> list[Standing]:
    """Returns the best, or with several objectives their front."""
    scores = [standing.score for standing in eligible]
    return [eligible[i] for i in (front(scores) if _several_objectives(scores) else finalists(scores, 1))]


def overall_winners(contests: Sequence[Contest]) -> list[Standing]:
    """Returns the `winners` over all of these. Scores on fresh seeds and on the search's own are never compared."""
    eligible = [standing for contest in contests for standing in contest.eligible()]
    return winners([standing for standing in eligible if standing.entry.phase == "confirm"] or eligible)


def _several_objectives(scores: Sequence[Score | None]) -> bool:
    return any(score and len(score.losses) > 1 for score in scores)
