"""Trains the first steps of some runs in a pack and alone, and compares their losses and their speed."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..config import typed
from ..events import Member
from ..packable import Packable
from . import draws, graphs
from .device import cpu_settings
from .feed import Feed, StepInputs
from .keyed import KEY
from .plain import PlainLoop
from .probe import TOLERANCE, Unpackable, singly
from .scoring import score_one
from .step import Mode
from .trainer import TooLarge, Trainer

#: Where training is unstable, rounding alone parts two runs. To see how far, a run starts again from weights that are
#: off by about this share, a few units of float32's last place. A pack may be `MARGIN` times as far off as that run.
NUDGE, MARGIN = 3e-7, 10
ROUNDS, ROUND_SECONDS = 7, 0.1


@dataclass(frozen=True)
class Mismatch:
    """Where a pack's loss is first too far from the plain loop's. Steps count from 1."""

    member: int
    step: int
    packed: float
    alone: float


@dataclass(frozen=True)
class Comparison:
    steps: int
    #: The largest relative difference in a loss.
    difference: float
    mismatch: Mismatch | None
    #: The members that are further off than usual, but no further than rounding takes them.
    unstable: tuple[int, ...]
    #: Of one step of all the members.
    packed_seconds: float
    alone_seconds: float


@dataclass(frozen=True)
class Checked:
    """Of the first `size` members. There is no comparison if they train singly, and then a notice says why."""

    size: int
    device: str
    metrics: tuple[str, ...]
    arrays: tuple[str, ...]
    notices: tuple[str, ...]
    comparison: Comparison | None


def check_pack(model: type[Packable], members: Sequence[Member], device: torch.device, steps: int) -> Checked:
    """In float32, and not compiled. The model's own errors pass through."""
    configs, seeds = [typed(model.config_class, m.params) for m in members], [m.seed for m in members]
    mode, notices = replace(Mode.best(device, "float32"), compiler=None), []
    while True:
        try:
            trainer = Trainer(model, configs, seeds, device, mode, cores=1)
            every = itertools.chain.from_iterable(map(trainer.feed.epoch, range(configs[0].epochs)))
            inputs = list(itertools.islice(every, steps))
            packed = _packed_losses(trainer, inputs)
            with trainer.evaluating():
                scores = score_one(trainer.stack, trainer.feed, 0, seeds[0], 1)
            break
        except Unpackable as reason:
            size = 1
            notices.append(singly(model, reason).text)
        except TooLarge as error:
            size = error.most
            notices += [singly(model, "it is too large to gain from a pack").text] * (size == 1)
        configs, seeds = configs[:size], seeds[:size]

    with cpu_settings(trainer.threads, onednn=False):
        comparison = _compare(model, trainer, inputs, packed) if len(seeds) > 1 else None
    notices += [notice.text for notice in (*trainer.step.notices, *scores.notices())]
    again = Feed(model, configs[:1], seeds[:1], {}, device).train
    if not all(torch.allclose(t, again[name], equal_nan=True) for name, t in trainer.feed.data[0].train.items()):
        notices.append("data() gives other data at each call, so runs can't be compared. Give its generator a seed.")
    found = tuple(scores.metrics), tuple(scores.arrays), tuple(dict.fromkeys(notices))
    return Checked(len(seeds), trainer.provenance()["device"], *found, comparison)


def _packed_losses(trainer: Trainer, inputs: Sequence[StepInputs]) -> Tensor:
    """(members, steps)."""
    losses = []
    with trainer.stepping(1):
        for own in inputs:
            trainer.step.loss_sum.zero_()
            trainer.step(own)
            losses.append(trainer.step.loss_sum / own.rows.shape[1])
    return torch.stack(losses, 1)


def _compare(model: type[Packable], trainer: Trainer, inputs: Sequence[StepInputs], packed: Tensor) -> Comparison:
    alone = torch.stack([_plain_losses(model, trainer, inputs, member) for member in range(len(packed))])
    apart, mismatches, unstable = _apart(packed, alone), [], []
    tolerance = TOLERANCE[trainer.device.type]
    for member in (apart > tolerance).any(1).nonzero().flatten().tolist():
        nudged = _plain_losses(model, trainer, inputs, member, NUDGE)
        allowed = (MARGIN * _apart(nudged, alone[member]).cummax(0).values).clamp(min=tolerance)
        if steps := (apart[member] > allowed).nonzero().flatten().tolist():
            mismatches.append(Mismatch(member, steps[0] + 1, *(t[member, steps[0]].item() for t in (packed, alone))))
        else:
            unstable.append(member)
    apart[unstable] = 0
    first = min(mismatches, key=lambda mismatch: mismatch.step, default=None)
    return Comparison(len(inputs), apart.max().item(), first, tuple(unstable), *_times(model, trainer, inputs[0]))


def _plain_losses(
    model: type[Packable], trainer: Trainer, inputs: Sequence[StepInputs], member: int, nudge: float = 0.0
) -> Tensor:
    """(steps,), on the batches and the draws that the member had."""
    loop = PlainLoop(model, trainer.feed.configs[member], trainer.seeds[member], trainer.device)
    with torch.no_grad(), draws.seeded(trainer.device, "nudge"):
        for parameter in loop.module.parameters():
            parameter.mul_(1 + nudge * torch.randn_like(parameter))
    losses = []
    for own in inputs:
        batch, numbers = trainer.feed.one_batch(own, member)
        loop.set_rates(numbers)
        losses.append(loop.step(batch, numbers))
    return torch.stack(losses).float()


def _apart(losses: Tensor, reference: Tensor) -> Tensor:
    """Relative to the reference, or to a tenth of its first loss once it is near 0. Two that both diverged agree."""
    scale = torch.maximum(reference.abs(), reference[..., :1].abs() / 10).clamp(min=1e-12)
    apart = ((losses - reference).abs() / scale).nan_to_num(torch.inf, torch.inf)
    return torch.where(losses.isfinite() | reference.isfinite(), apart, 0)


def _times(model: type[Packable], trainer: Trainer, inputs: StepInputs) -> tuple[float, float]:
    """Medians of rounds that take turns. The plain loop has its batch ready, and torch's own, faster dropout."""
    loop = PlainLoop(model, trainer.feed.configs[0], trainer.seeds[0], trainer.device)
    batch, numbers = trainer.feed.one_batch(inputs, 0)
    numbers.pop(KEY, None)
    loop.set_rates(numbers)
    packed, alone = [], []
    for _ in range(ROUNDS):
        with trainer.stepping(1):
            packed.append(_seconds(partial(trainer.step, inputs), trainer.device))
        alone.append(_seconds(partial(loop.step, batch, numbers), trainer.device))
    return statistics.median(packed), statistics.median(alone) * trainer.stack.size


def _seconds(step: Callable[[], object], device: torch.device) -> float:
    graphs.wait(device)
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < ROUND_SECONDS:
        step()
        calls += 1
    graphs.wait(device)
    return (time.perf_counter() - start) / calls
