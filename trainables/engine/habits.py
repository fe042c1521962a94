"""Takes a few steps with a spare copy of a run, to learn what the engine must know before it trains the model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..packable import defines
from .alone import Alone
from .building import reseeded
from .feed import StepInputs
from .keyed import DrawSpy
from .settings import Reads, WatchedNumbers, misplaced_schedulers
from .speed.cost import Cost, Tally
from .state import snapshots
from .way import Plan

#: Whether a step whose draws allow it has them hashed: see `keyed`.
HASHED_DRAWS = True


@dataclass(frozen=True)
class Habits:
    noise: Mapping[str, tuple[int, ...]]
    cost: Cost
    hashes_draws: bool
    #: Whether its draws come from the generator although they could be hashed, if it didn't read a tensor's value.
    read_prevents_hashing: bool
    #: Whether it holds something that can't be looked into.
    is_opaque: bool
    reads: Reads
    #: What is probably not meant, though it trains.
    cautions: tuple[str, ...]


def observe(plan: Plan) -> Habits:
    """Of the plan's first run. The model's own errors pass through."""
    feed, reads = plan.feed.of([0]), Reads()
    feed.configs = [reads.watched(feed.configs[0])]
    spare = _Spare(replace(plan, feed=feed), reads)
    feed.configs, feed.noise = plan.feed.configs[:1], dict(spare.module.noise())
    inputs, tally = next(feed.epoch(0)), Tally()
    with spare.epoch(1):
        spy = DrawSpy(feed.device)
        spare.watched_step(inputs, tally, spy)
        hashes = HASHED_DRAWS and spy.allows_key() and _is_steady(spare, inputs, spy) and spy.allows_key()
        read_prevents_hashing = spy.could_hash() and spy.reads_a_value
    is_opaque, cost = bool(spare.built.again().opaque()), tally.cost(spare.module)
    return Habits(feed.noise, cost, hashes, read_prevents_hashing, is_opaque, reads, tuple(_cautions(spare)))


def _is_steady(spare: "_Spare", inputs: StepInputs, spy: DrawSpy) -> bool:
    """Whether steps leave the model's Python state alone. If not, a later one may draw in another way."""
    base, signatures = spare.plan.surroundings.anatomy(model=spare.module), []
    for _ in range(2):
        spare.watched_step(inputs, spy)
        now = base.again()
        try:
            signatures.append(repr(snapshots.forms(now, base)))
        except snapshots.Unsavable:
            return False
    return signatures[0] == signatures[1] and not now.opaque()


def _cautions(spare: Alone) -> Iterator[str]:
    model = type(spare.module)
    if spare.module in reseeded:
        yield f"{model.__name__} calls torch.manual_seed in __init__, so all seeds may get the same weights."
    if hasattr(model, "configure_optimizers") and not defines(model, "build_optimizers"):
        yield f"{model.__name__}.configure_optimizers is never called. Name it build_optimizers(self, numbers)."
    yield from misplaced_schedulers(spare.step.steppers, spare.feed.configs[0].epochs, spare.feed.steps)


class _Spare(Alone):
    def __init__(self, plan: Plan, reads: Reads) -> None:
        self.reads = reads
        super().__init__(plan)

    def numbers(self) -> dict[str, Any]:
        return WatchedNumbers(super().numbers(), self.reads.fields)

    def watched_step(self, inputs: StepInputs, *modes: Any) -> None:
        @contextmanager
        def watch() -> Iterator[None]:
            with ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode)
                yield
            if self.step.has_loss and any(parameter.grad is not None for parameter in self.module.parameters()):
                raise ValueError("loss() calls backward(). Just return the loss, or name the method train_step.")

        batch, numbers = self.feed.one_batch(inputs, 0)
        self.step.watch = watch
        self.step(batch, WatchedNumbers(numbers, self.reads.numbers), inputs.rates, inputs.examples)
