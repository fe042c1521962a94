"""The calls of one `score` on one sweep's done runs. They start once that sweep has trained.

A score is treated as a sweep of a function, with one run for each done record. It therefore gets forks, timeouts,
retries and records without code of its own.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...analysis.store import SCORE, Failure, Record, score_id
from ...analysis.text import count
from ...search_spaces.expansion import Point
from ...search_spaces.schema import Schema
from ...trainables.scorer import Scorer
from ..plan.devices import Needs
from ..plan.jobs import PlannedRun
from ..plan.packing import make_packs
from .progress import Progress
from .work import Work


class ScoreWork(Work):
    """Its run ids are those of `score_id`."""

    is_scoring = True

    def __init__(self, training: Work, scorer: Scorer) -> None:
        sweep = replace(
            training.sweep,
            name=f"{training.sweep.name} (score {scorer.name})",
            trainable=scorer,
            schema=Schema(SCORE + scorer.name, scorer.version),
            version=scorer.version,
            rules={},
            search=None,
            running=replace(training.sweep.running, keep="none"),
        )
        super().__init__(sweep, training.manifest, training.ledger)
        self.training, self.scorer = training, scorer
        #: The calls that have no stored result, and how many other runs have no weights to score.
        self.missing: dict[str, PlannedRun] = {}
        self.weightless = 0
        #: Those of them that it has claimed, and has yet to hand out. It is None until training has ended.
        self.own: list[PlannedRun] | None = None

    def _look(self) -> None:
        """Finds what is missing for the runs that are done by now."""
        found = ((point, self.ledger.result(point.run_id(seed))) for point, seed in self.training.runs())
        done: dict[str, tuple[Point, Record]] = {
            score_id(self.scorer.version, record): (point, record)
            for point, record in found
            if record and record.status == "done"
        }
        self.ledger.look_up(done)
        due = {name: run for name, run in done.items() if not self.ledger.result(name)}
        outputs = self.ledger.storage.outputs([record for _, record in due.values()]) if due else {}
        self.missing = {
            name: replace(self.ledger.planned(name, point, record.seed), scored=record.without_history())
            for name, (point, record) in due.items()
            if record.run_id in outputs
        }
        self.weightless = len(due) - len(self.missing)

    def _claim_when_due(self) -> None:
        if self.own is None and not self.is_held() and self.training.has_ended():
            self._look()
            self.own = [run for name, run in self.missing.items() if name not in self.ledger.claimed]
            self.own = [run for run in self.own if run.run_id not in self.ledger.failed]
            self.ledger.claim(self.sweep, self.own)

    def is_held(self) -> bool:
        return self.ledger.storage.outages.is_away

    def summary(self) -> str:
        self._look()
        stored = f"{count(len(self.missing), 'stored run')} to score"
        if self.training.has_ended():
            return stored
        return (
            f"{stored}, and the others once they have trained" if self.missing else "runs will be scored after training"
        )

    def describe(self, needs: Needs, slots: int) -> Iterator[str]:
        yield ""
        yield from self.remarks()

    def packs(self, needs: Needs, slots: int, free: int) -> list[list[PlannedRun]]:
        self._claim_when_due()
        if not (runs := self.own):
            return []
        self.own = []
        return make_packs(self.sweep, runs, needs, slots)

    def unsettled(self) -> set[str]:
        return self.ledger.claimed.keys() & self.missing

    def has_ended(self) -> bool:
        self._claim_when_due()
        return self.training.error is not None or (self.own is not None and not self.unsettled())

    def progress(self) -> Progress:
        if self.own is None:
            return Progress(0, 1, "after training")
        ended = len(self.missing) - len(self.unsettled())
        return Progress(ended, len(self.missing), f"{ended:,} of {len(self.missing):,} runs")

    def name_of(self, run: PlannedRun) -> str:
        return f"the score {self.scorer.name} of {self.training.name_of(run)}"

    def failures(self) -> list[Failure]:
        """They name the runs that were scored, and not the calls."""
        scored = {name: run.scored.run_id for name, run in self.missing.items() if run.scored}
        return [
            own.model_copy(
                update={"runs": {scored[n]: node for n, node in own.runs.items()}, "score": self.scorer.name}
            )
            for own in self.ledger.failures(scored.keys())
        ]

    def scored(self) -> set[str]:
        return {run.scored.run_id for name, run in self.missing.items() if run.scored and name in self.ledger.trained}

    def remarks(self) -> list[str]:
        if not self.weightless:
            return []
        runs = count(self.weightless, "done run")
        if self.training.sweep.trainable.packable:
            return [f"{runs} kept no weights and can't be scored. To retrain the sweep, use `keep: all` and --rerun."]
        return [f"{runs} saved no checkpoint and no file in the working folder, so there is nothing to score"]

    def store(self, closing: bool = False) -> None:
        """Its results belong to the manifest of the sweep that it scores."""
