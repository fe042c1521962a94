"""Files below one root, through pyarrow.fs: what a folder and a bucket have in common."""

import errno
import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from pyarrow import NativeFile, fs

from .names import NameSequence

#: The version that every file of a storage carries.
FORMAT = 1
MARKER = "catsweep.json"
#: Marks a folder whose removal has begun: the end of its name on a disk, and a file inside it in a bucket.
REMOVING = ".catsweep-removing"

T = TypeVar("T")
R = TypeVar("R")


class StorageError(Exception):
    """A storage that can't be read or written, or lacks what was asked of it."""


class Unreadable(StorageError):
    """A file or folder that this user has no permission to read. It is whole, so it is left as it is."""

    @staticmethod
    def at(path: str) -> "Unreadable":
        return Unreadable(f"you don't have permission to read {path}. Its owner can change that with chmod g+rwX.")


class Vanished(Exception):
    """A file that another machine removed or replaced on a shared disk, while this one was reading it."""


class Stat(NamedTuple):
    """A file's name and bytes, and when it was written, in seconds since 1970 by the storage's clock."""

    name: str
    size: int
    written: float


def check_format(version: object, what: str) -> None:
    if version != FORMAT:
        raise StorageError(f"{what} has format {version}, and this catsweep reads format {FORMAT}. Upgrade catsweep.")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Files(ABC):
    """The files of a storage. Names are relative, with forward slashes. No reader ever sees a part of a file."""

    system: fs.FileSystem
    #: The root as `system` names it, as a message does, and as a user would give it. None has credentials.
    base: str
    label: str
    root: str
    #: The root as another process opens it, with this one's credentials. It must reach no file and no message.
    access: str
    secrets: tuple[str, ...] = ()

    def __init__(self) -> None:
        #: Gives names that sort after all that have been listed.
        self.sequence = NameSequence()
        #: The paths of the files and folders that this user was not allowed to read.
        self.unreadable: set[str] = set()

    @abstractmethod
    def reading(self, name: str) -> AbstractContextManager[NativeFile | None]:
        """Opens a file. It gives None if there is no such file, as when another launch has just removed it."""

    @abstractmethod
    def writing(self, name: str) -> AbstractContextManager[NativeFile]:
        """Opens a file for writing. It appears when the block is left without an error."""

    @abstractmethod
    def copy_in(self, name: str, source: Path, sha256: str) -> None:
        """Copies a file into the storage, unless it is there already."""

    @abstractmethod
    def copy_out(self, name: str, sha256: str) -> Path:
        """Returns a read-only file on this machine with that content."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Stat]:
        """Yields the files at any depth below a folder, hidden ones too. It follows no link that it finds there.

        An empty folder on a disk comes too, with a slash at the end of its name.
        """

    @abstractmethod
    def remove_folder(self, name: str) -> None:
        """Removes a folder and all that it holds. After a kill, no run finds a part of it under that name."""

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None:
        """Removes a folder that holds nothing."""

    def where(self, name: str) -> str:
        return f"{self.label}/{name}"

    def read(self, name: str) -> bytes | None:
        while True:
            with suppress(Vanished), self.reading(name) as file:
                return None if file is None else file.read()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def size(self, name: str) -> int | None:
        info = self._info(name)
        return info.size if info.is_file else None

    def _info(self, name: str) -> fs.FileInfo:
        with self.explained("read", name):
            return self.system.get_file_info(f"{self.base}/{name}".rstrip("/"))

    def check_present(self) -> None:
        if self.size(MARKER) is None:
            raise StorageError(f"the storage {self.label} is gone: it was removed, moved or unmounted")

    def check_writable(self) -> None:
        """Raises if records couldn't be stored."""
        self.check_present()
        self.write(probe := f"_records/.{self.sequence.new()}.partial", b"probe")
        self.delete(probe)

    def names(self, folder: str) -> list[str]:
        """Returns the files at any depth below a folder, sorted."""
        return list(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the bytes in each of `names`."""
        return {name: info.size for name, info in self.listing(folder).items() if not info.base_name.startswith(".")}

    def listing(self, folder: str) -> dict[str, fs.FileInfo]:
        """Lists a folder, with its hidden files."""
        with self.explained("list", folder):
            found = self._found(f"{self.base}/{folder}")
        files = {info.path.removeprefix(f"{self.base}/"): info for info in found if info.is_file}
        self.sequence.follow(files)
        return dict(sorted(files.items()))

    def _found(self, path: str) -> list[fs.FileInfo]:
        return self.system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))

    def delete(self, name: str) -> None:
        with self.explained("delete", name), suppress(FileNotFoundError):
            self.system.delete_file(f"{self.base}/{name}")

    def set_aside(self, name: str) -> str:
        """Moves a damaged file out of the way, and says where to."""
        if (content := self.read(name)) is not None:
            self.write(f"_damaged/{name}", content)
            self.delete(name)
        return self.where(f"_damaged/{name}")

    def each(self, action: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Applies a function to each item. A bucket makes these small requests side by side."""
        return list(map(action, items))

    @contextmanager
    def explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(self.explanation(verb, name, error)) from None

    def explanation(self, verb: str, name: str, error: Exception) -> str:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else re.sub(r"^When .*?': ", "", str(error))
        cause += ". Make room, and launch again." if number in (errno.ENOSPC, errno.EDQUOT) else ""
        cause += ". `report` and `status` work on a read-only storage." if number == errno.EROFS else ""
        cause += " Check the credentials, and their permissions on the bucket." if "ACCESS_DENIED" in cause else ""
        for secret in self.secrets:
            cause = cause.replace(secret, "***")
        return f"can't {verb} {self.where(name)}: {cause}"
