"""Searches the folders around a command for the files that a name may mean."""

import fnmatch
import glob
import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

#: A search ends after so many files and folders, the nearest ones first.
MOST_PATHS = 100_000
#: A folder with more entries presumably holds data, and isn't searched.
MOST_ENTRIES = 1000
_ROOT_MARKS = (".git", ".project-root", "pyproject.toml", "setup.py")
_FOREIGN_MARKS = ("catsweep.json", "pyvenv.cfg", "conda-meta")


def is_foreign(folder: Path) -> bool:
    """Whether it is a storage or an environment."""
    return any(os.path.exists(folder / mark) for mark in _FOREIGN_MARKS)


class Project:
    """Lists each folder at most once, and only when it is asked for. In a pattern, only `*` is special."""

    def __init__(self) -> None:
        self._listed: dict[Path, list[str]] = {}
        #: The folders that were too large to search to their end.
        self.too_large: list[Path] = []

    def at(self, base: Path, pattern: str) -> list[Path]:
        """Returns the files that a pattern names from `base`. After a named folder, `*` may also span folders."""
        if "*" not in pattern:
            return [base / pattern] if os.path.isfile(base / pattern) else []
        head = pattern.partition("*")[0].rpartition("/")[0]
        found = {base / name for name in glob.glob(_escaped(pattern), root_dir=base)}
        if head:
            found.update(self._matching(base / head, pattern[len(head) :]))
        return sorted(filter(os.path.isfile, found))

    def anywhere(self, folders: Sequence[Path], pattern: str) -> list[Path]:
        """Returns the files and folders whose paths end in the pattern, at any depth below the `folders`."""
        ending = "/".join(part for part in pattern.split("/") if part not in ("", ".", ".."))
        return sorted({path for folder in folders for path in self._matching(folder, f"*/{ending}")})

    def _matching(self, top: Path, pattern: str) -> list[Path]:
        if top not in self._listed:
            self._listed[top] = self._listing(top)
        return [top / path[1:] for path in fnmatch.filter(self._listed[top], _escaped(pattern))]

    def _listing(self, top: Path) -> list[str]:
        """Returns the paths below a folder, each from the slash after it."""
        found, folders = list[str](), [""]
        for folder in folders:
            if len(found) > MOST_PATHS:
                self.too_large.append(top)
                break
            entries = _entries(f"{top}{folder}")
            found += [f"{folder}/{entry.name}" for entry in entries]
            folders += [f"{folder}/{entry.name}" for entry in entries if _may_hold_code(entry)]
        return found


def project_roots(folders: Iterable[Path]) -> list[Path]:
    """Returns for each folder the nearest one at or above it that is marked as a project's, short of the home."""
    roots, beyond = [], {Path.home(), *Path.home().parents}
    for folder in folders:
        above = (own for own in (folder, *folder.parents) if own not in beyond)
        roots.append(next((own for own in above if any(os.path.exists(own / mark) for mark in _ROOT_MARKS)), folder))
    return roots


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        entries = list(itertools.islice(listing, MOST_ENTRIES + 1))
        return sorted(entries, key=lambda entry: entry.name) if len(entries) <= MOST_ENTRIES else []
    return []


def _may_hold_code(entry: os.DirEntry[str]) -> bool:
    is_hidden = entry.name.startswith((".", "__pycache__", "node_modules"))
    return entry.is_dir(follow_symlinks=False) and not is_hidden and not is_foreign(Path(entry))


def _escaped(pattern: str) -> str:
    return "*".join(map(glob.escape, pattern.split("*")))
