"""`catsweep check`: tries the packs that a launch here would train, in this process, and says how they did."""

import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..analysis.tables.labels import VARIANT, label
from ..analysis.text import count, printable, some
from ..search_spaces.cluster import read_request
from ..search_spaces.expansion import Point
from ..search_spaces.identity import replace_files
from ..search_spaces.sweep import Sweep
from ..trainables.events import Member
from ..trainables.outputs import summary
from ..trainables.registry import Trainable
from ..trainables.source import Source
from .devices import Devices, Needs, likely_devices
from .packing import cut_into_packs
from .planning import find, needs_of, pack_limit, shape_of, stored_config
from .tune_scripts import without_its_own_sweep

if TYPE_CHECKING:
    from ..trainables.engine.checking import Checked

SHAPES_CHECKED = 4
METRICS_NAMED = 12

Pack = list[tuple[Point, int]]


@dataclass(frozen=True)
class Line:
    text: str
    is_fault: bool = False


def check(file: str, profile: str | None, only: Sequence[str], overrides: Sequence[str], steps: int) -> Iterator[Line]:
    request = read_request(file, find, profile=profile, only=only, overrides=overrides)
    for sweep in request.sweeps:
        yield Line(f"{sweep.name} (profile {sweep.profile}):")
        for line in _check_sweep(sweep, likely_devices(request.cluster), steps):
            yield Line("\n".join(f"  {printable(part)}" for part in line.text.splitlines()), line.is_fault)


def _check_sweep(sweep: Sweep[Trainable], devices: Devices, steps: int) -> Iterator[Line]:
    if not sweep.trainable.packable:
        yield Line(f"The file is sound. {sweep.trainable.name} is a function, so there is no pack to compare.")
        return
    needs, metrics = needs_of(sweep, devices), dict[str, None]()
    packs = _packs(sweep, needs, devices)
    for pack in packs[:SHAPES_CHECKED]:
        point, seed = pack[0]
        alone = len(pack) == 1
        pack = [*pack, (point, seed + 1)] if alone else pack
        try:
            checked = _train(sweep, pack, needs, steps)
        except (Exception, SystemExit) as error:
            yield Line(f"{_name(sweep, *pack[0])} fails: {summary(error)}\n{_trace(sweep, error)}", is_fault=True)
            return
        yield from _verdict(sweep, pack, checked)
        if alone and checked.comparison:
            yield Line("  A launch here trains this run singly, so a second seed stood in for the rest of a pack.")
        metrics |= dict.fromkeys(checked.metrics)
    if others := len(packs[SHAPES_CHECKED:]):
        yield Line(f"Not checked: {count(others, 'more shape')} of the model. Narrow the sweep to them with --set.")
    yield Line(f"evaluate() gives {some(list(metrics), METRICS_NAMED, ', ') or 'no metric'}.")


def _packs(sweep: Sweep[Trainable], needs: Needs, devices: Devices) -> list[Pack]:
    """The last pack of each shape, which is its largest."""
    groups: dict[str, Pack] = {}
    for point in {point.config_id: point for point in sweep.points}.values():
        groups.setdefault(shape_of(sweep, point), []).extend((point, seed) for seed in sweep.seeds)
    limited = [(runs, pack_limit(sweep, runs[0][0], needs)) for runs in groups.values()]
    return list({shape_of(sweep, pack[0][0]): pack for pack in cut_into_packs(limited, devices.slots(needs))}.values())


def _train(sweep: Sweep[Trainable], pack: Pack, needs: Needs, steps: int) -> "Checked":
    """In an empty folder, so that a relative path fails as it would in a launch."""
    from ..trainables.engine import claim_device
    from ..trainables.engine.checking import check_pack

    members = [Member("", replace_files(point.params, lambda file: str(file.path)), seed) for point, seed in pack]
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder, chdir(folder):
        with without_its_own_sweep(sweep.trainable.source or Source()):
            model = sweep.trainable.load()
        return check_pack(model, members, claim_device(needs.gpus > 0), steps)


def _verdict(sweep: Sweep[Trainable], pack: Pack, checked: "Checked") -> Iterator[Line]:
    if found := checked.comparison:
        where = "one CPU core" if checked.device == "cpu" else checked.device
        yield Line(f"A pack of {checked.size} on {where}, from {_name(sweep, *pack[0])}:")
        if wrong := found.mismatch:
            yield Line(
                f"  The losses DISAGREE. At step {wrong.step}, {_name(sweep, *pack[wrong.member])} has "
                f"{wrong.packed:.6g} in the pack and {wrong.alone:.6g} alone.\n"
                "  Keep all that changes from step to step, or from seed to seed, in parameters and buffers.",
                is_fault=True,
            )
        else:
            closely = f" within {found.difference:.0e}" if found.difference else " exactly"
            closely *= len(found.unstable) < checked.size
            yield Line(f"  The losses agree{closely} with a plain PyTorch loop's, over {count(found.steps, 'step')}.")
        if found.unstable:
            names = some([_name(sweep, *pack[member]) for member in found.unstable], 2)
            yield Line(f"  Training is so unstable in {names}, that rounding alone moves the losses further.")
        yield Line(
            f"  Speed-up {found.alone_seconds / found.packed_seconds:.1f}×: a step takes "
            f"{1000 * found.packed_seconds:.2f} ms in the pack, and {1000 * found.alone_seconds:.2f} ms for its runs "
            "one after another."
        )
    yield from (Line(f"Note: {notice}") for notice in checked.notices)


def _name(sweep: Sweep[Trainable], point: Point, seed: int) -> str:
    config = stored_config(point)
    parts = [point.variant if axis == VARIANT else f"{axis}={label(config[axis])}" for axis in sweep.axes]
    return f"the run ({', '.join([*parts, f'seed {seed}'])})"


def _trace(sweep: Sweep[Trainable], error: BaseException) -> str:
    """The frames in the user's own code, if there are any."""
    paths = {module.path for module in (sweep.trainable.source or Source()).modules.values()}
    frames = traceback.extract_tb(error.__traceback__)
    return "".join(traceback.format_list([frame for frame in frames if frame.filename in paths]))
