"""Files below one root, through pyarrow.fs."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pyarrow import NativeFile, fs

#: The version that every file of a storage carries.
FORMAT = 1
_PARTIAL = ".partial"


class StorageError(Exception):
    """A storage that can't be read or written, or lacks what was asked of it."""


def check_format(version: object, what: str) -> None:
    if version != FORMAT:
        raise StorageError(f"{what} has format {version}, and this catsweep reads format {FORMAT}. Upgrade catsweep.")


def unique_name() -> str:
    """Sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.urandom(4).hex()}"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Files:
    """Names are relative, with forward slashes."""

    def __init__(self, location: str) -> None:
        if "://" in location and not location.startswith("file:///"):
            scheme = location.partition("://")[0]
            raise StorageError(f"this version of catsweep stores in a folder or a file:/// URI, not on {scheme}://")
        self.system, root = fs.FileSystem.from_uri(location) if "://" in location else (fs.LocalFileSystem(), location)
        self.root = os.path.abspath(os.path.expanduser(root))

    def path(self, name: str) -> Path:
        return Path(self.root, name)

    @contextmanager
    def reading(self, name: str) -> Iterator[NativeFile | None]:
        """None if there is no such file, as when another launch has just removed it."""
        with self.explained("read", name), ExitStack() as stack:
            file = None
            with suppress(FileNotFoundError):
                file = stack.enter_context(self.system.open_input_file(f"{self.root}/{name}"))
            yield file

    def read(self, name: str) -> bytes | None:
        with self.reading(name) as file:
            return None if file is None else file.read()

    @contextmanager
    def writing(self, name: str) -> Iterator[NativeFile]:
        with self._replacing(name) as path, self.system.open_output_stream(path, compression=None) as file:
            yield file

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def copy_in(self, name: str, source: Path, sha256: str) -> None:
        """Does nothing if the file is there already, with that content."""
        with suppress(OSError):
            if _sha256(self.path(name)) == sha256:
                return
        with self._replacing(name) as path:
            self.system.copy_file(str(source), path)
            os.chmod(path, 0o444)
            if _sha256(Path(path)) != sha256:
                raise StorageError(f"{source} changed while the launch was reading it")

    def names(self, folder: str) -> list[str]:
        """The files at any depth below a folder, sorted."""
        return list(self.sizes(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes in each of `names`."""
        found = [info for info in self._list(folder, True) if info.is_file and not info.base_name.startswith(".")]
        return dict(sorted((info.path.removeprefix(f"{self.root}/"), info.size) for info in found))

    def children(self, folder: str) -> set[str]:
        """The base names of what is directly in a folder."""
        return {info.base_name for info in self._list(folder, False)}

    def _list(self, folder: str, recursive: bool) -> list[fs.FileInfo]:
        with self.explained("list", folder):
            return self.system.get_file_info(fs.FileSelector(f"{self.root}/{folder}", True, recursive))

    def delete(self, name: str) -> None:
        with self.explained("delete", name), suppress(FileNotFoundError):
            self.system.delete_file(f"{self.root}/{name}")

    def delete_folder(self, folder: str) -> None:
        with self.explained("delete", folder), suppress(FileNotFoundError):
            self.system.delete_dir(f"{self.root}/{folder}")

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """A hidden path to write aside. It then takes the file's place, so no reader sees half a file."""
        folder = f"{self.root}/{name}".rpartition("/")[0]
        aside = f"{folder}/.{uuid.uuid4().hex}{_PARTIAL}"
        with self.explained("write", name):
            self.system.create_dir(folder)
            try:
                yield aside
                self.system.move(aside, f"{self.root}/{name}")
            finally:
                with suppress(OSError):
                    self.system.delete_file(aside)

    @contextmanager
    def explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(f"can't {verb} {self.path(name)}: {cause}") from error
