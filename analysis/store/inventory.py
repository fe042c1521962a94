"""All that a storage holds, read once and in an order that is safe while launches write to it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from . import checkpoints
from .files import Stat, StorageError
from .items import ENDED, UNIQUE, Item, ItemKind, folders_among, items_among
from .launches import Heartbeat
from .manifest import Manifest
from .names import unique_name
from .records import Record
from .segments import Segments, standing_records
from .storage import EXPORTS, Storage

_FOLDERS = (
    "_weights",
    "_states",
    "_artifacts",
    checkpoints.FOLDER,
    "_files",
    "_code",
    "_records",
    "_searches",
    "_logs",
)
#: What is needed follows from these, so they must be read whole.
_INDEXES = ("_manifests", "_records", "_searches", "_launches")
_OF_LAUNCH = re.compile(
    r"_(?:manifests|failures)/(?P<sweep>.+)/(?P<profile>[^/]+)/(?P<launch>[^/.][^/]*)\.(json|ended)"
)
_RUNG = re.compile(rf"(_searches/([^/]+)/rungs/\d+)/{UNIQUE}\.parquet")


class LaunchOfSweep(NamedTuple):
    """Names a manifest."""

    sweep: str
    profile: str
    launch: str

    @staticmethod
    def of(manifest: Manifest) -> "LaunchOfSweep":
        return LaunchOfSweep(manifest.sweep, manifest.profile, manifest.launch)


@dataclass(frozen=True)
class StoredSearch:
    """What a search's log holds besides its files."""

    config_ids: set[str]
    #: The records of each rung, by the rung's folder, and the bytes that all of them take.
    rungs: dict[str, list[Record]]
    rung_bytes: int


class Inventory:
    """Raises if a manifest, a segment or a search's log is damaged or unreadable, since it may need any file.

    Files are listed first, then the signs of running launches, then manifests, and records last. So whatever a launch
    had written by the first step is accounted for by a later one, whenever that launch starts or ends.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage, self.files = storage, storage.files
        listed = {folder: list(self.files.walk(folder)) for folder in _FOLDERS}
        #: All but the manifests, failures and exports.
        self.items = [item for files in listed.values() for item in items_among(files)]
        self.items += self._run_folders()
        failures = list(self.files.walk("_failures"))
        signs_of_life = list(items_among(self.files.walk("_launches")))
        self.items += signs_of_life
        self._beating = {item.owner for item in signs_of_life}
        self.heartbeats: dict[str, Heartbeat] = {beat.launch: beat for beat in storage.heartbeats()}
        manifests = list(self.files.walk("_manifests"))
        self.items += items_among([*failures, *manifests])

        self.manifest_files = _by_launch(ItemKind.MANIFEST, manifests, ".json")
        named = _by_launch(ItemKind.FAILURES, failures, ".json")
        self.failures = {key: item for key, item in named.items() if re.fullmatch(UNIQUE, key.launch)}
        self.ended_marks = _by_launch(ItemKind.MANIFEST, manifests, ENDED)
        #: Oldest first.
        self.manifests = list(filter(None, self.files.each(self._manifest, self.manifest_files)))
        self.exports = {key: self._exports(*key) for key in {(key.sweep, key.profile) for key in self.manifest_files}}

        self._rung_files = [file for file in listed["_searches"] if _RUNG.fullmatch(file.name)]
        self._searches: dict[str, StoredSearch] = {}
        #: Every record, also the replaced ones, and the bytes that each run's take.
        self.records: list[Record] = []
        self.record_bytes: dict[str, float] = {}
        self._read_records({file.name: file.size for file in listed["_records"]})
        self.standing = standing_records(self.records)
        self._require_whole()

    def search(self, log: str) -> StoredSearch:
        """Reads a search's log."""
        if log not in self._searches:
            config_ids = {p.config_id for decisions in self.storage.decisions(log) for p in decisions.proposals}
            files = [file for file in self._rung_files if file.name.startswith(f"_searches/{log}/")]
            folders = sorted({file.name.rpartition("/")[0] for file in files})
            rungs = {folder: [r for _, own in self.segments(folder).contents() for r in own] for folder in folders}
            self._searches[log] = StoredSearch(config_ids, rungs, sum(file.size for file in files))
            self._require_whole()
        return self._searches[log]

    def segments(self, folder: str = "_records") -> Segments:
        return Segments(self.files, folder, False, self.storage.damaged)

    def latest_launches(self) -> dict[tuple[str, str], str]:
        """Returns the last launch of each sweep and profile."""
        return {(key.sweep, key.profile): key.launch for key in self.manifest_files}

    def heartbeat_files(self) -> dict[str, Item]:
        """Returns the file of each launch's heartbeat, whether or not it could be read."""
        return {
            i.owner: i for i in self.items if i.kind is ItemKind.HEARTBEAT and i.name == f"_launches/{i.owner}.json"
        }

    def set_aside_manifests(self) -> dict[LaunchOfSweep, str]:
        """Returns where the manifests lie that launches have found damaged."""
        files = (file._replace(name=file.name.partition("/")[2]) for file in self.files.walk("_damaged/_manifests"))
        found = _by_launch(ItemKind.MANIFEST, files, ".json")
        return {key: self.files.where(f"_damaged/{item.name}") for key, item in found.items()}

    def storage_time(self) -> float:
        """Returns the time by the clock that dates the storage's files, which it reads by writing one.

        Where that fails, as on a full disk, it gives the last time that this clock is known to have shown.
        """
        times = [item.written for item in (*self.items, *self.manifest_files.values())]
        with suppress(StorageError):
            self.files.write(probe := f"_launches/.{unique_name()}", b"")
            times = [file.written for file in self.files.walk("_launches") if file.name == probe] or times
            self.files.delete(probe)
        return max(times, default=0.0)

    def new_launches(self) -> set[str]:
        """Returns the launches that have stored a manifest or a first heartbeat since this was read."""
        now = _by_launch(ItemKind.MANIFEST, self.files.walk("_manifests"), ".json")
        beating = {item.owner for item in items_among(self.files.walk("_launches")) if item.kind is ItemKind.HEARTBEAT}
        return {key.launch for key in now.keys() - self.manifest_files.keys()} | (beating - self._beating)

    def _manifest(self, key: LaunchOfSweep) -> Manifest | None:
        """Readers know a manifest by where it lies, so that counts if a user has copied or renamed its folder."""
        manifest = self.storage.manifest(*key)
        return manifest and manifest.model_copy(update=key._asdict())

    def _run_folders(self) -> list[Item]:
        """Leaves out those that this user may not list in full."""
        folders = list(folders_among(self.files.walk("_runs")))
        inside = (path.removeprefix(self.files.where("")) for path in self.files.unreadable)
        closed = {"/".join(name.split("/")[:2]) for name in inside}
        return [folder for folder in folders if folder.name not in closed]

    def _exports(self, sweep: str, profile: str) -> list[Item]:
        """Returns a sweep's exports, and adds what a kill has left of one to `items`."""
        folder = f"{sweep}/{profile}"
        files = [file for file in self.files.walk(folder) if file.name.rpartition("/")[0] == folder]
        self.items += (item for item in items_among(files) if item.kind is ItemKind.UNFINISHED)
        names = {f"{folder}/{name}.parquet" for name in EXPORTS}
        return [Item(ItemKind.EXPORT, *file) for file in files if file.name in names]

    def _read_records(self, sizes: dict[str, int]) -> None:
        found: dict[tuple[str, str], Record] = {}
        for name, records in self.segments().contents():
            share = sizes.get(name, 0) / len(records)
            for record in records:
                found[record.run_id, record.attempt] = record  # a merge that was cut short leaves it twice
                self.record_bytes[record.run_id] = self.record_bytes.get(record.run_id, 0) + share
        self.records = list(found.values())

    def _require_whole(self) -> None:
        root = self.files.where("")
        for path in sorted(self.files.unreadable):
            if path.removeprefix(root).startswith(_INDEXES):
                raise StorageError(
                    f"you don't have permission to read {path}, so clean can't tell what is needed, and removes "
                    "nothing. Its owner can change that with chmod g+rwX."
                )
        for path in sorted(self.storage.damaged):
            if path.endswith((".json", ".parquet")) and not path.removeprefix(root).startswith("_launches"):
                raise StorageError(
                    f"{path} is damaged, so clean can't tell what is needed, and removes nothing. Restore that file "
                    "from a copy, or move it out of the storage and launch its sweep again."
                )


def _by_launch(kind: ItemKind, files: Iterable[Stat], ending: str) -> dict[LaunchOfSweep, Item]:
    """Picks the files that are named after a sweep, a profile and a launch, and puts the oldest launch first."""
    found = {}
    for file in files:
        if file.name.endswith(ending) and (match := _OF_LAUNCH.fullmatch(file.name)):
            found[LaunchOfSweep(match["sweep"], match["profile"], match["launch"])] = Item(kind, *file, match["launch"])
    return dict(sorted(found.items(), key=lambda pair: pair[0].launch))
