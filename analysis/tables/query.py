"""Turns what is asked of a table into its layout. A sweep file, flags and Python all ask in the same keys."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..exports import all_keys, canonical
from ..store import Entry, StorageError, TableLayout
from ..text import nearest
from .grid import GAP
from .labels import VARIANT, is_file, label, value_of, varies

Query = Mapping[str, Any]
_NOT_IN_A_SEARCH = ("columns", "gap", "checks", "reached", "metrics_in")


class QueryError(StorageError):
    """The sweep lacks what a query names. `path` is the key at fault, and then the name within it, if there is one."""

    def __init__(self, reason: str, *path: str) -> None:
        super().__init__(f"{path[0]}: {reason}")
        self.reason, self.path = reason, path


@dataclass(frozen=True)
class TableSubject:
    """What a query may name. A search has an entry for each variant. With no `metrics`, any name passes for one."""

    entries: Sequence[Entry]
    axes: Sequence[str]
    metrics: Collection[str] = ()
    searched: Collection[str] | None = None

    def everything(self) -> TableLayout:
        return TableLayout(name="results", entries=tuple(range(len(self.entries))))


def resolve(query: Query, subject: TableSubject, start: TableLayout | None = None) -> TableLayout:
    """Returns the layout that a query asks for.

    The query's keys replace those of `start`, except `where`, which narrows it further.
    """
    start, where = start or subject.everything(), query.get("where", {})
    axes = [VARIANT, *all_keys(entry.config for entry in subject.entries)]
    if subject.searched is not None:
        _refuse_for_a_search(query, subject.searched)
    for key in ("where", "rows", "columns"):
        require_known(query.get(key, ()), axes, "axis", key)
    chosen = matching(start.entries, subject.entries, where.items())
    entries = [subject.entries[i] for i in chosen]

    def listed(key: str, other: str) -> tuple[str, ...]:
        inherited = (axis for axis in getattr(start, key) if axis not in query.get(other, ()))
        return tuple(dict.fromkeys(query.get(key, inherited)))

    rows, columns = listed("rows", "columns"), listed("columns", "rows")
    if both := [axis for axis in rows if axis in columns]:
        raise QueryError(f"{both[0]!r} is in rows too", "columns")
    # An axis that the table doesn't list is never averaged over: it gets rows of its own.
    unlisted = [axis for axis in subject.axes if axis not in rows + columns and varies(entries, axis)]
    if rows and columns and _told_apart(entries, {*rows, *columns, *unlisted} - {VARIANT}):
        unlisted = [axis for axis in unlisted if axis != VARIANT]
    rows += tuple(unlisted)

    variants = dict.fromkeys(entry.variant for entry in entries)
    if query.get("baseline") in {entry.variant for entry in subject.entries} - variants.keys():
        raise QueryError(f"{query['baseline']!r} is left out by `where`, and a baseline needs its row", "baseline")
    require_known(filter(None, [query.get("baseline")]), variants, "variant", "baseline")
    conditions = [start.where, *(f"{axis} = {_shown(axis, wanted)}" for axis, wanted in where.items())]
    found = {"entries": chosen, "rows": rows, "columns": columns, "where": ", ".join(filter(None, conditions))}
    found["conditions"] = (*start.conditions, *where.items())
    found["metrics"] = tuple(dict.fromkeys(query.get("metrics", start.metrics)))
    kept = dict(start) | {"baseline": start.baseline if start.baseline in variants else None}
    if "metrics" in query:
        kept |= {"gap": None, "checks": {}, "reached": {}}
    _check_metrics(query, subject.metrics, axes)
    return TableLayout.model_validate(kept | dict(query) | found)


def _check_metrics(query: Query, known: Collection[str], axes: Sequence[str]) -> None:
    if "gap" in query and not len(query["gap"]) == len(set(query["gap"])) == 2:
        raise QueryError("name two metrics: one within the training distribution, and the same one beyond it", "gap")
    taken = dict.fromkeys([*known, *query.get("metrics", ())], "a metric")
    for key in ("checks", "reached"):
        for name in query.get(key, {}):
            if name in taken:
                raise QueryError(f"{taken[name]} is named {name!r} too. Give this column another name.", key, name)
        taken |= dict.fromkeys(query.get(key, {}), "a check")
    if known:
        require_known(query.get("metrics", ()), known, "metric", "metrics")
        require_known(query.get("gap", ()), known, "metric", "gap")
        for key in ("checks", "reached"):
            require_known(all_keys(query.get(key, {}).values()), known, "metric", key)
        require_known(query.get("headings", ()), [*known, *axes, GAP], "metric or axis", "headings")


def _refuse_for_a_search(query: Query, searched: Collection[str]) -> None:
    """Refuses the keys that a search's table can't have, since nothing can name its best configs beforehand."""
    if unfit := [key for key in _NOT_IN_A_SEARCH if key in query]:
        raise QueryError(
            "a search's table has a row for each config, and a column for each metric. Leave this out, or write "
            "`tables: null` if it is inherited.",
            unfit[0],
        )
    if named := [name for name in query.get("where", ()) if name in searched]:
        raise QueryError(f"the search chooses {named[0]}. Narrow its space, or leave this out.", "where", named[0])


def require_known(names: Iterable[str], valid: Collection[str], what: str, key: str) -> None:
    for name in names:
        if name not in valid:
            raise QueryError(f"unknown {what} {name!r}. {nearest(name, valid)}", key, name)


def _told_apart(entries: Sequence[Entry], axes: Collection[str]) -> bool:
    """Whether each has a place of its own on these parameters, and they differ in no other."""
    others = (name for name in all_keys(entry.config for entry in entries) if name not in axes)
    if any(varies(entries, name) for name in others):
        return False
    return len({canonical([value_of(entry, axis) for axis in axes]) for entry in entries}) == len(entries)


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
            raise QueryError(f"no run of this table has {axis} = {text}. {nearest(text, present)}", "where", axis)
        matches.update(found)
    return sorted(matches)


def _same(stored: Any, wanted: Any) -> bool:
    """Compares as a user means it: 1 is 1.0, but not true, and a file answers to its name."""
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
