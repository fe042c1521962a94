"""Which figures a sweep gets."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..results import Results
from ..store import Record
from ..tables.table import Table
from .canvas import Chart
from .curves import curves
from .heat import heat_maps
from .renderer import renderer_charts
from .scatter import scatter
from .searches import search_charts
from .seeds import dots, trends
from .series import series_charts
from .training import training_charts


def charts_of(
    results: Results,
    tables: list[Table],
    table: Table,
    read: Callable[[Record], dict[str, Any]],
    training: Mapping[str, Record] | None = None,
) -> Iterator[Chart]:
    """Yields the figures of one of a sweep's `tables`. `training` has the runs that are still in training.

    What doesn't depend on a table's metrics is drawn once, with the first table that shows those rows.
    """
    plotted = [other for other in tables if other.kind != "importances" and other.layout.plot != "none"]
    if not any(other is table for other in plotted):
        return
    if training and table is plotted[0]:
        yield from training_charts(results, training)
    if results.manifest.search and table is plotted[0]:
        yield from search_charts(results, results.manifest.search)
    if table.layout.scatter:
        yield from scatter(table)
        return
    yield from heat_maps(table)
    yield from dots(table)
    if table.kind == "grid":
        yield from trends(table)
        yield from series_charts(table)
    yield from curves(results, table)
    # A picture of one run can't stand for a mean over several.
    alike = (
        other for other in plotted if _runs(other) == _runs(table) and not (other.averaged or other.layout.scatter)
    )
    if table is next(alike, None):
        yield from renderer_charts(results, table, read)


def _runs(table: Table) -> list[tuple[str, ...]]:
    return [entry.run_ids for entry in table.entries]
