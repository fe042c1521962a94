"""Gives a job's runs their data files, so that what one of them writes to a file reaches no other."""

import functools
import itertools
import mmap
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ...analysis.store import Storage, StorageError
from ...analysis.store.files import sha256_of
from ...search_spaces.identity import DataFile, StageWeights, replace_files
from ..plan.jobs import PlannedRun
from .stored_outputs import StoredOutputs

#: A larger file is read where it is stored, if its permissions keep runs from writing to it. They don't keep root.
#: So a worker that runs as root needs room for a copy of every file, whatever its size.
LARGEST_COPIED = 256 * 2**20


@dataclass(frozen=True)
class _Given:
    file: DataFile
    path: Path
    is_copy: bool
    stamp: tuple[int, ...] | None


class DataFiles:
    """Holds the job's own copies, until the block is left."""

    def __init__(self, storage: Storage, scratch: Path) -> None:
        self.storage, self.scratch = storage, scratch
        self.folder: Path | None = None
        self.given: dict[tuple[str, str], _Given] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def params(self, run: PlannedRun) -> dict[str, Any]:
        """Returns a run's parameters, with a path for each file. Those of a `score` add the run that it scores."""

        def path(file: DataFile) -> str:
            if isinstance(file, StageWeights):
                return str(self.outputs.start(file.origins[run.seed].stored or ""))
            return self.path(file)

        params = replace_files(run.point.params, path)
        if run.scored:
            return {"params": params, "weights": str(self.outputs.to_score(run.scored)), "epoch": run.scored.epoch}
        return params

    @functools.cached_property
    def outputs(self) -> StoredOutputs:
        return StoredOutputs(self.storage, self._own_folder() / "runs")

    def _own_folder(self) -> Path:
        """A worker's jobs get the same paths, since code may keep what it has read by its path."""
        self.folder = self.folder or next(p for n in itertools.count() if not (p := self.scratch / f"data{n}").exists())
        self.folder.mkdir(exist_ok=True)
        return self.folder

    def path(self, file: DataFile) -> str:
        if file.is_folder:
            return str(file.path)
        if (key := (file.sha256, file.path.name)) not in self.given:
            stored = self.storage.data_file(file.path.name, file.sha256)
            with self.storage.files.explained("copy", f"_files/{file.sha256}/{stored.name}"):
                is_copy = stored.stat().st_size <= LARGEST_COPIED or os.access(stored, os.W_OK)
                path = self._copy(stored, file) if is_copy else stored
            self.given[key] = _Given(file, path, is_copy, _stamp(path))
        return str(self.given[key].path)

    def _copy(self, stored: Path, file: DataFile) -> Path:
        (copy := self._own_folder() / file.sha256 / stored.name).parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copyfile(stored, copy)
        if sha256_of(copy) != file.sha256:
            raise _spoilt(stored)
        copy.chmod(0o444)
        os.utime(copy, (0, copy.stat().st_mtime - 10))  # or a write within the clock's tick would leave no trace
        return copy

    def changed(self) -> list[str]:
        """Names the files that have been changed or removed since they were given. The next run gets them anew."""
        changed = {key: given for key, given in self.given.items() if not self._is_intact(given)}
        for key, given in changed.items():
            if not given.is_copy:
                raise _spoilt(given.path)
            del self.given[key]
        return [given.file.name for given in changed.values()]

    def _is_intact(self, given: _Given) -> bool:
        if _stamp(given.path) == given.stamp and (not given.is_copy or _stamps_mapped_writes(self.scratch)):
            return True
        return given.path.is_file() and sha256_of(given.path) == given.file.sha256


def _spoilt(stored: Path) -> StorageError:
    return StorageError(f"{stored} has been modified since it was stored. Remove it, and launch again.")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@functools.cache
def _stamps_mapped_writes(folder: Path) -> bool:
    """Whether a file there gets a new time when it is written through a memory map. On a RAM disk it may not."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"0")
        os.utime(file.fileno(), (0, 0))
        with mmap.mmap(file.fileno(), 1) as mapped:
            mapped[0] += 1
        return os.fstat(file.fileno()).st_mtime > 0
