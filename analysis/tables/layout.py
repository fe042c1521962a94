"""Lays a table out as the text of its cells, which Markdown, LaTeX and HTML then share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..statistics import Floats, Mask
from . import cells
from .labels import VARIANT
from .notes import legend
from .table import BLANK, Measure, Table


@dataclass(frozen=True)
class Column:
    heading: str
    texts: cells.Texts
    bold: Mask | None = None
    #: In a heat map: from 0 for the worst to 1 for the best, and NaN where there is no value.
    shades: Floats | None = None
    #: In a format with two rows of headings: the one that neighbours share, and this column's own under it.
    span: str = ""
    short: str = ""


@dataclass(frozen=True)
class Page:
    """A table as text.

    The first `label_columns` columns are names, and the rest numbers, which hold no text of a user's.
    """

    title: str
    columns: list[Column]
    label_columns: int
    notes: list[str]

    def escaped(
        self, name: Callable[[str], str], number: Callable[[str], str] | None, bold: Callable[[str], str]
    ) -> list[list[str]]:
        """Returns each column's cells in a format, given how it writes each kind."""
        written = []
        for i, column in enumerate(self.columns):
            texts: list[str] = column.texts.tolist()
            if escape := name if i < self.label_columns else number:
                texts = list(map({text: escape(text) for text in set(texts)}.__getitem__, texts))
            for row in np.flatnonzero(column.bold).tolist() if column.bold is not None else ():
                texts[row] = bold(texts[row])
            written.append(texts)
        return written


def lay_out(table: Table) -> Page:
    return {"grid": _grid, "search": _search, "importances": _importances}[table.kind](table)


def is_heat_map(table: Table) -> bool:
    layout = table.layout
    return table.kind == "grid" and (layout.plot == "heatmap" or (layout.plot == "auto" and bool(layout.columns)))


class _Lines:
    """The lines of a table whose cells show the groups `at`: one for each row, and on request for its seeds."""

    def __init__(self, table: Table, at: NDArray[np.intp]) -> None:
        self.table, self.at = table, at
        self.others = cells.not_done(table.counts()) if table.layout.columns else {}
        shown = np.ones((len(at), 1), bool)
        if table.layout.per_seed:
            has_seed = (table.outcomes != BLANK)[at] & (at != BLANK)[..., None]
            shown = np.hstack([shown, has_seed.any(1)])
        self.row, places = np.nonzero(shown)
        self.seed = places - 1

    def names(self, heading: str, by_group: Sequence[str]) -> Column:
        return Column(heading, np.array(by_group, object)[self.at.max(1)[self.row]])

    def seeds(self) -> list[Column]:
        texts = np.array([*map(str, self.table.seeds), "all"], object)
        return [Column("seed", texts[self.seed])] if self.table.layout.per_seed else []

    def of_rows(self, by_row: NDArray[Any], blank: Any) -> NDArray[Any]:
        return np.where(self.seed < 0, by_row[self.row], blank)

    def of_groups(self, by_group: NDArray[Any], key: int, blank: object) -> NDArray[Any]:
        return self.of_rows(_pick(by_group, self.at[:, key], blank), blank)

    def measured(
        self, measure: Measure, n: NDArray[np.intp], keys: Sequence[int], compared: bool
    ) -> Iterator[list[Column]]:
        """Yields for each key the means, and beside them the differences and the published figures."""
        table, means = self.table, cells.means(measure, n, self.others, self.table.seeds)
        by_seed = cells.seeds(measure, table.outcomes) if table.layout.per_seed else None
        shades = cells.shades(measure) if is_heat_map(table) and not measure.is_check else None
        beside = {}
        if compared and measure.differences and measure.p is not None:
            beside["Δ"] = np.where(table.compared, cells.differences(measure.differences, measure.p, n), "")
        if measure.published:
            beside["published"] = cells.published(measure)
        for key in keys:
            texts, group = self.of_groups(means, key, ""), self.at[self.row, key]
            if by_seed is not None:
                texts = np.where((self.seed >= 0) & (group != BLANK), by_seed[group, self.seed], texts)
            shaded = None if shades is None else self.of_groups(shades, key, np.nan)
            own = Column("", texts, self.of_groups(measure.bold, key, False), shaded)
            yield [own, *(Column(kind, self.of_groups(by_group, key, "")) for kind, by_group in beside.items())]


def _grid(table: Table) -> Page:
    layout, at, counts = table.layout, table.arranged(), table.counts()
    lines, n = _Lines(table, at), _pick(counts["done"], at, 0).max(1)
    n_of_group = np.zeros(len(table), np.intp)
    n_of_group[at[at != BLANK]] = n[np.nonzero(at != BLANK)[0]]
    others = {} if layout.columns else {status: _pick(runs, at, 0).sum(1) for status, runs in counts.items()}
    names = [lines.names(table.heading(axis), table.labels[axis]) for axis in table.row_axes()]
    counted = Column("n", lines.of_rows(cells.counts(n, others), ""))
    keys = [table.name_of(group, layout.columns) for group in at.max(0, initial=0).tolist()]
    blocks = [list(lines.measured(measure, n_of_group, range(len(keys)), True)) for measure in table.measures]
    notes = [*legend(table), *table.notes]
    if layout.metrics_in == "rows" and blocks:
        columns = _stacked(table, lines, names, counted, keys, blocks)
        return Page(table.title, columns, len(names) + 1 + len(lines.seeds()), notes)

    columns = [*names, *lines.seeds(), counted]
    for measure, block in zip(table.measures, blocks, strict=True):
        for key, parts in zip(keys, block, strict=True):
            for part in parts:
                heading = f"{part.heading} {measure.heading}" if part.heading else measure.title
                column = replace(part, heading=_joined(heading, key))
                if layout.columns or len(parts) > 1:
                    short = _joined(part.heading, key) or ("ours" if measure.published else "mean")
                    column = replace(column, span=measure.title, short=short)
                columns.append(column)
    return Page(table.title, columns, len(names) + len(lines.seeds()), notes)


def _stacked(
    table: Table, lines: _Lines, names: list[Column], counted: Column, keys: list[str], blocks: list[list[list[Column]]]
) -> list[Column]:
    """Returns the columns of a table that has its measures down the side."""
    size = len(lines.row)
    measure, line = np.divmod(np.arange(len(blocks) * size), size)
    order = np.lexsort((line, measure, lines.row[line]))
    *names, counted = (replace(c, texts=c.texts[line[order]]) for c in (*names, *lines.seeds(), counted))
    names.insert(
        len(table.row_axes()), Column("metric", np.array([m.title for m in table.measures], object)[measure[order]])
    )
    columns, empty = [*names, counted], Column("", np.full(size, "", object))
    for i, key in enumerate(keys):
        for kind in dict.fromkeys(part.heading for block in blocks for part in block[i]):
            parts = [next((part for part in block[i] if part.heading == kind), empty) for block in blocks]
            texts = np.concatenate([part.texts for part in parts])
            bold = np.concatenate([np.zeros(size, bool) if part.bold is None else part.bold for part in parts])
            shades = np.concatenate([np.full(size, np.nan) if part.shades is None else part.shades for part in parts])
            plain = "ours" if any(m.published for m in table.measures) else "mean"
            columns.append(Column(_joined(kind, key) or plain, texts[order], bold[order], shades[order]))
    return columns


def _search(table: Table) -> Page:
    """Lays out a row for each config: the metrics that it was chosen by, and then all of them on fresh seeds."""
    phases = table.tags["phase"]
    searched = [i for i, phase in enumerate(phases) if phase == "search"]
    confirmed = [i + 1 if phases[i + 1 : i + 2] == ["confirm"] else BLANK for i in searched]
    lines = _Lines(table, np.array([searched, confirmed], np.intp).T)
    blocks = {"": table.measures}
    if "confirm" in phases:
        blocks = {"search": [m for m in table.measures if m.name in table.judged], "confirmed": table.measures}

    columns = [lines.names(table.heading(axis), table.labels[axis]) for axis in table.layout.rows]
    columns += [*(lines.names(tag, table.tags[tag]) for tag in ("trial", "verdict")), *lines.seeds()]
    label_columns, counts = len(columns), table.counts()
    for key, (phase, measures) in enumerate(blocks.items()):
        own = [Column("n", lines.of_groups(cells.counts(counts["done"], counts), key, ""))]
        for measure in measures:
            for part in next(lines.measured(measure, counts["done"], [key], compared=key == len(blocks) - 1)):
                own.append(
                    replace(part, heading=f"{part.heading} {measure.heading}" if part.heading else measure.title)
                )
        columns += [replace(c, heading=_joined(c.heading, phase), span=phase, short=c.heading) for c in own]
    bias = "The search's scores flatter the configs that it chose"
    bias += (
        "; the confirmed ones are from fresh seeds." if len(blocks) > 1 else ", and none is confirmed on fresh seeds."
    )
    return Page(table.title, columns, label_columns, [*legend(table), bias, *table.notes])


def _importances(table: Table) -> Page:
    names = {VARIANT: table.labels[VARIANT]} if table.layout.rows else {}
    columns = [Column(heading, np.array(texts, object)) for heading, texts in (names | table.tags).items()]
    shares = [Column(measure.heading, cells.shares(measure.estimates)) for measure in table.measures]
    return Page(table.title, columns + shares, len(columns), list(table.notes))


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _pick(values: NDArray[Any], at: NDArray[np.intp], blank: object) -> NDArray[Any]:
    return np.append(values, np.array([blank], values.dtype))[at]
