"""From a file to the runs that aren't stored yet, and their packs. Nothing here writes, or imports Ray."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..analysis.store import Attempt, Entry, Manifest, Record, TableLayout
from ..search_spaces.expansion import Point
from ..search_spaces.identity import content, replace_files, run_id
from ..search_spaces.schema import Schema
from ..search_spaces.sweep import Sweep
from ..trainables.config import Config, SelectsData, Varies, marked, neutral_values
from ..trainables.registry import Trainable, find_trainable
from .messages import Devices
from .packing import cut_into_packs

#: Short runs of a function share a trial. Each device gets several trials, since their lengths aren't known.
TRIALS_PER_DEVICE, RUNS_PER_TRIAL = 4, 64


@dataclass(frozen=True)
class Run:
    """A run to train. `epoch` is that of its checkpoint, or 0."""

    attempt: Attempt
    point: Point
    seed: int
    epoch: int


@dataclass(frozen=True)
class SweepPlan:
    """`missing` are the runs that this sweep waits for. `own` leaves out those that an earlier sweep trains."""

    sweep: Sweep[Trainable]
    manifest: Manifest
    missing: frozenset[str]
    own: tuple[Run, ...]

    def uses_gpu(self, devices: Devices) -> bool:
        trainable = self.sweep.trainable
        on_torch = devices.torch_has_cuda and (trainable.packable or trainable.imports("torch"))
        return devices.gpus > 0 and (on_torch or trainable.imports("jax", "tensorflow", "keras"))

    def packs(self, devices: Devices) -> list[list[Run]]:
        if not self.own:
            return []
        gpu = self.uses_gpu(devices)
        slots = min(devices.gpus, devices.cpus) if gpu else devices.cpus
        model = self.sweep.schema.model
        if model is not None and issubclass(model, Config):
            return cut_into_packs(_groups(self.own, model, gpu), slots)
        if self.sweep.trainable.imports("ray"):  # it may use Tune's session, which is one to a trial
            return [[run] for run in self.own]
        limit = min(RUNS_PER_TRIAL, math.ceil(len(self.own) / slots / TRIALS_PER_DEVICE))
        return cut_into_packs([(self.own, limit)], slots)


def find(reference: str, folder: Path) -> tuple[Trainable, Schema]:
    with redirect_stdout(sys.stderr):  # what a user's module prints on import is no part of the tables
        trainable, config = find_trainable(reference, folder)
    if config is None:
        return trainable, Schema(trainable.name, trainable.version)
    metrics = {"train_loss": "lower", **config.metrics} if config.metrics else {}
    return trainable, Schema(trainable.name, trainable.version, config, neutral_values(config), metrics)


def stored_config(point: Point) -> dict[str, Any]:
    return replace_files(point.params, lambda file: {"file": file.name, "sha256": file.sha256})


def make_manifest(sweep: Sweep[Trainable], launch: str) -> Manifest:
    entries = [
        Entry(
            variant=point.variant,
            config_id=point.config_id,
            config=stored_config(point),
            seeds=sweep.seeds,
            run_ids=tuple(run_id(point.config_id, seed) for seed in sweep.seeds),
        )
        for point in sweep.points
    ]
    return Manifest(
        launch=launch,
        sweep=sweep.name,
        profile=sweep.profile,
        trainable=sweep.schema.name,
        version=sweep.version,
        code=sweep.schema.version,
        entries=tuple(entries),
        tables=tuple(TableLayout(**asdict(table)) for table in sweep.tables),
        better=sweep.better,
        overrides=sweep.overrides,
    )


def carry_over(manifest: Manifest, before: Manifest | None, records: Mapping[str, Record], rerun: bool) -> Manifest:
    """Adds what outlasts a launch: a rerun that is half done, and the code that a pinned version stands for."""
    stored = sorted(manifest.run_ids() & records.keys())
    earlier = before.rerun if before else {}
    going_on = manifest.model_copy(update={"rerun": {run: earlier[run] for run in stored if run in earlier}})
    if going_on.half_rerun(records):
        manifest = going_on
    elif rerun:
        manifest = manifest.model_copy(update={"rerun": {run: records[run].generation + 1 for run in stored}})
    if before and not rerun and (before.trainable, before.version) == (manifest.trainable, manifest.version):
        manifest = manifest.model_copy(update={"code": before.code})
    return manifest


def plan_sweeps(
    sweeps: Sequence[tuple[Sweep[Trainable], Manifest]],
    records: Mapping[str, Record],
    checkpoints: Mapping[Attempt, int],
    rerun: bool,
) -> list[SweepPlan]:
    plans, taken = [], set[str]()
    for sweep, manifest in sweeps:
        missing: dict[str, Run] = {}
        outdated = manifest.outdated(records) if rerun else set()
        for point, entry in zip(sweep.points, manifest.entries, strict=True):
            for seed, name in zip(entry.seeds, entry.run_ids, strict=True):
                if name in outdated or name not in records:
                    attempt = Attempt(name, records[name].generation + 1 if name in records else 0)
                    missing.setdefault(name, Run(attempt, point, seed, checkpoints.get(attempt, 0)))
        own = tuple(run for name, run in missing.items() if name not in taken)
        taken.update(missing)
        plans.append(SweepPlan(sweep, manifest, frozenset(missing), own))
    return plans


def _groups(runs: Sequence[Run], model: type[Config], gpu: bool) -> list[tuple[list[Run], int]]:
    """Runs may share a pack if they differ only in marked fields, and start from the same epoch."""
    free = {*marked(model, Varies), *marked(model, SelectsData)}
    points = {run.point.config_id: run.point for run in runs}
    shared = {key: content({k: v for k, v in p.params.items() if k not in free}) for key, p in points.items()}
    groups: dict[tuple[str, int], list[Run]] = {}
    for run in runs:
        groups.setdefault((shared[run.point.config_id], run.epoch), []).append(run)

    def limit(point: Point) -> int:
        params = json.dumps(replace_files(point.params, lambda file: str(file.path)))
        return max(1, model.model_validate_json(params).pack_limit(gpu))

    return [(group, limit(group[0].point)) for group in groups.values()]
