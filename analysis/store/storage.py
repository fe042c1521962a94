"""The layout of a storage."""

import io
import json
import os
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel

from . import checkpoints
from .bucket import BucketFiles
from .checkpoints import Attempt, Checkpoints
from .files import FORMAT, MARKER, Files, StorageError, Unreadable, Vanished, check_format
from .folder import PARTIAL, FolderFiles
from .launches import Code, Failure, Failures, Heartbeat
from .manifest import Manifest
from .names import unique_name
from .outages import Outages
from .parquet import Damaged, damage_as_error, digest_of, write_tables
from .records import Record
from .run_folders import RunFolder, run_folder
from .search_log import Decisions
from .segments import Segments

EXPORTS = ("runs", "history", "search", "importances")
#: A file this old is no longer on its way into a record of another launch.
LEFTOVER_SECONDS = 24 * 3600
_CANDIDATE = ".candidate."

M = TypeVar("M", bound=BaseModel)


def _open(location: str) -> Files:
    if location.startswith("s3://"):
        return BucketFiles(location)
    if "://" in location and not location.startswith("file:///"):
        raise StorageError(f"a storage is a folder, or a file:/// or s3:// URI, not {location.partition('://')[0]}://")
    return FolderFiles(location)


class Storage:
    """A folder or bucket of results.

    Making one touches nothing. Damaged files are passed over, and listed in `damaged`. So are those that this user may
    not read, in `unreadable`. Histories are most of a storage, and few tables need them. Without `histories` they are
    not read.
    """

    def __init__(self, location: str | Path, *, histories: bool = True) -> None:
        self.files = _open(str(location))
        self.root, self.histories = self.files.root, histories
        #: A folder has none: a shared disk's own client waits for its server.
        self.outages = self.files.outages if isinstance(self.files, BucketFiles) else Outages()
        self.checkpoints = Checkpoints(self.files)
        self.damaged: set[str] = set()
        self.unreadable = self.files.unreadable
        self._folders: dict[str, Segments] = {}

    def exists(self) -> bool:
        """Whether it is a storage. One of a later format is refused."""
        if isinstance(self.files, FolderFiles) and os.path.isfile(self.root):
            raise StorageError(f"{self.root} is a file, and a storage is a folder")
        try:
            marker = self.files.read(MARKER)
            return marker is not None and bool(self._parse(MARKER, marker))
        except Unreadable:  # the other files carry the format too
            return self.files.size(MARKER) is not None
        except ValueError:
            raise StorageError(f"{self.files.where(MARKER)} is damaged. Remove it, and launch again.") from None

    def create(self) -> None:
        if not self.exists():
            self.files.write(MARKER, json.dumps({"format": FORMAT}).encode())

    def set_aside_damaged(self) -> dict[str, str]:
        """Moves the damaged files aside, and returns where each was and where it is."""
        names = {path: path.removeprefix(self.files.where("")) for path in sorted(self.damaged)}
        moved = {path: self.files.set_aside(name) for path, name in names.items()}
        self.damaged.clear()
        return moved

    def tidy(self, records: Mapping[str, Record]) -> None:
        """Removes what killed launches left long ago, and the weights of runs whose `records` cite others."""
        known = {} if self.unreadable else records  # a record that can't be read may be the one that stands
        unused = {}
        for folder in ("_records", checkpoints.FOLDER, "_weights", "_states", "_launches"):
            for name, info in self.files.listing(folder).items():
                record = known.get(info.base_name.partition(".")[0]) if folder in ("_weights", "_states") else None
                is_replaced = record and name not in (record.weights, state_name(record.weights or ""))
                if name.endswith(PARTIAL) or folder == "_launches" or is_replaced:
                    unused[name] = info
        for name in self._started_from() if any(name.startswith("_weights/") for name in unused) else ():
            unused.pop(name, None)
        self.files.each(self.files.delete, [name for name, age in self._ages(unused).items() if age > LEFTOVER_SECONDS])

    def _started_from(self) -> set[str]:
        """Returns the weights that the runs of some sweep's latest launch start from."""
        manifests = filter(None, (self.manifest(*name) for name in self.launched()))
        return {name for manifest in manifests for name in manifest.starts_from}

    def _ages(self, files: Mapping[str, fs.FileInfo]) -> dict[str, float]:
        """Returns the seconds since each was written, by the clock that dates the storage's files.

        It reads that clock by writing a file. If that fails, no age is known, which never does harm.
        """
        now = None
        if files:
            with suppress(StorageError):
                self.files.write(probe := f"_launches/.{unique_name()}", b"")
                now = self.files.listing("_launches").get(probe)
                self.files.delete(probe)
        return {name: (now.mtime_ns - info.mtime_ns) / 1e9 for name, info in files.items()} if now else {}

    def new_name(self) -> str:
        """Returns a name that sorts after those of all files that have been listed or written through this object."""
        return self.files.sequence.new()

    def relative(self, path: Path) -> str:
        """Names a file of the user's so that the storage holds no absolute path."""
        return os.path.relpath(path, Path(self.root).resolve()) if isinstance(self.files, FolderFiles) else path.name

    def absolute(self, relative: str) -> Path:
        return Path(self.root if isinstance(self.files, FolderFiles) else "", relative).resolve()

    # Records

    def records(self, run_ids: Collection[str]) -> dict[str, Record]:
        return self._segments("_records").records(run_ids)

    def require_all_records(self) -> None:
        """Raises if the records that have been asked for may include some that this user may not read."""
        self._require_readable("_records")

    def configs(self, trainable: str, version: str) -> dict[str, str]:
        """Returns the JSON of each config of this trainable that has a record, by its id."""
        rows = self._segments("_records").rows("trainable", "version", "config_id", "config")
        return {config_id: config for t, v, config_id, config in rows if (t, v) == (trainable, version)}

    def add_records(self, records: Iterable[Record]) -> None:
        self._segments("_records").add(list(records))

    def compact(self) -> None:
        """Merges small segments once there are many."""
        self._segments("_records").compact()

    def want_histories(self) -> None:
        """Makes the records that are asked for from now on come with their histories."""
        if not self.histories:
            self.histories, self._folders = True, {}

    def _segments(self, folder: str) -> Segments:
        if folder not in self._folders:
            self._folders[folder] = Segments(self.files, folder, self.histories, self.damaged)
        return self._folders[folder]

    # Searches

    def add_decisions(self, log: str, decisions: Decisions) -> None:
        self._put(f"_searches/{log}/decisions/{self.new_name()}.json", decisions)

    def decisions(self, log: str) -> list[Decisions]:
        """Returns a search's decisions, in the order in which they were made. Those to be added will follow them.

        It raises if any is unreadable, since a search that went on from a part of its log would contradict the rest.
        """
        found = self._documents(self.files.names(folder := f"_searches/{log}/decisions"), Decisions)
        self._require_readable(folder)
        return found

    def add_paused(self, log: str, rung: int, records: Iterable[Record]) -> None:
        """Stores runs as they stood at a rung. They are the search's own, and no other sweep takes them for results."""
        self._segments(f"_searches/{log}/rungs/{rung}").add(list(records))

    def paused(self, log: str, rung: int, run_ids: Collection[str]) -> dict[str, Record]:
        return self._segments(f"_searches/{log}/rungs/{rung}").records(run_ids)

    # Launches

    def new_launch(self) -> str:
        """Returns the id of a launch that comes after all stored launches and records."""
        self.files.each(self.files.listing, ["_manifests", "_records"])
        return self.new_name()

    def add_manifest(self, manifest: Manifest) -> None:
        self._put(_launch_file("_manifests", manifest), manifest)

    def launches(self) -> dict[tuple[str, str], list[str]]:
        """Returns the launches of each (sweep, profile), oldest first.

        The keys are in the order of their latest launches.
        """
        found: dict[tuple[str, str], list[str]] = {}
        names = [name for name in self.files.names("_manifests") if name.endswith(".json") and name.count("/") > 2]
        for name in sorted(names, key=lambda name: name.rpartition("/")[2]):
            sweep, profile, launch = name.removeprefix("_manifests/").removesuffix(".json").rsplit("/", 2)
            found[sweep, profile] = [*found.pop((sweep, profile), []), launch]
        return found

    def launched(self) -> list[tuple[str, str]]:
        return list(self.launches())

    def manifest(self, sweep: str, profile: str, launch: str | None = None) -> Manifest | None:
        """Returns the manifest of this launch, or else of the latest.

        An earlier launch takes the place of one that is damaged, but not of one that is only unreadable to this user.
        """
        launches = [launch] if launch else reversed(self.launches().get((sweep, profile), []))
        for name in (f"_manifests/{sweep}/{profile}/{own}.json" for own in launches):
            if (manifest := self._document(name, Manifest)) or self.files.where(name) in self.unreadable:
                return manifest
        return None

    def manifest_to_follow(self, sweep: str, profile: str) -> Manifest | None:
        """Returns the latest manifest for a launch, which can't go on from one that it may not read."""
        if (manifest := self.manifest(sweep, profile)) is None:
            self._require_readable(f"_manifests/{sweep}/{profile}")
        return manifest

    def set_failures(self, manifest: Manifest, failures: Sequence[Failure]) -> None:
        self._put(_launch_file("_failures", manifest), Failures(failures=tuple(failures)))

    def failures(self, manifest: Manifest) -> Sequence[Failure]:
        document = self._document(_launch_file("_failures", manifest), Failures)
        return document.failures if document else ()

    def beat(self, heartbeat: Heartbeat) -> None:
        self.files.check_present()
        self._put(_heartbeat_file(heartbeat.launch), heartbeat)

    def end_beating(self, launch: str) -> None:
        self.files.delete(_heartbeat_file(launch))

    def check_shared(self, launch: str) -> None:
        """Checks on a node that this is the very storage which the launch writes to, and that it can be written."""
        if not self.exists():
            raise StorageError(f"{self.files.label} isn't there. Use a folder that every node shares, or S3")
        if self.files.size(_heartbeat_file(launch)) is None:
            raise StorageError(
                f"its {self.files.label} is not the one that the launch writes to. Use a shared folder, or S3"
            )
        self.files.write(trial := f"_launches/.{unique_name()}", b"")
        self.files.delete(trial)

    def heartbeats(self) -> list[Heartbeat]:
        """Returns the heartbeats of the launches that are running, and of those that were killed."""
        return self._documents(self.files.names("_launches"), Heartbeat)

    def recent_heartbeats(self, seconds: float) -> list[Heartbeat]:
        """Returns those that were written within so many seconds. It needs the right to write."""
        ages = self._ages(self.files.listing("_launches"))
        return self._documents([name for name, age in ages.items() if age < seconds], Heartbeat)

    def export(self, manifest: Manifest, exports: Mapping[str, Iterable[pa.Table]], digest: str | None = None) -> None:
        """Writes the exports, each from its parts, and with the `digest` of what they were made from.

        One that this launch lacks is removed, so that none is left from an earlier one.
        """
        for name in EXPORTS:
            path = _export_file(manifest, name)
            if name in exports:
                with self.files.writing(path) as file:
                    write_tables(file, exports[name], digest)
            else:
                self.files.delete(path)

    def export_digest(self, manifest: Manifest, name: str) -> str:
        """Returns the digest that an export was written with. It is empty if there is none, or it can't be read."""
        path = _export_file(manifest, name)
        with suppress(Unreadable, Vanished, Damaged), self.files.reading(path) as file, damage_as_error():
            return "" if file is None else digest_of(file)
        self.unreadable.discard(self.files.where(path))  # it will be replaced, so no result is missing
        return ""

    def log_file(self, launch: str) -> str:
        """Returns the log's location, for a message. A bucket can't append, so there the log is a folder of parts."""
        return self.files.where(f"_logs/{launch}" + (".log" if isinstance(self.files, FolderFiles) else "/"))

    def add_to_log(self, launch: str, text: bytes) -> None:
        if isinstance(self.files, FolderFiles):
            self.files.append(f"_logs/{launch}.log", text)
        else:
            self.files.write(f"_logs/{launch}/{self.new_name()}.log", text)

    def _put(self, name: str, document: BaseModel) -> None:
        self.files.write(name, document.model_dump_json().encode())

    def _require_readable(self, folder: str) -> None:
        """Raises if a file or folder in it, or a folder above it, has been found unreadable."""
        wanted = f"{self.files.where(folder)}/"
        for path in sorted(self.unreadable):
            if f"{path}/".startswith(wanted) or wanted.startswith(f"{path}/"):
                raise Unreadable.at(path)

    def _documents(self, names: Iterable[str], kind: type[M]) -> list[M]:
        documents = [name for name in names if name.endswith(".json")]
        return list(filter(None, self.files.each(lambda name: self._document(name, kind), documents)))

    def _document(self, name: str, kind: type[M]) -> M | None:
        """Reads a JSON file.

        One that a bucket replaces during the reading comes cut short, so it is damaged only if it stays so.
        """
        before = None
        with suppress(Unreadable):
            while (content := self.files.read(name)) not in (None, before):
                with suppress(ValueError):
                    return kind.model_validate(self._parse(name, content or b""))
                before = content
            if content is not None:
                self.damaged.add(self.files.where(name))
        return None

    def _parse(self, name: str, content: bytes) -> object:
        document = json.loads(content)
        if not isinstance(document, dict) or "format" not in document:
            raise ValueError(name)
        check_format(document["format"], self.files.where(name))
        return document

    # What workers read and write, and records cite

    def add_artifacts(self, attempt: Attempt, arrays: bytes) -> str:
        """Stores a run's arrays, and returns the name for the record to cite."""
        self.files.write(name := f"_artifacts/{attempt}.{unique_name()}.npz", arrays)
        return name

    def artifacts(self, record: Record) -> bytes | None:
        if record.artifacts is None:
            return None
        if (arrays := self.files.read(record.artifacts)) is None:
            raise StorageError(
                f"{self.files.where(record.artifacts)} is missing. `catsweep clean` may have removed it."
            )
        return arrays

    def add_weights(self, attempt: Attempt, weights: bytes, ending: str, candidate: bool) -> str:
        """Stores weights, and returns the name for the record to cite.

        Those of a `candidate` are kept only if its config wins.
        """
        self.files.write(
            name := f"_weights/{attempt}.{unique_name()}{_CANDIDATE if candidate else '.'}{ending}", weights
        )
        return name

    def weights(self, record: Record) -> bytes | None:
        return None if record.weights is None else self.files.read(record.weights)

    def add_state(self, weights: str, state: bytes) -> None:
        """Stores the state of the run that has these weights. It stays or goes with them."""
        self.files.write(state_name(weights), state)

    def state(self, record: Record) -> bytes | None:
        """Returns a run's state at its end, unless that is missing or damaged."""
        state = self.files.read(state_name(record.weights)) if record.weights else None
        with suppress(zipfile.BadZipFile):
            if state and zipfile.ZipFile(io.BytesIO(state)).testzip() is None:  # torch.load skips the checksums
                return state
        return None

    def with_states(self, records: Iterable[Record]) -> set[str]:
        """Returns the ids of those whose states are there."""
        stored = set(self.files.names("_states"))
        return {record.run_id for record in records if record.weights and state_name(record.weights) in stored}

    def outputs(self, records: Sequence[Record]) -> dict[str, str]:
        """Returns the name of what each run has left to start from: its weights, or else a function's folder.

        A run that has left neither is missing from the result.
        """
        functions = [r for r in records if not r.weights and r.provenance.get("mode") == "function"]
        listings = self.files.each(self.files.listing, map(output_name, functions))
        present = self.with_weights(records) | {r.run_id for r, files in zip(functions, listings, strict=True) if files}
        return {record.run_id: output_name(record) for record in records if record.run_id in present}

    def are_same_outputs(self, one: str, other: str) -> bool:
        """Whether two weights files are both there, with the same content."""
        contents = [self.files.read(name) if name.startswith("_weights/") else None for name in (one, other)]
        return contents[0] is not None and contents[0] == contents[1]

    def fetch_output(self, name: str, folder: Path) -> Path:
        """Copies one of the `outputs` into a new folder. Returns a model's file, or else that folder."""
        is_folder = name.startswith("_runs/")
        parts = {own: own.removeprefix(f"{name}/") for own in self.files.listing(name)} if is_folder else {}
        for own, part in (parts or {name: "weights.pt"}).items():
            if (is_folder and not parts) or (content := self.files.read(own)) is None:
                raise StorageError(
                    f"{self.files.where(own)} is missing. `catsweep clean` or `keep` may have removed it."
                )
            with self.files.explained("fetch", own):
                (folder / part).parent.mkdir(parents=True, exist_ok=True)
                if name.endswith(".zip"):
                    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
                else:
                    (folder / part).write_bytes(content)
        return folder / "weights.pt" if name.endswith(".pt") else folder

    def with_weights(self, records: Iterable[Record]) -> set[str]:
        """Returns the ids of those whose weights are there."""
        stored = set(self.files.names("_weights"))
        return {record.run_id for record in records if record.weights in stored}

    def candidates(self) -> set[str]:
        """Returns the runs that have weights which were stored as a candidate's."""
        return set(self._candidates().values())

    def drop_candidates(self, run_ids: Collection[str]) -> None:
        """Removes these runs' weights and states, unless a sweep starts from them."""
        needed = self._started_from()
        names = [name for name, run_id in self._candidates().items() if run_id in run_ids and name not in needed]
        self.files.each(self.files.delete, [*map(state_name, names), *names])

    def _candidates(self) -> dict[str, str]:
        names = [name for name in self.files.names("_weights") if is_candidate(name)]
        return {name: name.removeprefix("_weights/").partition(".")[0] for name in names}

    def add_code(self, digest: str, code: Code) -> None:
        if self.code(digest) is None:
            self._put(f"_code/{digest}.json", code)
            for passed_over in (self.damaged, self.unreadable):
                passed_over.discard(self.files.where(f"_code/{digest}.json"))

    def code(self, digest: str) -> Code | None:
        return self._document(f"_code/{digest}.json", Code)

    def run_folder(
        self, attempt: Attempt, log: str | None, scratch: Path | None, untouched: bool = False
    ) -> AbstractContextManager[RunFolder]:
        """Gives a run its working folder.

        With `log`, the one that the run has while that search may prune it. A bucket's is copied to `scratch`. A run
        that is `untouched` had none a moment ago, and so needn't wait for an outage to end.
        """
        return run_folder(self.files, attempt, log, scratch, untouched)

    def runs_with_folders(self) -> set[str]:
        """Returns the runs that have a working folder to fetch from a bucket."""
        names = self.files.children("_runs") if isinstance(self.files, BucketFiles) else []
        return {name.partition(".")[0] for name in names}

    def add_data_file(self, source: Path, sha256: str) -> None:
        """Stores a read-only copy that later edits don't reach.

        It keeps its name, whose ending may say how to read it.
        """
        self.files.copy_in(f"_files/{sha256}/{source.name}", source, sha256)

    def data_file(self, name: str, sha256: str) -> Path:
        """Returns the copy of a data file, on this machine, by the name that a sweep gave it."""
        return self.files.copy_out(f"_files/{sha256}/{Path(name).name}", sha256)


def output_name(record: Record) -> str:
    """Returns the name of a run's weights, or if it has none, that of its working folder."""
    return record.weights or f"_runs/{Attempt(record.run_id, record.generation)}"


def state_name(weights: str) -> str:
    """Returns the name of the file that may hold a run's whole state at its end, from that of its weights."""
    return f"_states/{weights.removeprefix('_weights/').rpartition('.')[0]}.ckpt"


def is_candidate(weights: str) -> bool:
    return _CANDIDATE in weights


def _export_file(manifest: Manifest, name: str) -> str:
    return f"{manifest.sweep}/{manifest.profile}/{name}.parquet"


def _heartbeat_file(launch: str) -> str:
    return f"_launches/{launch}.json"


def _launch_file(folder: str, manifest: Manifest) -> str:
    return f"{folder}/{manifest.sweep}/{manifest.profile}/{manifest.launch}.json"
