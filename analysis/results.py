"""A sweep's results: its manifest, joined with the records of its runs."""

import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .store import Manifest, Record, Storage, StorageError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Results:
    manifest: Manifest
    records: dict[str, Record]
    errors: dict[str, str]
    #: The runs that a search left at a rung, as they stood there.
    pruned: dict[str, Record] = field(default_factory=dict)

    @staticmethod
    def read(storage: Storage, manifest: Manifest) -> "Results":
        logs = {study.variant: study.log for study in manifest.search.studies} if manifest.search else {}
        left: dict[tuple[str, int], set[str]] = {}
        for entry in manifest.entries:
            if entry.pruning:
                left.setdefault((logs[entry.variant], entry.pruning.epoch), set()).update(entry.run_ids)
        pruned = {run: record for at, runs in left.items() for run, record in storage.paused(*at, runs).items()}
        records = storage.records(manifest.run_ids())
        for run in [run for run in manifest.stale if run in records and manifest.is_stale(records[run])]:
            del records[run]
        errors = {run: failure.error for failure in storage.failures(manifest) for run in failure.runs}
        return Results(manifest, records, errors, pruned)

    def record(self, run_id: str) -> Record | None:
        """A run whose rerun failed shows as failed, not with the result that was to be replaced."""
        record = self.records.get(run_id) or self.pruned.get(run_id)
        replaced = record and run_id in self.errors and record.generation < self.manifest.rerun.get(run_id, 0)
        return None if replaced else record

    def status(self, run_id: str) -> str:
        record = self.record(run_id)
        return record.status if record else "failed" if run_id in self.errors else "pending"


def open_storage(location: str | Path) -> Storage:
    storage = Storage(location, histories=False)
    if not storage.exists():
        raise StorageError(f"{storage.root} is not a catsweep storage. Name the folder or URI that a launch stored in.")
    return storage


def damage_warnings(storage: Storage) -> list[str]:
    return [
        f"{path} is damaged, so what it held is missing here. A launch mends that." for path in sorted(storage.damaged)
    ]


def find_manifests(storage: Storage, sweep: str | None, profile: str | None) -> list[Manifest]:
    """The latest of each sweep and profile that matches, the most recently launched last."""
    launched = storage.launched()
    matches = [(s, p) for s, p in launched if sweep in (None, s) and profile in (None, p)]
    return [manifest for key in matches if (manifest := storage.manifest(*key))]


def nothing_found(storages: list[Storage], sweep: str | None, profile: str | None) -> StorageError:
    wanted = "no sweep" + (f" {sweep!r}" if sweep else "") + (f" at the profile {profile!r}" if profile else "")
    stored = ", ".join(f"{s} ({p})" for storage in storages for s, p in storage.launched()) or "nothing yet"
    return StorageError(f"{wanted} is in {', '.join(storage.root for storage in storages)}. Stored: {stored}.")


def find_record(storage: Storage, run_id: str) -> Record:
    record = storage.records([run_id]).get(run_id)
    if record is None:
        raise StorageError(" ".join([f"{storage.root} has no finished run {run_id!r}.", *damage_warnings(storage)]))
    return record


def load(storage: str | Path, sweep: str, *, profile: str | None = None) -> "pd.DataFrame":
    """The rows of a sweep's runs.parquet, up to date even during a launch. `profile` defaults to the last launched."""
    from .exports import runs_table

    store = open_storage(storage)
    manifests = find_manifests(store, sweep, profile)
    if not manifests:
        raise nothing_found([store], sweep, profile)
    results = Results.read(store, manifests[-1])
    for warning in damage_warnings(store):
        warnings.warn(warning, stacklevel=2)
    return runs_table(results).to_pandas()


def load_artifacts(storage: str | Path, run_id: str) -> dict[str, Any]:
    """The arrays, by name, from the evaluation that stands for a run."""
    store = open_storage(storage)
    arrays = store.artifacts(find_record(store, run_id))
    return dict(np.load(io.BytesIO(arrays), allow_pickle=False)) if arrays else {}
