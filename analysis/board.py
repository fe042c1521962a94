"""A folder for TensorBoard, with a folder for each run of each sweep: `SWEEP/PROFILE/NAME,RUN_ID`.

A run that two sweeps share has a folder in both. Edited code makes new runs, whose folders appear beside the old ones.
"""

import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from . import event_files
from .report import LaunchChoice, choose
from .results import Results
from .run_names import ConfigNames, runs_of
from .store import Entry, History, Manifest, Record, Storage, StorageError
from .store.segments import standing_records
from .store.training_curves import PENDING
from .tables.labels import is_file, label
from .text import count

#: TensorBoard's steps are whole numbers. A run that has a fractional epoch gets this many for each epoch.
STEPS_PER_EPOCH = 1000
#: Most disks allow a name 255 bytes, and one long value must leave room for the other axes.
NAME_BYTES, PART_LENGTH = 180, 60

_EVENTS = re.compile(r"events\.out\.tfevents\.(\d+)\.catsweep")
#: Names the record that a run's folder shows, so that it is not written again.
_RECEIPT = "catsweep.txt"


class Board:
    """Writes only what a run's folder lacks. It has no thread, and keeps no file open."""

    def __init__(self, folder: Path) -> None:
        """Raises if the folder can't be written."""
        self.folder = folder
        self.sweeps: dict[tuple[str, str], _SweepFolder] = {}
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def show(self, manifest: Manifest, records: Mapping[str, Record]) -> set[str]:
        """Brings the folders of the manifest's runs up to these records, and returns the ids of those runs."""
        with self._explained():
            if (key := (manifest.sweep, manifest.profile)) not in self.sweeps:
                parts = map(_safe, [*manifest.sweep.split("/"), manifest.profile])
                self.sweeps[key] = _SweepFolder(self.folder.joinpath(*parts))
            return self.sweeps[key].show(manifest, records)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (
                "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
            )
            raise StorageError(f"can't write TensorBoard's files in {self.folder}: {cause}") from error


def stored_runs(results: Results) -> dict[str, Record]:
    """Returns the records of the runs that have ended or were pruned, but for those that a rerun is to replace."""
    outdated = results.manifest.outdated(results.records)
    return {run: record for run, record in (results.pruned | results.records).items() if run not in outdated}


def fill_board(folder: Path, storages: list[Storage], choice: LaunchChoice) -> str:
    """Writes the stored runs of the chosen launches, and returns a line that says so."""
    chosen = [Results.read(storage, manifest) for storage, manifest in choose(storages, choice)]
    standing = standing_records(record for results in chosen for record in results.records.values())
    board, shown = Board(folder), set()
    for results in sorted(chosen, key=lambda results: results.manifest.launch, reverse=True):
        shown |= board.show(results.manifest, results.pruned | standing)
    return (
        f"wrote the curves of {count(len(shown), 'run')}; to see them: tensorboard --logdir {shlex.quote(str(folder))}"
    )


class _SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: The name of each run's folder as it was found. A run's name changes when its sweep gains an axis.
        self.found = {name.rpartition(",")[2]: name for name in (os.listdir(path) if path.exists() else ())}
        self.runs: dict[str, _RunEvents] = {}
        self.manifest: Manifest | None = None

    def show(self, manifest: Manifest, records: Mapping[str, Record]) -> set[str]:
        if manifest is not self.manifest:
            self.manifest, self.names = manifest, ConfigNames(manifest)
            self.entries = {run_id: entry for run_id, entry, _ in runs_of(manifest)}
        own = [record for run_id, record in records.items() if run_id in self.entries]
        for record in (record for record in own if record.history.epochs):
            if record.run_id not in self.runs:
                self.runs[record.run_id] = self._open(manifest, self.entries[record.run_id], record)
            self.runs[record.run_id].show(record)
        return {record.run_id for record in own}

    def _open(self, manifest: Manifest, entry: Entry, record: Record) -> "_RunEvents":
        words = _safe(",".join(part[:PART_LENGTH] for part in self.names.parts(entry)))
        name = ",".join(filter(None, [words, f"seed={record.seed}", _safe(record.run_id)]))
        if (found := self.found.get(record.run_id, name)) != name:
            with suppress(FileNotFoundError):
                os.rename(self.path / found, self.path / name)
        own = {"sweep": manifest.sweep, "variant": entry.variant, "seed": record.seed}
        title = f"{manifest.sweep}/{manifest.profile}/{name}"
        return _RunEvents(self.path / name, title, own | dict(_flat(entry.config.items())))


class _RunEvents:
    """One run's event file. It grows with the run's history, and a history that has changed gets a new file."""

    def __init__(self, folder: Path, title: str, parameters: dict[str, Any]) -> None:
        self.folder, self.title, self.parameters = folder, title, parameters
        #: The file that this object has written, its size, and what it holds.
        self.file: Path | None = None
        self.size, self.history, self.steps = 0, History(), np.zeros(0, np.int64)
        #: Whether the run has replaced a value of its latest evaluation, which then waits until it is whole.
        self.revises = False

    def show(self, record: Record) -> None:
        if record.status != PENDING and self._read_receipt() == self._receipt(record):
            return
        history, last = record.history, len(self.history.epochs) - 1
        if 0 <= last < len(history.epochs) and history.epochs[last] == self.history.epochs[last]:
            self.revises |= _gained(self.history, history, last) is None
        steps = _steps(history)
        if self.revises and record.status == PENDING:
            history, steps = _part(history, 0, len(steps) - 1), steps[:-1]
        if not self._extend(history, steps):
            self._write_anew(history, steps)
        self.history, self.steps = history, steps
        if record.status != PENDING:
            (self.folder / _RECEIPT).write_text(self._receipt(record), encoding="utf-8")

    def _receipt(self, record: Record) -> str:
        sizes = "".join(f"{file.name} {_size(file)}\n" for file in self._files())
        return f"{self.folder.name}\n{record.attempt}\n{sizes}"

    def _read_receipt(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / _RECEIPT).read_text(encoding="utf-8", errors="replace")
        return None

    def _files(self) -> list[Path]:
        names = os.listdir(self.folder) if self.folder.exists() else ()
        return [self.folder / name for name in sorted(names) if _EVENTS.fullmatch(name)]

    def _extend(self, history: History, steps: np.ndarray) -> bool:
        """Appends what is new, and returns True, if the file holds nothing that the history doesn't."""
        if (
            self.file is None
            or _size(self.file) != self.size
            or not np.array_equal(steps[: len(self.steps)], self.steps)
        ):
            return False
        known, now, content = len(self.steps), time.time(), b""
        if known:
            gained = _gained(self.history, history, known - 1)
            if gained is None or _part(history, 0, known - 1) != _part(self.history, 0, known - 1):
                return False
            if gained:
                content = event_files.scalars(History.of([(0, gained)]), [int(steps[known - 1])], now)
        content += event_files.scalars(_part(history, known, len(steps)), steps[known:].tolist(), now)
        with self.file.open("ab") as file:
            self.size += file.write(content)
        return True

    def _write_anew(self, history: History, steps: np.ndarray) -> None:
        """Earlier files are emptied and not removed, since a running TensorBoard may wait for ever on a lost one."""
        now, earlier = time.time(), self._files()
        for file in earlier:
            os.truncate(file, 0)
        number = max([int(now), *(int(file.name.split(".")[3]) + 1 for file in earlier)])
        content = event_files.opening(self.title, self.parameters, now) + event_files.scalars(
            history, steps.tolist(), now
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file, self.size = self.folder / f"events.out.tfevents.{number}.catsweep", len(content)
        self.file.write_bytes(content)


def _steps(history: History) -> np.ndarray:
    """Returns each evaluation's step. They rise, also where two epochs round to one."""
    epochs, places = np.array(history.epochs, float), np.arange(len(history.epochs))
    steps = (epochs * STEPS_PER_EPOCH if (epochs % 1).any() else epochs).round().astype(np.int64)
    return np.maximum.accumulate(steps - places) + places


def _part(history: History, start: int, end: int) -> History:
    names = history.names
    first, size = (8 * sum(len(own.places) for own in part) for part in (names[:start], names[start:end]))
    return History(list(history.epochs[start:end]), list(names[start:end]), history.numbers[first : first + size])


def _gained(before: History, after: History, index: int) -> dict[str, float] | None:
    """Returns the metrics that an evaluation has gained, or None if it has lost or changed one."""
    old, new = before.evaluation(index), after.evaluation(index)
    if (old.names, old.numbers) == (new.names, new.numbers):
        return {}
    if any(name not in new or new[name].hex() != value.hex() for name, value in old.items()):  # NaN equals NaN
        return None
    return {name: value for name, value in new.items() if name not in old}


def _size(file: Path) -> int:
    with suppress(FileNotFoundError):
        return file.stat().st_size
    return -1


def _flat(items: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yields nested parameters under dotted names, and data files by their names."""
    for name, value in items:
        if is_file(value):
            yield name, label(value)
        elif isinstance(value, dict) and value:
            yield from _flat((f"{name}.{inner}", own) for inner, own in value.items())
        else:
            yield name, value


def _safe(text: str) -> str:
    """Makes one part of a path from any text. TensorBoard reads every file whose name has `tfevents` in it."""
    kept = re.sub(r"[^\w.,=+-]+|^\.", "_", text).replace("tfevents", "tf_events")
    return kept.encode()[:NAME_BYTES].decode(errors="ignore")
