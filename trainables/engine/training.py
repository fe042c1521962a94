"""Trains members to their ends: as one pack if that works and pays, and else as smaller ones or alone."""

import gc
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ..config import typed
from ..cuda_state import is_cuda_broken
from ..events import Began, Event, Failed, Member, Notice
from ..length import length_watched
from ..limits import Limits
from ..outputs import failure, summary
from ..packable import Packable
from .alone import Alone
from .checkpoint import Checkpoint
from .choosing import TooLarge, checked_plan, planned, shape_of
from .epochs import Epochs, Run
from .format_1 import upgraded
from .members.parting import Parted
from .packed.pack import Pack
from .recorded.steppers import Overstepped
from .scoring import EvaluationBrokeDevice
from .speed import graphs
from .speed.compiling import Thrift
from .speed.mode import Mode
from .state.snapshots import Misfit

CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True)
class _Group:
    """Runs that go on from the same epoch. If it is `plain`, it is one run that no pack may take."""

    runs: list[Run]
    plain: bool = False


def train_pack(
    model: type[Packable],
    members: Sequence[Member],
    device: torch.device,
    *,
    limits: Limits | None = None,
    mode: Mode | None = None,
    cores: int = 1,
    gpu_share: float = 1.0,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Iterator[Event]:
    """Trains members that differ only in their seeds and marked fields. Each ends in one `Finished` or `Failed`.

    Those cut short by the deadline or an order end in a checkpoint. A large step may use up to `cores` threads,
    and on a GPU a pack keeps to `gpu_share` of the memory.
    """
    limits = limits or Limits()
    together: dict[Hashable, list[Run]] = {}
    for place, member in enumerate(members):
        run = Run(member.run_id, typed(model.config_class, member.params, member.seed), member.seed)
        if member.checkpoint is not None:
            try:
                run.saved = Checkpoint.load(member.checkpoint)
            except Exception as error:
                yield Notice(f"run {run.run_id} starts again, as its checkpoint can't be read: {summary(error)}")
        if limits.pause_at is not None and run.saved.epoch > limits.pause_at:  # another sweep took it further
            run.saved = Checkpoint()
        alike = run.saved.epoch, shape_of(run.config, limits.per_seed)
        together.setdefault(alike if limits.speed_ups else place, []).append(run)

    waiting = [_Group(runs, not limits.speed_ups) for runs in together.values()]
    while waiting and not limits.overdue():
        group = waiting.pop()
        runs = group.runs
        bfloat16 = model.suits_bfloat16 and runs[0].config.precision == "auto"
        own_mode = (mode or Mode.best(device, bfloat16)) if limits.speed_ups else Mode()
        yield Began(tuple(run.run_id for run in runs))
        try:
            yield from _train(model, group, device, own_mode, limits, cores, gpu_share, checkpoint_seconds)
            waiting += [replace(group, runs=left) for left in [_left(runs)] if left]
        except Misfit:
            yield Notice("a pack starts again, as its checkpoints don't match the model's layers")
            waiting.append(replace(group, runs=[replace(run, saved=Checkpoint()) for run in runs]))
        except Overstepped:
            waiting.append(_Group([replace(run, saved=replace(run.saved, is_native=False)) for run in _left(runs)]))
        except Parted as parted:
            groups = _regrouped(runs, parted)
            yield from [parting_notice(model, parted, any(len(g.runs) > 1 for g in groups))] if len(runs) > 1 else []
            waiting += reversed(groups)
        except TooLarge as error:
            parts = math.ceil(len(runs) / error.most)
            waiting += [_Group(runs[len(runs) * i // parts : len(runs) * (i + 1) // parts]) for i in range(parts)][::-1]
        except Exception as error:
            left = _left(runs)
            if is_cuda_broken():  # the rest need a new process
                yield from _culprits(runs, error)
                raise
            # Splitting cures a lack of memory, and finds the one member at fault. Only a plain loop's error is its own.
            if len(runs) > 1:
                yield Notice(f"a pack was split and is tried again, after {summary(error)}")
                waiting += [_Group(half) for half in (left[len(left) // 2 :], left[: len(left) // 2]) if half]
            elif left and _packs(group, own_mode):
                waiting.append(_Group(left, plain=True))
            else:
                yield from (failure(run.run_id, error) for run in left)
        gc.collect()  # a pack's memory and graphs must go before the next one starts
        graphs.release_memory(device)


def _culprits(runs: list[Run], error: Exception) -> list[Failed]:
    """The run that has broken the GPU, if that is known. The kernels of a pack's step serve all its runs at once."""
    if broke := EvaluationBrokeDevice.behind(error):
        return [failure(run.run_id, broke.error) for run in _left(runs) if run.config is broke.config]
    return [failure(run.run_id, error) for run in _left(runs) if len(runs) == 1]


def _packs(group: _Group, mode: Mode) -> bool:
    """A lone run is a pack of one where a recording of its step is much faster, which is on a GPU."""
    return not group.plain and (len(group.runs) > 1 or bool(mode.compiler or mode.graph))


def _train(
    model: type[Packable],
    group: _Group,
    device: torch.device,
    mode: Mode,
    limits: Limits,
    cores: int,
    gpu_share: float,
    seconds: float,
) -> Iterator[Event]:
    runs, started = group.runs, time.monotonic()
    configs, seeds = [run.config for run in runs], [run.seed for run in runs]
    threads = min(runs[0].saved.threads or cores, cores)
    with (
        length_watched(model, shape_of(configs[0], limits.per_seed)) as length,
        planned(model, configs, seeds, device, mode, threads, gpu_share) as choice,
    ):
        choice = replace(choice, plan=replace(choice.plan, length=length))
        yield from choice.notices
        for member, run in enumerate(runs):
            length.include(run.saved.length)
            run.saved = upgraded(run.saved, choice.plan.of([member]))
        if not _packs(group, mode):
            yield from Epochs(Alone(choice.plan), runs, limits, started).train(seconds)
            return
        plan = checked_plan(choice)
        if not runs[0].saved.is_native:  # so it goes on with the roundings that it had
            plan = replace(plan, mode=plan.mode.without_native())
        pack = Pack(plan)
        form = model, choice.shape, pack.size, len(set(map(id, pack.feed.data))), mode
        may_compile = mode.compiler and not pack.records_each_epoch
        thrift = Thrift(form, mode, device, pack.recorded.compile) if may_compile else None
        yield from Epochs(pack, runs, limits, started, thrift).train(seconds)


def _left(runs: list[Run]) -> list[Run]:
    return [run for run in runs if not run.ended]


def _regrouped(runs: list[Run], parted: Parted) -> list[_Group]:
    by_way: dict[Hashable, list[Run]] = {}
    for run, way in zip(runs, parted.ways or [None] * len(runs), strict=True):
        if not run.ended:
            by_way.setdefault(way, []).append(run)
    if len(by_way) > 1:
        return [_Group(group) for group in by_way.values()]
    return [_Group([run], plain=True) for run in _left(runs)]


def parting_notice(model: type[Packable], parted: Parted, still_packs: bool) -> Notice:
    text = f"runs of {model.__name__} train {'in smaller packs' if still_packs else 'alone'}, because {parted.reason}"
    return Notice(f"{text}. {parted.advice}" if parted.advice else text)
