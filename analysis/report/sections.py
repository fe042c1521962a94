"""Chooses stored launches, and makes their tables: as they were launched, or as they are asked for now."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..exports import all_keys
from ..results import Results, damage_warnings, find_manifests, nothing_found, open_storage
from ..store import Manifest, Storage, StorageError
from ..tables.grid import make_table
from ..tables.labels import VARIANT, study_example, varies
from ..tables.query import Query, QueryError, TableSubject, named_axes, require_known, resolve
from ..tables.search import search_tables
from ..tables.table import Table
from ..text import nearest
from .pooling import pool


@dataclass(frozen=True)
class LaunchChoice:
    """Which launches a report shows.

    Without `launches`, it is the latest of each sweep and profile. `combine` puts all in one table. An earlier
    launch is shown with its own rows, seeds and tables, but with the current records, which a rerun may have replaced.
    """

    sweeps: Sequence[str] = ()
    profile: str | None = None
    launches: Sequence[str] = ()
    combine: bool = False


@dataclass(frozen=True)
class TableRequest:
    """Which tables a report shows.

    `redefine` gives a manifest other tables than it was launched with, which are `queries`.
    """

    table: str | None = None
    query: Query = field(default_factory=dict)
    better: Mapping[str, str] = field(default_factory=dict)
    redefine: Callable[[Manifest, TableSubject], Manifest] | None = None
    queries: Sequence[Query] = ()

    def axes(self) -> set[str]:
        return {axis for query in (self.query, *self.queries) for own in named_axes(query).values() for axis in own}

    def needs_histories(self) -> bool:
        return any(query.keys() & {"reached", "select"} for query in (self.query, *self.queries))


@dataclass(frozen=True)
class SweepTables:
    results: Results
    tables: list[Table]
    left_out: Mapping[str, QueryError] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    storages: list[Storage]
    sections: list[SweepTables]
    warnings: list[str]

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections for table in section.tables]


def open_storages(locations: Sequence[str | Path], histories: bool = False) -> list[Storage]:
    opened = (open_storage(location, histories=histories) for location in locations)
    return list({storage.root: storage for storage in opened}.values())


def make_tables(results: Results) -> list[Table]:
    if search := results.manifest.search:
        return search_tables(results, search)
    return [make_table(results, layout) for layout in results.manifest.tables]


def make_report(storages: list[Storage], choice: LaunchChoice, request: TableRequest) -> Report:
    """Makes the tables of the chosen launches.

    A table that lacks what the request names is left out, with a warning. A sweep that is named must keep one.
    """
    sections, misfits, warnings = [], [], []
    for results, source in gather(storages, choice, request):
        name = f"{results.manifest.sweep} (profile {results.manifest.profile})"
        try:
            sections.append(_section(results, source, request))
            warnings += [
                f"left out the table {table!r} of {name}: {why}" for table, why in sections[-1].left_out.items()
            ]
        except QueryError as misfit:
            misfits.append(f"{name}: {misfit}")
    damage = [text for storage in storages for text in damage_warnings(storage)]
    if misfits and (choice.sweeps or not sections):
        raise StorageError("\n".join([*misfits, *damage]))
    return Report(storages, sections, [*warnings, *(f"left out {misfit}" for misfit in misfits), *damage])


def choose(storages: list[Storage], choice: LaunchChoice) -> list[tuple[Storage, Manifest]]:
    """Returns the chosen launches, in the order in which the sweeps were named, or else by name.

    Every name must find something.
    """
    chosen = []
    for sweep in dict.fromkeys(choice.sweeps) or [None]:
        found = [(s, m) for s in storages for m in find_manifests(s, sweep, choice.profile, choice.launches)]
        if not found:
            raise nothing_found(storages, sweep, choice.profile, next(iter(choice.launches), None))
        chosen += sorted(found, key=lambda pair: (pair[1].sweep, pair[1].profile))
    for launch in choice.launches:
        if not any(manifest.launch.startswith(launch) for _, manifest in chosen):
            raise nothing_found(storages, ", ".join(choice.sweeps), choice.profile, launch)
    return chosen


def gather(
    storages: list[Storage], choice: LaunchChoice, request: TableRequest
) -> list[tuple[Results, dict[str, str]]]:
    """Reads the chosen launches' results, each with the labels of its source.

    A grid that several storages hold is pooled. Searches are not, as each went its own way.
    """
    groups: dict[object, list[tuple[Storage, Manifest]]] = {}
    for storage, manifest in choose(storages, choice):
        apart = manifest.launch if manifest.search or choice.launches else None
        groups.setdefault(choice.combine or (manifest.sweep, manifest.profile, apart), []).append((storage, manifest))
    layouts = (layout for group in groups.values() for _, manifest in group for layout in manifest.tables)
    if any(layout.needs_histories() for layout in layouts) or request.needs_histories():
        for storage in storages:
            storage.want_histories()
    names = [(group[0][1].sweep, group[0][1].profile) for group in groups.values()]
    gathered = []
    for name, group in zip(names, groups.values(), strict=True):
        parts = [Results.read(storage, manifest) for storage, manifest in group]
        if choice.combine or (len(storages) > 1 and not parts[0].manifest.search):
            results = pool(parts, storages, choice.combine, request.axes())
        else:  # copies of one launch, of which one may be older
            results = max(parts, key=lambda part: len(part.records))
        source = {}
        if choice.launches:
            source["launch"] = " + ".join(dict.fromkeys(manifest.launch for _, manifest in group))
        elif names.count(name) > 1:
            source["storage"] = group[0][0].root
        gathered.append((results, source))
    return gathered


def _section(results: Results, source: dict[str, str], request: TableRequest) -> SweepTables:
    manifest, query, left_out = results.manifest, request.query, {}
    if request != TableRequest():
        subject = _subject(results)
        manifest = request.redefine(manifest, subject) if request.redefine else manifest
        if subject.metrics:
            require_known(request.better, subject.metrics, "metric", "better")
        layouts = [layout for layout in manifest.tables if request.table in (None, layout.name)]
        if request.table is None and query.keys() & {"metrics", "gap", "scatter"}:
            layouts = [subject.everything()]
        tables = []
        for layout in layouts:
            try:
                tables.append(resolve(query, subject, layout))
            except QueryError as misfit:
                left_out[layout.name] = misfit
        if left_out and not tables:
            raise next(iter(left_out.values()))
        changes = {"tables": tuple(tables), "better": manifest.better | dict(request.better)}
        results = replace(results, manifest=manifest.model_copy(update=changes))
    made = [replace(table, source=source) for table in make_tables(results)]
    picked = [table for table in made if request.table in (None, table.layout.name)]
    if not picked and request.table:
        names = all_keys([(layout.name for layout in manifest.tables), (table.layout.name for table in made)])
        raise QueryError(f"there is none named {request.table!r}. {nearest(request.table, names)}", "table")
    return SweepTables(results, picked, left_out)


def _subject(results: Results) -> TableSubject:
    manifest = results.manifest
    reported = results.reported()
    metrics = all_keys([reported, manifest.better]) if reported else []
    if search := manifest.search:
        entries = [study_example(manifest, study) for study in search.studies]
        return TableSubject(
            entries, manifest.axes or [VARIANT], metrics, search.parameters, len(search.goal.objectives)
        )
    axes = manifest.axes
    if axes is None:
        variants = all_keys([(entry.variant for entry in manifest.entries)])
        groups = [[entry for entry in manifest.entries if entry.variant == variant] for variant in variants]
        names = all_keys(entry.config for entry in manifest.entries)
        axes = (VARIANT, *(name for name in names if any(varies(group, name) for group in groups)))
    return TableSubject(manifest.entries, axes, metrics)
