"""Where a search's configs stand on their way through the rungs, and which are due to go on."""

from collections.abc import Mapping, Sequence

from ...analysis.ranking import Score, judge
from ...analysis.store import Goal, Promotion, Record
from ...search_spaces.search.spec import Search
from ...trainables.events import Evaluation
from ...trainables.limits import Limits, Watch
from ..driver.ledger import Ledger, SearchLog
from .candidates import Candidate, Candidates, State
from .halving import survivors


class Rungs:
    """The rungs of one study. With no pruner there are none, and a config's only stop is its end."""

    def __init__(self, search: Search, goal: Goal, limits: Limits, log: SearchLog, ledger: Ledger) -> None:
        self.search, self.goal, self.limits, self.log, self.ledger = search, goal, limits, log, ledger
        self._scores: dict[tuple[str, int], Score | None] = {}

    def has_arrived(self, name: str, rungs: Sequence[int]) -> bool:
        """Whether a run is at the last of these rungs, or can go no further."""
        at_rung = bool(rungs) and not self.ledger.is_outdated(name) and (rungs[-1], name) in self.log.paused
        return at_rung or self.ledger.result(name) is not None or name in self.ledger.failed

    def standing(self, candidate: Candidate) -> tuple[State, Score | None]:
        """Returns a config's `state` and `score`."""
        if not all(self.has_arrived(name, candidate.rungs) for name in candidate.run_ids):
            return "open", None
        results = {name: self.ledger.result(name) for name in candidate.run_ids}
        failed = [name in self.ledger.failed for name, record in results.items() if record is None]
        if not all(failed):
            return "paused", None if any(failed) else self.score_at(candidate, candidate.rungs[-1])
        good = [record.metrics for record in results.values() if record and record.status == "done"]
        return "ended", judge(self.goal, good) if len(good) == len(results) else None

    def score_at(self, candidate: Candidate, rung: int) -> Score | None:
        """Scores a config at a rung. A seed that has ended counts as it stood there, if it had a score by then."""
        key = candidate.point.config_id, rung
        if key not in self._scores:
            seeds: list[Mapping[str, float]] = []
            bad = False
            for name in candidate.run_ids:
                paused = self.log.paused.get((rung, name))
                if record := paused or self.ledger.result(name):
                    seeds += [record.metrics] if paused else self._metrics_at(record, rung)
                    bad |= record.status == "diverged"
            self._scores[key] = None if bad else judge(self.goal, seeds)
        return self._scores[key]

    def due(self, candidates: Candidates) -> list[list[Promotion]]:
        """Returns the promotions of each rung that has any to make, from the lowest."""
        if (pruner := self.search.pruner) is None:
            return []
        due: list[list[Promotion]] = []
        closed = not candidates.can_grow()
        for rung in sorted({rung for candidate in candidates for rung in candidate.rungs}):
            last = [c for c in candidates if c.rungs[-1:] == [rung]]
            closed = closed and not due and all(c.state != "open" for c in last)
            # One that ended well on its way to the rung needs no place in the next.
            waiting = [c for c in last if c.state == "paused" or (c.state == "ended" and not c.score)]
            passed = [c for c in candidates if rung in c.rungs[:-1]]
            # A survivor that has turned out bad gives its place back.
            holding = [i for i, c in enumerate(passed) if c.state == "open" or c.score]
            scores = [self.score_at(c, rung) if c.state == "open" or c.score else None for c in passed]
            if chosen := survivors([*scores, *(c.score for c in waiting)], holding, pruner.factor, closed):
                due.append([Promotion(config_id=waiting[i - len(passed)].point.config_id, epoch=rung) for i in chosen])
        return due

    def _metrics_at(self, record: Record, rung: int) -> list[Mapping[str, float]]:
        needed = set(self.search.metrics())
        evaluations = (Evaluation(epoch, dict(metrics)) for epoch, metrics in record.history)
        watch = Watch(self.limits, (e for e in evaluations if e.epoch <= rung and needed <= e.metrics.keys()))
        return [record.history.at(watch.epoch(diverged=False))] if watch.history else []
