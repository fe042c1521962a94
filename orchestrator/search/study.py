"""The search of one variant at one point of the grid: what to train next, and how it stands.

Both follow from its log and the stored results, so a launch that resumes is like any other.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace

from ...analysis.ranking import finalists
from ...analysis.store import Decisions, Entry, Goal, Pruning, StudyState
from ...search_spaces.expansion import Point
from ...search_spaces.keys import VARIANT
from ...search_spaces.search.regions import Position, Region
from ...search_spaces.search.spec import Search
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from ..driver.ledger import Ledger
from ..plan.jobs import PlannedRun, limits_of
from ..plan.manifests import make_entry, stored_config
from .candidates import Candidate, Candidates
from .rungs import Rungs
from .sampling import Observation, Sampler

LEAST_SURVIVORS = 8


class Study:
    def __init__(
        self,
        sweep: Sweep[Trainable],
        search: Search,
        region: Region,
        ledger: Ledger,
        stored: Mapping[str, str],
        coming: Set[str],
    ) -> None:
        """Replays the log. `stored` has the JSON of each config with a record, or with runs that are `coming`."""
        self.sweep, self.search, self.region, self.ledger, self.stored = sweep, search, region, ledger, stored
        #: Its place among its variant's points of the grid.
        self.point = [other for other in search.regions if other.variant == region.variant].index(region)
        objectives = [{"metric": metric, "maximize": maximize} for metric, maximize in search.objectives.items()]
        self.goal = Goal.model_validate({"objectives": objectives, "require": list(search.require.values())})
        *earlier, new = search.keys(region)
        self.log = next((log for log in map(ledger.search_log, earlier) if log.decisions), ledger.search_log(new))
        self.sampler = Sampler(search, region)
        self.rungs = Rungs(search, self.goal, limits_of(sweep), self.log, ledger)
        decisions = self.log.decisions
        self.candidates = Candidates(search, region, sweep.seeds)
        self.candidates.replay(decisions)
        # A search that has ended stays as it is, and so does the order of a repeatable one that has begun.
        adopts = self.candidates.can_grow() and not (search.repeatable and decisions)
        self.unlogged = self.candidates.adopt(stored, coming, ledger) if adopts else []
        self._look_up(self.candidates)
        for rung in {rung for candidate in self.candidates for rung in candidate.rungs}:
            self.log.look_up(rung, [name for c in self.candidates for name in c.run_ids])
        self.review()

    def review(self, everything: bool = False) -> None:
        """Takes in the results and the decisions made since the last call."""
        self._look_up(self.candidates.replay(self.log.decisions))
        for candidate in self.candidates:
            if everything or candidate.state != "ended":
                candidate.state, candidate.score = self.rungs.standing(candidate)

    def next_runs(self, batch: int) -> list[PlannedRun]:
        """Returns runs to train now, for about `batch` configs. Each decision is logged before a run acts on it.

        While there are configs to propose, a rung's survivors wait until they fill a batch. That keeps their packs full
        too, and picks them from more configs.
        """
        candidates = self.candidates
        self.review()
        while not (runs := self._idle_runs()) and not (self.search.repeatable and candidates.in_state("open")):
            least = max(batch, LEAST_SURVIVORS) if candidates.can_grow() else 1
            if due := next((due for due in self.rungs.due(candidates) if len(due) >= least), None):
                self.ledger.save()  # the results that the decision rests on
                self.log.decide(Decisions(promotions=tuple(due)))
            elif candidates.can_grow():
                self._propose(min(batch, self.search.trials - candidates.proposed))
            else:
                break
            self.review()
        return runs

    def log_proposals(self) -> None:
        if self.unlogged:
            self.log.decide(Decisions(proposals=tuple(c.proposal() for c in self.unlogged)))
            self.unlogged = []

    def is_decided(self) -> bool:
        return not (self.candidates.can_grow() or self.candidates.in_state("open") or self.rungs.due(self.candidates))

    def unsettled(self) -> set[str]:
        """Returns the runs that it names and may still train."""
        undecided = self.candidates.in_state("open") + ([] if self.is_decided() else self.candidates.in_state("paused"))
        names = {name for candidate in undecided for name in candidate.run_ids} | self.confirmations(self._finalists())
        return {name for name in names if not self.ledger.result(name) and name not in self.ledger.failed}

    def confirmations(self, candidates: Iterable[Candidate] | None = None) -> set[str]:
        """Returns the runs that would confirm these configs, or else any of its own."""
        configs = self.candidates if candidates is None else candidates
        return {c.point.run_id(seed) for c in configs for seed in self.search.confirm_seeds}

    def pruned(self) -> list[str]:
        paused = self.candidates.in_state("paused") if self.is_decided() else []
        return [name for c in paused for name in c.run_ids if not self.ledger.result(name)]

    def entries(self) -> Iterator[Entry]:
        decided = self.is_decided()
        for c in self.candidates:
            mean = c.score.means[0] if c.score else None
            left = Pruning(epoch=c.rungs[-1], score=mean) if decided and c.state == "paused" else None
            yield self._entry(c, "search", self.sweep.seeds, left)
        yield from (self._entry(c, "confirm", self.search.confirm_seeds, None) for c in self._finalists())

    def summary(self, with_importances: bool) -> StudyState:
        config, axes = stored_config(self.region.example), self.sweep.axes_at(self.region.example)
        return StudyState(
            variant=self.region.variant,
            point=self.point,
            fixed={axis: config[axis] for axis in axes if axis != VARIANT},
            log=self.log.key,
            decided=self.is_decided(),
            exhausted=self.candidates.proposed < self.search.trials and not self.candidates.can_grow(),
            importances=self.sampler.importances(self._observations()) if with_importances else {},
        )

    def _entry(self, candidate: Candidate, phase: str, seeds: tuple[int, ...], pruning: Pruning | None) -> Entry:
        off = tuple(name for name in self.search.parameters if name not in candidate.position)
        entry = make_entry(candidate.point, seeds, phase)
        changes = {"trial": candidate.trial, "pruning": pruning, "unsearched": (*entry.unsearched, *off)}
        return entry.model_copy(update=changes | {"point": self.point})

    def _finalists(self) -> list[Candidate]:
        ended = self.candidates.in_state("ended") if self.search.confirm_top and self.is_decided() else []
        return [ended[i] for i in finalists([candidate.score for candidate in ended], self.search.confirm_top)]

    def _idle_runs(self) -> list[PlannedRun]:
        wanted = [(c, seed, c.rungs) for c in self.candidates.in_state("open") for seed in self.sweep.seeds]
        wanted += [(c, seed, []) for c in self._finalists() for seed in self.search.confirm_seeds]
        runs = []
        for candidate, seed, rungs in wanted:
            name = candidate.point.run_id(seed)
            if name not in self.ledger.claimed and not self.rungs.has_arrived(name, rungs):
                runs.append(self._run(candidate.point, seed, name, rungs))
        return runs

    def _run(self, point: Point, seed: int, name: str, rungs: list[int]) -> PlannedRun:
        run, epochs = self.ledger.planned(name, point, seed), point.params.get("epochs")
        if self.ledger.is_outdated(name) or not rungs:
            return run
        starts_over = len(rungs) > 1 and not self.sweep.trainable.packable
        earlier = self.log.paused.get((rungs[-2], name)) if starts_over else None
        pause_at = None if type(epochs) is int and epochs <= rungs[-1] else rungs[-1]
        return replace(run, log=self.log.key, pause_at=pause_at, earlier=earlier)

    def _propose(self, count: int) -> None:
        def take(position: Position | None) -> bool:
            position = self.candidates.spare() if position is None else position
            candidate = None if position is None else self.candidates.add(position)
            if candidate:
                self.unlogged.append(candidate)
            return candidate is not None

        self.sampler.propose(self._observations(), len(self.candidates), count, take)
        self._look_up(self.unlogged)
        self.log_proposals()

    def _look_up(self, candidates: Iterable[Candidate]) -> None:
        stored = [c.point for c in candidates if c.point.config_id in self.stored]
        self.ledger.look_up([p.run_id(seed) for p in stored for seed in self.sweep.seeds + self.search.confirm_seeds])

    def _observations(self) -> Iterator[Observation]:
        for c in self.candidates:
            if c.state != "open":
                yield Observation(c.position, c.score, rung=c.rungs[-1] if c.state == "paused" else math.inf)
            elif len(c.rungs) > 1:
                # It is ahead of all that its last rung left behind, and behind all that have reached the next.
                yield Observation(c.position, self.rungs.score_at(c, c.rungs[-2]), rung=c.rungs[-2] + 0.5)
            else:
                yield Observation(c.position, None, running=True)
