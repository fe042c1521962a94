"""What the sweeps of a storage, and its running launches, still need of it."""

import bisect
import json
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import PurePath

from .activity import Activity
from .store import Manifest, Record, StoredFile
from .store.inventory import Inventory
from .store.items import Item, ItemKind, run_of
from .store.scores import score_id
from .store.storage import state_name

#: The kinds of item that belong to a run.
OF_A_RUN = (ItemKind.WEIGHTS, ItemKind.STATE, ItemKind.ARTIFACTS, ItemKind.FOLDER, ItemKind.CHECKPOINT)


class Demand:
    """The needs of the latest and the running launches among `manifests`, which are those that stay, oldest first.

    The records of `dropped` runs are to go, and so need nothing.
    """

    def __init__(
        self, inventory: Inventory, manifests: Sequence[Manifest], activity: Activity, dropped: Set[str] = frozenset()
    ) -> None:
        self.inventory, self.manifests, self.activity = inventory, manifests, activity
        self.standing = {run: record for run, record in inventory.standing.items() if run not in dropped}
        running = [manifest for manifest in manifests if manifest.launch in activity.running]
        self.current = [*latest_of(manifests), *running]

        #: The runs of running launches. All their files stay, since any may be in use or about to be cited.
        self.busy = self._busy_runs(running)
        #: The runs whose results, or whose progress so far, are needed.
        self.runs = runs_needed(inventory, self.current) | self.busy
        #: The files and folders that kept records and manifests cite.
        self.cited = {name for manifest in self.current for name in manifest.starts_from}
        self.records = [self.standing[run] for run in self.runs if run in self.standing]
        self.records += self._rung_records()
        self._follow_citations()

        self.data, self.code = self._inputs()
        self.launches = self._launches()
        self._last_folders = self._find_last_folders()
        # A kill may leave a search's manifest behind its log, and a checkpoint doesn't say which config it is of.
        self._configs = configs_proposed(inventory, self.current)
        self._known = {run for m in inventory.manifests for run in m.run_ids()} if self._configs else set()

    def includes(self, item: Item) -> bool:
        """Whether the item is needed. It judges no manifests, exports, failures or search logs."""
        if item.kind in OF_A_RUN:
            return self._includes_file_of_run(item)
        if item.kind is ItemKind.LOG:
            return item.owner in self.launches
        if item.kind is ItemKind.HEARTBEAT:
            return item.owner in self.activity.running or item.owner in self.activity.just_ended
        # A running launch may store a further manifest, and count on what it has found stored.
        return bool(self.activity.running) or item.owner in (self.data if item.kind is ItemKind.DATA else self.code)

    def _includes_file_of_run(self, item: Item) -> bool:
        if item.name in self.cited or item.owner in self.busy:
            return True
        record = self.inventory.standing.get(item.owner)
        is_unfinished = record is None or item.generation > record.generation
        if is_unfinished and self.activity.running:  # of a run that has just been proposed, or a score being made
            return True
        if item.kind not in (ItemKind.FOLDER, ItemKind.CHECKPOINT) or item.is_half_removed:
            return False
        if is_unfinished:
            may_be_proposed = record is None and bool(self._configs) and item.owner not in self._known
            return not item.is_set_aside and (item.owner in self.runs or may_be_proposed)
        if record is None or item.kind is ItemKind.CHECKPOINT or item.generation < record.generation:
            return False
        return item.owner in self.runs and (not item.is_set_aside or self._last_folders[item.owner] == item)

    def _busy_runs(self, running: Sequence[Manifest]) -> set[str]:
        """A search may take up any stored run of its trainable, and a launch without a manifest any run at all."""
        searched = {(manifest.trainable, manifest.version) for manifest in running if manifest.search}
        is_unknown = bool(self.activity.running.keys() - {manifest.launch for manifest in running})
        adoptable = {run for run, r in self.standing.items() if is_unknown or (r.trainable, r.version) in searched}
        keys = {key for manifest in running if manifest.search for key in manifest.scores.values()}
        scores = {score_id(key, self.standing[run]) for key in keys for run in adoptable}
        return runs_needed(self.inventory, running) | adoptable | scores

    def _rung_records(self) -> Iterator[Record]:
        """Yields the records at rungs of the runs that have not ended since."""
        for log in logs_of(self.current):
            for records in self.inventory.search(log).rungs.values():
                for record in records:
                    if (
                        record.run_id not in self.standing
                        or self.standing[record.run_id].generation < record.generation
                    ):
                        yield record

    def _follow_citations(self) -> None:
        """Adds what the kept records cite. Weights that are kept for another's sake need what their own record does."""
        earlier: dict[str, list[Record]] = {}
        for record in self.inventory.records:
            if record.run_id in self.standing:
                earlier.setdefault(record.run_id, []).append(record)
        sources = list({*self.cited, *(name for record in self.records for name in _weights_of(record))})
        self.cited.update(sources)
        while sources:
            name = sources.pop()
            for record in earlier.get(run_of(name), ()):
                if record.weights == name:
                    self.records.append(record._replace(artifacts=None))
                    sources += (further := _weights_of(record) - self.cited)
                    self.cited |= further
        self.cited.update(name for record in self.records for name in (record.weights, record.artifacts) if name)
        self.cited.update([state_name(name) for name in self.cited])

    def _inputs(self) -> tuple[set[str], set[str]]:
        """Returns the hashes of the data files and of the code that are needed."""
        # Any launch that reuses a run of the first engine builds its model again, before it stores any file.
        records = [*self.records, *filter(_is_first_engines, self.standing.values())]
        code = {record.provenance.get("code", "") for record in records}
        code |= {digest for manifest in self.current for digest in (manifest.code, manifest.version)}
        return {sha256 for sha256, _ in data_files_of(self.current, records)}, code

    def _launches(self) -> set[str]:
        """Returns the current launches, and those that may have trained a needed run, in whole or in part."""
        kept = {manifest.launch for manifest in self.current} | self.activity.running.keys() | self.activity.just_ended
        # A run's present generation was trained after the record of the one before it was made.
        since: dict[str, str] = {}
        for record in self.inventory.records:
            if record.run_id in self.standing and record.generation < self.standing[record.run_id].generation:
                since[record.run_id] = max(since.get(record.run_id, ""), record.attempt)

        def may_have_trained(manifest: Manifest, run: str) -> bool:
            record = self.standing.get(run)
            if record is None or record.generation < manifest.rerun.get(run, 0):
                return True
            return since.get(run, "") < manifest.launch < record.attempt

        for manifest in self.manifests:
            if manifest.launch not in kept and any(
                may_have_trained(manifest, r) for r in manifest.run_ids() & self.runs
            ):
                kept.add(manifest.launch)
        # The last launch before a record most likely made it, even if a kill kept the run out of its manifest.
        logged = {item.owner for item in self.inventory.items if item.kind is ItemKind.LOG}
        launches = sorted(logged | {manifest.launch for manifest in self.inventory.manifests})
        places = {bisect.bisect(launches, record.attempt) for record in self.records}
        return kept | {launches[place - 1] for place in places if place}

    def _find_last_folders(self) -> dict[str, Item]:
        """Returns the folder that each finished run wrote last. It has a suffix if the run's own name was taken."""
        folders = [
            item
            for item in self.inventory.items
            if item.kind is ItemKind.FOLDER and not item.is_half_removed and item.owner in self.inventory.standing
            if item.generation == self.inventory.standing[item.owner].generation
        ]
        folders.sort(key=lambda item: (item.written, not item.is_set_aside, item.name))
        return {item.owner: item for item in folders}


def latest_of(manifests: Iterable[Manifest]) -> list[Manifest]:
    """Returns the last manifest of each sweep and profile."""
    return list({(manifest.sweep, manifest.profile): manifest for manifest in manifests}.values())


def runs_needed(inventory: Inventory, manifests: Sequence[Manifest]) -> set[str]:
    """Returns the runs that these manifests name or have proposed, their scores, and the runs they will continue."""
    standing, needed = inventory.standing, set()
    for manifest in manifests:
        runs = manifest.run_ids()
        if configs := configs_proposed(inventory, [manifest]):
            runs |= {run for run, record in standing.items() if record.config_id in configs}
            runs |= {run for other in inventory.manifests for run in runs_of_configs(other, configs)}
        outdated = manifest.outdated(standing)
        needed |= {shorter for run, shorter in manifest.continued.items() if run not in standing or run in outdated}
        needed |= {score_id(key, standing[run]) for key in manifest.scores.values() for run in runs if run in standing}
        needed |= runs
    return needed


def runs_of_configs(manifest: Manifest, config_ids: Set[str]) -> Iterator[str]:
    return (run for entry in manifest.entries if entry.config_id in config_ids for run in entry.run_ids)


def logs_of(manifests: Iterable[Manifest]) -> set[str]:
    """Returns the keys of their searches' logs."""
    return {study.log for manifest in manifests if manifest.search for study in manifest.search.studies}


def configs_proposed(inventory: Inventory, manifests: Iterable[Manifest]) -> set[str]:
    """Returns the configs in the logs of unfinished searches, whose manifests may not name them all."""
    logs = logs_of(filter(Manifest.is_undecided, manifests))
    return {config_id for log in logs for config_id in inventory.search(log).config_ids}


def data_files_of(manifests: Sequence[Manifest], records: Iterable[Record]) -> set[tuple[str, str]]:
    """Returns the hash and the bare name of each data file that these use."""
    files = {(sha256, name) for manifest in manifests for name, sha256 in manifest.inputs.files.items()}
    configs = [entry.config for manifest in manifests for entry in manifest.entries]
    configs += map(json.loads, {record.config for record in records if '"sha256"' in record.config})
    files |= {(file.sha256, file.file) for file in _files_in(configs)}
    return {(sha256, PurePath(name).name) for sha256, name in files}


def _files_in(values: Iterable[object]) -> Iterator[StoredFile]:
    for value in values:
        if isinstance(value, list):
            yield from _files_in(value)
        elif isinstance(value, dict):
            yield from [file] if "sha256" in value and (file := StoredFile.of(value)) else _files_in(value.values())


def _weights_of(record: Record) -> set[str]:
    """Returns the weights and the folders of other runs that a run started from."""
    return set(json.loads(text).values()) if (text := record.provenance.get("weights_of")) else set()


def _is_first_engines(record: Record) -> bool:
    return "engine" not in record.provenance and record.provenance.get("mode", "").startswith(("packed", "single"))
