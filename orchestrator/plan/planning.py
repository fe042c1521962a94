"""From a sweep to its manifest, and from runs to packs. Nothing here writes, or imports Ray."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from ...analysis.store import Attempt, Entry, Manifest, Objective, Published, Record, Storage
from ...analysis.tables.query import TableSubject
from ...search_spaces.expansion import Point
from ...search_spaces.identity import DataFile, content, replace_files, run_id
from ...search_spaces.keys import DIRECTIONS
from ...search_spaces.schema import Schema
from ...search_spaces.sweep import Sweep
from ...search_spaces.yaml.quantities import LEAST_SHARE
from ...trainables.config import Config, free_fields, typed
from ...trainables.limits import Criterion, Limits
from ...trainables.registry import Trainable
from .devices import Devices, Needs
from .edits import inputs_of
from .packing import cut_into_packs
from .table_layouts import lay_out_tables

#: Runs of a function share a trial. Each device gets several trials, since their lengths aren't known. It gets more,
#: up to the second number, as long as each has runs enough to be worth the 0.1 s that it takes to start.
TRIALS_PER_DEVICE = 4, 32
RUNS_PER_TRIAL = 256


@dataclass(frozen=True)
class Pause:
    """A rung of the search whose log has this key."""

    log: str
    epoch: int


@dataclass(frozen=True)
class Run:
    """A run to train. `epoch` is that of its checkpoint, or 0, and `pack` names the runs that it then trained with."""

    attempt: Attempt
    point: Point
    seed: int
    epoch: int
    pack: str | None = None
    pause: Pause | None = None
    #: For a function: the search that prunes it, and how it stood at its last rung there.
    log: str | None = None
    earlier: Record | None = None


def with_stored_ids(sweep: Sweep[Trainable], storage: Storage) -> Sweep[Trainable]:
    """The sweep, with the ids that an earlier release gave its configs in this storage."""
    if not sweep.schema.once_counted:
        return sweep
    configs = {name: json.loads(text) for name, text in storage.configs(sweep.schema.name, sweep.version).items()}
    for manifest in manifests_of(sweep, storage):  # these add the runs that have only a checkpoint or a rung
        configs |= {entry.config_id: entry.config for entry in manifest.entries}
    return sweep.with_earlier_ids(configs)


def manifests_of(sweep: Sweep[Trainable], storage: Storage) -> Iterator[Manifest]:
    """Those of every launch of this version of its trainable, by any sweep."""
    for name, launches in storage.launches().items():
        for manifest in filter(None, (storage.manifest(*name, launch) for launch in launches)):
            if (manifest.trainable, manifest.version) == (sweep.schema.name, sweep.version):
                yield manifest


def stored_config(point: Point) -> dict[str, Any]:
    return replace_files(point.params, DataFile.stored)


def make_entry(point: Point, seeds: tuple[int, ...], phase: str = "grid") -> Entry:
    return Entry(
        variant=point.variant,
        phase=phase,
        config_id=point.config_id,
        config=stored_config(point),
        seeds=seeds,
        run_ids=tuple(run_id(point.config_id, seed) for seed in seeds),
    )


def make_manifest(sweep: Sweep[Trainable], launch: str, storage: Storage) -> Manifest:
    """A search's has no entries yet."""
    entries = [make_entry(point, sweep.seeds) for point in sweep.points]
    subject = TableSubject(entries, sweep.axes, sweep.schema.metrics, sweep.search.parameters if sweep.search else None)
    reference, folder = sweep.reference
    file = reference.rpartition(":")[0]
    source = (folder / os.path.expanduser(file)).resolve() if file.endswith(".py") else None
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
        source=storage.relative(source) if source else None,
        inputs=inputs_of(sweep),
        keep=sweep.running.keep,
        keep_by=Objective(metric=by[0], maximize=by[1]) if (by := sweep.running.keep_by) else None,
    )


def carry_over(
    manifest: Manifest, before: Manifest | None, records: Mapping[str, Record], rerun: bool, confirmations: set[str]
) -> Manifest:
    """Adds what outlasts a launch: a rerun that is half done, and the code that a pinned version stands for.

    `confirmations` are those that any config of a search could have. A rerun may put other configs up for them.
    """
    stored = sorted((manifest.run_ids() - confirmations) & records.keys())
    earlier = before.rerun if before else {}
    manifest = manifest.model_copy(update={"stale": before.stale if before else {}})
    going_on = manifest.model_copy(update={"rerun": {run: earlier[run] for run in stored if run in earlier}})
    awaited = before.run_ids() & confirmations if before and not going_on.outdated(records) else set()
    confirming = bool(going_on.rerun) and any(run not in records or manifest.is_stale(records[run]) for run in awaited)
    if going_on.half_rerun(records) or confirming:
        manifest = going_on
    elif rerun:
        stale = {run: records[run].generation + 1 for run in sorted(confirmations & records.keys())}
        manifest = manifest.model_copy(
            update={"rerun": {run: records[run].generation + 1 for run in stored}, "stale": manifest.stale | stale}
        )
    if before and not rerun and (before.trainable, before.version) == (manifest.trainable, manifest.version):
        manifest = manifest.model_copy(update={"code": before.code})
    return manifest


def limits_of(sweep: Sweep[Trainable]) -> Limits:
    def criterion(rule: Mapping[str, Any]) -> Criterion | None:
        return next((Criterion(rule[way], way == "maximize") for way in DIRECTIONS if way in rule), None)

    stop, select = sweep.rules.get("stop", {}), sweep.rules.get("select", {})
    limits = Limits(criterion(stop), stop.get("patience", 0), stop.get("min_delta", 0.0), criterion(select))
    return replace(limits, most_reports=stop.get("epochs"), speed_ups=sweep.running.speed_ups)


def needs_of(sweep: Sweep[Trainable], devices: Devices) -> Needs:
    """What the sweep states, or else a GPU if it can use one, and a core, or less where GPUs outnumber cores."""
    trainable, stated = sweep.trainable, sweep.running.resources
    on_torch = devices.torch_has_cuda and (trainable.packable or trainable.imports("torch"))
    uses_gpu = devices.gpus > 0 and (on_torch or trainable.imports("jax", "tensorflow", "keras"))
    gpus = int(uses_gpu) if stated.gpus is None else stated.gpus
    shares = [node.cpus * gpus / node.gpus for node in devices.nodes if node.gpus and gpus]
    parts = math.ceil(1 / min([1.0, *shares]) - 1e-6)
    return Needs(stated.cpus or max(LEAST_SHARE, math.floor(100 / parts) / 100), gpus, stated.memory)


def pack_limit(sweep: Sweep[Trainable], point: Point, needs: Needs) -> int:
    if not sweep.running.speed_ups:
        return 1
    config = typed(config_of(sweep.schema), replace_files(point.params, lambda file: str(file.path)))
    return max(1, config.pack_limit(needs.gpus > 0))


def shape_of(sweep: Sweep[Trainable], point: Point) -> str:
    """Equal for the points that may share a pack."""
    free = free_fields(config_of(sweep.schema))
    return content({name: value for name, value in point.params.items() if name not in free})


def resumed_packs(runs: Sequence[Run], most: int) -> list[list[Run]]:
    """The packs that were cut off, as they were, up to a size."""
    packs: dict[tuple[str, int], list[Run]] = {}
    for run in runs:
        if run.pack:
            packs.setdefault((run.pack, run.epoch), []).append(run)
    return [pack for pack in packs.values() if len(pack) <= most]


def make_packs(sweep: Sweep[Trainable], runs: Sequence[Run], needs: Needs, share: int) -> list[list[Run]]:
    """Packs that keep `share` devices busy.

    Runs may share a pack if they differ only in marked fields, start from the same epoch, and pause at the same one.
    """
    if not runs:
        return []
    packable = sweep.trainable.packable
    may_use_session = sweep.trainable.imports("ray") and not packable  # Tune has one session for a trial
    if may_use_session or not sweep.running.speed_ups:
        return [[run] for run in runs]
    points = {run.point.config_id: run.point for run in runs} if packable else {}
    shared = {key: shape_of(sweep, point) for key, point in points.items()}
    groups: dict[tuple[str | None, int, Pause | None], list[Run]] = {}
    for run in runs:
        groups.setdefault((shared.get(run.point.config_id), run.epoch, run.pause), []).append(run)
    few, many = TRIALS_PER_DEVICE
    least = 1 if sweep.search else few  # a search's batch is one turn already
    turns = min(max(least, math.ceil(len(runs) / share / RUNS_PER_TRIAL)), many)
    most = math.ceil(len(runs) / share / turns)
    limits = [pack_limit(sweep, group[0].point, needs) if packable else most for group in groups.values()]
    return cut_into_packs(list(zip(groups.values(), limits, strict=True)), share)


def config_of(schema: Schema) -> type[Config]:
    return cast(type[Config], schema.model)
