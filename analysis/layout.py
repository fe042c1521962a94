"""Lays a table out as the text of its cells, which Markdown and LaTeX then share."""

import math
from collections import Counter
from dataclasses import dataclass

from .statistics import Estimate
from .tables import VARIANT, Group, Table

MISSING = "–"
_ARROWS = {"higher": " ↑", "lower": " ↓", "": ""}


@dataclass(frozen=True)
class Page:
    """The first `label_columns` columns are names, and the rest numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    label_columns: int
    notes: list[str]


def lay_out(table: Table) -> Page:
    return {"grid": _grid, "search": _search, "importances": _importances}[table.kind](table)


def _grid(table: Table) -> Page:
    layout = table.layout
    row_axes = layout.rows or (() if VARIANT in layout.columns else (VARIANT,))
    cells: dict[tuple[str, ...], dict[tuple[str, ...], Group]] = {}
    for group in table.groups:
        row = cells.setdefault(tuple(group.labels[axis] for axis in row_axes), {})
        row[tuple(group.labels[axis] for axis in layout.columns)] = group
    columns = list(dict.fromkeys(key for row in cells.values() for key in row))

    header = [*row_axes, "n"]
    for metric, direction in table.metrics.items():
        for key in columns:
            pairs = zip(layout.columns, key, strict=True)
            at = "".join(f", {label}" if axis == VARIANT else f", {axis} = {label}" for axis, label in pairs)
            header += [f"{metric}{_ARROWS[direction]}{at}", *([f"Δ {metric}{at}"] if layout.baseline else [])]

    rows = []
    for labels, groups in cells.items():
        n = max(group.statuses["done"] for group in groups.values())
        row_text = [*labels, _count(n, sum((group.statuses for group in groups.values()), Counter[str]()))]
        for metric in table.metrics:
            for key in columns:
                found = groups.get(key)
                row_text.append(_mean(found.estimates[metric], n) if found else "")
                if layout.baseline:
                    row_text.append(_difference(found.differences[metric], n) if found and found.differences else "")
        rows.append(row_text)

    return _page(table, header, rows, len(row_axes), _legend(table))


def _search(table: Table) -> Page:
    """A row for each config: the metrics that it was chosen by, and then all of them on fresh seeds."""
    configs: list[dict[str, Group]] = []
    for group in table.groups:
        if group.tags["phase"] == "search":
            configs.append({})
        configs[-1][group.tags["phase"]] = group
    blocks = {"search": list(table.metrics)}
    if any("confirm" in phases for phases in configs):
        blocks = {"search": list(table.judged), "confirm": list(table.metrics)}
    compared = list(blocks)[-1] if table.layout.baseline else None

    header = [*table.layout.rows, "trial", "verdict"]
    for phase, metrics in blocks.items():
        of = {"search": ", search", "confirm": ", confirmed"}[phase] * (len(blocks) > 1)
        header.append(f"n{of}")
        for metric in metrics:
            header += [f"{metric}{_ARROWS[table.metrics[metric]]}{of}", *[f"Δ {metric}"] * (phase == compared)]
    rows = []
    for phases in configs:
        first = phases["search"]
        row = [*(first.labels[axis] for axis in table.layout.rows), first.tags["trial"], first.tags["verdict"]]
        for phase, metrics in blocks.items():
            found = phases.get(phase)
            n = found.statuses["done"] if found else 0
            row.append(_count(n, found.statuses) if found else "")
            for metric in metrics:
                row.append(_mean(found.estimates[metric], n) if found else "")
                if phase == compared:
                    row.append(_difference(found.differences[metric], n) if found and found.differences else "")
        rows.append(row)
    bias = "The search's scores flatter the configs that it chose"
    bias += (
        "; the confirmed ones are from fresh seeds." if len(blocks) > 1 else ", and none is confirmed on fresh seeds."
    )
    return _page(table, header, rows, len(table.layout.rows) + 2, [*_legend(table), bias])


def _importances(table: Table) -> Page:
    rows = [
        [*(group.labels[axis] for axis in table.layout.rows), group.tags["parameter"]]
        + [f"{group.estimates[name].mean:.2f}" if name in group.estimates else MISSING for name in table.metrics]
        for group in table.groups
    ]
    return _page(table, [*table.layout.rows, "parameter", *table.metrics], rows, len(table.layout.rows) + 1, [])


def _legend(table: Table) -> list[str]:
    notes = ["Mean ± half-width of a 95% Student t interval, over n seeds."]
    if table.layout.baseline:
        notes.append(f"Δ is the difference from {table.layout.baseline}, paired by seed; p has Holm's correction.")
    return notes


def _page(table: Table, header: list[str], rows: list[list[str]], label_columns: int, notes: list[str]) -> Page:
    layout = table.layout
    profile = f"profile {table.profile}" + (f", with {', '.join(table.overrides)}" if table.overrides else "")
    details = filter(None, [profile, layout.where, table.storage and f"in {table.storage}"])
    title = f"{table.sweep}: {layout.name} ({'; '.join(details)})"
    return Page(title, header, rows, label_columns, [*notes, *table.notes])


def interval(estimate: Estimate, sign: str = "") -> str:
    """The half-width has two significant digits, and the mean as many decimals. With no spread, the mean has four."""
    mean, half = estimate.mean, estimate.half_width
    if not (math.isfinite(half) and half > 0):
        return f"{mean:{sign}.4g}" + (" ± 0" if half == 0 else "")
    magnitude = math.floor(math.log10(max(abs(mean), half)))
    exponent = 0 if -5 <= magnitude <= 6 else magnitude
    mean, half = mean / 10.0**exponent, half / 10.0**exponent
    decimals = min(max(0, 1 - math.floor(math.log10(float(f"{half:.1e}")))), 7 - magnitude + exponent)
    text = f"{mean:{sign}z.{decimals}f} ± {half:.{decimals}f}"
    return f"({text})e{exponent}" if exponent else text


def _count(n: int, statuses: Counter[str]) -> str:
    others = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()) if status != "done")
    return f"{n} ({others})" if others else str(n)


def _mean(estimate: Estimate, n: int) -> str:
    """A cell says its own n where that isn't its row's."""
    if not estimate.n:
        return MISSING
    return interval(estimate) + (f" (n={estimate.n})" if estimate.n != n else "")


def _difference(estimate: Estimate, n: int) -> str:
    if not estimate.n:
        return MISSING
    details = [] if estimate.n == n else [f"n={estimate.n}"]
    if not math.isnan(estimate.p):
        details.append("p<0.001" if estimate.p < 0.001 else f"p={estimate.p:.3f}")
    return interval(estimate, "+") + (f" ({', '.join(details)})" if details else "")
