"""Trains the first steps of some runs in a pack and alone, and compares their losses, parameters and buffers."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..outputs import Outputs, summary
from . import draws
from .alone import Alone
from .device import is_out_of_memory
from .members.parting import Parted, place_of
from .packed.pack import Pack
from .speed.mode import Mode
from .way import Plan, Way

#: For a loss. It is far above the rounding of one forward pass, also where a GPU's convolutions keep only ten bits.
TOLERANCE = {"cpu": 1e-3, "cuda": 1e-2}
#: A weight's tolerance is this many times as large, and a share of how far training has moved it.
WEIGHTS_FACTOR = 10
#: Where training is unstable, rounding alone parts two runs. To see how far, a run starts again from weights that are
#: off by about this share, a few units of float32's last place. A pack may be `MARGIN` times as far off as that run.
NUDGE, MARGIN = 3e-7, 10


@dataclass(frozen=True)
class Trace:
    """Of one run: each step's loss, what `evaluate` gave, and the weights at the start and the end."""

    losses: Tensor
    metrics: dict[str, float]
    first: dict[str, Tensor]
    last: dict[str, Tensor]


@dataclass(frozen=True)
class Mismatch:
    """`what` says where the member is first too far from the plain loop, as in "the loss at step 3"."""

    member: int
    what: str


@dataclass(frozen=True)
class Comparison:
    steps: int
    #: The largest relative difference in a loss.
    difference: float
    mismatch: Mismatch | None
    #: The members that are further off than usual, but no further than rounding takes them.
    unstable: tuple[int, ...]
    #: What the pack ran as, and why it kept its Python, if it did.
    mode: Mode
    refusal: str | None
    #: Whether most of its steps look set to be replayed.
    replays: bool


def compare(plan: Plan, steps: int, evaluates: bool) -> Comparison:
    """In float32, and not compiled. It raises `Parted` if they can't share a pack. The model's own errors pass through.

    If it `evaluates`, it does so halfway and at the end.
    """
    mode = replace(plan.mode, bfloat16=False, bfloat16_products=False, compiler=None, scores_together=False)
    plan = replace(plan, mode=mode)
    members, tolerance = range(len(plan.feed.seeds)), TOLERANCE[plan.feed.device.type]
    plain = [_traces(Alone(plan.of([member])), steps, evaluates)[0] for member in members]
    try:
        packed = _traces(pack := Pack(plan), steps, evaluates)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise Parted(f"a pack raises {summary(error).rstrip('.')}{place_of(error)}") from error
    mismatches, unstable, difference = [], [], 0.0
    for member in members:
        apart = dict(_apart(packed[member], plain[member]))
        in_loss = max(value for what, value in apart.items() if what.startswith("the loss"))
        difference = max(difference, in_loss) if in_loss <= tolerance else difference
        if max(apart.values()) <= tolerance:
            continue
        nudged = _traces(_nudged(Alone(plan.of([member]))), steps, evaluates)[0]
        noise = dict(zip(apart, itertools.accumulate(dict(_apart(nudged, plain[member])).values(), max), strict=True))
        if what := next((what for what in apart if apart[what] > max(tolerance, MARGIN * noise[what])), None):
            mismatches.append(Mismatch(member, what))
        elif in_loss > tolerance:
            unstable.append(member)
    first = next(iter(mismatches), None)
    return Comparison(
        len(plain[0].losses),
        difference,
        first,
        tuple(unstable),
        pack.mode,
        pack.recorded.refusal,
        pack.recorded.promises_replays(plan.feed.steps),
    )


def _nudged(run: Alone) -> Alone:
    with torch.no_grad(), draws.seeded(run.device, "nudge"):
        for parameter in run.module.parameters():
            if parameter.is_floating_point() and parameter.layout == torch.strided:
                parameter.mul_(1 + NUDGE * torch.randn_like(parameter))
    return run


def _traces(way: Way, steps: int, evaluates: bool) -> list[Trace]:
    members, epochs = range(way.size), way.feed.configs[0].epochs
    first = _weights(way)
    losses: list[list[float]] = []
    metrics: list[dict[str, float]] = [{} for _ in members]
    for epoch in range(1, epochs + 1):
        most = steps // 2 if evaluates and epoch == 1 < epochs else steps - len(losses)
        losses += _losses(way, epoch, most)
        is_last = len(losses) == steps or epoch == epochs
        finite = way.finite()
        if evaluates and (epoch == 1 or is_last):
            for member, result in way.scores([m for m in members if finite[m]], epoch).items():
                scores = result.metrics if isinstance(result, Outputs) else {}
                metrics[member] |= {f"the metric {name} of epoch {epoch}": value for name, value in scores.items()}
        if is_last:
            break
    table = torch.tensor(losses, dtype=torch.float64)
    return [Trace(table[:, m], metrics[m], first[m], last) for m, last in zip(members, _weights(way), strict=True)]


def _losses(way: Way, epoch: int, steps: int) -> list[list[float]]:
    """Of each step and member. Once all have diverged they are NaN, since some losses then raise."""
    losses: list[list[float]] = []
    try:
        with way.epoch(epoch):
            for inputs in itertools.islice(way.feed.epoch(epoch - 1), steps):
                way.take_step(inputs)
                losses.append([total / count for total, count in (terms["loss"] for terms in way.totals())])
                way.reset_totals()
    except (RuntimeError, ValueError):
        if any(way.finite()):
            raise
    return losses + [[math.nan] * way.size] * (min(steps, way.feed.steps) - len(losses))


def _weights(way: Way) -> list[dict[str, Tensor]]:
    named = {name: t.detach() for name, t in way.weights.named().items() if t.layout == torch.strided}
    stacks = {name: way.memory.each(torch.view_as_real(t) if t.is_complex() else t) for name, t in named.items()}
    return [
        {name: stack[m].to("cpu", torch.float64, copy=True) for name, stack in stacks.items()} for m in range(way.size)
    ]


def _apart(trace: Trace, plain: Trace) -> Iterator[tuple[str, float]]:
    """How far each thing is off, on the scale of a loss's tolerance. Two that both diverged agree."""
    # Relative to the loss, or to a tenth of the first loss once it is near 0.
    scales = torch.maximum(plain.losses.abs(), plain.losses[0].abs() / 10)
    for step, (loss, own, scale) in enumerate(zip(trace.losses, plain.losses, scales, strict=True), 1):
        yield f"the loss at step {step}", _distance(loss, own, float(scale))
    if not plain.losses.isfinite().all():
        return
    moves = {name: last - plain.first[name] for name, last in plain.last.items() if _is_kept(plain, name)}
    sizes = sorted(float(move.square().mean().sqrt()) for move in moves.values() if move.any())
    usual = sizes[len(sizes) // 2] if sizes else 0.0
    for name, last in plain.last.items():
        moved = float(moves.get(name, last).norm()) + usual * math.sqrt(last.numel()) + 1e-4 * float(last.norm())
        yield name, _distance(trace.last.get(name, torch.empty(0, 0)), last, WEIGHTS_FACTOR * moved)
    for what, value in plain.metrics.items():
        own = torch.tensor(value)
        yield what, _distance(torch.tensor(trace.metrics.get(what, math.nan)), own, WEIGHTS_FACTOR * abs(value))


def _is_kept(trace: Trace, name: str) -> bool:
    return name in trace.first and trace.first[name].shape == trace.last[name].shape


def _distance(a: Tensor, b: Tensor, scale: float) -> float:
    if a.shape != b.shape:
        return math.inf
    distance = float(torch.where(a.isfinite() | b.isfinite(), a - b, 0).norm())
    if not distance:
        return 0.0
    return distance / max(scale, 1e-12) if math.isfinite(distance) and math.isfinite(scale) else math.inf
