"""Trains the packs that a launch here would train, in this process, and says how they did."""

import io
import re
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...analysis.exports import all_keys
from ...analysis.store import Attempt, Storage
from ...analysis.tables.labels import VARIANT, label
from ...analysis.text import count, nearest, printable, some
from ...search_spaces.cluster import Cluster, read_request
from ...search_spaces.identity import replace_files
from ...search_spaces.keys import DIRECTIONS
from ...search_spaces.sweep import Sweep
from ...trainables.command.command import Command
from ...trainables.events import Member
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from ...trainables.user_code.source import Source
from ..lookup import find
from ..lookup.scores import find_scorers
from ..plan.devices import Devices, Needs
from ..plan.jobs import PlannedRun
from ..plan.manifests import stored_config
from ..plan.packing import make_packs, shape_of
from ..prepare.stages import NotYet
from ..prepare.stored_stages import local_params, with_stored_weights
from ..runner.tune_scripts import without_its_own_sweep
from .own_device import usable_devices

if TYPE_CHECKING:
    from ...trainables.engine.checking import Checked

SHAPES_CHECKED = 4
METRICS_NAMED = 12
_HINTS = {
    "Double|double": "NumPy's floats are float64. Convert the data with .float().",
    "'Config' object has no attribute": "Set `config_class = ...` in the model to your own config class.",
    "object has no attribute 'config'": "Add `self.config = config` to __init__.",
    "object has no attribute 'seed'": "Generators are seeded for you. For the seed, add `seed: Annotated[int, Seed]`.",
    "between 0 and 1": "A run that diverges raises this. binary_cross_entropy_with_logits wouldn't.",
    "FileNotFoundError": "Runs have their own working folders. Pass the file as a parameter, {file: PATH}.",
}

Pack = list[PlannedRun]


@dataclass(frozen=True)
class Line:
    text: str
    is_fault: bool = False


def check_file(
    file: str, profile: str | None, only: Sequence[str], overrides: Sequence[str], steps: int
) -> Iterator[Line]:
    request = read_request(file, find, profile=profile, only=only, overrides=overrides)
    storage = Storage(request.storage, histories=False) if any(sweep.weights_of for sweep in request.sweeps) else None
    for sweep in request.sweeps:
        find_scorers(sweep, {})
        yield Line(f"{sweep.name} (profile {sweep.profile}):")
        yield from (Line(f"  Warning: {printable(warning)}") for warning in sweep.warnings)
        try:
            sweep = with_stored_weights(sweep, request, storage) if storage and sweep.trainable.packable else sweep
        except NotYet as reason:
            yield Line(
                printable(f"  The file is valid. No pack can be checked without the weights to start from: {reason}.")
            )
            continue
        for line in _check_sweep(sweep, request.cluster, steps, storage):
            yield Line("\n".join(f"  {printable(part)}" for part in line.text.splitlines()), line.is_fault)


def _check_sweep(sweep: Sweep[Trainable], cluster: Cluster, steps: int, storage: Storage | None) -> Iterator[Line]:
    if isinstance(command := sweep.trainable, Command):
        yield Line("The file is valid. It runs a command, so there is no pack to compare. Its first run is:")
        yield Line(f"  {command.shown(replace_files(sweep.points[0].params, lambda file: file.name), sweep.seeds[0])}")
        return
    if not sweep.trainable.packable:
        yield Line(f"The file is valid. {sweep.trainable.name} is a function, so there is no pack to compare.")
        return
    devices, needs = usable_devices(sweep, cluster)
    packs, results = _packs(sweep, needs, devices), []
    for pack in packs[:SHAPES_CHECKED]:
        if alone := len(pack) == 1:
            pack.append(replace(pack[0], seed=pack[0].seed + 1))  # it starts from the first one's weights, if any
        try:
            checked = _train(sweep, pack, needs, steps, storage)
        except (Exception, SystemExit) as error:
            yield Line(f"The pack containing {_name(sweep, pack[0])} fails: {_explained(sweep, error)}", is_fault=True)
            return
        yield from _verdict(sweep, pack, checked)
        if alone and checked.comparison:
            yield Line("  A launch here trains this run alone, so the check added a second seed to form a pack.")
        results.append(checked)
    if others := len(packs[SHAPES_CHECKED:]):
        example = f"such as that of {_name(sweep, packs[SHAPES_CHECKED][0])}"
        yield Line(f"Not checked: {count(others, 'more shape')} of the model, {example}. Narrow the sweep with --set.")
    metrics, arrays = all_keys(checked.metrics for checked in results), all_keys(checked.arrays for checked in results)
    also = f", and the arrays {some(arrays, METRICS_NAMED, ', ')}" if arrays else ""
    yield Line(f"evaluate() returns {some(metrics, METRICS_NAMED, ', ') or 'no metric'}{also}.")
    known = [*metrics, *(f"train_{term}" for checked in results for term in checked.terms), "step"]
    for name in (name for name in _wanted_metrics(sweep) if name not in known and name not in sweep.schema.metrics):
        text = f"The sweep uses the metric {name}, which the model doesn't report. {nearest(name, known)}"
        yield Line(text, is_fault=True)


def _wanted_metrics(sweep: Sweep[Trainable]) -> list[str]:
    queries = [table.query for table in sweep.tables]
    shown = (query.get(key, ()) for query in queries for key in ("metrics", "gap", "scatter"))
    bounded = (bounds for query in queries for key in ("checks", "reached") for bounds in query.get(key, {}).values())
    choosing = _criteria(query.get(key) or {} for query in queries for key in ("tune", "select"))
    tabled = () if sweep.scores else (*shown, *bounded, choosing)  # a score may give any of them
    return all_keys([*tabled, _criteria(sweep.rules.values()), sweep.search.metrics() if sweep.search else ()])


def _criteria(rules: Iterable[Mapping[str, Any]]) -> list[str]:
    return [rule[way] for rule in rules for way in DIRECTIONS if way in rule]


def _packs(sweep: Sweep[Trainable], needs: Needs, devices: Devices) -> list[Pack]:
    """Returns the last pack of each shape, which is its largest."""
    points = {point.config_id: point for point in sweep.points}.values()
    runs = [PlannedRun(Attempt("", 0), point, seed) for point in points for seed in sweep.seeds]
    packs = make_packs(sweep, runs, needs, devices.slots(needs))
    return list({shape_of(sweep, pack[0].point): pack for pack in packs}.values())


def _train(sweep: Sweep[Trainable], pack: Pack, needs: Needs, steps: int, storage: Storage | None) -> "Checked":
    """Trains a pack in an empty folder, so that a relative path fails as it would in a launch."""
    from ...trainables.engine import claim_device
    from ...trainables.engine.checking import check_pack

    with _prints_once(), tempfile.TemporaryDirectory() as folder, chdir(folder):
        seeds = [run.seed if run.seed in sweep.seeds else pack[0].seed for run in pack]
        params = (local_params(run.point, seed, storage, Path(folder)) for run, seed in zip(pack, seeds, strict=True))
        members = [Member("", own, run.seed) for own, run in zip(params, pack, strict=True)]
        with without_its_own_sweep(sweep.trainable.source or Source()):
            model = sweep.trainable.load()
        return check_pack(model, members, claim_device(needs.gpus > 0), steps)


@contextmanager
def _prints_once() -> Iterator[None]:
    """Sends what a model prints to standard error, each line once, since it is built many times over."""
    try:
        with redirect_stdout(io.StringIO()) as printed:
            yield
    finally:
        sys.stderr.writelines(dict.fromkeys(printed.getvalue().splitlines(keepends=True)))


def _verdict(sweep: Sweep[Trainable], pack: Pack, checked: "Checked") -> Iterator[Line]:
    pack = [pack[member] for member in checked.members]
    if (found := checked.comparison) and checked.seconds:
        where = "one CPU core" if checked.device == "cpu" else checked.device
        yield Line(f"A pack of {len(pack)} on {where}, starting with {_name(sweep, pack[0])}:")
        if wrong := found.mismatch:
            yield Line(
                f"  The pack DISAGREES with a plain PyTorch loop: in {_name(sweep, pack[wrong.member])}, {wrong.what} "
                "comes out differently.\n"
                "  A launch checks only the first steps, so set `speed_ups: false` in the sweep.",
                is_fault=True,
            )
        else:
            closely = f" within {found.difference:.0e}" if found.difference else " exactly"
            closely = closely if len(found.unstable) < len(pack) else ""
            yield Line(f"  The losses agree{closely} with a plain PyTorch loop's, over {count(found.steps, 'step')}.")
            yield Line("  The parameters and buffers agree too.")
        if found.unstable:
            names = some([_name(sweep, pack[member]) for member in found.unstable], 2)
            yield Line(f"  Training is so unstable in {names} that rounding alone causes larger differences.")
        packed, alone = checked.seconds
        yield Line(
            f"  Speed-up {alone / packed:.1f}×: a step takes {1000 * packed:.2f} ms in the pack, and "
            f"{1000 * alone:.2f} ms for its runs one after another."
        )
        if found.refusal:
            yield Line(
                f"  The step runs in Python every time, because {found.refusal}. A recorded step would be faster."
            )
    yield from (Line(f"Note: {notice}") for notice in checked.notices)


def _name(sweep: Sweep[Trainable], run: PlannedRun) -> str:
    config = stored_config(run.point)
    axes = sweep.axes_at(run.point)
    parts = [run.point.variant if axis == VARIANT else f"{axis}={label(config[axis])}" for axis in axes]
    return f"the run ({', '.join([*parts, f'seed {run.seed}'])})"


def _explained(sweep: Sweep[Trainable], error: BaseException) -> str:
    """Describes an error, with the frames that are in the user's own code."""
    paths = {module.path for module in (sweep.trainable.source or Source()).modules.values()}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, summary(error))]
    if isinstance(error, KeyError) and any("numbers[" in (frame.line or "") for frame in frames):
        hints.append("`numbers` holds only the fields that are marked Annotated[float, Varies].")
    return f"{summary(error)}\n{''.join(traceback.format_list(frames))}{' '.join(hints)}"
