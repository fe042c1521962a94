"""Trains members to their ends: as one pack if that works and pays, and else as smaller ones."""

import gc
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from ..config import typed
from ..events import Began, Event, Member, Notice
from ..limits import Limits
from ..outputs import failure, summary
from ..packable import Packable
from .checkpoint import Checkpoint
from .pack import Misfit, Pack, Run
from .probe import Unpackable, singly
from .step import Mode
from .trainer import TooLarge

CHECKPOINT_SECONDS = 60.0


def train_pack(
    model: type[Packable],
    members: Sequence[Member],
    device: torch.device,
    *,
    limits: Limits | None = None,
    mode: Mode | None = None,
    cores: int = 1,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Iterator[Event]:
    """Trains members that differ only in their seeds and marked fields. Each ends in one `Finished` or `Failed`.

    Those cut short by the deadline or an order end in a checkpoint. A large step may use up to `cores` threads.
    """
    limits = limits or Limits()
    by_epoch: dict[int, list[Run]] = {}
    for member in members:
        run = Run(member.run_id, typed(model.config_class, member.params), member.seed)
        if member.checkpoint is not None:
            try:
                run.saved = Checkpoint.load(member.checkpoint)
            except Exception as error:
                yield Notice(f"run {run.run_id} starts again, as its checkpoint can't be read: {summary(error)}")
        if limits.pause_at is not None and run.saved.epoch > limits.pause_at:  # another sweep took it further
            run.saved = Checkpoint()
        by_epoch.setdefault(run.saved.epoch, []).append(run)

    waiting = list(by_epoch.values())
    while waiting and not limits.overdue():
        runs = waiting.pop()
        yield Began(tuple(run.run_id for run in runs))
        try:
            yield from Pack(model, runs, device, mode, limits, cores).train(checkpoint_seconds)
            waiting += filter(None, [[run for run in runs if not run.ended]])
        except Misfit:
            yield Notice("a pack starts again, as its checkpoints don't fit the model's layers")
            waiting.append([replace(run, saved=Checkpoint()) for run in runs])
        except Unpackable as reason:
            yield singly(model, reason)
            waiting += [[run] for run in reversed(runs) if not run.ended]
        except TooLarge as error:
            parts = math.ceil(len(runs) / error.most)
            waiting += [runs[len(runs) * i // parts : len(runs) * (i + 1) // parts] for i in reversed(range(parts))]
        except Exception as error:
            # Splitting cures a lack of memory, and finds the one member at fault.
            left = [run for run in runs if not run.ended]
            if len(runs) == 1:
                yield from (failure(run.run_id, error) for run in left)
            else:
                yield Notice(f"a pack was split and is tried again, after {summary(error)}")
                middle = len(left) // 2
                waiting += [half for half in (left[middle:], left[:middle]) if half]
        gc.collect()  # a pack's memory and graphs must go before the next one starts
        if device.type == "cuda":
            torch.cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process
            torch.cuda.empty_cache()
