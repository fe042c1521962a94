"""The files of a command as they were at launch, and the copy of them from which each run starts."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..function.calling import ExplainedFailure

#: A larger file is read where it lies.
COPIED_BYTES = 8 * 2**20
#: How many folders above its files a script finds its other files, as in Path(__file__).parents[2] / "data".
PARENTS = 2
#: The most entries of one folder that a copy links to.
MOST_LINKS = 10_000


@dataclass(frozen=True)
class ScriptFile:
    """`label` names it wherever the project lies, and `digest` is what counts of it toward a run's id."""

    label: str
    digest: str
    sha256: str
    #: It is None for a file that is too large to copy.
    content: bytes | None = field(repr=False)
    is_executable: bool
    is_python: bool
    stamp: tuple[int, int] = field(compare=False)


def stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class ScriptFiles:
    """`files` are by their absolute paths at launch."""

    files: Mapping[Path, ScriptFile] = field(default_factory=dict)
    #: Those that a run may read where they lie: the large ones, and those that a script reaches by an absolute path.
    in_place: frozenset[Path] = frozenset()
    #: The folders in which Python must look for the modules that don't lie beside their script.
    python_path: tuple[Path, ...] = ()
    #: What a run's folder must hold, for a shell script that names other scripts by relative paths.
    linked: tuple[Path, ...] = ()
    #: All the files that its words, scripts and configs name. An edit to one that doesn't count gets a warning.
    mentioned: frozenset[Path] = field(default=frozenset(), compare=False)
    #: The folders that were too large to search for all of its files.
    too_large: tuple[Path, ...] = ()

    def digests(self) -> dict[str, str]:
        """Returns a hash for each label."""
        by_label: dict[str, list[str]] = {}
        for _, file in sorted(self.files.items()):
            by_label.setdefault(file.label, []).append(file.digest)
        return {label: "+".join(digests) for label, digests in sorted(by_label.items())}


class ScriptCopy:
    """Holds the files below `root`, at their old paths, among links to all else that lies around them on this node.

    Without a `root`, the files are used where they lie.
    """

    def __init__(self, script: ScriptFiles, root: Path | None) -> None:
        self.script, self.root = script, root
        self.copied = {path: file for path, file in script.files.items() if root and file.content is not None}
        self.folders = {folder for path in self.copied for folder in path.parents}
        #: How each file that is read in place looked when it was last found unchanged.
        self.verified = {path: script.files[path].stamp for path in script.in_place}

    def place_of(self, path: Path) -> Path:
        """Returns where a run finds one of the files, or a folder that holds some."""
        is_copied = path in self.copied or path in self.folders
        return self.root / path.relative_to(path.anchor) if self.root and is_copied else path

    @contextmanager
    def made(self, run_folder: Path) -> Iterator[None]:
        written = {path: self._write(path, file) for path, file in self.copied.items()}
        for folder in {folder for path in self.copied for folder in path.parents[: PARENTS + 1]}:
            self._link_entries(folder)
        links = {run_folder / path.name: self.place_of(path) for path in self.script.linked}
        try:
            for link, target in links.items():
                link.unlink(missing_ok=True)  # a run that was killed has left it
                link.symlink_to(target)
            yield
        finally:
            for link in filter(Path.is_symlink, links):
                link.unlink()
            self._rescue(written, run_folder)

    def _write(self, path: Path, file: ScriptFile) -> tuple[int, int]:
        (copy := self.place_of(path)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.content or b"")
        copy.chmod(0o755 if file.is_executable else 0o644)
        os.utime(copy, ns=(file.stamp[1], file.stamp[1]))
        return stamp_of(copy)

    def _link_entries(self, folder: Path) -> None:
        """Leaves out compiled modules, which may be of a later edit."""
        with suppress(OSError), os.scandir(folder) as entries:  # a node of a cluster may lack the folder
            for entry in itertools.islice(entries, MOST_LINKS):
                if entry.name != "__pycache__":
                    with suppress(FileExistsError):
                        os.symlink(entry.path, os.path.join(self.place_of(folder), entry.name))

    def _rescue(self, written: Mapping[Path, tuple[int, int]], run_folder: Path) -> None:
        """Moves what the program wrote into the copy to where it meant it, or if that is taken, to the run's folder."""
        for folder in self.folders:
            with suppress(OSError), os.scandir(self.place_of(folder)) as entries:
                for entry in [entry for entry in entries if not entry.is_symlink() and entry.name != "__pycache__"]:
                    meant = folder / entry.name
                    if meant not in self.folders and written.get(meant) != stamp_of(Path(entry)):
                        is_free = os.access(folder, os.W_OK) and not (meant in written or os.path.lexists(meant))
                        shutil.move(entry, meant if is_free else run_folder / entry.name)

    def require_unchanged(self) -> None:
        """Fails the run if a file that it may read in place is no longer the one that its id stands for."""
        for path, verified in self.verified.items():
            file = self.script.files[path]
            if not path.is_file():
                if file.content is None:
                    advice = f"A file over {COPIED_BYTES // 2**20} MB isn't copied to nodes, unless it is a parameter."
                    raise ExplainedFailure(f"this node has no {path}. {advice} Write {{file: PATH}}.")
            elif (stamp := stamp_of(path)) != verified:
                if sha256_of(path) != file.sha256:
                    raise ExplainedFailure(
                        f"{path} has changed since the launch began, and the run has no copy of it. Launch again."
                    )
                self.verified[path] = stamp
