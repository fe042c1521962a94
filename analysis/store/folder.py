"""A storage's files in a folder, which several machines may share."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import NativeFile, fs

from .files import MARKER, REMOVING, Files, Stat, StorageError, Unreadable, Vanished, sha256_of
from .names import unique_name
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

    def walk(self, folder: str) -> Iterator[Stat]:
        """Goes around the folders that it may not list, and adds them to `unreadable`."""
        folders = [folder]
        with self.explained("list", folder):
            while folders:
                own = folders.pop()
                try:
                    yield from self._scan(own, folders)
                except PermissionError:
                    self.unreadable.add(self.where(own))
                except (FileNotFoundError, NotADirectoryError):
                    continue

    def _scan(self, folder: str, to_scan: list[str]) -> Iterator[Stat]:
        """Yields what lies directly in a folder, and adds the folders among that to `to_scan`."""
        entries = list(os.scandir(f"{self.base}/{folder}"))
        if not entries:
            yield Stat(f"{folder}/", 0, 0.0)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                to_scan.append(f"{folder}/{entry.name}")
                continue
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield Stat(f"{folder}/{entry.name}", status.st_size, status.st_mtime)

    def remove_folder(self, name: str) -> None:
        """Renames it first. Links in it are removed, and not what they lead to."""
        path = self.path(name)
        with self.explained("delete", name), suppress(FileNotFoundError):
            if not name.endswith(REMOVING):
                path = path.rename(f"{path}.{unique_name()}{REMOVING}")
            try:
                shutil.rmtree(path)
            except PermissionError:
                _make_writable(path)
                shutil.rmtree(path)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            self.path(folder).rmdir()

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


def _make_writable(root: Path) -> None:
    """Lets the owner empty a folder in which a function has made read-only ones, as a copy of a data set is."""
    for folder, _, _ in os.walk(root):
        with suppress(PermissionError):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
