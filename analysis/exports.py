"""The two flat tables made of any sweep's results: runs.parquet and history.parquet.

A finished grid's exports carry a digest of its entries and records. A launch that finds the digest unchanged doesn't
write them again, and so needn't read the histories.
"""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from .results import Results
from .store import NO_METRICS, PROVENANCE, Manifest, MetricColumns, Record, Storage, all_names
from .store.records import epoch_type

_VERSION = version("catsweep")
#: About how many bytes of metrics the history's export holds at a time.
PART_BYTES = 2**25
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def canonical(value: object) -> str:
    """Returns JSON that doesn't depend on key order. A float keeps its point, so 1 and 1.0 differ."""
    return _ENCODER.encode(value)


def entries_digest(manifest: Manifest) -> str | None:
    """Returns a hash of what the exports take from a manifest. There is none where a search or a score has a say."""
    if manifest.search or manifest.scores:
        return None
    return _digest(_VERSION + manifest.model_dump_json(include={"profile", "entries"}))


def records_digest(manifest: Manifest, records: Mapping[str, Record]) -> str | None:
    """Returns a hash of its runs' records, unless one is missing or to be replaced. An `attempt` names one for good."""
    own = [records.get(run_id) for entry in manifest.entries for run_id in entry.run_ids]
    if not all(own) or manifest.outdated(records):
        return None
    return _digest(" ".join(record.attempt for record in own if record))


def export_digest(results: Results) -> str | None:
    """Returns a hash of all that a finished grid's exports follow from."""
    entries = entries_digest(results.manifest)
    records = entries and records_digest(results.manifest, results.records)
    return f"{entries}.{records}" if records else None


def exported_records(storage: Storage, manifest: Manifest) -> str | None:
    """Returns the `records_digest` of the stored exports, if both are there and were made for these very entries."""
    if (entries := entries_digest(manifest)) is None:
        return None
    stored = storage.export_digest(manifest, "runs")
    if stored.startswith(f"{entries}.") and stored == storage.export_digest(manifest, "history"):
        return stored.removeprefix(f"{entries}.")
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def runs_table(results: Results) -> pa.Table:
    """Returns a row for each variant and run."""
    entries = results.manifest.entries
    run_ids = [run_id for entry in entries for run_id in entry.run_ids]
    records = list(map(results.record, run_ids))
    errors = [None if record else results.errors.get(run_id) for run_id, record in zip(run_ids, records, strict=True)]
    entry_of_run = _entry_of_run(results)
    columns = _identity(results) | {
        "status": pa.array(list(map(results.status, run_ids)), pa.string()),
        "error": pa.array(errors, pa.string()),
        "epoch": pa.array([r and r.epoch for r in records], epoch_type(r.epoch for r in records if r)),
        "seconds": pa.array([r and r.seconds for r in records], pa.float64()),
        "setup_seconds": pa.array([r and r.setup_seconds for r in records], pa.float64()),
        "config": pa.array([canonical(entry.config) for entry in entries], pa.string()).take(entry_of_run),
    }
    for name, column in param_columns([entry.config for entry in entries]).items():
        columns[f"params_{name}"] = column.take(entry_of_run)
    metrics = [r.metrics if r else NO_METRICS for r in records]
    columns |= _metric_columns(MetricColumns.of(metrics), all_names(m.names for m in metrics))
    columns |= {name: pa.array([r and r.provenance.get(name) for r in records], pa.string()) for name in PROVENANCE}
    return pa.table(columns)


def history_parts(results: Results) -> Iterator[pa.Table]:
    """Yields a row for each run and evaluated epoch. A run that two variants share is here once; join on `run_id`."""
    identity = pa.table(_identity(results)).drop_columns(["variant", "phase"])
    row_of = {run_id: row for row, run_id in enumerate(identity["run_id"].to_pylist())}
    records = [record for record in map(results.record, row_of) if record]
    names = all_names(names for record in records for names in record.history.names)
    epochs_as = epoch_type(epoch for record in records for epoch in record.history.epochs)
    for part in _parts(records, len(names)):
        histories = [record.history for record in part]
        rows = np.array([row_of[record.run_id] for record in part], np.int64).repeat([len(h.epochs) for h in histories])
        columns = dict(zip(identity.column_names, identity.take(rows).columns, strict=True))
        columns["epoch"] = pa.array([epoch for history in histories for epoch in history.epochs], epochs_as)
        metrics = MetricColumns.of_histories(histories)
        yield pa.table(columns | _metric_columns(metrics, names))


def _parts(records: Sequence[Record], metrics: int) -> Iterator[Sequence[Record]]:
    """Cuts the records into parts. There is at least one, so that an empty export still has its columns."""
    start, size = 0, 0
    for end, record in enumerate(records):
        if size >= PART_BYTES:
            yield records[start:end]
            start, size = end, 0
        size += 8 * metrics * len(record.history.epochs)
    yield records[start:]


def _entry_of_run(results: Results) -> pa.Array:
    sizes = [len(entry.run_ids) for entry in results.manifest.entries]
    return pa.array(np.repeat(np.arange(len(sizes)), sizes))


def _identity(results: Results) -> dict[str, pa.Array]:
    entries, entry_of_run = results.manifest.entries, _entry_of_run(results)
    return {
        "run_id": pa.array([run_id for entry in entries for run_id in entry.run_ids], pa.string()),
        "config_id": pa.array([entry.config_id for entry in entries], pa.string()).take(entry_of_run),
        "variant": pa.array([entry.variant for entry in entries], pa.string()).take(entry_of_run),
        "seed": pa.array([seed for entry in entries for seed in entry.seeds], pa.int64()),
        "profile": pa.array([results.manifest.profile] * len(entry_of_run), pa.string()),
        "phase": pa.array([entry.phase for entry in entries], pa.string()).take(entry_of_run),
    }


def all_keys(rows: Iterable[Iterable[str]]) -> list[str]:
    """Returns the distinct keys of all rows, in the order of first appearance."""
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def _metric_columns(metrics: MetricColumns, names: Sequence[str]) -> dict[str, pa.Array]:
    columns = zip(names, map(metrics.column, names), strict=True)
    return {
        f"metrics_{name}": pa.array(values, mask=lacking if lacking.any() else None)
        for name, (values, lacking) in columns
    }


def param_columns(configs: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    rows = [dict(_flatten(config, "")) if dict in map(type, config.values()) else config for config in configs]
    columns = {}
    for name in all_keys(rows):
        values = [row.get(name) for row in rows]
        kind = _common_type([value for value in values if value is not None])
        if kind is None:
            kind, values = pa.string(), [canonical(row[name]) if name in row else None for row in rows]
        columns[name] = pa.array(values, kind)
    return columns


def _flatten(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _common_type(values: Sequence[Any]) -> pa.DataType | None:
    """Returns the one type that holds all the values and keeps them apart, or None."""
    types = set(map(type, values))
    integers = {value for value in values if type(value) is int}
    largest = max(map(abs, integers), default=0)
    if types == {int}:
        return pa.int64() if largest < 2**63 else None
    if types <= {int, float}:  # as in [0, 0.001]
        distinct = integers.isdisjoint(value for value in values if type(value) is float)
        return pa.float64() if distinct and largest <= 2**53 else None
    return pa.bool_() if types == {bool} else pa.string() if types == {str} else None
