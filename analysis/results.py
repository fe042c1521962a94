"""A sweep's results: its manifest, joined with the records of its runs."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .scores import with_scores
from .store import Manifest, Record, Storage, StorageError, all_names


@dataclass(frozen=True)
class Results:
    manifest: Manifest
    records: dict[str, Record]
    errors: dict[str, str]
    #: The runs that a search left at a rung, as they stood there.
    pruned: dict[str, Record] = field(default_factory=dict)
    #: Where launches are pooled: their own results, and the keys in each config for its sweep, profile and so on.
    parts: tuple["Results", ...] = ()
    origins: dict[str, str] = field(default_factory=dict)
    #: Where the results were read. Few tables need to know more of a storage than is here.
    storages: Sequence[Storage] = ()
    #: As in `Scored`, by the name of each `score`.
    unscored: dict[str, set[str]] = field(default_factory=dict)
    rescored: dict[str, list[str]] = field(default_factory=dict)

    @staticmethod
    def read(storage: Storage, manifest: Manifest) -> "Results":
        logs = {(s.variant, s.point): s.log for s in manifest.search.studies} if manifest.search else {}
        left: dict[tuple[str, int], set[str]] = {}
        for entry in manifest.entries:
            if entry.pruning:
                left.setdefault((logs[entry.variant, entry.point], entry.pruning.epoch), set()).update(entry.run_ids)
        pruned = {run: record for at, runs in left.items() for run, record in storage.paused(*at, runs).items()}
        records = storage.records(manifest.run_ids())
        for run in [run for run in manifest.stale if run in records and manifest.is_stale(records[run])]:
            del records[run]
        failures = (failure for failure in storage.failures(manifest) if not failure.score)
        errors = {run: failure.error for failure in failures for run in failure.runs}
        scored = with_scores(storage, manifest.scores, records)
        return Results(
            manifest,
            scored.records,
            errors,
            pruned,
            storages=[storage],
            unscored=scored.lacking,
            rescored=scored.replaced,
        )

    def launches(self) -> list[str]:
        """Lists all launches into its storages, in order. A record's `attempt` sorts after the id of its own launch."""
        return sorted({launch for storage in self.storages for own in storage.launches().values() for launch in own})

    def awaiting_scores(self) -> set[str]:
        """Returns the runs that lack the result of a score, and have the weights from which a launch could get it."""
        records = [self.records[run_id] for run_id in set().union(*self.unscored.values())]
        return {run_id for storage in self.storages if records for run_id in storage.outputs(records)}

    def record(self, run_id: str) -> Record | None:
        """Returns a run's record.

        A run whose rerun failed shows as failed, not with the result that was to be replaced.
        """
        record = self.records.get(run_id) or self.pruned.get(run_id)
        replaced = record and run_id in self.errors and record.generation < self.manifest.rerun.get(run_id, 0)
        return None if replaced else record

    def status(self, run_id: str) -> str:
        record = self.record(run_id)
        return record.status if record else "failed" if run_id in self.errors else "pending"

    def reported(self) -> list[str]:
        """Returns the metrics of the runs that are done."""
        return all_names(record.metrics.names for record in self.records.values() if record.status == "done")


def open_storage(location: str | Path, *, histories: bool = False) -> Storage:
    storage = Storage(location, histories=histories)
    if not storage.exists():
        raise StorageError(
            f"{storage.root} is not a catsweep storage. Give the folder or URI that holds a launch's results."
        )
    return storage


def damage_warnings(storage: Storage) -> list[str]:
    """Names the files that were passed over, as damaged or as unreadable."""
    damaged = "is damaged, so its contents are missing here. Launch again to repair that."
    unreadable = "so results here may be missing or out of date. Its owner can change that with chmod g+rwX."
    return [
        *(f"{path} {damaged}" for path in sorted(storage.damaged)),
        *(f"you don't have permission to read {path}, {unreadable}" for path in sorted(storage.unreadable)),
    ]


def find_manifests(
    storage: Storage, sweep: str | None, profile: str | None, launches: Sequence[str] = ()
) -> list[Manifest]:
    """Returns the latest manifest of each sweep and profile that matches, the most recently launched last.

    With `launches`, every one whose id starts with one of them.
    """
    found = []
    for (name, size), ids in storage.launches().items():
        if sweep in (None, name) and profile in (None, size):
            chosen = [launch for launch in ids if launch.startswith(tuple(launches))] if launches else [None]
            found += [storage.manifest(name, size, launch) for launch in chosen]
    return list(filter(None, found))


def nothing_found(
    storages: list[Storage], sweep: str | None, profile: str | None, launch: str | None = None
) -> StorageError:
    wanted = f"no launch {launch!r} of a sweep" if launch else "no sweep"
    wanted += (f" {sweep!r}" if sweep else "") + (f" at the profile {profile!r}" if profile else "")
    stored = ", ".join(f"{s} ({p})" for storage in storages for s, p in storage.launched()) or "nothing yet"
    advice = " `catsweep report --list` shows the launches." if launch else ""
    text = f"{wanted} is in {', '.join(storage.root for storage in storages)}. Stored: {stored}.{advice}"
    return StorageError("\n".join([text, *(warning for storage in storages for warning in damage_warnings(storage))]))


def find_record(storage: Storage, run_id: str) -> Record:
    record = storage.records([run_id]).get(run_id)
    if record is None:
        raise StorageError(" ".join([f"{storage.root} has no finished run {run_id!r}.", *damage_warnings(storage)]))
    return record


def read_arrays(storage: Storage, record: Record) -> dict[str, Any]:
    arrays = storage.artifacts(record)
    try:
        return dict(np.load(io.BytesIO(arrays), allow_pickle=False)) if arrays is not None else {}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise StorageError(f"the arrays of run {record.run_id} in {storage.root} are damaged") from None
