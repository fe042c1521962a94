"""The immutable record of a run that ended, and the segments that hold many of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

PROVENANCE = ("catsweep_version", "torch_version", "device", "precision", "mode")


@dataclass(frozen=True)
class Record:
    """`history` is (epoch, metrics) for each evaluation. `epoch` names the one that stands for the run."""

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
    epoch: int
    seconds: float
    history: Sequence[tuple[int, dict[str, float]]]
    provenance: dict[str, str]
    artifacts: str | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return next(metrics for epoch, metrics in reversed(self.history) if epoch == self.epoch)


_EVALUATION = pa.struct({"epoch": pa.int64(), "metrics": pa.map_(pa.string(), pa.float64())})
SCHEMA = pa.schema(
    {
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
        "history": pa.list_(_EVALUATION),
        "provenance": pa.map_(pa.string(), pa.string()),
        "artifacts": pa.string(),
    }
)


def to_segment(records: Iterable[Record]) -> pa.Table:
    rows = [vars(r) | {"history": [{"epoch": e, "metrics": metrics} for e, metrics in r.history]} for r in records]
    return pa.Table.from_pylist(rows, SCHEMA)


def from_segment(segment: pa.Table) -> list[Record]:
    records = []
    for row in segment.to_pylist():
        row["history"] = [(entry["epoch"], dict(entry["metrics"])) for entry in row["history"]]
        row["provenance"] = dict(row["provenance"])
        records.append(Record(**row))
    return records


def standing(records: Iterable[Record]) -> dict[str, Record]:
    """The one rule between two records of a run: the highest generation wins, and within it the earliest.

    So a rerun wins whatever the clocks say, and two launches that race agree without a lock.
    """
    winners: dict[str, Record] = {}
    for record in sorted(records, key=lambda r: (-r.generation, r.attempt)):
        winners.setdefault(record.run_id, record)
    return winners
