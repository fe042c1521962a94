"""Turns what is asked of a table into its layout. A sweep file, flags and Python all ask in the same keys."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from ..exports import all_keys
from ..store import Entry, Objective, StorageError, TableLayout, is_stage_weights
from ..text import nearest
from .labels import VARIANT, is_file, label, labels_of, places_of, value_of, varies
from .table import AVERAGE, GAP

Query = Mapping[str, Any]
#: The axes under each of the keys `rows`, `columns`, `mean_over` and `tune`.
Roles = dict[str, tuple[str, ...]]
_WAYS = ("maximize", "minimize")
_EXAMPLES = {"tune": "{over: [lr, width], maximize: val_acc}", "select": "{minimize: val_loss}"}


class QueryError(StorageError):
    """The sweep lacks what a query names. `path` is the key at fault, and then the name within it, if there is one."""

    def __init__(self, reason: str, *path: str) -> None:
        super().__init__(f"{path[0]}: {reason}")
        self.reason, self.path = reason, path


@dataclass(frozen=True)
class TableSubject:
    """What a query may name. A search has an entry for each study. With no `metrics`, any name passes for one."""

    entries: Sequence[Entry]
    axes: Sequence[str]
    metrics: Collection[str] = ()
    #: A search's parameters, and the number of its objectives.
    searched: Collection[str] | None = None
    objectives: int = 0

    def everything(self) -> TableLayout:
        return TableLayout(name="results", entries=tuple(range(len(self.entries))))


def resolve(query: Query, subject: TableSubject, start: TableLayout | None = None) -> TableLayout:
    """Returns the layout that a query asks for.

    The query's keys replace those of `start`, except `where`, which narrows it further.
    """
    start, where = start or subject.everything(), query.get("where", {})
    axes = [VARIANT, *all_keys([*(entry.config for entry in subject.entries), subject.searched or ()])]
    for key, names in named_axes(query).items():
        require_known(names, axes, "axis", key)
    _check_metrics(query, subject.metrics, axes)
    _refuse_searched(where, subject, "where")
    chosen = matching(start.entries, subject.entries, where.items())
    entries = [subject.entries[i] for i in chosen]

    variants = dict.fromkeys(entry.variant for entry in entries)
    if query.get("baseline") in {entry.variant for entry in subject.entries} - variants.keys():
        raise QueryError(f"{query['baseline']!r} is left out by `where`, and a baseline needs its row", "baseline")
    require_known(filter(None, [query.get("baseline")]), variants, "variant", "baseline")
    conditions = [start.where, *(f"{axis} = {_shown(axis, wanted)}" for axis, wanted in where.items())]
    found: dict[str, Any] = {"entries": chosen, "where": ", ".join(filter(None, conditions))}
    found["conditions"] = (*start.conditions, *where.items())
    found["metrics"] = tuple(dict.fromkeys(query.get("metrics", start.metrics)))
    found["select"] = _objective(query["select"], "select") if "select" in query else start.select
    kept = dict(start) | {"baseline": start.baseline if start.baseline in variants else None}
    if "metrics" in query:
        kept |= {"gap": None, "checks": {}, "reached": {}}
    try:
        layout = TableLayout.model_validate(kept | dict(query) | found | _arrangement(query, subject, start, entries))
    except ValidationError as error:
        raise QueryError(error.errors()[0]["msg"], str(error.errors()[0]["loc"][0])) from None
    _check_together(layout, subject)
    return layout


def named_axes(query: Query) -> dict[str, Sequence[str]]:
    """Returns the axes that each of a query's keys names."""
    named = {key: list(query.get(key, ())) for key in ("where", "rows", "columns", "mean_over")}
    return {**named, "tune": query.get("tune", {}).get("over", ())}


def _arrangement(query: Query, subject: TableSubject, start: TableLayout, entries: Sequence[Entry]) -> dict[str, Any]:
    """Gives each axis that varies one role: it labels rows or columns, or is averaged or tuned over."""
    asked = {key: names for key, names in named_axes(query).items() if key in query and key != "where"}
    roles = {"rows": start.rows, "columns": start.columns, "mean_over": start.mean_over}
    roles["tune"] = start.tune.over if start.tune else ()
    taken = all_keys(asked.values())
    roles = {key: tuple(axis for axis in own if axis not in taken) for key, own in roles.items()}
    roles |= {key: tuple(dict.fromkeys(names)) for key, names in asked.items()}
    found: dict[str, Any] = {}
    if across := [axis for axis in roles["mean_over"] if axis in roles["columns"]]:
        roles["mean_over"] = tuple(axis for axis in roles["mean_over"] if axis not in across)
        found["average"] = query.get("average", True)
    for first, second in itertools.combinations(roles, 2):
        if both := [axis for axis in roles[first] if axis in roles[second]]:
            raise QueryError(f"{both[0]!r} is in {first} too", second)

    roles = _with_unlisted(roles, subject, entries)

    by = _objective(query["tune"], "tune", "over") if "tune" in query else start.tune and start.tune.by
    if "tune" in query and not roles["tune"] and subject.searched is None:
        raise QueryError(f"say which parameters to tune, as in {_EXAMPLES['tune']}", "tune")
    is_tuned = by and (roles["tune"] or subject.searched is not None)
    return roles | found | {"tune": {"over": roles["tune"], "by": by} if is_tuned else None}


def _with_unlisted(roles: Roles, subject: TableSubject, entries: Sequence[Entry]) -> Roles:
    """Gives rows of their own to the axes that vary and aren't listed, so that none is averaged over unasked.

    The variant needs none if the table lists all that the variants set. Where those parameters are averaged or tuned
    over, so is the variant.
    """
    listed = all_keys(roles.values())
    unlisted = [axis for axis in subject.axes if axis not in listed and varies(entries, axis)]
    with_variant = roles | {"rows": (*roles["rows"], *unlisted)}
    if VARIANT not in unlisted:
        return with_variant
    rows = tuple(axis for axis in with_variant["rows"] if axis != VARIANT)
    of_variants = {key: [axis for axis in roles[key] if axis not in subject.axes] for key in ("mean_over", "tune")}
    role = next((key for key, own in of_variants.items() if any(varies(entries, axis) for axis in own)), None)
    if role and subject.searched is None:
        if _told_apart(entries, [*rows, *roles["columns"], *all_keys(of_variants.values())], listed):
            return roles | {"rows": rows, role: (*roles[role], VARIANT)}
    elif roles["rows"] and roles["columns"] and _told_apart(entries, [*rows, *roles["columns"]], listed):
        return roles | {"rows": rows}
    return with_variant


def _objective(keys: Mapping[str, Any], key: str, *others: str) -> Objective:
    ways = [way for way in keys if way not in others]
    if len(ways) != 1 or ways[0] not in _WAYS or not isinstance(keys[ways[0]], str):
        raise QueryError(f"name one metric to maximize or minimize, as in {_EXAMPLES[key]}", key)
    return Objective(metric=keys[ways[0]], maximize=ways[0] == "maximize")


def _check_together(layout: TableLayout, subject: TableSubject) -> None:
    if layout.average and not layout.columns:
        raise QueryError("this is the mean over the columns, and there are none. Add `columns`.", "average")
    if layout.baseline and VARIANT in (*layout.mean_over, *(layout.tune.over if layout.tune else ())):
        raise QueryError("the variants have no rows of their own here, so none can be the baseline", "baseline")
    if subject.searched is not None and layout.shows_winners():
        for key in ("rows", "columns", "mean_over"):
            _refuse_searched(getattr(layout, key), subject, key)
        if subject.objectives > 1 and not layout.tune:
            raise QueryError(
                "a search with several objectives has no single winner to fill a cell. Name the metric to choose by, "
                "as in tune: {maximize: val_acc}.",
                "tune",
            )


def _check_metrics(query: Query, known: Collection[str], axes: Sequence[str]) -> None:
    if "gap" in query and not len(query["gap"]) == len(set(query["gap"])) == 2:
        raise QueryError("name two metrics: one within the training distribution, and the same one beyond it", "gap")
    if "scatter" in query and not len(query["scatter"]) == len(set(query["scatter"])) == 2:
        raise QueryError("name two metrics: one for the x axis, and one for the y axis", "scatter")
    taken = dict.fromkeys([*known, *query.get("metrics", ())], "a metric")
    for key in ("checks", "reached"):
        for name in query.get(key, {}):
            if name in taken:
                raise QueryError(f"{taken[name]} is named {name!r} too. Give this column another name.", key, name)
        taken |= dict.fromkeys(query.get(key, {}), "a check")
    if known:
        for key in ("metrics", "gap", "scatter"):
            require_known(query.get(key, ()), known, "metric", key)
        for key in ("tune", "select"):
            named = (metric for way, metric in query.get(key, {}).items() if way in _WAYS and isinstance(metric, str))
            require_known(named, known, "metric", key)
        for key in ("checks", "reached"):
            require_known(all_keys(query.get(key, {}).values()), known, "metric", key)
        require_known(query.get("headings", ()), [*known, *axes, GAP, AVERAGE], "metric or axis", "headings")


def _refuse_searched(names: Iterable[str], subject: TableSubject, key: str) -> None:
    """Refuses a search's own parameters, since nothing can name their values beforehand."""
    if named := [name for name in names if name in (subject.searched or ())]:
        raise QueryError(f"the search chooses {named[0]}. Narrow its space, or leave this out.", key, named[0])


def require_known(names: Iterable[str], valid: Collection[str], what: str, key: str) -> None:
    for name in names:
        if name not in valid:
            raise QueryError(f"unknown {what} {name!r}. {nearest(name, valid)}", key, name)


def _told_apart(entries: Sequence[Entry], axes: Sequence[str], within: Sequence[str]) -> bool:
    """Whether the labels on these axes tell the variants apart, which differ in nothing else but `within`."""
    others = (name for name in all_keys(entry.config for entry in entries) if name not in (*axes, *within))
    if any(varies(entries, name) for name in others):
        return False
    labels = labels_of(entries, axes)
    return bool(places_of(labels, axes).max() == places_of(labels, [VARIANT, *axes]).max())


def matching(among: Iterable[int], entries: Sequence[Entry], conditions: Iterable[tuple[str, Any]]) -> list[int]:
    chosen = list(among)
    for axis, wanted in conditions:
        chosen = _matching(chosen, entries, axis, wanted)
    return chosen


def _matching(chosen: list[int], entries: Sequence[Entry], axis: str, wanted: Any) -> list[int]:
    """Returns the entries that have the wanted value.

    A list matches a parameter that is that list, or any one of its items.
    """
    values = {i: value_of(entries[i], axis) for i in chosen}
    alike: dict[str, list[int]] = {}
    for i, value in values.items():
        alike.setdefault(repr(value), []).append(i)

    def having(value: object) -> list[int]:
        return sorted(i for same in alike.values() if _same(values[same[0]], value) for i in same)

    if whole := having(wanted):
        return whole
    matches: set[int] = set()
    for option in wanted if isinstance(wanted, list) and wanted else [wanted]:
        if not (found := having(option)):
            present, text = (_shown(axis, values[same[0]]) for same in alike.values()), _shown(axis, option)
            raise QueryError(f"no run here has {axis} = {text}. {nearest(text, present)}", "where", axis)
        matches.update(found)
    return sorted(matches)


def _same(stored: Any, wanted: Any) -> bool:
    """Compares as a user means it: 1 is 1.0, but not true, and a file answers to its name."""
    if is_stage_weights(stored):
        return bool(wanted == stored or wanted == stored["weights_of"])
    if is_file(stored):
        return bool(stored["file"] == (wanted["file"] if is_file(wanted) else wanted))
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return stored.keys() == wanted.keys() and all(_same(stored[key], wanted[key]) for key in stored)
    if isinstance(stored, list) and isinstance(wanted, list):
        return len(stored) == len(wanted) and all(map(_same, stored, wanted))
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)


def _shown(axis: str, value: Any) -> str:
    if axis == VARIANT:
        return " or ".join(map(str, value)) if isinstance(value, list) else str(value)
    return label(value)
