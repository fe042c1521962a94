"""What a reader must know to trust a table. A warning asks for a change, and a note only informs."""

import bisect
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..exports import all_keys, canonical
from ..results import Results
from ..statistics import Mask
from ..store import Entry, TableLayout
from ..text import count, some
from .groups import Groups
from .labels import VARIANT, labels_of, places_of, varies
from .runs import Runs, same_in_each_row
from .table import ROWS_NAMED, Table
from .tuning import EDGE

METRICS_NAMED = 20
_RERUN = "add `score: evaluate` to get it from the stored weights, or launch with --rerun to train again"


def notes_on(results: Results, table: Table, groups: Groups, metrics: Sequence[str]) -> Iterator[str]:
    """Yields the notes that any table of runs may need. `metrics` are those that it needs."""
    runs, entries = groups.runs, groups.entries
    if unseen := _unlabelled(results, runs.entries, [*table.labels, *table.layout.mean_over]):
        yield f"The launches in this table also differ in {some(unseen, ROWS_NAMED)}."
    for key in ("device", "precision"):
        kinds = sorted({record.provenance[key] for record in runs.done if key in record.provenance})
        if len(kinds) > 1:
            yield f"This table mixes {key}s: {', '.join(kinds)}."
    yield from _torch_versions(table, groups)
    twins = enumerate(groups.twins.tolist())
    if shared := dict.fromkeys((entries[first].variant, entries[i].variant) for i, first in twins if first != i):
        yield f"These variants share the same runs: {some([' and '.join(pair) for pair in shared], ROWS_NAMED)}."
    parts = results.parts or (results,)
    notes = [dict.fromkeys(_launch_notes(part)) for part in parts]
    yield from dict.fromkeys(
        note if all(note in other for other in notes) else f"In {part.manifest.sweep}: {note}"
        for part, own in zip(parts, notes, strict=True)
        for note in own
    )
    yield from _unreported(results, table, runs, metrics)
    yield from _newer_metrics(results, table, groups, metrics)


def _names(table: Table, groups: Collection[int]) -> str:
    """Names the first few of some groups, and counts the rest."""
    return some([table.name_of(group) if i < ROWS_NAMED else "" for i, group in enumerate(groups)], ROWS_NAMED)


def _torch_versions(table: Table, groups: Groups) -> Iterator[str]:
    runs = groups.runs
    versions = [record.provenance.get("torch_version") for record in runs.done]
    if len(set(filter(None, versions))) < 2:
        return
    by_entry: dict[int, set[str]] = {}
    for entry, version in zip(runs.entry_of.tolist(), versions, strict=True):
        by_entry.setdefault(entry, set()).update(filter(None, [version]))
    by_group = [set().union(*(by_entry.get(member, ()) for member in own)) for own in groups.members]
    if len(shown := sorted(set().union(*by_group))) > 1:
        yield f"This table mixes torch versions: {', '.join(shown)}."
    if mixed := [i for i, own in enumerate(by_group) if len(own) > 1]:
        yield f"These rows mix torch versions within one mean: {_names(table, mixed)}."


def _unreported(results: Results, table: Table, runs: Runs, metrics: Sequence[str]) -> Iterator[str]:
    manifest, reported = results.manifest, set(runs.reported)
    if table.layout.select and (blank := sum(not record.metrics for record in runs.done)):
        metric = table.layout.select.metric
        yield f"No epoch could be selected in {count(blank, 'run')}, which had no finite {metric}."
    if not reported or not (missing := [name for name in metrics if name not in reported]):
        return
    others = f" Reported: {', '.join(runs.reported)}." if len(reported) <= METRICS_NAMED else ""
    yield f"No run reported {', '.join(missing)}.{others}"
    if manifest.scores and table.layout.needs_histories():
        yield "A score's metrics come from the final weights only, so a table's select and reached can't use them."
    if manifest.rules:
        yield "With stop or select, metrics that a function reports only at its end are not used."
    # Runs outlive a change of their code only if that is shipped, or if its version is pinned.
    may_be_older = manifest.source is None or manifest.version != manifest.code
    if may_be_older and not results.unscored and max(record.attempt for record in runs.done) < manifest.launch:
        yield f"If the code has begun to report that since these runs were stored, {_RERUN}."


def _newer_metrics(results: Results, table: Table, groups: Groups, metrics: Sequence[str]) -> Iterator[str]:
    """Names the cells that lack a metric because their runs are from before the launch that first reported it."""
    runs = groups.runs
    if results.unscored or not (
        uneven := {m: lacking for m in metrics if 0 < len(lacking := runs.lacking(m)) < len(runs.done)}
    ):
        return
    launches = results.launches()
    launch_of = np.array([bisect.bisect(launches, record.attempt) for record in runs.done])
    newer, is_older = [], np.zeros(len(runs.entries), bool)
    for metric, lacking in uneven.items():
        older = np.array(lacking)[launch_of[lacking] < np.delete(launch_of, lacking).min()]
        newer += [metric] if older.size else []
        is_older[runs.entry_of[older]] = True
    if newer:
        cells = [i for i, own in enumerate(groups.members) if not own or is_older[list(own)].any()]
        missing = some(newer, METRICS_NAMED, ", ")
        where = f" They are in {_names(table, cells)}." if cells else ""
        yield f"Some runs lack {missing}, because they were stored before any launch reported it.{where}"
        yield f"If the code reports it for them now, {_RERUN}."


def _unlabelled(results: Results, entries: Sequence[Entry], axes: Collection[str]) -> list[str]:
    """Returns what each pooled launch of one trainable and profile holds fixed, at another value than the others."""
    shown = {entry.config_id for entry in entries} if results.parts else set()
    fixed: dict[tuple[str, str, str], set[str]] = {}
    for manifest in (part.manifest for part in results.parts):
        if shown.isdisjoint(entry.config_id for entry in manifest.entries):
            continue
        own = {"the trainable's code": manifest.version}
        own |= {f"the code of the score {name}": key for name, key in manifest.scores.items()}
        for name in all_keys(entry.config for entry in manifest.entries):
            if name not in axes and not varies(manifest.entries, name):
                own[name] = canonical(manifest.entries[0].config.get(name))
        for name, value in own.items():
            fixed.setdefault((manifest.trainable, manifest.profile, name), set()).add(value)
    return list(dict.fromkeys(name for (*_, name), values in fixed.items() if len(values) > 1))


def _launch_notes(results: Results) -> Iterator[str]:
    manifest = results.manifest
    if "patience" in (stop := manifest.rules.get("stop", {})):
        yield f"Runs stop after {stop['patience']} epochs with no better {stop.get('minimize') or stop['maximize']}."
    for way, metric in manifest.rules.get("select", {}).items():
        yield f"Each run's metrics are from its epoch of {'highest' if way == 'maximize' else 'lowest'} {metric}."
    for name, lacking in results.unscored.items():
        yield f"The score {name} has no result for {count(len(lacking), 'done run')}."
    for name, metrics in results.rescored.items():
        yield f"The score {name} gives {some(metrics, METRICS_NAMED, ', ')}, in place of the values from training."
    if manifest.half_rerun(results.records):
        yield "A --rerun didn't finish, so results from before it may be mixed with new ones."
    yield from (f"Warning: {warning.replace('`', '')}" for warning in manifest.warnings)


def edges(table: Table) -> Iterator[str]:
    if at_edge := sum(bool(choice.edges) for choice in table.choices):
        listed = (
            f"The chosen value is at an edge of its grid in {count(at_edge, 'cell')}, as the table of choices shows."
        )
        yield listed if table.layout.columns else EDGE


def unmatched(table: Table) -> Iterator[str]:
    variants, baseline = table.labels[VARIANT], table.layout.baseline
    if baseline and np.count_nonzero(table.compared) + variants.count(baseline) < len(variants):
        yield f"A row has no Δ where {baseline} wasn't run at its point of the grid."


def idle_axes(table: Table, groups: Groups) -> Iterator[str]:
    """Yields a note on each axis along which neither the training loss nor any measure moves."""
    if "train_loss" not in groups.runs.reported:
        return
    labels = {axis: table.labels[axis] for axis in (VARIANT, *table.layout.rows, *table.layout.columns)}
    figures = [groups.samples("train_loss"), *(measure.samples for measure in table.measures)]
    for axis in (axis for axis in labels if axis not in (VARIANT, *table.origins) and not np.isnan(figures[0]).any()):
        firsts: dict[tuple[str, ...], int] = {}
        places = zip(*(texts for name, texts in labels.items() if name != axis), strict=True)
        pairs = ((i, first) for i, place in enumerate(places) if (first := firsts.setdefault(place, i)) != i)
        alike = (all(np.allclose(f[i], f[first], 1e-5, 0, equal_nan=True) for f in figures) for i, first in pairs)
        if next(alike, False) and all(alike):
            yield f"No seed's results change with {axis}. Does the model use it?"


def seedless_entries(runs: Runs, scores: Sequence[str], layout: TableLayout) -> Mask:
    """Marks the entries whose code seems to ignore the seed.

    Those are the ones in which no metric changes with it. A timing always does, so it is also enough that the training
    loss and the `scores` never do in the whole table, unless they are whole numbers such as a perfect accuracy.
    """
    same = runs.same_on_every_seed(in_histories=layout.needs_histories())
    several, has_fractions = np.bincount(runs.entry_of, minlength=len(runs.entries)) > 1, False
    for metric in (metric for metric in ("train_loss", *scores) if metric in runs.reported):
        samples = runs.samples(metric)[several]
        if not same_in_each_row(samples).all():
            return same
        has_fractions |= bool((samples[np.isfinite(samples)] % 1).any())
    return several if has_fractions and not layout.reached else same


def ignored_seed(table: Table, groups: Groups, seedless: Mask) -> Iterator[str]:
    if flagged := np.flatnonzero(groups.all_of(seedless)).tolist():
        where = "" if len(flagged) == len(groups) else f" in {_names(table, flagged)}"
        yield (
            f"every seed gave the same results{where}, so the code may ignore seed. "
            "An interval of 0 is then meaningless, and there is no p-value."
        )


def biased_choices(table: Table, runs: Runs) -> Iterator[str]:
    """Warns of choosing configs or epochs on a metric that the table shows, or on the test set."""
    layout, search = table.layout, table.manifest.search
    choosers = {"select": layout.select, "tune": layout.tune.by if layout.tune else None}
    if search and layout.shows_winners() and not (layout.tune or search.confirm_top):
        choosers["the search"] = search.goal.objectives[0]
    shown = {measure.name for measure in table.measures}
    for chooser, metric in ((chooser, by.metric) for chooser, by in choosers.items() if by):
        twin = "val_" + metric.removeprefix("test_")
        if (twin in runs.reported or re.match(r"test([_./]|$)", metric)) and chooser != "the search":
            advice = f"Use {twin if twin in runs.reported else 'a validation metric'}."
            yield f"{chooser} chooses on {metric}, a test metric, so the results look better than they are. {advice}"
        elif metric in shown:
            yield (
                f"{chooser} chooses on {metric}, which the table shows, so it looks better than it is. "
                "Report a metric from other data."
            )


def uneven_means(table: Table) -> Iterator[str]:
    """Warns if the means in one column are over different values of the axes that are averaged."""
    axes, covered = table.layout.mean_over, set()
    if not table.averaged:
        return
    column_of = places_of(table.labels, table.layout.columns).tolist()
    for column, entries in ((column, own) for column, own in zip(column_of, table.averaged, strict=True) if own):
        labels = labels_of(entries, axes)
        covered.add((column, frozenset(zip(*(labels[axis] for axis in axes), strict=True))))
    if len(covered) > len({column for column, _ in covered}):
        yield f"the rows aren't all averaged over the same values of {', '.join(axes)}, so they may not be comparable."


def undirected(table: Table) -> Iterator[str]:
    """Warns of the metrics that need a direction, and have none."""
    layout = table.layout
    needing = [m for m in table.measures if not m.is_check and (layout.rank or m.name in (layout.scatter or ()))]
    if names := [measure.name for measure in needing if not measure.direction]:
        yield (
            f"the {'rank' if layout.rank else 'Pareto front'} needs to know whether higher or lower is better for "
            f"{some(names, METRICS_NAMED, ', ')}. Set that as in better: {{{names[0]}: lower}}, or with --better."
        )
