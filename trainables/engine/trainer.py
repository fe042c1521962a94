"""Puts a pack's data, weights and step together, and chooses how the step runs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch

from ..config import Config, free_fields
from ..events import Notice
from ..packable import Packable
from . import compiling, draws, graphs
from .compiling import compilations
from .cost import Cost, count_cost
from .device import cpu_settings
from .feed import Feed
from .keyed import needs_key
from .probe import Unpackable, require_packable, singly
from .stack import Stack, initial_model
from .step import Mode, Step
from .vetting import AttributeWatch, cautions, reason_to_run_plainly, require_trainable

_PLAINLY = ". They also train eagerly, and without checkpoints."
#: For each model, the unmarked fields with which it is known to pack.
_packs: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()


class TooLarge(Exception):
    """The runs train faster in packs of at most `most`."""

    def __init__(self, most: int) -> None:
        self.most = most


class Trainer:
    """Raises `Unpackable` or `TooLarge` if these runs shouldn't train together."""

    def __init__(
        self,
        model: type[Packable],
        configs: Sequence[Config],
        seeds: Sequence[int],
        device: torch.device,
        mode: Mode | None,
        cores: int,
    ) -> None:
        self.device, self.seeds, shared, size = device, seeds, configs[0], len(configs)
        spare = initial_model(model, shared, seeds[0])
        require_trainable(spare)
        spare.to(device)
        self.feed = Feed(model, configs, seeds, spare.noise(), device)
        reason, self.cost = self._inspect(spare)
        self.plain_because = reason and reason + _PLAINLY
        if self.plain_because and size > 1:
            raise Unpackable(self.plain_because)
        if type(shared).pack_limit is Config.pack_limit and size > self.cost.members(device):
            raise TooLarge(self.cost.members(device))
        shape = repr(shared.model_dump(exclude=set(free_fields(model.config_class))))
        if size > 1 and shape not in _packs.setdefault(model, set()):
            require_packable(model, shared, seeds[0], *self.feed.one_batch(next(self.feed.epoch(0)), 0))
            _packs[model].add(shape)
        self.threads = self.cost.threads(size, cores)
        self.stack = Stack(model, configs, seeds, device)
        mode = Mode() if self.plain_because else mode or Mode.best(device, shared.precision)
        # Only vmap makes sure that a loss neither branches on a value nor draws at random.
        self.step = Step(self.stack, self.feed, replace(mode, compiler=None, replay=mode.replay and size > 1))
        self.step.notices += map(Notice, cautions(spare))
        #: The compiler that the step will get, if training proves long enough.
        self.compiler = mode.compiler
        self.form = (model, shape, size, len(set(map(id, self.feed.data))), mode)
        if self.compiler and (not mode.thrifty or compilations.is_worth(self.form)):
            self.compile()

    def _inspect(self, spare: Packable) -> tuple[str | None, Cost]:
        inputs = self.feed.one_batch(next(self.feed.epoch(0)), 0)
        with draws.seeded(self.device, "vetting"):
            reason = reason_to_run_plainly(spare, *inputs)
            self.attributes = AttributeWatch(spare, *inputs)
            self.feed.keyed = needs_key(spare.loss, *inputs)
            inputs = self.feed.one_batch(next(self.feed.epoch(0)), 0) if self.feed.keyed else inputs
            return reason, count_cost(spare, *inputs)

    def compile(self) -> None:
        compilations.turn_to(self.form)
        self.step.use(replace(self.step.mode, compiler=self.compiler))
        self.compiler = None

    def consider_compiling(self, since: float, epochs_done: int, epochs_left: float) -> None:
        """Decides once, from the pace of the first epochs."""
        graphs.wait(self.device)
        spent = time.monotonic() - since - self.step.setup_seconds
        if spent >= compiling.SAMPLE_SECONDS:
            if compilations.is_worth(self.form, epochs_left * spent / epochs_done) and epochs_left:
                self.compile()
            self.compiler = None

    @contextmanager
    def stepping(self, epoch: int) -> Iterator[None]:
        """Around the steps of an epoch, counted from 1."""
        self.stack.module.train()
        onednn = self.device.type == "cpu" and self.cost.suits_onednn(self.stack.size)
        # Only a run alone can draw from the global generators, and this makes that repeatable.
        with cpu_settings(self.threads, onednn=onednn), draws.seeded(self.device, "epoch", self.seeds[0], epoch):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Around an epoch's evaluations. If they keep state, a pack is given up, and a lone run goes on plainly."""
        module = self.stack.module.model.eval()
        self.attributes.changed(module)
        with cpu_settings(self.threads, onednn=self.device.type == "cpu"):
            yield
        if not self.plain_because and (name := self.attributes.changed(module)):
            self.plain_because = f"evaluate() changes the attribute {name}, which is no buffer{_PLAINLY}"
            if self.stack.size > 1:
                raise Unpackable(self.plain_because)
            self.compiler = None
            self.step.use(Mode(bfloat16=self.step.mode.bfloat16))
            self.step.notices.append(singly(type(module), self.plain_because))

    def provenance(self) -> dict[str, str]:
        mode = self.step.mode
        return {
            "torch_version": str(torch.__version__),
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bfloat16" if mode.bfloat16 else "float32",
            "mode": f"{'packed' if self.stack.size > 1 else 'single'} {mode}",
        }
