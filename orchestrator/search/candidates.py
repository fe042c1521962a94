"""The configs of one study: those in its log, those in the storage, and new ones. None comes twice."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal

from ...analysis.ranking import Score
from ...analysis.store import Decisions, Promotion, Proposal
from ...search_spaces import InputError
from ...search_spaces.expansion import Point
from ...search_spaces.search.regions import LISTED, Position, Region
from ...search_spaces.search.spec import Search
from ..driver.ledger import Ledger

#: A config is open while it has runs to train, paused at its last rung, and ended with a result for every seed.
State = Literal["open", "paused", "ended"]


@dataclass
class Candidate:
    point: Point
    position: Position
    run_ids: tuple[str, ...]
    #: None if it was found in the storage.
    trial: int | None
    #: The epochs of the rungs that it has been sent to. It trains to the last, or to its end if there is none.
    rungs: list[int]
    state: State = "open"
    #: Its score where it stands. A config that is bad there has none.
    score: Score | None = None

    def is_judged(self) -> bool:
        """Whether it has reached its first rung or its end."""
        return self.state != "open" or len(self.rungs) > 1

    def proposal(self) -> Proposal:
        return Proposal(config_id=self.point.config_id, position=self.position, stored=self.trial is None)


class Candidates:
    def __init__(self, search: Search, region: Region, seeds: Sequence[int]) -> None:
        self.search, self.region, self.seeds = search, region, seeds
        self.by_config: dict[str, Candidate] = {}
        self.proposed = 0
        self._spares = region.shuffled(search.seed)
        self._spare: tuple[Position, Point] | None = None
        self._replayed = 0

    def replay(self, log: Sequence[Decisions]) -> list[Candidate]:
        """Takes in what is new in the log, and gives the configs that this adds.

        Promotions come last, by rung. In the log of an earlier release, a wrong clock may have put them too early.
        """
        added, new = [], log[self._replayed :]
        for proposal in (proposal for decisions in new for proposal in decisions.proposals):
            # The log holds more where `trials` has been lowered, or where two launches ran at once.
            if proposal.config_id not in self.by_config and (proposal.stored or self.proposed < self.search.trials):
                added.append(self.add(proposal.position, proposal.stored))
        for promotion in sorted((p for decisions in new for p in decisions.promotions), key=lambda p: p.epoch):
            self._promote(promotion)
        self._replayed = len(log)
        return [candidate for candidate in added if candidate]

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self.by_config.values())

    def __len__(self) -> int:
        return len(self.by_config)

    def in_state(self, state: State) -> list[Candidate]:
        return [candidate for candidate in self if candidate.state == state]

    def can_grow(self) -> bool:
        return self.proposed < self.search.trials and self.spare() is not None

    def add(self, position: Position, stored: bool = False) -> Candidate | None:
        """Adds the config at a position. It returns None if that is there already, or the trainable refuses it."""
        if (point := self._unseen(position)) is None:
            return None
        if not stored:
            self.proposed += 1
        run_ids = tuple(map(point.run_id, self.seeds))
        rungs = [self.search.pruner.min_epochs] if self.search.pruner and not stored else []
        self.by_config[point.config_id] = Candidate(point, position, run_ids, None if stored else self.proposed, rungs)
        return self.by_config[point.config_id]

    def _promote(self, promotion: Promotion) -> None:
        candidate = self.by_config.get(promotion.config_id)
        if candidate and self.search.pruner and candidate.rungs[-1:] == [promotion.epoch]:
            candidate.rungs.append(promotion.epoch * self.search.pruner.factor)

    def adopt(self, stored: Mapping[str, str], coming: Set[str], ledger: Ledger) -> list[Candidate]:
        """Adds the stored configs of the space that have every seed. They use up no trial."""
        others = sorted(stored.keys() - self.by_config.keys())
        located = {config: self.region.locate(config, json.loads(stored[config])) for config in others}
        fitting = {config: position for config, position in located.items() if position is not None}
        runs = {config: set(map(self.region.point(at).run_id, self.seeds)) for config, at in fitting.items()}
        ledger.look_up([name for names in runs.values() for name in names])
        whole = [position for config, position in fitting.items() if runs[config] - coming <= ledger.records.keys()]
        return [candidate for position in whole if (candidate := self.add(position, stored=True))]

    def spare(self) -> Position | None:
        """Returns the first unseen config in a fixed order. With none, the space has run out."""
        if self._spare is None or self._spare[1].config_id in self.by_config:
            positions = itertools.islice(self._spares, LISTED + len(self))
            self._spare = next(((position, p) for position in positions if (p := self._unseen(position))), None)
            if self._spare is None:
                self._spares = iter(())
        return self._spare[0] if self._spare else None

    def _unseen(self, position: Position) -> Point | None:
        try:
            point = self.region.point(position)
        except InputError:
            return None
        return None if point.config_id in self.by_config else point
