"""One sweep's part in a launch, and the simple kind of it: a grid, whose runs are all known at the start."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence

from ...analysis.exports import canonical
from ...analysis.store import Failure, Manifest, Record
from ...analysis.text import count
from ...search_spaces import InputError
from ...search_spaces.expansion import Point
from ...search_spaces.sweep import Sweep
from ...trainables.events import Failed
from ...trainables.trainable import Trainable
from ..plan.devices import Needs
from ..plan.jobs import PlannedRun
from ..plan.manifests import run_name
from ..plan.packing import make_packs, resumed_packs
from .ledger import Ledger
from .progress import Progress
from .shorter_runs import ShorterRuns

PACKS_SHOWN = 20


class Work(ABC):
    #: Whether its runs are calls of a `score`, which have no curves and no tables of their own.
    is_scoring = False

    def __init__(self, sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger, is_rerun: bool = False) -> None:
        self.sweep, self.manifest, self.ledger = sweep, manifest, ledger
        self.shorter = ShorterRuns(sweep, ledger, is_rerun)
        #: A mistake in the sweep that only training could show. It ends the sweep.
        self.error: InputError | None = None
        self.is_stored = False
        #: Whether it has nothing to train, and an earlier launch has written the very same exports.
        self.is_exported = False
        #: The work of its scores, which its tables wait for.
        self.scorings: list[Work] = []
        #: The runs that fail at once, as the run that they start from has no weights. Each has the reason.
        self.unstartable: dict[str, str] = {}

    @abstractmethod
    def summary(self) -> str:
        """What is wanted and what is stored, as the launch begins."""

    @abstractmethod
    def describe(self, needs: Needs, slots: int) -> Iterator[str]:
        """For a dry run: the end of the summary's line, and then more lines."""

    @abstractmethod
    def packs(self, needs: Needs, slots: int, free: int) -> list[list[PlannedRun]]:
        """Packs of claimed runs, for `slots` devices. A grid gives all its packs, and a search enough for `free`."""

    @abstractmethod
    def unsettled(self) -> set[str]:
        """The runs of the manifest that may still train."""

    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def progress(self) -> Progress: ...

    def is_complete(self) -> bool:
        """Whether it has ended, and its scores too."""
        return self.has_ended() and all(scoring.has_ended() for scoring in self.scorings)

    def is_held(self) -> bool:
        """Whether its packs must wait. A search's do during an outage, as they may rest on an unsent decision."""
        return self.sweep.search is not None and self.ledger.storage.outages.is_away

    def name_of(self, run: PlannedRun) -> str:
        return run_name(self.sweep, run.point, run.seed, canonical)

    def unnamed(self) -> int:
        """How many runs it will add to the manifest."""
        return 0

    def remarks(self) -> list[str]:
        """What to say as it ends."""
        lacks = list(self.unstartable.values())
        return [f"{count(lacks.count(lack), 'run')} failed: {lack}" for lack in dict.fromkeys(lacks)]

    def runs(self) -> Iterator[tuple[Point, int]]:
        """Yields the point and the seed of each run that it names."""
        return ((point, seed) for point in self.sweep.points for seed in self.sweep.seeds)

    def failures(self) -> list[Failure]:
        """Returns those of its runs, and then those of its scores."""
        own = self.ledger.failures(self.manifest.run_ids())
        return own + [failure for scoring in self.scorings for failure in scoring.failures()]

    def scored(self) -> set[str]:
        """Returns the runs that this launch has scored."""
        return set().union(*(scoring.scored() for scoring in self.scorings))

    def notice(self, record: Record) -> None:  # noqa: B027
        """Sees each of its own runs as it ends or pauses."""

    def begin(self) -> None:
        """Is called once the storage may be written to, before anything trains."""
        self.store()

    def settle_without_job(self, runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        """Ends the claimed runs whose shorter ones ended early, and those that can't start. Returns the rest."""
        for run in runs:
            if shorter := self.shorter.ended.get(run.run_id):
                self.notice(self.ledger.take_over(self.sweep, run, shorter))
            elif lack := _lack(run):
                self.ledger.fail(Failed(run.run_id, lack, ""), "")
                self.unstartable[run.run_id] = lack
        return [run for run in runs if self.needs_job(run)]

    def needs_job(self, run: PlannedRun) -> bool:
        return run.run_id not in self.shorter.ended and not _lack(run)

    def store(self, closing: bool = False) -> None:
        """Stores its manifest, if that has changed. When `closing`, no more will be trained."""
        if not self.is_stored:
            continued = {run: record.run_id for run, record in (self.shorter.continued | self.shorter.ended).items()}
            self.manifest = self.manifest.model_copy(update={"continued": continued})
            self.ledger.storage.add_manifest(self.manifest)
            self.is_stored = True


def _lack(run: PlannedRun) -> str:
    return next((origin.lack for origin in run.point.origins(run.seed).values() if origin.lack), "")


class GridWork(Work):
    def __init__(self, sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger, is_rerun: bool = False) -> None:
        """Claims the missing runs that no earlier sweep has claimed."""
        super().__init__(sweep, manifest, ledger, is_rerun)
        points = zip(sweep.points, manifest.entries, strict=True)
        runs = {name: (point, seed) for point, e in points for seed, name in zip(e.seeds, e.run_ids, strict=True)}
        self.missing = [name for name in runs if not ledger.result(name)]
        own = [ledger.planned(name, *runs[name]) for name in self.missing if name not in ledger.claimed]
        self.claimed = self.shorter.applied(own)
        self.own = [run for run in self.claimed if self.needs_job(run)]
        ledger.claim(sweep, self.claimed)

    def begin(self) -> None:
        super().begin()
        self.settle_without_job(self.claimed)

    def summary(self) -> str:
        wanted = len(self.manifest.run_ids())
        parts = [f"{count(wanted, 'run')} wanted", f"{wanted - len(self.missing) + len(self.shorter.ended):,} stored"]
        parts.append(f"{len(self.own):,} to train")
        if shared := len(self.missing) - len(self.claimed):
            parts.append(f"{shared:,} shared with an earlier sweep")
        if unstartable := len(self.claimed) - len(self.own) - len(self.shorter.ended):
            parts.append(f"{unstartable:,} with no weights to start from")
        if resumed := sum(run.pack is not None for run in self.own):
            parts.append(f"{resumed:,} of them from checkpoints")
        return ", ".join(parts)

    def describe(self, needs: Needs, slots: int) -> Iterator[str]:
        packs, trainable = self.packs(needs, slots, slots), self.sweep.trainable
        # Whether a user's model packs shows only when it trains.
        is_unknown = trainable.packable and trainable.source is not None and any(len(pack) > 1 for pack in packs)
        noun = "group" if is_unknown else "pack"
        yield f", in {count(len(packs), noun)}" if packs else ""
        for number, pack in enumerate(packs[:PACKS_SHOWN], 1):
            variants = ", ".join(f"{name} ×{n}" for name, n in Counter(run.point.variant for run in pack).items())
            yield f"{noun} {number}: {count(len(pack), 'run')} ({variants})"
        if len(packs) > PACKS_SHOWN:
            yield f"and {len(packs) - PACKS_SHOWN:,} more"
        if is_unknown:
            yield "A group's runs train together if the model allows it, or else alone; `catsweep check` shows which."

    def packs(self, needs: Needs, slots: int, free: int) -> list[list[PlannedRun]]:
        """On a CPU a pack that was cut off stays whole, and so exact, unless there are now more devices to fill."""
        most = math.ceil(len(self.manifest.run_ids()) / slots) if self.sweep.running.speed_ups else 1
        whole = resumed_packs(self.own, most) if self.sweep.trainable.packable and not needs.gpus else []
        kept = {run.run_id for pack in whole for run in pack}
        rest = [run for run in self.own if run.run_id not in kept]
        return whole + make_packs(self.sweep, rest, needs, slots - len(whole) % slots)

    def unsettled(self) -> set[str]:
        return self.ledger.claimed.keys() & self.missing

    def has_ended(self) -> bool:
        return self.ledger.claimed.keys().isdisjoint(reversed(self.missing))  # the last are the likeliest to be left

    def progress(self) -> Progress:
        left = self.unsettled()
        ended = len(self.missing) - len(left)
        done = ended + sum(map(self.ledger.claimed.__getitem__, left))
        return Progress(done, len(self.missing), f"{ended:,} of {len(self.missing):,} runs")
