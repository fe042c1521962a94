"""The checkpoints of runs in training. A file's name says all that planning needs, and holds its checksum.

The name is `_checkpoints/RU/RUN.GENERATION.UNIQUE.EPOCH.PACK.CRC32.ckpt`, where RU is the first two digits of the run's
id. A checkpoint is removed once the next is written, or the run ends or is pruned. A failed run keeps its checkpoint
for the next try.
"""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from .files import Files

FOLDER = "_checkpoints"
_NAME = re.compile(rf"{FOLDER}/\w+/(\w+)\.(\d+)\.([\w-]+)\.(\d+)\.(\w+)\.([0-9a-f]{{8}})\.ckpt")
#: Past this many folders, one listing of them all is faster.
_MOST = 64


@dataclass(frozen=True)
class Attempt:
    """A run in training. A rerun has the next generation, and so none of the earlier one's checkpoints or files."""

    run_id: str
    generation: int

    def __str__(self) -> str:
        return f"{self.run_id}.{self.generation}"


@dataclass(frozen=True)
class Saved:
    """A stored checkpoint. Runs that trained together have the same `pack`."""

    name: str
    epoch: int
    pack: str
    checksum: int


def _folder(attempt: Attempt) -> str:
    """Returns a run's folder, one of 256 that stay.

    A run's own could be removed under a writer, and one for all is slow to list.
    """
    return f"{FOLDER}/{attempt.run_id[:2]}"


def attempt_of(name: str) -> Attempt | None:
    """Returns the run that a file is a checkpoint of, or None if it is no checkpoint."""
    return Attempt(match[1], int(match[2])) if (match := _NAME.fullmatch(name)) else None


def resume_points(listed: Mapping[Attempt, Sequence[Saved]]) -> dict[Attempt, Saved]:
    """Picks each run's latest checkpoint, or an earlier one that keeps its pack whole after a kill in mid-writing."""
    packs: dict[str, list[Attempt]] = {}
    for attempt, own in listed.items():
        packs.setdefault(own[-1].pack, []).append(attempt)
    points: dict[Attempt, Saved] = {}
    for pack, attempts in packs.items():
        by_epoch = {a: {s.epoch: replace(s, pack=pack) for s in listed[a]} for a in attempts}
        common = set.intersection(*map(set, by_epoch.values()))
        latest = [listed[attempt][-1].epoch for attempt in attempts]
        shared = max((epoch for epoch in common if epoch <= min(latest)), default=None)
        points |= {a: listed[a][-1] if shared is None else by_epoch[a][shared] for a in attempts}
    return points


class Checkpoints:
    def __init__(self, files: Files) -> None:
        self.files = files

    def listed(self, attempts: Iterable[Attempt] | None = None) -> dict[Attempt, list[Saved]]:
        """Lists the checkpoints of these runs or of all, the latest last.

        A run has several only after a kill, or from two launches.
        """
        wanted = None if attempts is None else set(attempts)
        folders = {_folder(attempt) for attempt in wanted or ()}
        listings = self.files.each(self.files.names, [FOLDER] if wanted is None or len(folders) > _MOST else folders)
        found: dict[Attempt, list[Saved]] = {}
        for match in filter(None, (_NAME.fullmatch(name) for names in listings for name in names)):
            saved = Saved(match[0], int(match[4]), match[5], int(match[6], 16))
            found.setdefault(Attempt(match[1], int(match[2])), []).append(saved)
        return {attempt: own for attempt, own in found.items() if wanted is None or attempt in wanted}

    def add(self, attempt: Attempt, epoch: int, pack: str, state: bytes) -> Saved:
        checksum = zlib.crc32(state)
        name = f"{_folder(attempt)}/{attempt}.{self.files.sequence.new()}.{epoch}.{pack}.{checksum:08x}.ckpt"
        self.files.write(name, state)
        return Saved(name, epoch, pack, checksum)

    def read(self, saved: Saved) -> bytes | None:
        """Returns a checkpoint's content, or None if it has just been replaced.

        One that is damaged is set aside, and a ValueError says so.
        """
        state = self.files.read(saved.name)
        if state is not None and zlib.crc32(state) != saved.checksum:
            raise ValueError(
                f"{self.files.where(saved.name)} is damaged, and was moved to {self.files.set_aside(saved.name)}"
            )
        return state

    def remove(self, checkpoints: Iterable[Saved]) -> None:
        self.files.each(self.files.delete, [saved.name for saved in checkpoints])

    def drop(self, attempts: Iterable[Attempt]) -> None:
        """Removes all checkpoints of these runs."""
        self.remove(saved for own in self.listed(attempts).values() for saved in own)
