"""A folder of segments. They never change, so what has been read or written once is not read again."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from functools import partial
from typing import TypeVar

from .files import Files, StorageError, Unreadable, Vanished
from .parquet import Damaged, damage_as_error
from .records import Record, Segment, write_segment

#: Segments are merged with others of their size class, and from 8 MiB not at all, so no record is rewritten often.
SIZE_CLASSES = (range(2**19), range(2**19, 2**23))
MOST_SEGMENTS = 16

T = TypeVar("T")


def standing_records(records: Iterable[Record]) -> dict[str, Record]:
    """Returns the winner among each run's records."""
    winners: dict[str, Record] = {}
    for record in records:
        if record.run_id not in winners or record.outranks(winners[record.run_id]):
            winners[record.run_id] = record
    return winners


class Segments:
    """The segments of one folder. It adds the path of each damaged one to `damaged`, and passes over it."""

    def __init__(self, files: Files, folder: str, histories: bool, damaged: set[str]) -> None:
        self.files, self.folder, self.histories, self.damaged = files, folder, histories, damaged
        #: The winner so far among each run's records.
        self.standing: dict[str, Record] = {}
        #: For each segment that has been seen, the runs whose records in it have not been read.
        self.unread: dict[str, set[str]] = {}

    def records(self, run_ids: Collection[str]) -> dict[str, Record]:
        wanted = set(run_ids)
        for name in self._names():
            if name not in self.unread or not wanted.isdisjoint(self.unread[name]):
                self._read(name, partial(self._take_in, name, wanted))
        return {run_id: record for run_id, record in self.standing.items() if run_id in wanted}

    def rows(self, *columns: str) -> Iterator[tuple[str, ...]]:
        for name in self._names():
            yield from zip(*self._read(name, lambda segment: segment.columns(*columns)) or (), strict=True)

    def contents(self) -> Iterator[tuple[str, list[Record]]]:
        """Yields each segment's name and all of its records, also the replaced ones, without their histories."""
        for name in self._names():
            if records := self._read(name, partial(Segment.all_records, histories=False)):
                yield name, records

    def drop(self, run_ids: Set[str]) -> None:
        """Removes every record of these runs. The replaced ones go first, so that none stands again after a kill."""
        while run_ids and (holders := self._holders(run_ids)):
            held = [record for records in holders.values() for record in records]
            winners = standing_records(held)
            doomed = [record for record in held if winners[record.run_id].outranks(record)] or held
            keys = {(record.run_id, record.attempt) for record in doomed}
            for name, records in holders.items():
                if any((record.run_id, record.attempt) in keys for record in records):
                    self._rewrite(name, keys)
        self.standing, self.unread = {}, {}

    def _holders(self, run_ids: Set[str]) -> dict[str, list[Record]]:
        """Returns the records of these runs, by the segment that holds them."""

        def wanted(segment: Segment) -> list[Record]:
            return list(segment.records(run_ids, histories=False))

        return {name: records for name in self._names() if (records := self._read(name, wanted))}

    def _rewrite(self, name: str, without: Set[tuple[str, str]]) -> None:
        """Replaces a segment by one that lacks these runs' attempts. The new one is there before the old one goes."""
        records = self._read(name, partial(Segment.all_records, histories=True))
        if self._is_passed_over(name):
            raise StorageError(
                f"{self.files.where(name)} can't be read in full, so its records were not removed. Launch again first."
            )
        if rest := [record for record in records or () if (record.run_id, record.attempt) not in without]:
            self._write(rest)
        self.files.delete(name)

    def add(self, records: Sequence[Record]) -> None:
        if records:
            self.unread[self._write(records)] = set()
            self._enter(records)

    def compact(self) -> None:
        """Merges small segments. The merged segment is there before any that it replaces goes."""
        sizes = self.files.sizes(self.folder)
        for size_class in SIZE_CLASSES:
            names = [name for name, size in sizes.items() if size in size_class and not self._is_passed_over(name)]
            if len(names) > MOST_SEGMENTS:
                self._merge(names)

    def _merge(self, names: Sequence[str]) -> None:
        everything = partial(Segment.all_records, histories=True)
        parts = {name: records for name in names if (records := self._read(name, everything))}
        # Two launches that compact at once each keep a copy of every record.
        if not (merged := {record.attempt: record for records in parts.values() for record in records}):
            return
        unread = (self.unread.get(name, (record.run_id for record in records)) for name, records in parts.items())
        self.unread[self._write(list(merged.values()))] = set().union(*unread)
        self.files.each(self.files.delete, parts)
        for name in parts:
            self.unread.pop(name, None)

    def _write(self, records: Sequence[Record]) -> str:
        name = f"{self.folder}/{self.files.sequence.new()}.parquet"
        with self.files.writing(name) as file:
            write_segment(file, records)
        return name

    def _take_in(self, name: str, wanted: set[str], segment: Segment) -> None:
        unread = self.unread[name] if name in self.unread else set(*segment.columns("run_id"))
        if due := unread & wanted:
            self._enter(list(segment.records(due, self.histories)))  # none of them, if any is damaged
        self.unread[name] = unread - due

    def _enter(self, records: Iterable[Record]) -> None:
        for record in records:
            rival = self.standing.get(record.run_id)
            if rival is None or record.outranks(rival):
                self.standing[record.run_id] = record

    def _names(self) -> Iterator[str]:
        tried: set[str] = set()
        # Listing again finds the merged segment, if a compaction removed others from under this reader.
        while names := [name for name in self.files.names(self.folder) if name not in tried]:
            tried.update(names)
            yield from (name for name in names if not self._is_passed_over(name))

    def _read(self, name: str, read: Callable[[Segment], T]) -> T | None:
        """Reads a segment, or returns None if it is damaged or unreadable, or another launch has just removed it."""
        path = self.files.where(name)
        try:
            with self.files.reading(name) as file, damage_as_error():
                return None if file is None else read(Segment(file, path))
        except (Vanished, Unreadable):
            return None
        except Damaged:
            self.damaged.add(path)
            return None

    def _is_passed_over(self, name: str) -> bool:
        return any(paths and self.files.where(name) in paths for paths in (self.damaged, self.files.unreadable))
