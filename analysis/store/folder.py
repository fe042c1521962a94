"""A storage's files in a folder, which several machines may share."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import NativeFile, fs

from .files import MARKER, Files, StorageError, Vanished, sha256_of

PARTIAL = ".partial"


class FolderFiles(Files):
    def __init__(self, location: str) -> None:
        self.system = fs.LocalFileSystem()
        path = fs.FileSystem.from_uri(location)[1] if location.startswith("file:///") else location
        self.base = self.label = self.root = self.access = os.path.abspath(os.path.expanduser(path))

    def path(self, name: str) -> Path:
        return Path(self.base, name)

    @contextmanager
    def reading(self, name: str) -> Iterator[NativeFile | None]:
        with self.explained("read", name), ExitStack() as stack:
            file = None
            with suppress(FileNotFoundError):
                file = stack.enter_context(self.system.open_input_file(f"{self.base}/{name}"))
            try:
                yield file
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                raise Vanished from None

    @contextmanager
    def writing(self, name: str) -> Iterator[NativeFile]:
        with self._replacing(name) as path, self.system.open_output_stream(path, compression=None) as file:
            yield file

    def append(self, name: str, content: bytes) -> None:
        with self.explained("write", name):
            self.make_folder(name.rpartition("/")[0])
            with self.path(name).open("ab") as file:
                file.write(content)

    def copy_in(self, name: str, source: Path, sha256: str) -> None:
        with suppress(OSError):
            if sha256_of(self.path(name)) == sha256:
                return
        with self._replacing(name) as path:
            self.system.copy_file(str(source), path)
            os.chmod(path, 0o444)
            if sha256_of(Path(path)) != sha256:
                raise StorageError(f"{source} changed while the launch was reading it")

    def copy_out(self, name: str, sha256: str) -> Path:
        return self.path(name)

    def make_folder(self, name: str) -> None:
        """Makes a folder inside the storage, but never the storage itself.

        Results would go on into an empty mount point, and seem safe.
        """
        if not os.path.isdir(f"{self.base}/{name}"):
            self.check_present()
            os.makedirs(f"{self.base}/{name}", exist_ok=True)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """Yields a hidden path to write aside.

        It takes the file's place once it is on the disk, so a power cut spares it.
        """
        folder = name.rpartition("/")[0]
        aside = os.path.join(self.base, folder, f".{uuid.uuid4().hex}{PARTIAL}")
        with self.explained("write", name):
            if name == MARKER:
                os.makedirs(self.base, exist_ok=True)
            self.make_folder(folder)
            try:
                yield aside
                with open(aside, "rb") as written:
                    os.fsync(written.fileno())
                self.system.move(aside, f"{self.base}/{name}")
            except OSError as error:
                if error.errno in (errno.ENOENT, errno.ESTALE) and name != MARKER:
                    self.check_present()
                raise
            finally:
                with suppress(OSError):
                    os.unlink(aside)
