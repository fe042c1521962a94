"""The layout of a storage."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel

from .files import FORMAT, Files, StorageError, check_format, unique_name
from .manifest import Failures, Manifest
from .parquet import write_tables
from .records import Record
from .search_log import Decisions
from .segments import Segments

MARKER = "catsweep.json"
EXPORTS = ("runs", "history", "search", "importances")

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Attempt:
    """A run in training. A rerun has the next generation, and so none of the earlier one's checkpoints or files."""

    run_id: str
    generation: int

    def __str__(self) -> str:
        return f"{self.run_id}.{self.generation}"


def _run_folder(attempt: Attempt, log: str | None) -> str:
    return f"_runs/{attempt}" + (f".{log}" if log else "")


class Storage:
    """Making one touches nothing. Damaged segments are passed over, and listed in `damaged`.

    Histories are most of a storage, and only exports and searches need them. Without `histories` they are not read.
    """

    def __init__(self, location: str | Path, *, histories: bool = True) -> None:
        self.files = Files(str(location))
        self.root, self.histories = self.files.root, histories
        self.damaged: set[str] = set()
        self._folders: dict[str, Segments] = {}

    def exists(self) -> bool:
        """Refuses a storage of a later format."""
        if self.files.path("").is_file():
            raise StorageError(f"{self.root} is a file, and a storage is a folder")
        marker = self.files.read(MARKER)
        if marker is not None:
            self._parse(MARKER, marker)
        return marker is not None

    def create(self) -> None:
        if not self.exists():
            self.files.write(MARKER, json.dumps({"format": FORMAT}).encode())

    # Records

    def records(self, run_ids: Collection[str]) -> dict[str, Record]:
        return self._segments("_records").records(run_ids)

    def configs(self, trainable: str, version: str) -> dict[str, str]:
        """The JSON of each config of this trainable that has a record, by its id."""
        rows = self._segments("_records").rows("trainable", "version", "config_id", "config")
        return {config_id: config for t, v, config_id, config in rows if (t, v) == (trainable, version)}

    def add_records(self, records: Iterable[Record]) -> None:
        self._segments("_records").add(list(records))

    def compact(self) -> None:
        """Merges small segments once there are many."""
        self._segments("_records").compact()

    def _segments(self, folder: str) -> Segments:
        if folder not in self._folders:
            self._folders[folder] = Segments(self.files, folder, self.histories, self.damaged)
        return self._folders[folder]

    # Searches

    def add_decisions(self, log: str, decisions: Decisions) -> None:
        self.files.write(f"_searches/{log}/decisions/{unique_name()}.json", decisions.model_dump_json().encode())

    def decisions(self, log: str) -> list[Decisions]:
        """In the order in which they were made."""
        names = [name for name in self.files.names(f"_searches/{log}/decisions") if name.endswith(".json")]
        return [decisions for name in names if (decisions := self._document(name, Decisions))]

    def add_paused(self, log: str, rung: int, records: Iterable[Record]) -> None:
        """Runs as they stood at a rung. They are the search's own, and no other sweep takes them for results."""
        self._segments(f"_searches/{log}/rungs/{rung}").add(list(records))

    def paused(self, log: str, rung: int, run_ids: Collection[str]) -> dict[str, Record]:
        return self._segments(f"_searches/{log}/rungs/{rung}").records(run_ids)

    # Launches

    def add_manifest(self, manifest: Manifest) -> None:
        self.files.write(_launch_file("_manifests", manifest), manifest.model_dump_json().encode())

    def launched(self) -> list[tuple[str, str]]:
        """Each (sweep, profile), in the order of their latest launches."""
        return list(self._latest_manifests())

    def manifest(self, sweep: str, profile: str) -> Manifest | None:
        """That of the latest launch."""
        name = self._latest_manifests().get((sweep, profile))
        return self._document(name, Manifest) if name else None

    def _latest_manifests(self) -> dict[tuple[str, str], str]:
        latest: dict[tuple[str, str], str] = {}
        names = [name for name in self.files.names("_manifests") if name.endswith(".json") and name.count("/") > 2]
        for name in sorted(names, key=lambda name: name.rpartition("/")[2]):
            sweep, profile, _ = name.removeprefix("_manifests/").rsplit("/", 2)
            latest.pop((sweep, profile), None)
            latest[sweep, profile] = name
        return latest

    def set_failures(self, manifest: Manifest, errors: Mapping[str, str]) -> None:
        self.files.write(_launch_file("_failures", manifest), Failures(errors=dict(errors)).model_dump_json().encode())

    def failures(self, manifest: Manifest) -> dict[str, str]:
        failures = self._document(_launch_file("_failures", manifest), Failures)
        return failures.errors if failures else {}

    def export(self, manifest: Manifest, exports: Mapping[str, Iterable[pa.Table]]) -> None:
        """Each comes in parts. One that this launch lacks is removed, so that none is left from an earlier one."""
        for name in EXPORTS:
            path = f"{manifest.sweep}/{manifest.profile}/{name}.parquet"
            if name in exports:
                with self.files.writing(path) as file:
                    write_tables(file, exports[name])
            else:
                self.files.delete(path)

    def log_file(self, launch: str) -> Path:
        return self._folder("_logs") / f"{launch}.log"

    def _document(self, name: str, kind: type[M]) -> M | None:
        content = self.files.read(name)
        try:
            return None if content is None else kind.model_validate(self._parse(name, content))
        except ValueError:
            raise StorageError(f"{self.files.path(name)} is damaged. Remove it, and launch again.") from None

    def _parse(self, name: str, content: bytes) -> object:
        try:
            document = json.loads(content)
            version = document["format"]
        except (ValueError, KeyError, TypeError):
            raise StorageError(f"{self.files.path(name)} is damaged. Remove it, and launch again.") from None
        check_format(version, str(self.files.path(name)))
        return document

    # What workers read and write

    def add_checkpoint(self, attempt: Attempt, epoch: int, state: bytes) -> None:
        earlier = self.files.names(f"_checkpoints/{attempt}")
        self.files.write(f"_checkpoints/{attempt}/{epoch:09}.{unique_name()}.pt", state)
        for name in earlier:
            self.files.delete(name)

    def checkpoint(self, attempt: Attempt) -> bytes | None:
        names = self.files.names(f"_checkpoints/{attempt}")
        return self.files.read(names[-1]) if names else None

    def checkpoint_epochs(self) -> dict[Attempt, int]:
        epochs = {}
        for name in self.files.names("_checkpoints"):
            if match := re.fullmatch(r"_checkpoints/(\w+)\.(\d+)/(\d+)\..*\.pt", name):
                epochs[Attempt(match[1], int(match[2]))] = int(match[3])
        return epochs

    def drop_checkpoints(self, attempts: Iterable[Attempt]) -> None:
        for name in self.files.children("_checkpoints").intersection(map(str, attempts)):
            self.files.delete_folder(f"_checkpoints/{name}")

    def add_artifacts(self, attempt: Attempt, arrays: bytes) -> str:
        """Gives the name for the record to cite."""
        name = f"_artifacts/{attempt}.{unique_name()}.npz"
        self.files.write(name, arrays)
        return name

    def artifacts(self, record: Record) -> bytes | None:
        if record.artifacts is None:
            return None
        if (arrays := self.files.read(record.artifacts)) is None:
            raise StorageError(f"{self.files.path(record.artifacts)} is missing")
        return arrays

    def run_folder(self, attempt: Attempt, log: str | None = None) -> Path:
        """With `log`, the one that the run has while that search may prune it."""
        return self._folder(_run_folder(attempt, log))

    def release_run_folder(self, attempt: Attempt, log: str, final: bool) -> None:
        """Makes a search's folder the run's own if it is `final`, and else sets it aside."""
        name, own = _run_folder(attempt, log), self.files.path(_run_folder(attempt, None))
        with self.files.explained("rename", name):
            self.files.path(name).rename(own if final and not own.exists() else f"{own}.{unique_name()}")

    def add_data_file(self, source: Path, sha256: str) -> Path:
        """A read-only copy that later edits don't reach. It keeps its name, whose ending may say how to read it."""
        self.files.copy_in(f"_files/{sha256}/{source.name}", source, sha256)
        return self.data_file(source.name, sha256)

    def data_file(self, name: str, sha256: str) -> Path:
        """The copy of a data file, by the name that a sweep gave it."""
        return self.files.path(f"_files/{sha256}/{Path(name).name}")

    def _folder(self, name: str) -> Path:
        with self.files.explained("create", name):
            self.files.path(name).mkdir(parents=True, exist_ok=True)
        return self.files.path(name)


def _launch_file(folder: str, manifest: Manifest) -> str:
    return f"{folder}/{manifest.sweep}/{manifest.profile}/{manifest.launch}.json"
