"""The immutable record of a run that ended, and the file that holds many of them: a segment."""

import functools
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

import pyarrow as pa

from .metrics import History, Metrics, Names, shared_names
from .parquet import Damaged, open_table, write_tables

PROVENANCE = ("catsweep_version", "torch_version", "device", "precision", "mode", "node", "gpu")
#: Parquet's own checksums leave out its metadata.
_NAMES_KEY, _CHECK_KEY = b"catsweep.names", b"catsweep.names_crc32"
#: A reader holds one group at a time, and passes over those with no run that it wants.
_ROWS_PER_GROUP = 2048


class Record(NamedTuple):
    """A run's stored result. `metrics` are those of the evaluation at `epoch`, which tables report."""

    run_id: str
    #: 0, plus one for each `--rerun`.
    generation: int
    #: Unique, and sorts by the time at which the record was made.
    attempt: str
    config_id: str
    trainable: str
    version: str
    config: str
    seed: int
    status: str
    #: An int, unless a function stated a fraction.
    epoch: float
    seconds: float
    setup_seconds: float
    metrics: Metrics
    #: Empty if the storage was opened without histories.
    history: History
    #: The `PROVENANCE` keys, and where they apply: `code`, the hash of a user's code; `engine`, which the first
    #: engine's records lack; `weights_of`, the files that the run started from; and `ending`, `reads_epochs` and
    #: `schedule_steps`, which say whether a longer run would start the same way.
    provenance: dict[str, str]
    #: The files that hold its arrays and its final weights.
    artifacts: str | None = None
    weights: str | None = None

    def stated_epochs(self) -> Sequence[float] | None:
        """As `History.stated_epochs`. A model's metric named `epoch` is a metric like any other."""
        return self.history.stated_epochs() if self.provenance.get("mode") == "function" else None

    def without_history(self) -> "Record":
        return self._replace(history=History())

    def outranks(self, other: "Record") -> bool:
        """Whether it wins over another record of its run: the highest generation does, and within it the earliest.

        So a rerun wins whatever the clocks say, and two launches that race agree without a lock.
        """
        return (-self.generation, self.attempt) < (-other.generation, other.attempt)


#: The fields of a record that come before `metrics`.
_PLAIN = {
    "run_id": pa.string(),
    "generation": pa.int64(),
    "attempt": pa.string(),
    "config_id": pa.string(),
    "trainable": pa.string(),
    "version": pa.string(),
    "config": pa.string(),
    "seed": pa.int64(),
    "status": pa.string(),
    "epoch": pa.int64(),
    "seconds": pa.float64(),
    "setup_seconds": pa.float64(),
}
_RESULT = {"names": pa.int32(), "numbers": pa.large_binary(), "provenance": pa.string()}
_CITED = {"artifacts": pa.string(), "weights": pa.string()}
_HISTORY = {
    "history_epochs": pa.list_(pa.int64()),
    "history_names": pa.list_(pa.int32()),
    "history_numbers": pa.large_binary(),
}


def epoch_type(epochs: Iterable[float]) -> pa.DataType:
    """Returns the type of a column of epochs, which has integers unless one is a fraction."""
    return pa.float64() if float in map(type, epochs) else pa.int64()


def _epoch(stored: float) -> float:
    return int(stored) if stored % 1 == 0 else stored


def _check(text: bytes) -> bytes:
    return b"%d" % zlib.crc32(text)


def write_segment(file: pa.NativeFile, records: Sequence[Record]) -> None:
    used = itertools.chain.from_iterable((r.metrics.names, *r.history.names) for r in records)
    index = {names: i for i, names in enumerate(dict.fromkeys(used))}
    listed = json.dumps([list(names.places) for names in index]).encode()
    epoch = epoch_type(epoch for r in records for epoch in (r.epoch, *r.history.epochs))
    columns = _PLAIN | _RESULT | _CITED | _HISTORY | {"epoch": epoch, "history_epochs": pa.list_(epoch)}
    schema = pa.schema(columns, {_NAMES_KEY: listed, _CHECK_KEY: _check(listed)})
    text_of = functools.cache(lambda items: json.dumps(dict(items)))

    def row(r: Record) -> tuple[object, ...]:
        result = index[r.metrics.names], r.metrics.numbers, text_of(tuple(r.provenance.items())), r.artifacts, r.weights
        return *r[: len(_PLAIN)], *result, r.history.epochs, [index[n] for n in r.history.names], r.history.numbers

    groups = (records[start : start + _ROWS_PER_GROUP] for start in range(0, len(records), _ROWS_PER_GROUP))
    write_tables(file, (pa.table(list(zip(*map(row, group), strict=True)), schema=schema) for group in groups))


class Segment:
    """Reads only the columns and the groups of rows that it is asked for. Use it inside `parquet.damage_as_error`."""

    def __init__(self, file: pa.NativeFile, what: str) -> None:
        self.file = open_table(file, what)
        self.groups = range(self.file.num_row_groups)

    def columns(self, *names: str) -> list[list[str]]:
        return [column.to_pylist() for column in self.file.read(names, use_threads=False).columns]

    def all_records(self, histories: bool) -> list[Record]:
        return list(self.records(set(*self.columns("run_id")), histories))

    def records(self, wanted: Set[str], histories: bool) -> Iterator[Record]:
        metadata = self.file.metadata.metadata
        if _check(metadata[_NAMES_KEY]) != metadata[_CHECK_KEY]:
            raise Damaged
        listed: list[Names] = [shared_names(tuple(n)) for n in json.loads(metadata[_NAMES_KEY])]
        provenance_of, no_history = functools.cache(json.loads), History()
        names = [*_PLAIN, *_RESULT, *_CITED, *(_HISTORY if histories else ())]
        for group in self.groups:
            run_ids = self.file.read_row_group(group, ["run_id"], use_threads=False)["run_id"].to_pylist()
            if not any(keep := [run_id in wanted for run_id in run_ids]):
                continue
            table = self.file.read_row_group(group, names, use_threads=False)
            kept: dict[str, Iterator[Any]] = {name: itertools.compress(table[name].to_pylist(), keep) for name in names}
            if table["epoch"].type == pa.float64():
                kept["epoch"] = map(_epoch, kept["epoch"])
                kept["history_epochs"] = (list(map(_epoch, epochs)) for epochs in kept.get("history_epochs", ()))
            metrics = map(Metrics, map(listed.__getitem__, kept["names"]), kept["numbers"])
            history: Iterator[History] = itertools.repeat(no_history)
            if histories:
                evaluated = ([listed[i] for i in indices] for indices in kept["history_names"])
                history = map(History, kept["history_epochs"], evaluated, kept["history_numbers"])
            rest = metrics, history, map(provenance_of, kept["provenance"]), kept["artifacts"], kept["weights"]
            yield from map(Record._make, zip(*(kept[name] for name in _PLAIN), *rest, strict=False))
