"""A function's working folder, which outlives a kill.

It is `_runs/RUN.GENERATION`. The name has a further suffix while a search may prune the run, if the folder is set aside
at a rung, and if another launch holds the folder through `_runs/.lock`. Beside it lies the journal, `FOLDER.history`,
with a JSON line `[epoch, metrics]` for each report.
"""

import errno
import fcntl
import json
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from .bucket import BucketFiles
from .checkpoints import Attempt
from .files import Files, StorageError
from .folder import FolderFiles
from .names import unique_name
from .sharing import Sharing

JOURNAL = ".history"


class Reported(Protocol):
    @property
    def epoch(self) -> float: ...

    @property
    def metrics(self) -> dict[str, float]: ...


class RunFolder:
    """A function's working folder. While a search may prune the run, the folder's name ends in that search's `log`."""

    path: Path
    #: Whether it began empty.
    is_new: bool
    #: What a group may do with its files, if they lie in a folder that it shares.
    sharing: Sharing | None = None

    def __init__(self, attempt: Attempt, log: str | None) -> None:
        self.own = f"_runs/{attempt}"
        self.name = self.final_name = f"{self.own}.{log}" if log else self.own
        #: How many reports of this call are in the journal.
        self.journaled = 0

    @property
    def journal(self) -> Path:
        """Returns a file that goes wherever the folder does. It lies beside it, where the function doesn't look."""
        return Path(f"{self.path}{JOURNAL}")

    def release(self, final: bool) -> None:
        """Says what becomes of the folder on leaving: it is the run's own if `final`, and else is set aside."""
        self.final_name = self.own if final else f"{self.own}.{unique_name()}"

    def read_journal(self) -> list[tuple[float, dict[str, float]]]:
        """The epochs and metrics that the function has reported here. A line replaces those from its epoch on."""
        history: list[tuple[float, dict[str, float]]] = []
        if not self.is_new:
            with suppress(FileNotFoundError), self.journal.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # a kill cut it short
                        epoch, metrics = json.loads(line)
                        while history and history[-1][0] >= epoch:
                            history.pop()
                        history.append((epoch, metrics))
        return history

    def add_to_journal(self, history: Sequence[Reported]) -> None:
        """Writes what is new in `history`, once the function has files of its own to resume from."""
        if self.journaled or os.listdir(self.path):
            news = history[min(self.journaled, len(history) - 1) :]
            with self.journal.open("w" if self.is_new and not self.journaled else "a") as file:
                if self.sharing:
                    self.sharing.apply(self.journal)
                file.write("".join(f"\n{json.dumps([report.epoch, report.metrics])}" for report in news))
            self.journaled = len(history)

    def sync_after(self, seconds: float) -> None:
        """Where `path` is only a copy: stores its changes, if that was last done so long ago."""

    def synced(self, seconds: float) -> AbstractContextManager[None]:
        """Inside, a copy is also stored when nobody has called `sync_after` for too long."""
        return nullcontext()


class _Copy(RunFolder):
    """A local copy of a run's folder in a bucket.

    Each file is known by what follows the folder's name, here and in the bucket.
    """

    def __init__(self, attempt: Attempt, log: str | None, files: BucketFiles, scratch: Path, untouched: bool) -> None:
        super().__init__(attempt, log)
        self.files, self.path = files, scratch / "run"
        self.path.mkdir()
        parts: list[str] = []
        with files.outages.unless_away() if untouched else nullcontext():
            parts = [name.removeprefix(self.name) for name in files.listing(self.name)]
        files.each(self._fetch, [*parts, JOURNAL] if parts else [])
        self.stored, self.is_new = self._stamps(), not parts
        self.lock, self.synced_at = threading.Lock(), time.monotonic()

    def _fetch(self, part: str) -> None:
        if (content := self.files.read(self.name + part)) is not None:  # unless another launch has just removed it
            with self.files.explained("fetch", self.name + part):
                (target := Path(f"{self.path}{part}")).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for path in (Path(folder, name) for folder, _, names in os.walk(self.path.parent) for name in names):
            with suppress(FileNotFoundError):
                if path.is_file() and (path == self.journal or path.is_relative_to(self.path)):
                    stamps[str(path).removeprefix(str(self.path))] = path.stat().st_size, path.stat().st_mtime_ns
        return stamps

    def sync_after(self, seconds: float) -> None:
        with self.lock:
            if time.monotonic() - self.synced_at >= seconds and not self.files.outages.is_away:
                self.sync()
                self.synced_at = time.monotonic()

    @contextmanager
    def synced(self, seconds: float) -> Iterator[None]:
        """It waits half as long again, to prefer the function's reports, at which its files are at rest."""
        ended = threading.Event()

        def keep_up() -> None:
            while not ended.wait(min(seconds / 2, threading.TIMEOUT_MAX)):
                with suppress(StorageError):  # the last one, as the run ends, will tell
                    self.sync_after(1.5 * seconds)

        (thread := threading.Thread(target=keep_up, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def sync(self) -> None:
        def send(part: str) -> None:
            with self.files.explained("write", self.name + part), suppress(FileNotFoundError):  # if just removed
                self.files.write(self.name + part, Path(f"{self.path}{part}").read_bytes())

        stamps = self._stamps()
        changed = [part for part, stamp in stamps.items() if stamp != self.stored.get(part)]
        self.files.each(send, [part for part in changed if part == JOURNAL])  # first: it may be ahead, never behind
        self.files.each(send, [part for part in changed if part != JOURNAL])
        self.files.each(self.files.delete, [self.name + part for part in self.stored.keys() - stamps.keys()])
        self.stored = stamps

    def close(self) -> None:
        replaced = []
        if self.final_name != self.name:
            replaced, taken = [self.name + part for part in self.stored], self.files.listing(self.final_name)
            self.name, self.stored = f"{self.own}.{unique_name()}" if taken else self.final_name, {}
        self.sync()
        self.files.each(self.files.delete, replaced)


@contextmanager
def run_folder(
    files: Files, attempt: Attempt, log: str | None, scratch: Path | None, untouched: bool
) -> Iterator[RunFolder]:
    """Gives a run its working folder. One that the function leaves empty isn't kept."""
    if isinstance(files, FolderFiles):
        with _in_place(files, RunFolder(attempt, log)) as folder:
            yield folder
    elif isinstance(files, BucketFiles):
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as path:
            yield (copy := _Copy(attempt, log, files, Path(path), untouched))
            copy.close()


@contextmanager
def _in_place(files: FolderFiles, folder: RunFolder) -> Iterator[RunFolder]:
    with files.explained("create", folder.name):
        files.make_folder("_runs")
        lock = os.open(f"{files.base}/_runs/.lock", os.O_WRONLY | os.O_CREAT, 0o666)
        files.share(files.path("_runs/.lock"))
    try:
        if _is_taken(lock, folder.name):  # by another launch, which is never waited for
            folder.name = folder.final_name = f"{folder.own}.{unique_name()}"
        with files.explained("create", folder.name):
            folder.path, folder.sharing = files.path(folder.name), files.sharing()
            try:
                folder.path.mkdir()
                folder.is_new = True
            except FileExistsError:
                folder.is_new = not os.listdir(folder.path)
            files.share(folder.path)
        try:
            yield folder
        finally:
            files.share(folder.path)
        with suppress(OSError):
            folder.path.rmdir()
        if folder.final_name != folder.name and folder.path.exists():
            target = files.path(folder.final_name)
            with files.explained("rename", folder.name):
                moved = folder.path.rename(f"{target}.{unique_name()}" if target.exists() else target)
                with suppress(FileNotFoundError):
                    folder.journal.rename(f"{moved}{JOURNAL}")
    finally:
        os.close(lock)


def _is_taken(lock: int, name: str) -> bool:
    """Tries to lock the name's byte, which the system frees when this process ends. Some shared disks have no locks."""
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(name.encode()))
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
