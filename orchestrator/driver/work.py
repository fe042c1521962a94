"""One sweep's part in a launch, and the simple kind of it: a grid, whose runs are all known at the start."""

import math
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator

from ...analysis.store import Manifest, Record
from ...analysis.text import count
from ...search_spaces import InputError
from ...search_spaces.sweep import Sweep
from ...trainables.registry import Trainable
from ..plan.devices import Devices, Needs
from ..plan.planning import Run, make_packs, resumed_packs
from .ledger import Ledger
from .progress import Progress

PACKS_SHOWN = 20


class Work(ABC):
    def __init__(self, sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger) -> None:
        self.sweep, self.manifest, self.ledger = sweep, manifest, ledger
        #: A mistake in the sweep that only training could show. It ends the sweep.
        self.error: InputError | None = None
        #: Of each pack. It is set once the devices are known.
        self.needs = Needs()

    @abstractmethod
    def begin(self) -> None:
        """Claims the runs that are known to be missing. The manifest is final by now, but for a search's entries."""

    @abstractmethod
    def summary(self) -> str:
        """What is wanted and what is stored, as the launch begins."""

    @abstractmethod
    def describe(self, devices: Devices) -> Iterator[str]:
        """For a dry run: the end of the summary's line, and then more lines."""

    @abstractmethod
    def packs(self, devices: Devices, free: int) -> list[list[Run]]:
        """The next packs to train, whose runs are claimed. `free` is how many could start at once."""

    @abstractmethod
    def unsettled(self) -> set[str]:
        """The runs of the manifest that may still train."""

    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def progress(self) -> Progress: ...

    def unnamed(self) -> int:
        """How many runs it will add to the manifest."""
        return 0

    def confirmations(self) -> set[str]:
        """The runs that would confirm any of its configs."""
        return set()

    def remarks(self) -> list[str]:
        """What to say as it ends."""
        return []

    def notice(self, record: Record) -> None:  # noqa: B027
        """Sees each of its own runs as it ends or pauses."""

    def store(self, closing: bool = False) -> None:
        """Brings the stored manifest up to date. When `closing`, no more will be trained."""
        if not closing:
            self.ledger.storage.add_manifest(self.manifest)


class GridWork(Work):
    def begin(self) -> None:
        ledger = self.ledger
        points = zip(self.sweep.points, self.manifest.entries, strict=True)
        runs = {name: (point, seed) for point, e in points for seed, name in zip(e.seeds, e.run_ids, strict=True)}
        self.missing = [name for name in runs if not ledger.result(name)]
        #: The missing runs that no earlier sweep trains.
        self.own = [ledger.run(name, *runs[name]) for name in self.missing if name not in ledger.claimed]
        self.left, self.releases_seen = set(self.missing), len(ledger.released)
        self.queue: deque[list[Run]] | None = None
        ledger.claim(self.sweep, self.own)

    def summary(self) -> str:
        wanted = len(self.manifest.run_ids())
        parts = [f"{count(wanted, 'run')} wanted", f"{wanted - len(self.missing):,} stored"]
        parts.append(f"{len(self.own):,} to train")
        if shared := len(self.missing) - len(self.own):
            parts.append(f"{shared:,} shared with an earlier sweep")
        if resumed := sum(run.pack is not None for run in self.own):
            parts.append(f"{resumed:,} of them from checkpoints")
        return ", ".join(parts)

    def describe(self, devices: Devices) -> Iterator[str]:
        packs = self.all_packs(devices)
        # Whether a user's model packs shows only when it trains.
        trainable = self.sweep.trainable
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

    def all_packs(self, devices: Devices) -> list[list[Run]]:
        """On a CPU a pack that was cut off stays whole, and so exact, unless there are now more devices to fill."""
        slots, is_exact = devices.slots(self.needs), self.sweep.trainable.packable and not self.needs.gpus
        most = math.ceil(len(self.manifest.run_ids()) / slots) if self.sweep.running.speed_ups else 1
        whole = resumed_packs(self.own, most) if is_exact else []
        kept = {run.attempt for pack in whole for run in pack}
        rest = [run for run in self.own if run.attempt not in kept] if kept else self.own
        return whole + make_packs(self.sweep, rest, self.needs, slots - len(whole) % slots)

    def packs(self, devices: Devices, free: int) -> list[list[Run]]:
        if self.queue is None:
            self.queue = deque(self.all_packs(devices))
        return [self.queue.popleft() for _ in range(min(free, len(self.queue)))]

    def unsettled(self) -> set[str]:
        self.left.difference_update(self.ledger.released[self.releases_seen :])
        self.releases_seen = len(self.ledger.released)
        return self.left

    def has_ended(self) -> bool:
        return not self.unsettled()

    def progress(self) -> Progress:
        left = self.unsettled()
        ended = len(self.missing) - len(left)
        done = ended + sum(fraction for name, fraction in self.ledger.fractions.items() if name in left)
        return Progress(done, len(self.missing), f"{ended:,} of {len(self.missing):,} runs")
