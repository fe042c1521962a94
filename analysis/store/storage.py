"""The layout of a storage."""

import json
import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from .files import FORMAT, Files, StorageError, check_format
from .manifest import Failures, Manifest
from .parquet import dump_table, load_table
from .records import Record, from_segment, standing, to_segment
from .search_log import Decisions

MARKER = "catsweep.json"
MOST_SEGMENTS = 16
EXPORTS = ("runs", "history", "search", "importances")

M = TypeVar("M", bound=BaseModel)


def unique_name() -> str:
    """Sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Attempt:
    """A run in training. A rerun has the next generation, and so none of the earlier one's checkpoints or files."""

    run_id: str
    generation: int

    def __str__(self) -> str:
        return f"{self.run_id}.{self.generation}"


class Storage:
    """Making one touches nothing. Damaged segments are passed over, and listed in `damaged`."""

    def __init__(self, location: str | Path) -> None:
        self.files = Files(str(location))
        self.root = self.files.root
        self.damaged: set[str] = set()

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
        return self._records("_records", run_ids)

    def configs(self, trainable: str, version: str) -> dict[str, str]:
        """The JSON of each config of this trainable that has a record, by its id."""
        wanted = (pc.field("trainable") == trainable) & (pc.field("version") == version)
        segments = [segment.filter(wanted) for segment in self._segments().values()]
        return {
            i: c for s in segments for i, c in zip(s["config_id"].to_pylist(), s["config"].to_pylist(), strict=True)
        }

    def _records(self, folder: str, run_ids: Collection[str]) -> dict[str, Record]:
        wanted = pa.array(run_ids, pa.string())
        segments = [segment.filter(pc.is_in(segment["run_id"], wanted)) for segment in self._segments(folder).values()]
        return standing(record for segment in segments for record in from_segment(segment))

    def add_records(self, records: Iterable[Record]) -> None:
        self._add_segment(to_segment(records))

    def compact(self) -> None:
        """Merges the segments once there are many. The merged one is there before any that it replaces goes."""
        if len(self.files.names("_records")) > MOST_SEGMENTS and (segments := self._segments()):
            merged = pa.concat_tables(segments.values())
            # Two launches that compact at once each keep a copy of every record.
            first = {attempt: row for row, attempt in enumerate(merged["attempt"].to_pylist())}
            self._add_segment(merged.take(sorted(first.values())))
            for name in segments:
                self.files.delete(name)

    def _add_segment(self, segment: pa.Table, folder: str = "_records") -> None:
        self.files.write(f"{folder}/{unique_name()}.parquet", dump_table(segment))

    def _segments(self, folder: str = "_records") -> dict[str, pa.Table]:
        segments, tried = {}, set()
        # Listing again finds the merged segment, if a compaction removed others from under this reader.
        while names := [name for name in self.files.names(folder) if name not in tried]:
            for name in names:
                tried.add(name)
                try:
                    if (content := self.files.read(name)) is not None:
                        segments[name] = load_table(content, str(self.files.path(name)))
                except ValueError:
                    self.damaged.add(str(self.files.path(name)))
        return segments

    # Searches

    def add_decisions(self, log: str, decisions: Decisions) -> None:
        self.files.write(f"_searches/{log}/decisions/{unique_name()}.json", decisions.model_dump_json().encode())

    def decisions(self, log: str) -> list[Decisions]:
        """In the order in which they were made."""
        names = [name for name in self.files.names(f"_searches/{log}/decisions") if name.endswith(".json")]
        return [decisions for name in names if (decisions := self._document(name, Decisions))]

    def add_paused(self, log: str, rung: int, records: Iterable[Record]) -> None:
        """Runs as they stood at a rung. They are the search's own, and no other sweep takes them for results."""
        self._add_segment(to_segment(records), f"_searches/{log}/rungs/{rung}")

    def paused(self, log: str, rung: int, run_ids: Collection[str]) -> dict[str, Record]:
        return self._records(f"_searches/{log}/rungs/{rung}", run_ids)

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

    def export(self, manifest: Manifest, tables: Mapping[str, pa.Table]) -> None:
        """An export that this launch doesn't have is removed, so that none is left from an earlier one."""
        for name in EXPORTS:
            file = f"{manifest.sweep}/{manifest.profile}/{name}.parquet"
            if name in tables:
                self.files.write(file, dump_table(tables[name]))
            else:
                self.files.delete(file)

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

    def drop_checkpoints(self, attempt: Attempt) -> None:
        self.files.delete_folder(f"_checkpoints/{attempt}")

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
        return self._folder(f"_runs/{attempt}" + (f".{log}" if log else ""))

    def release_run_folder(self, attempt: Attempt, log: str, final: bool) -> None:
        """Makes a search's folder the run's own if it is `final`, and else sets it aside."""
        name, own = f"_runs/{attempt}.{log}", self.files.path(f"_runs/{attempt}")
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
