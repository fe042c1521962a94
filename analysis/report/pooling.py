"""Pools the results of several launches, sweeps or storages, with each run once.

Separate storages have only their clocks in common, so the launch with the latest name counts as the last one.
"""

from collections.abc import Collection, Iterable, Sequence

from ..exports import all_keys, canonical
from ..results import Results
from ..scores import with_scores
from ..store import Entry, Manifest, Record, Storage, TableLayout
from ..tables.directions import directions
from ..tables.labels import VARIANT, labels_of, varies
from ..tables.query import TableSubject, matching, resolve


def pool(parts: Sequence[Results], storages: Sequence[Storage], one_table: bool, named: Collection[str]) -> Results:
    """Pools the parts into one result, whose rows have every seed that any part has of their config.

    But where the `named` axes include the sweep, the profile or the launch, each of those keeps its own rows and seeds.

    It has the tables of the part that was launched last, or with `one_table` a single one with all of their metrics.
    """
    manifests = [part.manifest for part in parts]
    parameters = set(all_keys(entry.config for manifest in manifests for entry in manifest.entries))
    origins = {(f"{name}_" if name in parameters else name): name for name in ("sweep", "profile", "phase", "launch")}
    apart = [axis for axis in origins if axis in named]
    entries, sources = _entries(manifests, origins, apart)
    subject = TableSubject(entries, _axes(entries, sources, manifests, origins, apart))
    latest = max(manifests, key=lambda manifest: manifest.launch)
    if one_table:
        tables = [resolve({"name": "combined", "metrics": _metrics(manifests)}, subject)]
    else:
        tables = [resolve({}, subject, _widened(layout, subject.entries)) for layout in latest.tables]
    profiles = dict.fromkeys(manifest.profile for manifest in manifests)
    changes = {
        "sweep": " + ".join(dict.fromkeys(manifest.sweep for manifest in manifests)),
        "profile": " + ".join(profiles),
        "overrides": tuple(text for text in latest.overrides if all(text in m.overrides for m in manifests)),
        "entries": tuple(subject.entries),
        "axes": tuple(subject.axes),
        "tables": tuple(tables),
        "better": {metric: way for manifest in manifests for metric, way in directions(manifest).items()},
        # A paper's figures are for one size.
        "published": tuple(own for manifest in manifests for own in manifest.published if len(profiles) == 1),
        "search": None,
        "rerun": {},
    }
    merged = latest.model_copy(update=changes)
    records = _winners(record for part in parts for record in map(part.record, part.records) if record)
    stale = {run for part in parts for run in (*part.records, *part.manifest.stale)}
    lacking = merged.run_ids() - stale
    others = (with_scores(storage, latest.scores, storage.records(lacking)) for storage in storages)
    records |= _winners(record for scored in others for record in scored.records.values())
    errors = {run: error for part in parts for run, error in part.errors.items()}
    pruned = {run: record for part in parts for run, record in part.pruned.items()}
    return Results(merged, records, errors, pruned, tuple(parts), origins, storages)


def _winners(records: Iterable[Record]) -> dict[str, Record]:
    standing: dict[str, Record] = {}
    for record in records:
        rival = standing.get(record.run_id)
        is_same = rival is not None and rival.attempt == record.attempt  # but perhaps with more of its scores
        if rival is None or (len(record.metrics) > len(rival.metrics) if is_same else record.outranks(rival)):
            standing[record.run_id] = record
    return standing


def _entries(
    manifests: Sequence[Manifest], origins: dict[str, str], apart: list[str]
) -> tuple[list[Entry], list[Manifest]]:
    """Returns the pooled entries, and the manifest that each first came from.

    Each config holds its origin too, so that this can be an axis.
    """
    runs: dict[tuple[str, ...], dict[int, str]] = {}
    firsts: dict[tuple[str, ...], tuple[Entry, Manifest, dict[str, str]]] = {}
    for manifest in manifests:
        for entry in manifest.entries:
            origin = {axis: getattr(entry if name == "phase" else manifest, name) for axis, name in origins.items()}
            key = entry.phase, entry.config_id, *(origin[axis] for axis in apart)
            runs.setdefault(key, {}).update(zip(entry.seeds, entry.run_ids, strict=True))
            firsts.setdefault((entry.variant, *key), (entry, manifest, origin))
    entries = []
    for key, (entry, _, origin) in firsts.items():
        own = runs[key[1:]]
        changes = {"config": entry.config | origin, "seeds": tuple(own), "run_ids": tuple(own.values())}
        entries.append(entry.model_copy(update=changes))
    return entries, [manifest for _, manifest, _ in firsts.values()]


def _axes(
    entries: Sequence[Entry],
    sources: Sequence[Manifest],
    manifests: Sequence[Manifest],
    origins: dict[str, str],
    apart: list[str],
) -> list[str]:
    """Returns enough axes that no row hides a difference between two configs of one variant."""
    axis_of = {name: axis for axis, name in origins.items()}
    axes = [VARIANT, axis_of["profile"], axis_of["phase"], *apart]
    alike = _alike(entries, axes)
    own = all_keys((*(m.axes or ()), *(m.search.parameters if m.search else ())) for m in manifests)
    others = [name for name in all_keys(entry.config for entry in entries) if name not in origins]
    groups = [[entries[i] for i in group] for group in alike]
    axes += [name for name in all_keys([own, others]) if name in own or any(varies(g, name) for g in groups)]
    # Equal parameters are still other configs after an edit of the code or a data file, or under another `select`.
    bases = [canonical([source.trainable, source.version, source.rules]) for source in sources]
    for name in ("sweep", "launch"):
        if any(len({bases[i] for i in group}) > 1 for group in alike) or len(_alike(entries, axes)) < len(entries):
            axes.append(axis_of[name])
            alike = _alike(entries, [*axes[: 3 + len(apart)], axis_of[name]])
    return all_keys([axes])


def _alike(entries: Sequence[Entry], axes: Sequence[str]) -> list[list[int]]:
    groups: dict[tuple[str, ...], list[int]] = {}
    for i, labels in enumerate(zip(*labels_of(entries, axes).values(), strict=True)):
        groups.setdefault(labels, []).append(i)
    return list(groups.values())


def _metrics(manifests: Sequence[Manifest]) -> list[str]:
    """Returns the metrics of all their tables. If one table shows every metric, it returns none, which means all."""
    named = []
    for manifest in manifests:
        judged = [objective.metric for objective in manifest.search.goal.objectives] if manifest.search else []
        layouts = [layout for layout in manifest.tables if layout.metrics or not (layout.checks or layout.reached)]
        named += [[*judged, *layout.named_metrics()] for layout in layouts if not layout.checks]
    return all_keys(named) if all(named) else []


def _widened(layout: TableLayout, entries: Sequence[Entry]) -> TableLayout:
    """Returns the layout with the entries of any launch that meet its `where`."""
    return layout.model_copy(update={"entries": tuple(matching(range(len(entries)), entries, layout.conditions))})
