"""The search of one variant: which configs it has, how each stands, and what to train next.

All of that follows from its log and the stored results, so a launch that resumes is like any other.
"""

import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..analysis.ranking import Score, finalists, judge
from ..analysis.store import Decisions, Entry, Goal, Promotion, Proposal, Pruning, Record, StudyState
from ..search_spaces import InputError
from ..search_spaces.expansion import Point
from ..search_spaces.identity import run_id
from ..search_spaces.regions import LISTED, Position, Region
from ..search_spaces.search import Search
from ..search_spaces.sweep import Sweep
from ..trainables.events import Evaluation
from ..trainables.limits import Limits, Watch
from ..trainables.registry import Trainable
from .halving import survivors
from .importances import importances
from .ledger import Ledger
from .planning import Pause, Run, limits_of, make_entry
from .sampling import Observation, Sampler


@dataclass
class Candidate:
    point: Point
    position: Position
    run_ids: tuple[str, ...]
    #: None if it was found in the storage.
    trial: int | None
    #: The epochs of the rungs that it has been sent to. It trains to the last, or to its end if there is none.
    rungs: list[int]
    #: "open" while it has runs to train, "paused" at its last rung, and "ended" with a result for every seed.
    state: str = "open"
    #: Its score where it stands. A config that is bad there has none.
    score: Score | None = None


class Study:
    def __init__(
        self,
        sweep: Sweep[Trainable],
        search: Search,
        region: Region,
        goal: Goal,
        ledger: Ledger,
        stored: dict[str, str],
    ) -> None:
        """`stored` is the JSON of each config that the storage has a record of."""
        self.sweep, self.search, self.region, self.goal, self.ledger = sweep, search, region, goal, ledger
        self.stored, self.log, self.sampler = stored, search.key(region), Sampler(search, region)
        self.candidates: dict[str, Candidate] = {}
        self.proposed = 0
        #: Why the trainable refused a config of the space, if it has.
        self.refusal: str | None = None
        self._spares = region.shuffled(search.seed)
        self._spare: tuple[Position, Point] | None = None
        self._rung_scores: dict[tuple[str, int], Score | None] = {}

        decisions = ledger.storage.decisions(self.log)
        for proposal in (proposal for made in decisions for proposal in made.proposals):
            # The log holds more where `trials` has been lowered, or where two launches ran at once.
            if proposal.stored or self.proposed < search.trials:
                self._add(proposal.position, proposal.stored)
        for promotion in (promotion for made in decisions for promotion in made.promotions):
            self._promote(promotion)
        #: The configs taken from the storage, which the log learns of with the next proposal.
        self.unlogged = self._adopt() if self.can_propose() and not (search.repeatable and decisions) else []
        self._look_up(list(self.candidates.values()), sweep.seeds + search.confirm_seeds)
        for rung in {rung for candidate in self.candidates.values() for rung in candidate.rungs}:
            ledger.look_up_paused(self.log, rung, [name for c in self.candidates.values() for name in c.run_ids])
        self.review(everything=True)

    # How things stand

    def review(self, everything: bool = False) -> None:
        """Takes in the results that have come since the last call."""
        for candidate in self.candidates.values():
            if everything or candidate.state != "ended":
                candidate.state, candidate.score = self._judge(candidate)

    def can_propose(self) -> bool:
        return self.proposed < self.search.trials and self._next_spare() is not None

    def is_decided(self) -> bool:
        return not (self.can_propose() or self._in_state("open") or self._due_promotions())

    def finalists(self) -> list[Candidate]:
        ended = self._in_state("ended") if self.search.confirm_top and self.is_decided() else []
        return [ended[i] for i in finalists([candidate.score for candidate in ended], self.search.confirm_top)]

    def unsettled(self) -> set[str]:
        """The runs that it names and may still train."""
        undecided = self._in_state("open") + ([] if self.is_decided() else self._in_state("paused"))
        names = [name for candidate in undecided for name in candidate.run_ids]
        names += [run_id(c.point.config_id, seed) for c in self.finalists() for seed in self.search.confirm_seeds]
        return {name for name in names if not self.ledger.result(name) and name not in self.ledger.errors}

    def pruned(self) -> list[str]:
        paused = self._in_state("paused") if self.is_decided() else []
        return [name for c in paused for name in c.run_ids if not self.ledger.result(name)]

    def entries(self) -> Iterator[Entry]:
        decided = self.is_decided()
        for c in self.candidates.values():
            mean = c.score.means[0] if c.score else None
            left = Pruning(epoch=c.rungs[-1], score=mean) if decided and c.state == "paused" else None
            entry = make_entry(c.point, self.sweep.seeds, "search")
            yield entry.model_copy(update={"trial": c.trial, "pruning": left})
        for c in self.finalists():
            yield make_entry(c.point, self.search.confirm_seeds, "confirm").model_copy(update={"trial": c.trial})

    def summary(self, with_importances: bool) -> StudyState:
        return StudyState(
            variant=self.region.variant,
            log=self.log,
            decided=self.is_decided(),
            exhausted=self.proposed < self.search.trials and not self.can_propose(),
            importances=importances(self.search, self.region, self._observations()) if with_importances else {},
        )

    # What to train next

    def next_runs(self, batch: int) -> list[Run]:
        """Runs to train now, for about `batch` configs. Each decision is logged before any run acts on it.

        Survivors wait until they fill a batch, or there is nothing to propose, so that their packs are full too.
        """
        while not (runs := self._idle_runs()):
            if self.search.repeatable and self._in_state("open"):
                break
            due = self._due_promotions()
            if due and (len(due) >= batch or not self.can_propose()):
                self.ledger.save()  # the results that the decision rests on
                self.ledger.storage.add_decisions(self.log, Decisions(promotions=tuple(due)))
                for promotion in due:
                    self._promote(promotion)
            elif self.can_propose():
                self._propose(min(batch, self.search.trials - self.proposed))
            else:
                break
            self.review()
        return runs

    def log_adoptions(self) -> None:
        if self.unlogged:
            self.ledger.storage.add_decisions(self.log, Decisions(proposals=tuple(self.unlogged)))
            self.unlogged = []

    def _idle_runs(self) -> list[Run]:
        wanted = [(c, seed, c.rungs) for c in self._in_state("open") for seed in self.sweep.seeds]
        wanted += [(c, seed, []) for c in self.finalists() for seed in self.search.confirm_seeds]
        runs = []
        for candidate, seed, rungs in wanted:
            name = run_id(candidate.point.config_id, seed)
            if name not in self.ledger.claimed and not self._has_arrived(name, rungs):
                runs.append(self._run(candidate.point, seed, name, rungs))
        return runs

    def _run(self, point: Point, seed: int, name: str, rungs: list[int]) -> Run:
        run, epochs = self.ledger.run(point, seed), point.params.get("epochs")
        if name in self.ledger.outdated or not rungs:
            return run
        earlier = None if self.sweep.trainable.packable or len(rungs) < 2 else self._paused(name, rungs[-2])
        if earlier:  # a function has no checkpoint to carry these
            run = replace(run, history=tuple(_evaluations(earlier)), seconds=earlier.seconds)
        return run if type(epochs) is int and epochs <= rungs[-1] else replace(run, pause=Pause(self.log, rungs[-1]))

    # Proposals

    def _propose(self, count: int) -> None:
        made: list[Candidate] = []

        def take(position: Position | None) -> bool:
            if position is None and (spare := self._next_spare()):
                position = spare[0]
            candidate = None if position is None else self._add(position, stored=False)
            made.extend(filter(None, [candidate]))
            return candidate is not None

        self.sampler.propose(self._observations(), count, take)
        proposals = tuple(Proposal(config_id=c.point.config_id, position=c.position) for c in made)
        self.ledger.storage.add_decisions(self.log, Decisions(proposals=proposals))
        self._look_up(made, self.sweep.seeds + self.search.confirm_seeds)

    def _add(self, position: Position, stored: bool) -> Candidate | None:
        if (point := self._unseen(position)) is None:
            return None
        self.proposed += not stored
        run_ids = tuple(run_id(point.config_id, seed) for seed in self.sweep.seeds)
        rungs = [self.search.pruner.min_epochs] if self.search.pruner and not stored else []
        self.candidates[point.config_id] = Candidate(point, position, run_ids, None if stored else self.proposed, rungs)
        return self.candidates[point.config_id]

    def _unseen(self, position: Position) -> Point | None:
        try:
            point = self.region.point(position)
        except InputError as error:
            self.refusal = self.refusal or str(error)
            return None
        return None if point.config_id in self.candidates else point

    def _next_spare(self) -> tuple[Position, Point] | None:
        """The first unseen config in a fixed order. With none, the space has run out."""
        if self._spare is None or self._spare[1].config_id in self.candidates:
            positions = itertools.islice(self._spares, LISTED + len(self.candidates))
            self._spare = next(((position, p) for position in positions if (p := self._unseen(position))), None)
            if self._spare is None:
                self._spares = iter(())
        return self._spare

    def _adopt(self) -> list[Proposal]:
        """Stored configs of the space join the search if they have every seed. They use up no trial."""
        others = sorted(self.stored.keys() - self.candidates.keys())
        located = {config: self.region.locate(config, json.loads(self.stored[config])) for config in others}
        fitting = {config: position for config, position in located.items() if position is not None}
        self.ledger.look_up([run_id(config, seed) for config in fitting for seed in self.sweep.seeds])
        return [
            Proposal(config_id=config, position=position, stored=True)
            for config, position in fitting.items()
            if all(run_id(config, seed) in self.ledger.records for seed in self.sweep.seeds)
            and self._add(position, stored=True)
        ]

    def _look_up(self, candidates: Sequence[Candidate], seeds: Sequence[int]) -> None:
        stored = [c.point.config_id for c in candidates if c.point.config_id in self.stored]
        self.ledger.look_up([run_id(config, seed) for config in stored for seed in seeds])

    def _observations(self) -> list[Observation]:
        observations = []
        for c in self.candidates.values():
            if c.state != "open":
                observations.append(
                    Observation(c.position, c.score, rung=c.rungs[-1] if c.state == "paused" else math.inf)
                )
            elif len(c.rungs) > 1:
                observations.append(Observation(c.position, self._score_at(c, c.rungs[-2]), rung=c.rungs[-1]))
            else:
                observations.append(Observation(c.position, None, running=True))
        return observations

    # Rungs

    def _promote(self, promotion: Promotion) -> None:
        candidate = self.candidates.get(promotion.config_id)
        if candidate and self.search.pruner and candidate.rungs[-1:] == [promotion.epoch]:
            candidate.rungs.append(promotion.epoch * self.search.pruner.factor)

    def _due_promotions(self) -> list[Promotion]:
        due: list[Promotion] = []
        closed = not self.can_propose()
        for rung in sorted({rung for candidate in self.candidates.values() for rung in candidate.rungs}):
            last = [c for c in self.candidates.values() if c.rungs[-1:] == [rung]]
            closed = closed and not due and all(c.state != "open" for c in last)
            # One that ended well on its way to the rung needs no place in the next.
            waiting = [c for c in last if c.state == "paused" or (c.state == "ended" and not c.score)]
            passed = [c for c in self.candidates.values() if rung in c.rungs[:-1]]
            scores = [*(self._score_at(c, rung) for c in passed), *(c.score for c in waiting)]
            chosen = survivors(
                scores, range(len(passed)), self.search.pruner.factor if self.search.pruner else 1, closed
            )
            due += [Promotion(config_id=waiting[i - len(passed)].point.config_id, epoch=rung) for i in chosen]
        return due

    def _judge(self, candidate: Candidate) -> tuple[str, Score | None]:
        if not all(self._has_arrived(name, candidate.rungs) for name in candidate.run_ids):
            return "open", None
        results = [self.ledger.result(name) for name in candidate.run_ids]
        failed = [
            name for name, r in zip(candidate.run_ids, results, strict=True) if not r and name in self.ledger.errors
        ]
        if results.count(None) > len(failed):
            return "paused", None if failed else self._score_at(candidate, candidate.rungs[-1])
        good = [record.metrics for record in results if record and record.status == "done"]
        return "ended", judge(self.goal, good) if len(good) == len(results) else None

    def _score_at(self, candidate: Candidate, rung: int) -> Score | None:
        """A seed that has a result already counts as it stood at the rung, or not at all if it had no score by then."""
        key = candidate.point.config_id, rung
        if key not in self._rung_scores:
            seeds, bad = [], False
            for name in candidate.run_ids:
                if paused := self._paused(name, rung):
                    seeds.append(paused.metrics)
                    bad |= paused.status == "diverged"
                elif record := self.ledger.result(name):
                    bad |= record.status == "diverged"
                    with suppress(LookupError):
                        seeds.append(self._metrics_at(record, rung))
            self._rung_scores[key] = None if bad else judge(self.goal, seeds)
        return self._rung_scores[key]

    def _metrics_at(self, record: Record, rung: int) -> dict[str, float]:
        needed = set(self.search.metrics())
        watch = Watch(self._limits, (e for e in _evaluations(record) if e.epoch <= rung and needed <= e.metrics.keys()))
        return dict(record.history)[watch.epoch(diverged=False)]

    @functools.cached_property
    def _limits(self) -> Limits:
        return limits_of(self.sweep)

    def _has_arrived(self, name: str, rungs: list[int]) -> bool:
        at_rung = bool(rungs) and name not in self.ledger.outdated and self._paused(name, rungs[-1]) is not None
        return at_rung or self.ledger.result(name) is not None or name in self.ledger.errors

    def _paused(self, name: str, rung: int) -> Record | None:
        return self.ledger.paused.get((self.log, rung, name))

    def _in_state(self, state: str) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if candidate.state == state]


def _evaluations(record: Record) -> Iterator[Evaluation]:
    return itertools.starmap(Evaluation, record.history)
