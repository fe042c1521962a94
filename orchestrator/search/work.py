"""A search's part in a launch: it keeps the devices fed from its studies, and its manifest up to date."""

import math
from collections.abc import Iterator, Sequence

from ...analysis.exports import canonical
from ...analysis.store import Manifest, Record, SearchState
from ...search_spaces.expansion import Point
from ...search_spaces.search.spec import Search
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from ..driver.ledger import Ledger
from ..driver.progress import Progress
from ..driver.work import Work
from ..plan.devices import Needs
from ..plan.jobs import PlannedRun
from ..plan.packing import make_packs, pack_limit
from . import status
from .first_results import FirstResults
from .study import Study

#: A sampler that learns gets at least this many turns on each device, even if that leaves its packs short of full.
ROUNDS = 3
#: A repeatable search can't size its batches by the machine. Its packs still depend on the machine, so on another one
#: rounding may tip a close decision.
REPEATABLE_BATCH = 8
#: Runs of a function gain nothing from sharing a trial, once that takes this long or holds this many.
TRIAL_SECONDS, TRIAL_RUNS = 2.0, 64
#: A search gives up once this many configs, and all so far, have failed with the same error.
FAILED_CONFIGS = 8


def open_studies(sweep: Sweep[Trainable], search: Search, ledger: Ledger, grids: Sequence[Manifest]) -> list[Study]:
    """Opens each region's study from its log. The runs of `grids`, earlier in the launch, count as stored."""
    stored = ledger.storage.configs(sweep.schema.name, sweep.version)
    same = [grid for grid in grids if (grid.trainable, grid.version) == (sweep.schema.name, sweep.version)]
    stored |= {entry.config_id: canonical(entry.config) for grid in same for entry in grid.entries}
    coming = {name for grid in same for name in grid.run_ids()}
    return [Study(sweep, search, region, ledger, stored, coming) for region in search.regions]


def with_studies(manifest: Manifest, studies: Sequence[Study], with_importances: bool = False) -> Manifest:
    """Returns the manifest, with the studies' entries and states as they now stand."""
    search = studies[0].search
    state = SearchState(
        parameters=search.parameters,
        goal=studies[0].goal,
        trials=search.trials,
        sampler=search.sampler,
        confirm_top=search.confirm_top,
        studies=tuple(study.summary(with_importances) for study in studies),
    )
    entries = tuple(entry for study in studies for entry in study.entries())
    return manifest.model_copy(update={"entries": entries, "search": state})


class SearchWork(Work):
    def __init__(
        self, sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger, studies: Sequence[Study], is_rerun: bool
    ) -> None:
        for study in studies:
            study.review(everything=True)  # a rerun may have outdated results since it was opened
        super().__init__(sweep, with_studies(manifest, studies), ledger, is_rerun)
        self.search, self.studies = studies[0].search, studies
        self.first_results = FirstResults(self.search, sweep.trainable)
        self.run_seconds = math.inf
        results = (ledger.result(name) for entry in self.manifest.entries for name in entry.run_ids)
        self.error = self.first_results.missing_metric([record for record in results if record])

    def summary(self) -> str:
        return status.summary(self.studies, len(self.unsettled()) + self.unnamed())

    def describe(self, needs: Needs, slots: int) -> Iterator[str]:
        yield ""
        yield from status.details(self.studies[0], self._batch(needs, slots))

    def packs(self, needs: Needs, slots: int, free: int) -> list[list[PlannedRun]]:
        packs: list[list[PlannedRun]] = []
        batch, self.is_stored = self._batch(needs, slots), False
        for study in self.studies:
            while len(packs) < free and not (self.error or self._is_broken()) and (runs := study.next_runs(batch)):
                self.ledger.claim(self.sweep, runs := self.shorter.applied(runs))
                runs = self.settle_without_job(runs)
                share = slots if self.search.repeatable else self._share(free - len(packs), batch)
                packs += make_packs(self.sweep, runs, needs, share)
        return packs

    def _share(self, free: int, batch: int) -> int:
        """Returns how many of the free devices one batch spreads over, leaving room for the batches still to come."""
        trials_left = [self.search.trials - study.candidates.proposed for study in self._proposing()]
        return max(1, free // (1 + sum(math.ceil(left / batch) for left in trials_left)))

    def _batch(self, needs: Needs, slots: int) -> int:
        """Returns how many configs the sampler is asked for at once."""
        search, sweep = self.search, self.sweep
        if search.batch or search.repeatable:
            return search.batch or REPEATABLE_BATCH
        if sweep.trainable.packable:
            runs = pack_limit(sweep, sweep.points[0], needs)
        else:
            runs = int(min(TRIAL_RUNS, TRIAL_SECONDS / max(self.run_seconds, 1e-6)))
        rounds = 1 if search.sampler in ("random", "qmc") else ROUNDS
        own_slots = max(1, slots // len(self.studies))
        return max(1, min(runs // len(sweep.seeds), math.ceil(search.trials / own_slots / rounds)))

    def notice(self, record: Record) -> None:
        self.run_seconds, self.is_stored = record.seconds, False
        checks = self.first_results
        self.error = self.error or checks.missing_metric([record]) or checks.too_late_to_prune(record)

    def unsettled(self) -> set[str]:
        return {name for study in self.studies for name in study.unsettled()}

    def runs(self) -> Iterator[tuple[Point, int]]:
        for study in self.studies:
            for entry in study.entries():
                yield from ((study.candidates.by_config[entry.config_id].point, seed) for seed in entry.seeds)

    def unnamed(self) -> int:
        search = self.search
        left = [min(search.trials, study.region.size()) - study.candidates.proposed for study in self._proposing()]
        confirmations = sum(not study.is_decided() for study in self.studies) * search.confirm_top
        return int(sum(left)) * len(self.sweep.seeds) + confirmations * len(search.confirm_seeds)

    def has_ended(self) -> bool:
        for study in self.studies:
            study.review()
        if self._is_broken():
            return self.unsettled().isdisjoint(self.ledger.claimed)
        return all(study.is_decided() and not study.unsettled() for study in self.studies)

    def progress(self) -> Progress:
        confirming = [name for entry in self.manifest.entries if entry.phase == "confirm" for name in entry.run_ids]
        return status.progress(self.studies, confirming)

    def store(self, closing: bool = False) -> None:
        if self.is_stored and not closing:
            return
        for study in self.studies:
            study.log_proposals()
            study.review()
        self.manifest, self.is_stored = with_studies(self.manifest, self.studies, with_importances=closing), False
        super().store()
        if closing:
            self.ledger.drop_checkpoints([name for study in self.studies for name in study.pruned()])

    def remarks(self) -> list[str]:
        if self._is_broken() and self._proposing():
            return ["the search was stopped, because every run so far has failed with the same error"]
        trained, paused = self.manifest.run_ids() & self.ledger.trained, any(s.log.paused for s in self.studies)
        if self.search.pruner and trained and not (paused or self.error):
            metrics = ", ".join(self.search.metrics())
            return [f"nothing was pruned, because no run reported {metrics} between the first rung and its end"]
        return list(self.shorter.remarks())

    def _is_broken(self) -> bool:
        """Whether all that it has tried has failed in one way, so that more trials would too."""
        if len(self.ledger.failed) < FAILED_CONFIGS:
            return False
        tried = [c for study in self.studies for c in study.candidates if c.is_judged()]
        errors = (self.ledger.error(name) for candidate in tried for name in candidate.run_ids)
        first = next(errors, None)
        return len(tried) >= FAILED_CONFIGS and first is not None and all(error == first for error in errors)

    def _proposing(self) -> list[Study]:
        return [study for study in self.studies if study.candidates.can_grow()]
