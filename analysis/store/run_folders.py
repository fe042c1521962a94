"""A function's working folder, which outlives a kill."""

import errno
import fcntl
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .bucket import Bucket
from .checkpoints import Attempt
from .files import Files, unique_name
from .folder import Folder


class RunFolder:
    """While a search may prune the run, the folder's name ends in that search's `log`."""

    path: Path
    #: Whether `path` is only a copy, so that `sync` has work to do.
    is_copy = False

    def __init__(self, attempt: Attempt, log: str | None) -> None:
        self.own = f"_runs/{attempt}"
        self.name = self.final_name = f"{self.own}.{log}" if log else self.own

    def release(self, final: bool) -> None:
        """On leaving, a search's folder becomes the run's own if it is `final`, and else is set aside."""
        self.final_name = self.own if final else f"{self.own}.{unique_name()}"

    def sync(self) -> None:
        pass


class _Copy(RunFolder):
    is_copy = True

    def __init__(self, attempt: Attempt, log: str | None, files: Bucket, path: Path) -> None:
        super().__init__(attempt, log)
        self.files, self.path = files, path
        inside = [name.removeprefix(f"{self.name}/") for name in files.listing(self.name)]
        files.each(lambda name: files.download(f"{self.name}/{name}", path / name), inside)
        self.stored = self._stamps()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for path in (Path(folder, name) for folder, _, names in os.walk(self.path) for name in names):
            with suppress(FileNotFoundError):
                if path.is_file():
                    stamps[path.relative_to(self.path).as_posix()] = path.stat().st_size, path.stat().st_mtime_ns
        return stamps

    def sync(self) -> None:
        def send(name: str) -> None:
            with suppress(FileNotFoundError):  # the function has just removed it
                self.files.write(f"{self.name}/{name}", (self.path / name).read_bytes())

        stamps = self._stamps()
        self.files.each(send, [name for name, stamp in stamps.items() if stamp != self.stored.get(name)])
        self.files.each(self.files.delete, [f"{self.name}/{name}" for name in self.stored.keys() - stamps.keys()])
        self.stored = stamps

    def close(self) -> None:
        replaced = [f"{self.name}/{name}" for name in self.stored] if self.final_name != self.name else []
        if self.final_name != self.name:
            taken = self.files.listing(self.final_name)
            self.name, self.stored = f"{self.own}.{unique_name()}" if taken else self.final_name, {}
        self.sync()
        self.files.each(self.files.delete, replaced)


@contextmanager
def run_folder(files: Files, attempt: Attempt, log: str | None, scratch: Path | None) -> Iterator[RunFolder]:
    """One that the function leaves empty isn't kept."""
    if isinstance(files, Folder):
        with _in_place(files, RunFolder(attempt, log)) as folder:
            yield folder
    elif isinstance(files, Bucket):
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as path:
            yield (copy := _Copy(attempt, log, files, Path(path)))
            copy.close()


@contextmanager
def _in_place(files: Folder, folder: RunFolder) -> Iterator[RunFolder]:
    with files.explained("create", folder.name):
        files.make_folder("_runs")
        lock = os.open(f"{files.base}/_runs/.lock", os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        if _is_taken(lock, folder.name):  # by another launch, which is never waited for
            folder.name = folder.final_name = f"{folder.own}.{unique_name()}"
        with files.explained("create", folder.name):
            folder.path = files.path(folder.name)
            folder.path.mkdir(exist_ok=True)
        yield folder
        with suppress(OSError):
            folder.path.rmdir()
        if folder.final_name != folder.name and folder.path.exists():
            target = files.path(folder.final_name)
            with files.explained("rename", folder.name):
                folder.path.rename(f"{target}.{unique_name()}" if target.exists() else target)
    finally:
        os.close(lock)


def _is_taken(lock: int, name: str) -> bool:
    """Locks the name's byte, which the system frees when this process ends. Some shared disks have no locks."""
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(name.encode()))
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
