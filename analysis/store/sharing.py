"""What a group may do in a folder that it shares, whatever each member's umask.

Permissions are set on each file before it is renamed into place. The umask is left alone, since it belongs to the
caller's whole process.
"""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sharing:
    """The group of a setgid folder, and its permissions there, as the bits of a mode."""

    group: int
    bits: int

    @staticmethod
    def of(folder: str) -> "Sharing | None":
        """Returns how a folder is shared, or None if it isn't setgid. One that is yet to be made follows its parent."""
        for path in (Path(folder), *Path(folder).parents):
            with suppress(OSError):
                status = path.stat()
                return Sharing(status.st_gid, status.st_mode & stat.S_IRWXG) if status.st_mode & stat.S_ISGID else None
        return None

    def apply(self, path: str | Path) -> None:
        """Gives the group its permissions on a file or folder, but none that the owner lacks.

        Links are left alone, since they lead to what lies elsewhere, and so is what belongs to another user or group.
        """
        with suppress(OSError):
            status = os.lstat(path)
            is_folder, mode = stat.S_ISDIR(status.st_mode), stat.S_IMODE(status.st_mode)
            is_plain_file = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            wanted = mode & ~stat.S_IRWXG | mode >> 3 & self.bits | (stat.S_ISGID if is_folder else 0)
            if (is_folder or is_plain_file) and status.st_gid == self.group and wanted != mode:
                os.chmod(path, wanted)

    def apply_below(self, path: str | Path) -> None:
        """Does that for a folder and all that it holds."""
        self.apply(path)
        for folder, folders, files in os.walk(path):
            for name in (*folders, *files):
                self.apply(os.path.join(folder, name))
