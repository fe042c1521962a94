"""One run as the real module in a plain loop, with torch.optim. It is the reference for every other way."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from ..outputs import Outputs
from . import draws
from .feed import StepInputs
from .scoring import score
from .speed.mode import Mode
from .state.memory import PlainMemory
from .way import Plan, Way


class Alone(Way):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, plan.module(0), PlainMemory(plan.feed.device))

    @property
    def mode(self) -> Mode:
        return Mode(bfloat16=self.plan.mode.bfloat16)

    def seeded(self, purpose: str, *key: object) -> AbstractContextManager[object]:
        return draws.seeded(self.device, purpose, self.feed.seeds[0], *key)

    def active(self) -> AbstractContextManager[object]:
        return nullcontext()

    def take_step(self, inputs: StepInputs) -> None:
        self.step(*self.feed.one_batch(inputs, 0), inputs.rates, inputs.examples)

    def scores(self, members: Sequence[int], epoch: int) -> dict[int, Outputs | Exception]:
        self.enter_eval_mode(epoch)
        with self.settings():
            return {member: score(self.module, self.feed, member, epoch) for member in members}
