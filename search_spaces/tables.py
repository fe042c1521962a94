"""Checks the tables that a sweep asks for, and selects the points that each one shows."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .errors import suggest
from .expansion import Point
from .identity import content, differ, replace_files, same_value
from .nodes import Node
from .schema import Binder

VARIANT = "variant"
_KEYS = ("name", "metrics", "rows", "columns", "where", "baseline")


@dataclass(frozen=True)
class TableSpec:
    """`entries` index the sweep's points. `rows` and `columns` tell them all apart. No `metrics` means all."""

    name: str
    entries: tuple[int, ...]
    rows: tuple[str, ...]
    columns: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    baseline: str | None = None
    where: str = ""


def read_tables(node: Node | None, points: Sequence[Point], axes: Sequence[str], binder: Binder) -> list[TableSpec]:
    """`axes` label the rows by default."""
    if node is None or node.value is None:
        return [TableSpec("results", tuple(range(len(points))), tuple(axes))]
    tables: dict[str, TableSpec] = {}
    for number, item in enumerate(node.items(), 1):
        table = _read_table(item, f"table {number}", points, axes, binder)
        if table.name in tables:
            raise item.place.error(f"another table is named {table.name!r}")
        tables[table.name] = table
    return list(tables.values())


def refuse_searched_axes(node: Node | None, searched: Collection[str]) -> None:
    """A search's rows are its best configs, which no file can name beforehand."""
    for table in node.items() if node and node.value is not None else ():
        keys = table.mapping()
        if "columns" in keys:
            raise keys["columns"].place.error(
                "a search's table has a row for each config, and no columns to spread. Remove this key, or write "
                "`tables: null` if it is inherited."
            )
        for name, value in keys["where"].mapping().items() if "where" in keys else ():
            if name in searched:
                raise value.place.error(f"the search chooses {name}. Narrow its space, or remove this key.")


def read_directions(node: Node | None, declared: Mapping[str, str]) -> dict[str, str]:
    """Which way is best for each metric: the trainable's word, and then the sweep's `better`."""
    given = node.mapping(declared or None) if node else {}
    return dict(declared) | {name: way.choice(("higher", "lower"), "direction") for name, way in given.items()}


def _read_table(node: Node, name: str, points: Sequence[Point], axes: Sequence[str], binder: Binder) -> TableSpec:
    if "plot" in node.mapping():
        raise node.mapping()["plot"].place.error("this version of catsweep doesn't draw plots")
    keys = node.mapping(_KEYS)
    labels = [VARIANT, *dict.fromkeys(itertools.chain.from_iterable(point.params for point in points))]

    def names(key: str, valid: Sequence[str], what: str) -> tuple[str, ...]:
        items = keys[key].items() if key in keys else []
        return tuple(dict.fromkeys(item.choice(valid, what) if valid else item.text() for item in items))

    where = keys["where"].mapping(labels) if "where" in keys else {}
    chosen = list(range(len(points)))
    for label, wanted in where.items():
        chosen = _matching(chosen, points, label, wanted, binder)

    rows, columns = names("rows", labels, "axis"), names("columns", labels, "axis")
    for both in set(rows) & set(columns):
        raise keys["columns"].place.error(f"{both!r} is in rows too")
    # An axis that the table doesn't list is never averaged over: it gets rows of its own.
    varied = [axis for axis in axes if differ(_label(points[i], axis) for i in chosen)]
    rows += tuple(axis for axis in varied if axis not in rows + columns)

    baseline = None
    if "baseline" in keys:
        baseline = keys["baseline"].choice(list(dict.fromkeys(points[i].variant for i in chosen)), "variant")
    return TableSpec(
        keys["name"].text() if "name" in keys else name,
        tuple(chosen),
        rows,
        columns,
        names("metrics", list(binder.schema.metrics), "metric"),
        baseline,
        ", ".join(f"{label} = {value.raw or _show(binder.value(value))}" for label, value in where.items()),
    )


def _label(point: Point, axis: str) -> Any:
    return point.variant if axis == VARIANT else point.params.get(axis)


def _matching(chosen: list[int], points: Sequence[Point], label: str, wanted: Node, binder: Binder) -> list[int]:
    """A list matches a parameter that is that list, or any one of its items."""
    values = {i: _label(points[i], label) for i in chosen}
    alike: dict[str, list[int]] = {}
    for i, value in values.items():
        alike.setdefault(repr(value), []).append(i)

    def having(value: object) -> list[int]:
        return sorted(i for same in alike.values() if same_value(values[same[0]], value) for i in same)

    if label != VARIANT and (whole := having(binder.value(wanted))):
        return whole
    matches: set[int] = set()
    for option in wanted.value if isinstance(wanted.value, list) and wanted.value else [wanted]:
        value = option.text() if label == VARIANT else binder.value(option)
        if not (found := having(value)):
            present = dict.fromkeys(_show(v) for v in values.values())
            raise option.place.error(f"no run of this table has {_show(value)}. {suggest(_show(value), present)}")
        matches.update(found)
    return sorted(matches)


def _show(value: object) -> str:
    shown = replace_files(value, lambda file: file.name)
    return shown if isinstance(shown, str) else content(shown)
