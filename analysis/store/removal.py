"""Removes things from a storage, in an order in which a kill at any point leaves it whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .files import StorageError
from .inventory import Inventory
from .items import ENDED, Item, ItemKind
from .run_folders import JOURNAL

#: After so many deletes, it looks again whether a launch has begun.
BATCH = 2000

#: Nothing cites these once the records are gone, and no launch resumes from them.
_PLAIN = (
    ItemKind.STATE,
    ItemKind.WEIGHTS,
    ItemKind.ARTIFACTS,
    ItemKind.DATA,
    ItemKind.CODE,
    ItemKind.UNFINISHED,
    ItemKind.EXPORT,
    ItemKind.FAILURES,
)


@dataclass(frozen=True)
class Removal:
    """What is to go. Only the removal of a sweep has more than `items`."""

    items: Sequence[Item]
    #: The runs and the scores whose records go, and the logs of searches whose rungs do.
    runs: set[str] = field(default_factory=set)
    scores: set[str] = field(default_factory=set)
    searches: set[str] = field(default_factory=set)

    def of_kind(self, *kinds: ItemKind) -> list[Item]:
        """Returns these items kind by kind, and within a kind in the order of their names, which is oldest first."""
        return [item for kind in kinds for item in sorted(item for item in self.items if item.kind is kind)]


class Remover:
    """Carries out a `Removal`. It stops with an error once a new launch has begun, which may need what is left."""

    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.files = inventory, inventory.files

    def remove(self, removal: Removal) -> None:
        """Each step leaves all that a second `catsweep clean` needs to find the rest."""
        names = [item.name for item in removal.of_kind(ItemKind.MANIFEST)]
        manifests = [name for name in names if not name.endswith(ENDED)]
        manifests.sort(key=lambda name: name.rpartition("/")[2])
        marks = self._mark_as_ended(manifests) | {name for name in names if name.endswith(ENDED)}
        # A run without a record is trained again, and must find no checkpoint or folder of the earlier one.
        self._remove_checkpoints(removal.of_kind(ItemKind.CHECKPOINT))
        self._remove_folders(removal.of_kind(ItemKind.FOLDER))
        # A score's id is found through its run's record, and a run through the log of the search that proposed it.
        for run_ids in filter(None, (removal.scores, removal.runs)):
            self._require_no_new_launch()
            self.inventory.segments().drop(run_ids)
        self._delete_in_order([item.name for item in reversed(removal.of_kind(ItemKind.DECISIONS))])
        rungs = {folder: own for log in removal.searches for folder, own in self.inventory.search(log).rungs.items()}
        for folder, records in rungs.items():
            self.inventory.segments(folder).drop({record.run_id for record in records})
        self._delete([item.name for item in removal.of_kind(*_PLAIN, ItemKind.LOG, ItemKind.HEARTBEAT)])
        # No earlier launch may become a sweep's latest.
        self._delete_in_order([*manifests, *sorted(marks)])
        self._remove_empty_folders([item.name for item in removal.items] + [f"{folder}/" for folder in rungs])

    def _mark_as_ended(self, manifests: Sequence[str]) -> set[str]:
        """Without its records, exports and log, a recent launch would look like one that is starting."""
        marks = {name.removesuffix(".json") + ENDED for name in manifests}
        self.files.each(lambda name: self.files.write(name, b""), sorted(marks))
        return marks

    def _remove_checkpoints(self, checkpoints: Sequence[Item]) -> None:
        """A run's latest checkpoint goes last, so that none before it is ever resumed from."""
        latest = {(item.owner, item.generation): item.name for item in checkpoints}
        self._delete([item.name for item in checkpoints if latest[item.owner, item.generation] != item.name])
        self._delete(list(latest.values()))

    def _remove_folders(self, folders: Sequence[Item]) -> None:
        """A journal goes after its folder, since a run that resumed without it would lose its history."""
        for start in range(0, len(folders), BATCH):
            self._require_no_new_launch()
            names = [folder.name for folder in folders[start : start + BATCH]]
            self.files.each(self.files.remove_folder, names)
            self.files.each(self.files.delete, [name + JOURNAL for name in names])

    def _delete(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), BATCH):
            self._require_no_new_launch()
            self.files.each(self.files.delete, names[start : start + BATCH])

    def _delete_in_order(self, names: Sequence[str]) -> None:
        if names:
            self._require_no_new_launch()
        for name in names:
            self.files.delete(name)

    def _require_no_new_launch(self) -> None:
        if launches := self.inventory.new_launches():
            raise StorageError(
                f"the launch {min(launches)} has just begun, and may need what is left, so clean has stopped. The "
                "storage is intact; run the same command again."
            )

    def _remove_empty_folders(self, removed: Iterable[str]) -> None:
        """Removes the folders that have been emptied, but for those that all launches write into."""
        folders: set[str] = set()
        for parent in {name.rpartition("/")[0] for name in removed if not name.startswith("_checkpoints/")}:
            while "/" in parent or (parent and not parent.startswith("_")):
                folders.add(parent)
                parent = parent.rpartition("/")[0]
        if folders and not self.inventory.new_launches():
            for folder in sorted(folders, reverse=True):
                self.files.remove_if_empty(folder)
