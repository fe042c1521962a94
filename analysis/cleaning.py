"""`catsweep clean`: decides what to remove from a storage, and removes it.

`store.inventory` finds the files that are catsweep's, `activity` the launches that may be running, and `demand` what
is still needed. This module decides what goes, and `store.removal` deletes it in a safe order.

Without a sweep to remove, records, search logs and manifests all stay. So `report --launch` still shows an earlier
launch, and launching it again trains no finished run twice.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from .activity import Activity, find_activity
from .demand import OF_A_RUN, Demand, configs_proposed, data_files_of, latest_of, logs_of, runs_needed
from .results import open_storage
from .status import SILENT_SECONDS
from .store import Manifest, StorageError
from .store.inventory import Inventory
from .store.items import Item, ItemKind, run_of
from .store.removal import Removal, Remover
from .store.scores import score_id
from .text import nearest, printable


@dataclass(frozen=True)
class Cleaning:
    """A plan. `sweep` is the one that it removes, if any."""

    inventory: Inventory
    activity: Activity
    sweep: str | None
    removal: Removal
    #: The runs of that sweep whose records stay, because other sweeps have a use for them.
    shared: frozenset[str] = frozenset()

    def carry_out(self) -> None:
        Remover(self.inventory).remove(self.removal)


def plan_cleaning(location: str, sweep: str | None = None, to_remove: bool = False) -> Cleaning:
    """Finds what no latest launch needs, or what only `sweep` does.

    It writes nothing, unless the plan is `to_remove`: it then goes by the storage's clock, and not by this machine's.
    """
    inventory = Inventory(open_storage(location))
    names = sorted({key.sweep for key in (*inventory.manifest_files, *inventory.ended_marks)})
    if sweep is not None and sweep not in names:
        raise StorageError(printable(f"no sweep {sweep!r} is in {inventory.storage.root}. {nearest(sweep, names)}"))
    _require_latest_manifests(inventory, sweep)
    now = inventory.storage_time() if to_remove else time.time()
    activity = find_activity(inventory, now)
    if sweep is None:
        unneeded = _unneeded(inventory, Demand(inventory, inventory.manifests, activity), now)
        return Cleaning(inventory, activity, None, Removal(unneeded))
    # Any launch merges segments as it goes, and could so bring back records that have just been removed.
    own = {key.launch for key in inventory.manifest_files if key.sweep == sweep}
    for launch, reason in activity.running.items():
        if to_remove or launch in own:
            advice = "A sweep can be removed only while no launch uses the storage."
            raise StorageError(printable(f"the launch {launch} {reason}. {advice}"))
    return _SweepRemoval(inventory, activity, sweep).plan(now)


def _require_latest_manifests(inventory: Inventory, removed: str | None) -> None:
    """Raises if a sweep's latest manifest has been set aside as damaged, so that an earlier one stands in its place."""
    latest = inventory.latest_launches()
    for key, path in inventory.set_aside_manifests().items():
        if key.sweep != removed and key.launch > latest.get((key.sweep, key.profile), ""):
            raise StorageError(
                f"the latest manifest of {printable(key.sweep)} was damaged, so clean can't tell what is needed, and "
                f"removes nothing. Launch that sweep again, or remove {path}."
            )


def _unneeded(inventory: Inventory, demand: Demand, now: float) -> list[Item]:
    """Returns the items that aren't needed. A file beside a data file is the user's, unless some config names it."""
    has_spare_data = any(item.kind is ItemKind.DATA and not demand.includes(item) for item in inventory.items)
    data = data_files_of(inventory.manifests, inventory.records) if has_spare_data else set()

    def is_unneeded(item: Item) -> bool:
        if item.kind is ItemKind.UNFINISHED:  # a launch's first manifest is one for a moment
            return not demand.activity.running and now - item.written >= SILENT_SECONDS
        if item.kind is ItemKind.DATA and (item.owner, PurePath(item.name).name) not in data:
            return False
        return item.kind is not ItemKind.DECISIONS and not demand.includes(item)

    return list(filter(is_unneeded, inventory.items))


class _SweepRemoval:
    """Finds what is the sweep's own and no other's. What belongs to no sweep at all goes with it.

    That takes in the runs that a kill kept out of its manifest, and the files whose records an earlier try removed.
    """

    def __init__(self, inventory: Inventory, activity: Activity, sweep: str) -> None:
        self.inventory, self.activity, self.sweep = inventory, activity, sweep
        self.own = [manifest for manifest in inventory.manifests if manifest.sweep == sweep]
        self.others = [manifest for manifest in inventory.manifests if manifest.sweep != sweep]

    def plan(self, now: float) -> Cleaning:
        inventory = self.inventory
        runs, theirs = self._own_runs(), self._others_runs()
        scores = self._scores(self.own, runs) - self._scores(self.others, theirs) - theirs
        # A launch that loses all its manifests needs no proof of its end.
        vanishing = {manifest.launch for manifest in self.own} - {manifest.launch for manifest in self.others}
        activity = Activity(self.activity.running, self.activity.just_ended - vanishing)
        dropped = (runs - theirs) | scores
        demand = Demand(inventory, self.others, activity, dropped)
        # Without its record, a run would be trained again in the very folder that another sweep starts from.
        folders = {item.owner for item in inventory.items if item.kind is ItemKind.FOLDER and item.name in demand.cited}
        dropped -= folders | demand.runs

        logs = logs_of(self.own) - logs_of(self.others)
        items = self._own_among(_unneeded(inventory, demand, now), demand, runs | scores, theirs)
        items += [item for item in inventory.items if item.kind is ItemKind.DECISIONS and item.owner in logs]
        for files in (inventory.failures, inventory.manifest_files, inventory.ended_marks):
            items += [item for key, item in files.items() if key.sweep == self.sweep]
        items += [item for (sweep, _), exports in inventory.exports.items() if sweep == self.sweep for item in exports]
        stored = inventory.standing.keys()
        removal = Removal(items, stored & (dropped - scores), stored & (dropped & scores), logs)
        shared = stored & ({run for manifest in self.own for run in manifest.run_ids()} - dropped)
        return Cleaning(inventory, self.activity, self.sweep, removal, frozenset(shared))

    def _own_runs(self) -> set[str]:
        """Returns the runs that its launches name, have proposed, or start from."""
        configs = configs_proposed(self.inventory, self.own)
        runs = {record.run_id for record in self.inventory.records if record.config_id in configs}
        for manifest in self.own:
            runs.update(manifest.run_ids(), manifest.continued.values(), map(run_of, manifest.starts_from))
        return runs

    def _others_runs(self) -> set[str]:
        """Returns the runs whose records other sweeps' launches may read."""
        runs = runs_needed(self.inventory, latest_of(self.others))
        for manifest in self.others:
            runs.update(manifest.run_ids(), manifest.stale)
        return runs

    def _scores(self, manifests: Sequence[Manifest], runs: set[str]) -> set[str]:
        """Returns the ids that the manifests' scores have for all records of these runs, also for replaced ones."""
        keys: dict[str, set[str]] = {}
        for manifest in (manifest for manifest in manifests if manifest.scores):
            for run in manifest.run_ids():
                keys.setdefault(run, set()).update(manifest.scores.values())
        records = (record for record in self.inventory.records if record.run_id in runs)
        return {score_id(key, record) for record in records for key in keys.get(record.run_id, ())}

    def _own_among(self, unneeded: Sequence[Item], demand: Demand, runs: set[str], theirs: set[str]) -> list[Item]:
        """Leaves out what other sweeps have left behind, which is for a plain `catsweep clean` to list."""
        sources = {run_of(name) for manifest in self.own for name in manifest.starts_from}
        launches = {manifest.launch for manifest in self.others}
        data = {sha256 for sha256, _ in data_files_of(self.own, ())}
        code = {record.provenance.get("code") for record in demand.standing.values() if record.run_id not in runs}

        def is_own(item: Item) -> bool:
            if item.kind in OF_A_RUN:
                if item.owner in runs:
                    return item.owner in sources or item.owner not in demand.runs
                return item.owner not in theirs and item.owner not in self.inventory.standing
            if item.kind is ItemKind.DATA:
                return item.owner in data
            return item.owner not in (code if item.kind is ItemKind.CODE else launches)

        return list(filter(is_own, unneeded))
