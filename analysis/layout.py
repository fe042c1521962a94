"""Lays a table out as the text of its cells, which Markdown and LaTeX then share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import cells
from .tables import VARIANT, Groups, Table

_ARROWS = {"higher": " ↑", "lower": " ↓", "": ""}
#: In place of a group's index, where a cell has none.
_BLANK = -1


@dataclass(frozen=True)
class Page:
    """The first `label_columns` columns are names, and the rest numbers, which hold no text of a user's."""

    title: str
    header: list[str]
    columns: list[list[str]]
    label_columns: int
    notes: list[str]


def lay_out(table: Table) -> Page:
    return {"grid": _grid, "search": _search, "importances": _importances}[table.kind](table)


def _grid(table: Table) -> Page:
    layout, groups = table.layout, table.groups
    row_axes = layout.rows or (() if VARIANT in layout.columns else (VARIANT,))
    (rows, row_of), (keys, key_of) = _distinct(groups, row_axes), _distinct(groups, layout.columns)
    at = np.full((len(keys), len(rows)), _BLANK)
    at[key_of, row_of] = np.arange(len(groups))
    order = dict.fromkeys(key_of[np.argsort(row_of, kind="stable")].tolist())  # as they first appear, row by row

    n = _pick(groups.statuses["done"], at, 0).max(0)
    statuses = {status: _pick(runs, at, 0).sum(0) for status, runs in groups.statuses.items()}
    header, columns = [*row_axes, "n"], [*map(list, zip(*rows, strict=True)), cells.counts(n, statuses).tolist()]
    for metric, direction in table.metrics.items():
        means = _pick(cells.means(groups.estimates[metric], n[row_of]), at, "")
        differences = _pick(_differences(groups, metric, n[row_of]), at, "") if layout.baseline else None
        for key in order:
            pairs = zip(layout.columns, keys[key], strict=True)
            where = "".join(f", {label}" if axis == VARIANT else f", {axis} = {label}" for axis, label in pairs)
            header.append(f"{metric}{_ARROWS[direction]}{where}")
            columns.append(means[key].tolist())
            if differences is not None:
                header.append(f"Δ {metric}{where}")
                columns.append(differences[key].tolist())
    return _page(table, header, columns, len(row_axes), _legend(table))


def _search(table: Table) -> Page:
    """A row for each config: the metrics that it was chosen by, and then all of them on fresh seeds."""
    groups = table.groups
    configs: list[dict[str, int]] = []
    for i, phase in enumerate(groups.tags["phase"]):
        if phase == "search":
            configs.append({})
        configs[-1][phase] = i
    blocks = {"search": list(table.metrics)}
    if any("confirm" in phases for phases in configs):
        blocks = {"search": list(table.judged), "confirm": list(table.metrics)}
    compared = list(blocks)[-1] if table.layout.baseline else None

    header = [*table.layout.rows, "trial", "verdict"]
    names = [*(groups.labels[axis] for axis in table.layout.rows), groups.tags["trial"], groups.tags["verdict"]]
    columns = [[column[phases["search"]] for phases in configs] for column in names]
    n = groups.statuses["done"]
    for phase, metrics in blocks.items():
        of = {"search": ", search", "confirm": ", confirmed"}[phase] * (len(blocks) > 1)
        header.append(f"n{of}")
        texts = [cells.counts(n, groups.statuses)]
        for metric in metrics:
            header.append(f"{metric}{_ARROWS[table.metrics[metric]]}{of}")
            texts.append(cells.means(groups.estimates[metric], n))
            if phase == compared:
                header.append(f"Δ {metric}")
                texts.append(_differences(groups, metric, n))
        at = np.array([phases.get(phase, _BLANK) for phases in configs], np.intp)
        columns += [_pick(column, at, "").tolist() for column in texts]
    bias = "The search's scores flatter the configs that it chose"
    bias += (
        "; the confirmed ones are from fresh seeds." if len(blocks) > 1 else ", and none is confirmed on fresh seeds."
    )
    return _page(table, header, columns, len(names), [*_legend(table), bias])


def _importances(table: Table) -> Page:
    groups, axes = table.groups, table.layout.rows
    columns = [*(groups.labels[axis] for axis in axes), groups.tags["parameter"]]
    for shares in groups.estimates.values():
        columns.append([f"{mean:.2f}" if n else cells.MISSING for n, mean in zip(shares.n, shares.mean, strict=True)])
    return _page(table, [*axes, "parameter", *table.metrics], columns, len(axes) + 1, [])


def _distinct(groups: Groups, axes: Sequence[str]) -> tuple[list[tuple[str, ...]], NDArray[np.intp]]:
    """The combinations of labels on these axes, and which one each group has."""
    keys = zip(*(groups.labels[axis] for axis in axes), strict=True) if axes else [()] * len(groups)
    index: dict[tuple[str, ...], int] = {}
    index_of = np.array([index.setdefault(key, len(index)) for key in keys], np.intp)
    return list(index), index_of


def _pick(values: NDArray[Any], at: NDArray[np.intp], blank: object) -> NDArray[Any]:
    return np.append(values, np.array([blank], values.dtype))[at]


def _differences(groups: Groups, metric: str, n: NDArray[np.intp]) -> cells.Texts:
    if metric not in groups.differences:
        return np.full(len(groups), "", object)
    return np.where(groups.compared, cells.differences(groups.differences[metric], groups.p[metric], n), "")


def _legend(table: Table) -> list[str]:
    notes = ["Mean ± half-width of a 95% Student t interval, over n seeds."]
    if table.layout.baseline:
        notes.append(f"Δ is the difference from {table.layout.baseline}, paired by seed; p has Holm's correction.")
    return notes


def _page(table: Table, header: list[str], columns: list[list[str]], label_columns: int, notes: list[str]) -> Page:
    layout = table.layout
    profile = f"profile {table.profile}" + (f", with {', '.join(table.overrides)}" if table.overrides else "")
    details = filter(None, [profile, layout.where, table.storage and f"in {table.storage}"])
    title = f"{table.sweep}: {layout.name} ({'; '.join(details)})"
    return Page(title, header, columns, label_columns, [*notes, *table.notes])
