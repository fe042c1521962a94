"""A storage's files in a folder, which several machines may share."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import NativeFile, fs

from .files import MARKER, Files, StorageError, Unreadable, Vanished, sha256_of
from .sharing import Sharing

PARTIAL = ".partial"


class FolderFiles(Files):
    """In a setgid folder, all that it makes gets the folder's group permissions."""

    def __init__(self, location: str) -> None:
        super().__init__()
        self.system = fs.LocalFileSystem()
        path = fs.FileSystem.from_uri(location)[1] if location.startswith("file:///") else location
        self.base = self.label = self.root = self.access = os.path.abspath(os.path.expanduser(path))

    def path(self, name: str) -> Path:
        return Path(self.base, name)

    def sharing(self) -> Sharing | None:
        return Sharing.of(self.base)

    def share(self, path: str | Path) -> None:
        """Gives a file, or a folder and all that it holds, the permissions that the storage's group has."""
        if sharing := self.sharing():
            sharing.apply_below(path)

    @contextmanager
    def reading(self, name: str) -> Iterator[NativeFile | None]:
        with self.explained("read", name), ExitStack() as stack:
            file = None
            try:
                with suppress(FileNotFoundError):
                    file = stack.enter_context(self.system.open_input_file(f"{self.base}/{name}"))
            except PermissionError:
                self.unreadable.add(self.where(name))
                raise Unreadable.at(self.where(name)) from None
            try:
                yield file
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
                raise Vanished from None

    def _found(self, path: str) -> list[fs.FileInfo]:
        """Goes around the folders that it may not list, and adds them to `unreadable`."""
        with suppress(PermissionError):
            return super()._found(path)
        try:
            found = self.system.get_file_info(fs.FileSelector(path, allow_not_found=True))
        except PermissionError:
            self.unreadable.add(path)
            return []
        folders = [info.path for info in found if info.type == fs.FileType.Directory]
        return [*found, *(info for folder in folders for info in self._found(folder))]

    @contextmanager
    def writing(self, name: str) -> Iterator[NativeFile]:
        with self._replacing(name) as path, self.system.open_output_stream(path, compression=None) as file:
            yield file

    def append(self, name: str, content: bytes) -> None:
        with self.explained("write", name):
            self.make_folder(name.rpartition("/")[0])
            with self.path(name).open("ab") as file:
                self.share(self.path(name))
                file.write(content)

    def copy_in(self, name: str, source: Path, sha256: str) -> None:
        with suppress(OSError):
            if sha256_of(self.path(name)) == sha256:
                return
        with self._replacing(name) as path:
            self.system.copy_file(str(source), path)
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & 0o444)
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
            self._make(self.path(name))

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            sharing = self.sharing()  # before the storage's own folder is there to be asked
            folder.mkdir(exist_ok=True)
            if sharing:
                sharing.apply(folder)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """Yields a hidden path to write aside.

        It takes the file's place once it is on the disk, so a power cut spares it.
        """
        folder = name.rpartition("/")[0]
        aside = os.path.join(self.base, folder, f".{uuid.uuid4().hex}{PARTIAL}")
        with self.explained("write", name):
            if name == MARKER:
                self._make(Path(self.base))
            self.make_folder(folder)
            try:
                yield aside
                self.share(aside)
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
