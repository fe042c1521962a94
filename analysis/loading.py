"""Stored results in Python."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .exports import runs_table
from .report import LaunchChoice, TableRequest, choose, make_report, open_storages
from .results import Results, damage_warnings, find_manifests, find_record, open_storage, read_arrays
from .scores import score_records
from .store import Manifest, Storage, StorageError
from .tables.tidy import pivot_frame, tidy_frame

if TYPE_CHECKING:
    import pandas as pd

Names = str | Sequence[str]


def load(storage: str | Path, sweep: str, *, profile: str | None = None, launch: str | None = None) -> "pd.DataFrame":
    """Returns the rows of a sweep's runs.parquet, up to date even during a launch.

    `profile` defaults to the last launched. `launch` is the id of an earlier launch, or the start of one.
    """
    store = open_storage(storage)
    results = Results.read(store, _latest([store], LaunchChoice([sweep], profile, _listed(launch))))
    warn_of_damage(store)
    return runs_table(results).to_pandas()


def load_artifacts(storage: str | Path, run_id: str) -> dict[str, Any]:
    """Returns the arrays, by name, from the evaluation that a run's metrics are from, and from its sweeps' scores."""
    store = open_storage(storage)
    record = find_record(store, run_id)
    arrays = read_arrays(store, record)
    for manifest in (manifest for manifest in find_manifests(store, None, None) if manifest.scores):
        for key in manifest.scores.values() if run_id in manifest.run_ids() else ():
            for score in score_records(store, key, [record]).values():
                arrays |= read_arrays(store, score)
    warn_of_damage(store)
    return arrays


def load_table(
    storage: str | Path | Sequence[str | Path],
    sweep: Names,
    name: str | None = None,
    *,
    profile: str | None = None,
    launch: Names | None = None,
    metrics: Names | None = None,
    rows: Names | None = None,
    columns: Names | None = None,
    where: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    gap: Sequence[str] | None = None,
    per_seed: bool | None = None,
    better: Mapping[str, str] | None = None,
    tune: Mapping[str, Names] | None = None,
    mean_over: Names | None = None,
    select: Mapping[str, str] | None = None,
    average: bool | None = None,
    rank: bool | None = None,
    bold: str | None = None,
    two_groups: bool | None = None,
    scatter: Sequence[str] | None = None,
) -> "pd.DataFrame":
    """Returns a table with the columns of `catsweep report --format csv`: a row for each variant, config and metric.

    `name` picks one of the sweep's tables, by default the one marked `default` or else its first. The other arguments
    are as a table's keys. Several storages, sweeps or launches share the table, with each run counted once. `profile`
    defaults to the last launched of those that all the sweeps have. Given `columns`, it is a pivot, in which
    `frame["mean"][METRIC]` has the rows down and the columns across.
    """
    storages = open_storages([storage] if isinstance(storage, str | Path) else storage)
    sweeps, launches = _listed(sweep), _listed(launch)
    if not storages or not sweeps:
        raise StorageError("name at least one storage and one sweep")
    if profile is None and len(launches) < 2:
        stored = [manifest for _, manifest in choose(storages, LaunchChoice(sweeps, None, launches))]
        shared = [m for m in stored if {other.sweep for other in stored if other.profile == m.profile} == set(sweeps)]
        profile = max(shared, key=lambda manifest: manifest.launch).profile if shared else None
    if unknown := [way for way in (better or {}).values() if way not in ("higher", "lower")]:
        raise StorageError(f"better: unknown direction {unknown[0]!r}. Choose from: higher, lower.")
    names = {
        "metrics": metrics,
        "rows": rows,
        "columns": columns,
        "gap": gap,
        "mean_over": mean_over,
        "scatter": scatter,
    }
    query: dict[str, Any] = {key: _listed(own) for key, own in names.items() if own}
    for key, given in {"tune": tune, "select": select}.items():
        if given is not None and not isinstance(given, Mapping):
            raise StorageError(f"{key}: expected a dict, such as {{'maximize': 'val_acc'}}, but found {given!r}")
    others = {
        "where": where and {axis: _plain(value) for axis, value in where.items()},
        "baseline": baseline,
        "per_seed": per_seed,
        "tune": tune and {**tune, "over": _listed(tune.get("over"))},
        "select": select,
        "average": average,
        "rank": rank,
        "bold": bold,
        "two_groups": two_groups,
    }
    query |= {key: value for key, value in others.items() if value is not None}
    choice = LaunchChoice(sweeps, profile, launches, combine=len(sweeps) > 1 or len(launches) > 1)
    report = make_report(storages, choice, TableRequest(name, query, better or {}))
    tables = max(report.sections, key=lambda section: section.results.manifest.launch).tables
    table = next((table for table in tables if table.layout.default), tables[0])
    for warning in (*report.warnings, *table.warnings):
        warnings.warn(warning, stacklevel=2)
    return pivot_frame(table) if columns else tidy_frame(table)


def warn_of_damage(storage: Storage) -> None:
    """Warns the caller of a function that loads about the files which it had to pass over."""
    for warning in damage_warnings(storage):
        warnings.warn(warning, stacklevel=3)


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _plain(value: Any) -> Any:
    """Turns a tuple, or what NumPy and pandas give, into Python's own list or scalar."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple | set) else value


def _latest(storages: list[Storage], choice: LaunchChoice) -> Manifest:
    return max((manifest for _, manifest in choose(storages, choice)), key=lambda manifest: manifest.launch)
