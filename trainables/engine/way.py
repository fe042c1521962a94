"""What the ways of training have in common: a module, its optimisers and its step, whose state can be saved."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..events import Notice
from ..length import LengthReads
from ..outputs import Outputs
from ..packable import EachEpoch, Packable
from .building import initial_model, initial_optimizers, numbering_hooks
from .device import cpu_settings, float32_convolutions
from .feed import Feed, StepInputs
from .moving import moved
from .speed.cost import CPU_PACK_BYTES, Cost
from .speed.mode import Mode
from .state import histories, kinds, snapshots
from .state.snapshots import Memory, Snapshot
from .state.surroundings import Surroundings
from .step import Step
from .torch_insides import raw
from .weights import Weights


@dataclass(frozen=True)
class Plan:
    """Which runs to train, and with what."""

    model: type[Packable]
    surroundings: Surroundings
    feed: Feed
    mode: Mode = field(default_factory=Mode)
    cost: Cost = field(default_factory=lambda: Cost(1, 0))
    #: The bytes that a step may take.
    room: int = CPU_PACK_BYTES
    threads: int = 1
    length: LengthReads = field(default_factory=LengthReads)

    def of(self, members: Sequence[int]) -> "Plan":
        return replace(self, feed=self.feed.of(members))

    def module(self, member: int) -> Packable:
        """A new one. Any other that was built in the same surroundings is of no use afterwards."""
        self.surroundings.restore()
        module = initial_model(self.model, self.feed.configs[member], self.feed.seeds[member])
        return moved(module, self.surroundings, self.feed.device)


class Way(ABC):
    def __init__(self, plan: Plan, module: Packable, memory: Memory) -> None:
        self.plan, self.feed, self.module, self.memory = plan, plan.feed, module, memory
        self.size, self.device = memory.size, plan.feed.device
        self.notices: list[Notice] = []
        with self.seeded("optimizers"), self.active():
            self.optimizers = initial_optimizers(module, self.feed.configs[0], self.numbers())
        self.step = Step(module, self.optimizers, self.feed.configs[0], self.device, plan.mode.bfloat16)
        self.built = plan.surroundings.anatomy(model=module, optimizers=self.optimizers)
        things = self.built.things(kinds.INSTANCE).values()
        #: Wherever they are kept, since a model with its own step may return its optimisers in any kind of object.
        self.epoch_schedulers = [thing.scheduler for thing in things if isinstance(thing, EachEpoch)]
        self.weights = Weights(module, plan.surroundings, memory)
        #: Of the parameters and buffers as they were built. A snapshot fits only a model with the same.
        self.shapes = {name: tuple(tensor.shape) for name, tensor in self.weights.named().items()}

    @property
    @abstractmethod
    def mode(self) -> Mode:
        """What really runs."""

    @property
    def setup_seconds(self) -> float:
        """The time that compiling and capturing have taken."""
        return 0.0

    @property
    def may_be_native(self) -> bool:
        """False for a pack on a CPU that goes without our own kernels."""
        return True

    @abstractmethod
    def seeded(self, purpose: str, *key: object) -> AbstractContextManager[object]:
        """Inside, each member draws from its own seed."""

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """Inside, the model's code computes for every member."""

    @abstractmethod
    def take_step(self, inputs: StepInputs) -> None:
        """Trains every member on one batch."""

    @abstractmethod
    def scores(self, members: Sequence[int], epoch: int) -> dict[int, Outputs | Exception]:
        """Evaluates the members that are to go on. The state of any other is of no use afterwards."""

    def numbers(self) -> dict[str, Any]:
        """The value of each `Varies` field, before any schedule."""
        configs = self.feed.configs
        return {name: self.memory.number([getattr(config, name) for config in configs]) for name in self.feed.names}

    def end(self, member: int) -> None:  # noqa: B027
        """Says that nothing more is wanted of a member."""

    @contextmanager
    def epoch(self, epoch: int) -> Iterator[None]:
        """Around its steps. Epochs count from 1."""
        self.reset_totals()
        settings = self.settings(onednn=self.plan.cost.suits_onednn(self.size))
        with settings, self.seeded("epoch", epoch), numbering_hooks("epoch", epoch):
            with self.active():
                # A checkpoint is from the end of an epoch, so a resumed run steps its schedulers here too.
                for scheduler in self.epoch_schedulers if epoch > 1 else ():
                    scheduler.step()
                self.step.begin_epoch()
            yield

    @contextmanager
    def settings(self, onednn: bool = True) -> Iterator[None]:
        """PyTorch's settings for the model's code."""
        with cpu_settings(self.plan.threads, onednn and self.device.type == "cpu"), float32_convolutions(self.device):
            yield

    def enter_eval_mode(self, epoch: int) -> None:
        """A model may compute in its `train(mode)`, as one that merges an adapter does."""
        with self.seeded("eval", epoch), numbering_hooks("eval mode", epoch), self.active():
            self.module.eval()

    def reset_totals(self) -> None:
        for total, count in self.step.totals.values():
            raw(total.untyped_storage()).zero_()
            count.zero_()

    def totals(self) -> list[dict[str, tuple[float, float]]]:
        """For each member and term of the epoch so far: its sum over the examples, and their count."""
        terms = {name: (self.memory.each(t).tolist(), count.item()) for name, (t, count) in self.step.totals.items()}
        return [{name: (sums[m], n) for name, (sums, n) in terms.items() if n} for m in range(self.size)]

    def finite(self) -> list[bool]:
        """Whether all of a member's parameters are."""
        parameters = (p.detach() for p in self.module.parameters() if p.layout == torch.strided and p.numel())
        flags = [self.memory.each(p).reshape(self.size, -1).isfinite().all(1).to(self.device) for p in parameters]
        return torch.stack(flags).all(0).tolist() if flags else [True] * self.size

    def states(self, members: Sequence[int], device: torch.device) -> list[Snapshot]:
        """It raises `Unsavable` if the runs hold something that a snapshot can't."""
        now = self.built.again()
        if names := now.opaque():
            raise snapshots.Unsavable(names[0])
        if names := histories.unfinished(now, self.built):
            raise snapshots.UnfinishedHistory(names[0])
        states = snapshots.take(now, self.built, self.memory, members, self.plan.surroundings.untouched(now), device)
        snapshots.require_picklable(states[:1])
        return states

    def load(self, states: Sequence[Snapshot]) -> None:
        snapshots.load(states, self.built, self.memory)

    def provenance(self) -> dict[str, str]:
        is_short = self.mode.bfloat16 or self.mode.bfloat16_products
        return {
            "torch_version": str(torch.__version__),
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bfloat16" if is_short else str(torch.get_default_dtype()).removeprefix("torch."),
            "mode": f"{'packed' if self.size > 1 else 'single'} {self.mode}",
            "engine": "2",
        }
