"""The two flat tables made of any sweep's results: runs.parquet and history.parquet."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .results import Results
from .store import PROVENANCE, Entry


def canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def runs_table(results: Results) -> pa.Table:
    """A row for each variant and run."""
    runs = list(_runs(results))
    records = [results.record(run_id) for _, _, run_id in runs]
    configs = {entry.config_id: canonical(entry.config) for entry in results.manifest.entries}
    columns = _identity(results, runs) | {
        "status": pa.array([results.status(run_id) for _, _, run_id in runs], pa.string()),
        "error": pa.array([None if results.record(r) else results.errors.get(r) for _, _, r in runs], pa.string()),
        "epoch": pa.array([r and r.epoch for r in records], pa.int64()),
        "seconds": pa.array([r and r.seconds for r in records], pa.float64()),
        "config": pa.array([configs[entry.config_id] for entry, _, _ in runs], pa.string()),
    }
    entry_of_run = [i for i, entry in enumerate(results.manifest.entries) for _ in entry.run_ids]
    for name, column in param_columns([entry.config for entry in results.manifest.entries]).items():
        columns[f"params_{name}"] = column.take(pa.array(entry_of_run, pa.int64()))
    columns |= _metric_columns([r.metrics if r else {} for r in records])
    columns |= {name: pa.array([r and r.provenance.get(name) for r in records], pa.string()) for name in PROVENANCE}
    return pa.table(columns)


def history_table(results: Results) -> pa.Table:
    """A row for each run and evaluated epoch. A run that two variants share is here once; join on `run_id`."""
    runs, epochs, metrics = [], [], []
    for run_id, run in {run[2]: run for run in _runs(results)}.items():
        record = results.record(run_id)
        for epoch, values in record.history if record else ():
            runs.append(run)
            epochs.append(epoch)
            metrics.append(values)
    identity = {name: column for name, column in _identity(results, runs).items() if name not in ("variant", "phase")}
    return pa.table(identity | {"epoch": pa.array(epochs, pa.int64())} | _metric_columns(metrics))


def _runs(results: Results) -> Iterator[tuple[Entry, int, str]]:
    for entry in results.manifest.entries:
        for seed, run_id in zip(entry.seeds, entry.run_ids, strict=True):
            yield entry, seed, run_id


def _identity(results: Results, runs: Sequence[tuple[Entry, int, str]]) -> dict[str, pa.Array]:
    return {
        "run_id": pa.array([run_id for _, _, run_id in runs], pa.string()),
        "config_id": pa.array([entry.config_id for entry, _, _ in runs], pa.string()),
        "variant": pa.array([entry.variant for entry, _, _ in runs], pa.string()),
        "seed": pa.array([seed for _, seed, _ in runs], pa.int64()),
        "profile": pa.array([results.manifest.profile] * len(runs), pa.string()),
        "phase": pa.array([entry.phase for entry, _, _ in runs], pa.string()),
    }


def all_keys(rows: Iterable[Mapping[str, object]]) -> list[str]:
    """In the order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in row))


def _metric_columns(rows: Sequence[Mapping[str, float]]) -> dict[str, pa.Array]:
    return {f"metrics_{name}": pa.array([row.get(name) for row in rows], pa.float64()) for name in all_keys(rows)}


def param_columns(configs: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    rows = [dict(_flatten(config, "")) for config in configs]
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
    """None if no one type holds all the values and keeps them apart."""
    types = set(map(type, values))
    integers = {value for value in values if type(value) is int}
    largest = max(map(abs, integers), default=0)
    if types == {int}:
        return pa.int64() if largest < 2**63 else None
    if types <= {int, float}:  # as in [0, 0.001]
        distinct = integers.isdisjoint(value for value in values if type(value) is float)
        return pa.float64() if distinct and largest <= 2**53 else None
    return pa.bool_() if types == {bool} else pa.string() if types == {str} else None
