"""A search's part in a launch: it keeps the devices fed from its studies, and its manifest up to date."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ..analysis.ranking import ranked
from ..analysis.search_tables import describe
from ..analysis.store import Goal, Manifest, Objective, Record, Requirement, SearchState
from ..search_spaces.identity import canonical, run_id
from ..search_spaces.search import Search
from ..search_spaces.sweep import Sweep
from ..trainables.registry import Trainable
from .ledger import Ledger
from .messages import Devices, count
from .planning import RUNS_PER_TRIAL, Run, make_packs, pack_limit, slots
from .progress import Progress
from .study import Study
from .work import Work

#: A sampler that learns gets at least this many turns on each device, even if that leaves its packs short of full.
ROUNDS = 3
#: A repeatable search can't size its batches by the machine.
REPEATABLE_BATCH = 8
#: Runs of a function gain nothing from sharing a trial, once that takes this long.
TRIAL_SECONDS = 2.0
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
        self.reported: set[str] = set()
        self.reports_epochs = False
        self.run_seconds = math.inf
        self._refresh(with_importances=False)

    def begin(self) -> None:
        for study in self.studies:
            study.review(everything=True)
        self._refresh(with_importances=False)
        for name in (name for entry in self.manifest.entries for name in entry.run_ids):
            if record := self.ledger.result(name):
                self._check_metrics(record)

    def summary(self) -> str:
        search, studies = self.search, self.studies
        trials = count(search.trials, "trial") + (f" for each of {len(studies)} variants" if len(studies) > 1 else "")
        aims = " and ".join(f"{'highest' if o.maximize else 'lowest'} {o.metric}" for o in search.objectives)
        parts = [f"a search for the {aims}", f"{trials} on {count(len(self.sweep.seeds), 'seed')}"]
        parts.append(f"{sum(study.candidates.proposed for study in studies):,} proposed so far")
        if stored := sum(len(study.candidates) - study.candidates.proposed for study in studies):
            parts.append(f"{count(stored, 'config')} of its space from other sweeps")
        left = len(self.unsettled()) + self.unnamed()
        parts.append(f"{'at most ' * (bool(left) and self.search.confirm_top > 0)}{count(left, 'run')} to train")
        return ", ".join(parts)

    def describe(self, devices: Devices) -> Iterator[str]:
        search = self.search
        yield ""
        yield f"{search.sampler} is asked for {count(self.batch(devices), 'config')} at a time"
        for name in search.parameters:
            dimension = search.regions[0].by_name[name]
            when = " and ".join(
                f"{p} is {' or '.join(v.raw or v.describe() for v in vs)}" for p, vs in dimension.when.items()
            )
            yield f"{name}: {dimension.describe()}{f', when {when}' * bool(when)}"
        yield from (f"required: {describe(requirement)}" for requirement in self.goal.require)
        if search.confirm_top:
            fresh = count(len(search.confirm_seeds), "fresh seed")
            yield f"up to {count(search.confirm_top, 'config')} confirmed on {fresh}"
        if search.pruner:
            rungs = ", ".join(map(str, self._rungs())) or f"{search.pruner.min_epochs}, …"
            yield f"one config in {search.pruner.factor} goes on from each of the epochs {rungs}"

    def packs(self, devices: Devices, free: int) -> list[list[Run]]:
        packs: list[list[Run]] = []
        batch = self.batch(devices)
        for study in self.studies:
            while len(packs) < free and not (self.error or self._is_broken()) and (runs := study.next_runs(batch)):
                self.ledger.claim(self.sweep, runs)
                batches_left = sum(
                    math.ceil((self.search.trials - s.candidates.proposed) / batch) for s in self._proposing()
                )
                share = max(1, (free - len(packs)) // (1 + batches_left))
                packs += make_packs(
                    self.sweep, runs, devices, slots(self.sweep, devices) if self.search.repeatable else share
                )
        return packs

    def batch(self, devices: Devices) -> int:
        """How many configs the sampler is asked for at once."""
        search, sweep = self.search, self.sweep
        if search.batch or search.repeatable:
            return search.batch or REPEATABLE_BATCH
        if sweep.trainable.packable:
            runs = pack_limit(sweep, sweep.points[0], devices)
        else:
            runs = int(min(RUNS_PER_TRIAL, TRIAL_SECONDS / max(self.run_seconds, 1e-6)))
        rounds = 1 if search.sampler in ("random", "qmc") else ROUNDS
        own_slots = max(1, slots(sweep, devices) // len(self.studies))
        return max(1, min(runs // len(sweep.seeds), math.ceil(search.trials / own_slots / rounds)))

    def notice(self, record: Record) -> None:
        self.run_seconds = record.seconds
        self._check_metrics(record)
        self._check_prunable(record)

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
        """Counts in whole runs. A pruned search is expected to take what halving takes on average."""
        search, ledger, epochs = self.search, self.ledger, self._epochs()
        cost = 1.0
        if search.pruner and (rungs := self._rungs()):
            spans = itertools.pairwise([0, *rungs, epochs])
            cost = sum((end - start) / epochs / search.pruner.factor**i for i, (start, end) in enumerate(spans))
        total = len(self.studies) * search.trials * len(self.sweep.seeds) * cost
        total += len(self.studies) * search.confirm_top * len(search.confirm_seeds)
        done, ended = 0.0, 0
        for study in self.studies:
            for c in (c for c in study.candidates if c.trial):
                ended += c.state != "open" or len(c.rungs) > 1
                paused = c.rungs[-1] / epochs if c.state == "paused" and epochs else float(c.state != "open")
                done += sum(1.0 if ledger.result(n) else paused or ledger.fractions.get(n, 0.0) for n in c.run_ids)
        confirming = [name for entry in self.manifest.entries if entry.phase == "confirm" for name in entry.run_ids]
        done += sum(1.0 if ledger.result(name) else ledger.fractions.get(name, 0.0) for name in confirming)
        text = f"{ended:,} of {len(self.studies) * search.trials:,} trials"
        scores = [c.score for study in self.studies for c in study.candidates if c.state == "ended"]
        for best in (scores[i] for i in ranked(scores)[:1] if len(search.objectives) == 1):
            text += f", best {search.objectives[0].metric} {best.means[0]:.4g}" if best and best.feasible else ""
        return Progress(done, max(total, done / 0.99), text + ", confirming" * bool(confirming))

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
        if (
            self.search.pruner
            and trained
            and not self.error
            and all(log not in logs for log, _, _ in self.ledger.paused)
        ):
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

    def _epochs(self) -> int:
        """A run's length, or 0 if a function doesn't say."""
        epochs = self.sweep.points[0].params.get("epochs")
        return epochs if type(epochs) is int else 0

    def _rungs(self) -> list[int]:
        pruner = self.search.pruner
        rungs = (pruner.min_epochs * pruner.factor**i for i in itertools.count()) if pruner else ()
        return list(itertools.takewhile(lambda rung: rung < self._epochs(), rungs))

    def _is_broken(self) -> bool:
        """Whether all that it has tried has failed in one way, so that more trials would too."""
        tried = [c for study in self.studies for c in study.candidates if c.state != "open" or len(c.rungs) > 1]
        errors = {self.ledger.errors.get(name) for candidate in tried for name in candidate.run_ids}
        return len(tried) >= FAILED_CONFIGS and len(errors) == 1 and None not in errors

    def _proposing(self) -> list[Study]:
        return [study for study in self.studies if study.candidates.can_grow()]

    def _check_metrics(self, record: Record) -> None:
        """Once a metric has been seen, a config that lacks it is merely bad."""
        if record.status == "diverged" or self.error:
            return
        self.reported.update(record.metrics)
        for metric in (metric for metric in self.search.metrics() if metric not in self.reported):
            earlier = any(metric in metrics for _, metrics in record.history)
            when = f" at epoch {record.epoch}, which stands for the run" * earlier
            self.error = self.search.places[metric].error(
                f"{self.sweep.schema.name} doesn't report {metric}{when}. It reports: {', '.join(record.metrics)}."
            )
            return

    def _check_prunable(self, record: Record) -> None:
        """Only a function's first result can show that it gives what the pruner needs too late."""
        pruner, trainable, needed = self.search.pruner, self.sweep.trainable, set(self.search.metrics())
        if not pruner or trainable.packable or record.status == "diverged" or self.error:
            return
        self.reports_epochs |= record.status == "pruned" or any(needed <= m.keys() for _, m in record.history[:-1])
        passed_rung = record.history[-1][0] > pruner.min_epochs
        only_returns = len(record.history) == 1 and trainable.imports("ray") and "epochs" not in self.search.parameters
        if not self.reports_epochs and (passed_rung or only_returns):
            self.error = pruner.place.error(
                f"{self.sweep.schema.name} can't be pruned, as it gave {', '.join(self.search.metrics())} only at its "
                "end. Make it yield or report that after each epoch, or write `pruner: null`."
            )
