"""A search's part in a launch: it keeps the devices fed from its studies, and its manifest up to date."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ...analysis.exports import canonical
from ...analysis.store import Goal, Manifest, Objective, Record, Requirement, SearchState
from ...search_spaces.identity import run_id
from ...search_spaces.search import Search
from ...search_spaces.sweep import Sweep
from ...trainables.registry import Trainable
from ..driver.ledger import Ledger
from ..driver.progress import Progress
from ..driver.work import Work
from ..plan.devices import Devices
from ..plan.planning import Run, make_packs, pack_limit
from . import status as search_status
from .first_results import FirstResults
from .study import Study

#: A sampler that learns gets at least this many turns on each device, even if that leaves its packs short of full.
ROUNDS = 3
#: A repeatable search can't size its batches by the machine.
REPEATABLE_BATCH = 8
#: Runs of a function gain nothing from sharing a trial, once that takes this long or holds this many.
TRIAL_SECONDS, TRIAL_RUNS = 2.0, 64
#: A search gives up once this many configs, and all so far, have failed with the same error.
FAILED_CONFIGS = 8


class SearchWork(Work):
    def __init__(
        self, sweep: Sweep[Trainable], search: Search, manifest: Manifest, ledger: Ledger, grids: Sequence[Manifest]
    ) -> None:
        """The runs of `grids`, which come earlier in the launch, count as stored."""
        super().__init__(sweep, manifest, ledger)
        self.search = search
        self.goal = Goal(
            objectives=tuple(Objective(**asdict(objective)) for objective in search.objectives),
            require=tuple(Requirement(**asdict(requirement)) for requirement in search.require),
        )
        stored = ledger.storage.configs(sweep.schema.name, sweep.version)
        same = [grid for grid in grids if (grid.trainable, grid.version) == (sweep.schema.name, sweep.version)]
        stored |= {entry.config_id: canonical(entry.config) for grid in same for entry in grid.entries}
        coming = {name for grid in same for name in grid.run_ids()}
        self.studies = [Study(sweep, search, region, self.goal, ledger, stored, coming) for region in search.regions]
        self.first_results = FirstResults(search, sweep.trainable)
        self.run_seconds = math.inf
        self._refresh(with_importances=False)

    def begin(self) -> None:
        for study in self.studies:
            study.review(everything=True)
        self._refresh(with_importances=False)
        results = (self.ledger.result(name) for entry in self.manifest.entries for name in entry.run_ids)
        self.error = self.first_results.missing_metric([record for record in results if record])

    def summary(self) -> str:
        left = len(self.unsettled()) + self.unnamed()
        return search_status.summary(self.search, self.studies, len(self.sweep.seeds), left)

    def describe(self, devices: Devices) -> Iterator[str]:
        yield ""
        yield from search_status.details(self.search, self.goal, self.batch(devices))

    def packs(self, devices: Devices, free: int) -> list[list[Run]]:
        packs: list[list[Run]] = []
        batch = self.batch(devices)
        for study in self.studies:
            while len(packs) < free and not (self.error or self._is_broken()) and (runs := study.next_runs(batch)):
                self.ledger.claim(self.sweep, runs)
                # These runs spread over the free devices that the batches still to come won't take.
                trials_left = [self.search.trials - other.candidates.proposed for other in self._proposing()]
                share = max(1, (free - len(packs)) // (1 + sum(math.ceil(left / batch) for left in trials_left)))
                share = devices.slots(self.needs) if self.search.repeatable else share
                packs += make_packs(self.sweep, runs, self.needs, share)
        return packs

    def batch(self, devices: Devices) -> int:
        """How many configs the sampler is asked for at once."""
        search, sweep = self.search, self.sweep
        if search.batch or search.repeatable:
            return search.batch or REPEATABLE_BATCH
        if sweep.trainable.packable:
            runs = pack_limit(sweep, sweep.points[0], self.needs)
        else:
            runs = int(min(TRIAL_RUNS, TRIAL_SECONDS / max(self.run_seconds, 1e-6)))
        rounds = 1 if search.sampler in ("random", "qmc") else ROUNDS
        own_slots = max(1, devices.slots(self.needs) // len(self.studies))
        return max(1, min(runs // len(sweep.seeds), math.ceil(search.trials / own_slots / rounds)))

    def notice(self, record: Record) -> None:
        self.run_seconds = record.seconds
        checks = self.first_results
        self.error = self.error or checks.missing_metric([record]) or checks.too_late_to_prune(record)

    def unsettled(self) -> set[str]:
        return {name for study in self.studies for name in study.unsettled()}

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
        return search_status.progress(self.search, self.studies, len(self.sweep.seeds), confirming, self.ledger)

    def store(self, closing: bool = False) -> None:
        for study in self.studies:
            study.log_proposals()
            study.review()
        self._refresh(with_importances=closing)
        self.ledger.storage.add_manifest(self.manifest)
        if closing:
            self.ledger.drop_checkpoints([name for study in self.studies for name in study.pruned()])

    def confirmations(self) -> set[str]:
        configs = [candidate.point.config_id for study in self.studies for candidate in study.candidates]
        return {run_id(config, seed) for config in configs for seed in self.search.confirm_seeds}

    def remarks(self) -> list[str]:
        if self._is_broken() and any(study.candidates.can_grow() for study in self.studies):
            return ["the search is stopped, as every run so far has failed with the same error"]
        logs, trained = {study.log for study in self.studies}, self.manifest.run_ids() & self.ledger.trained
        paused = any(log in logs for log, _, _ in self.ledger.paused)
        if self.search.pruner and trained and not (paused or self.error):
            metrics = ", ".join(self.search.metrics())
            return [f"nothing was pruned, as no run gave {metrics} between the first rung and its own end"]
        return []

    def _refresh(self, with_importances: bool) -> None:
        search = self.search
        state = SearchState(
            parameters=search.parameters,
            goal=self.goal,
            trials=search.trials,
            sampler=search.sampler,
            confirm_top=search.confirm_top,
            studies=tuple(study.summary(with_importances) for study in self.studies),
        )
        entries = tuple(entry for study in self.studies for entry in study.entries())
        self.manifest = self.manifest.model_copy(update={"entries": entries, "search": state})

    def _is_broken(self) -> bool:
        """Whether all that it has tried has failed in one way, so that more trials would too."""
        if len(self.ledger.errors) < FAILED_CONFIGS:
            return False
        tried = [c for study in self.studies for c in study.candidates if c.is_judged()]
        errors = (self.ledger.errors.get(name) for candidate in tried for name in candidate.run_ids)
        first = next(errors, None)
        return len(tried) >= FAILED_CONFIGS and first is not None and all(error == first for error in errors)

    def _proposing(self) -> list[Study]:
        return [study for study in self.studies if study.candidates.can_grow()]
