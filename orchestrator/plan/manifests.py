"""From a sweep to its manifest, which says what a launch wants of it."""

from collections.abc import Callable
from typing import Any

from ...analysis.store import Entry, Manifest, Objective, Published
from ...analysis.tables.query import TableSubject
from ...search_spaces.expansion import Point
from ...search_spaces.identity import replace_files
from ...search_spaces.keys import VARIANT
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from .table_layouts import lay_out_tables


def stored_config(point: Point) -> dict[str, Any]:
    return replace_files(point.params, lambda file: file.stored())


def run_name(sweep: Sweep[Trainable], point: Point, seed: int, written: Callable[[Any], str]) -> str:
    """Names a run for a message, with what tells it from the sweep's others. `written` makes text of a value."""
    config, searched = stored_config(point), sweep.search.parameters if sweep.search else ()
    axes = [*sweep.axes_at(point), *(name for name in searched if name in config)]
    labels = [point.variant if axis == VARIANT else f"{axis}={written(config[axis])}" for axis in axes]
    return f"run {point.run_id(seed)} ({', '.join([sweep.name, *labels])}, seed {seed})"


def make_entry(point: Point, seeds: tuple[int, ...], phase: str = "grid") -> Entry:
    return Entry(
        variant=point.variant,
        phase=phase,
        config_id=point.config_id,
        config=stored_config(point),
        seeds=seeds,
        run_ids=tuple(map(point.run_id, seeds)),
        unsearched=point.off,
    )


def make_manifest(sweep: Sweep[Trainable], launch: str) -> Manifest:
    """The manifest, as far as the sweep alone tells it. A search's has no entries yet."""
    entries = [make_entry(point, sweep.seeds) for point in sweep.points]
    searched, objectives = (sweep.search.parameters, len(sweep.search.objectives)) if sweep.search else (None, 0)
    subject = TableSubject(entries, sweep.axes, sweep.schema.metrics, searched, objectives)
    return Manifest(
        launch=launch,
        sweep=sweep.name,
        profile=sweep.profile,
        trainable=sweep.schema.name,
        version=sweep.version,
        code=sweep.schema.version,
        entries=() if sweep.search else tuple(entries),
        tables=lay_out_tables(sweep.tables, subject),
        axes=sweep.axes,
        published=tuple(map(Published.model_validate, sweep.published)),
        better=sweep.better,
        overrides=sweep.overrides,
        rules=sweep.rules,
        warnings=sweep.warnings,
        keep=sweep.running.keep,
        keep_by=Objective(metric=by[0], maximize=by[1]) if (by := sweep.running.keep_by) else None,
    )
