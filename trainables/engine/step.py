"""One training step of a pack, and the speed-ups applied to it from outside."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..events import Notice
from ..outputs import summary
from . import draws, graphs
from .feed import Feed, StepInputs
from .replay import record
from .stack import Stack, Tensors

WARM_UP_STEPS = 3

Losses = Callable[[StepInputs], Tensor]
Update = Callable[[Tensors, Tensor], None]


@dataclass(frozen=True)
class Mode:
    """How steps run. `compiler` is a backend of torch.compile, and `thrifty` leaves it unused where work is short."""

    bfloat16: bool = False
    compiler: str | None = None
    graph: bool = False
    #: Whether to `replay` a recording, on a CPU. A model that can't be recorded just goes without.
    replay: bool = False
    thrifty: bool = False
    scores_together: bool = False

    @staticmethod
    def best(device: torch.device, precision: str) -> "Mode":
        if device.type != "cuda":
            return Mode(replay=True)  # compiling for a CPU takes minutes, and the result is no faster
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Mode(precision == "auto" and native, "inductor", graph=True, thrifty=True, scores_together=True)

    def __str__(self) -> str:
        return ("compiled" if self.compiler else "eager") + "+graph" * self.graph + "+replay" * self.replay


class Step:
    """Calling it trains every member on one batch, without waiting for the device. `mode` is what really runs."""

    def __init__(self, stack: Stack, feed: Feed, mode: Mode) -> None:
        self.stack, self.feed, self.mode = stack, feed, mode
        #: (members,): the loss summed over the examples since it was last zeroed.
        self.loss_sum = torch.zeros(stack.size, device=feed.device)
        self.notices: list[Notice] = []
        self._by_batch_size: dict[int, Callable[[StepInputs], None]] = {}
        #: The time that compiling and capturing have taken.
        self.setup_seconds = 0.0

    def use(self, mode: Mode) -> None:
        """From the next step on."""
        self.mode = mode
        self._by_batch_size.clear()

    def __call__(self, inputs: StepInputs) -> None:
        size = inputs.rows.shape[1]
        if size not in self._by_batch_size:
            graphs.wait(self.feed.device)  # or the steps in its queue would count as set-up
            started = time.monotonic()
            self._by_batch_size[size] = self._prepare(inputs)
            self.setup_seconds += time.monotonic() - started
        self._by_batch_size[size](inputs)

    def _losses(self, inputs: StepInputs) -> Tensor:
        # Autocast's cache of cast weights can't be captured in a CUDA graph.
        with torch.autocast(self.feed.device.type, torch.bfloat16, enabled=self.mode.bfloat16, cache_enabled=False):
            return self.stack.losses(*self.feed.batch(inputs))

    def _update(self, grads: Tensors, numbers: Tensor) -> None:
        lr, decay, momentum = (numbers[self.feed.names.index(n)] for n in ("lr", "weight_decay", "sgd_momentum"))
        self.stack.optimizer.step(grads, lr, decay, momentum)

    def _run(self, inputs: StepInputs, losses_of: Losses, update: Update) -> None:
        params = self.stack.trained
        losses = losses_of(inputs)
        # No member's loss depends on another's parameters, so the sum's gradient is each one's own, NaN or not.
        grads = torch.autograd.grad(losses.sum(), list(params.values()), allow_unused=True)
        with torch.no_grad():
            update({name: g for name, g in zip(params, grads, strict=True) if g is not None}, inputs.numbers)
            self.loss_sum.add_(losses, alpha=inputs.rows.shape[1])

    def _prepare(self, inputs: StepInputs) -> Callable[[StepInputs], None]:
        """The fastest way that works to run batches of this size."""
        if not (self.mode.bfloat16 or self.mode.compiler or self.mode.graph or self.mode.replay):
            return partial(self._run, losses_of=self._losses, update=self._update)
        # Compiled code and graphs are tied to these very tensors. The closures below keep them alive, which a
        # CUDA graph doesn't do; `self` keeps the rest of what a step reads.
        static = inputs.clone()
        run = partial(self._run, static, self._losses, self._update)
        if self.mode.bfloat16:
            with self._or_else("run in bfloat16", bfloat16=False):
                self._warm_up(run)
        self._warm_up(run)  # what fails here is the model's own fault
        # An epoch's short last batch comes too seldom to repay a compilation of its own.
        if self.mode.compiler and not self._by_batch_size:
            with self._or_else("be compiled", compiler=None):
                compile = partial(torch.compile, backend=self.mode.compiler, dynamic=False, fullgraph=True)
                compiled = partial(self._run, static, compile(self._losses), compile(self._update))
                self._warm_up(compiled)
                run = compiled
        replay: Callable[[], None] = run
        if self.mode.graph:
            with self._or_else("be put in a CUDA graph", graph=False), self._undone():
                replay = graphs.capture(run)
        elif self.mode.replay:
            with self._undone():
                replay = record(run) or run
            self.mode = replace(self.mode, replay=replay is not run)

        def step(inputs: StepInputs) -> None:
            for target, source in zip(static.tensors(), inputs.tensors(), strict=True):
                target.copy_(source)
            replay()

        return step

    def _warm_up(self, run: Callable[[], None]) -> None:
        with self._undone(), graphs.side_stream(self.feed.device):
            for _ in range(1 if self.mode.replay else WARM_UP_STEPS):
                run()

    @contextmanager
    def _or_else(self, wanted: str, **without: Any) -> Iterator[None]:
        """A speed-up that fails inside is dropped, with a notice."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self.mode = replace(self.mode, **without)
            self.notices.append(Notice(f"the step can't {wanted}, and goes on without: {summary(error)}"))

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Steps taken inside leave no trace."""
        state = [tensor.detach() for tensor in (*self.stack.state().values(), self.loss_sum)]
        saved = [tensor.clone() for tensor in state]
        try:
            with draws.seeded(self.feed.device, "warm-up"):
                yield
        finally:
            for tensor, before in zip(state, saved, strict=True):
                tensor.copy_(before)
