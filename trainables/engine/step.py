"""One training step of a pack, and the speed-ups applied to it from outside."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..events import Notice
from ..outputs import summary
from . import draws, graphs
from .feed import Feed, StepInputs
from .stack import Stack, Tensors

WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Mode:
    """How steps run. `compiler` is a backend of torch.compile."""

    bfloat16: bool = False
    compiler: str | None = None
    graph: bool = False

    @staticmethod
    def best(device: torch.device, precision: str) -> "Mode":
        if device.type != "cuda":
            return Mode()  # compiling for a CPU takes minutes, and the result is no faster
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Mode(bfloat16=precision == "auto" and native, compiler="inductor", graph=True)

    def __str__(self) -> str:
        return ("compiled" if self.compiler else "eager") + ("+graph" if self.graph else "")


class Step:
    """Calling it trains every member on one batch, without waiting for the device. `mode` is what really runs."""

    def __init__(self, stack: Stack, feed: Feed, mode: Mode) -> None:
        self.stack, self.feed, self.mode = stack, feed, mode
        #: (members,): the loss summed over the examples since it was last zeroed.
        self.loss_sum = torch.zeros(stack.size, device=feed.device)
        self.notices: list[Notice] = []
        self._by_batch_size: dict[int, Callable[[StepInputs], None]] = {}
        if mode.compiler:
            torch.compiler.reset()  # or earlier packs in this process use up the limit on recompilations
        self._use_compiler(None)

    def __call__(self, inputs: StepInputs) -> None:
        size = inputs.rows.shape[1]
        if size not in self._by_batch_size:
            self._by_batch_size[size] = self._prepare(inputs)
        self._by_batch_size[size](inputs)

    def _eager_losses(self, inputs: StepInputs) -> Tensor:
        # Autocast's cache of cast weights can't be captured in a CUDA graph.
        with torch.autocast(self.feed.device.type, torch.bfloat16, enabled=self.mode.bfloat16, cache_enabled=False):
            return self.stack.losses(*self.feed.batch(inputs))

    def _eager_update(self, grads: Tensors, numbers: Tensor) -> None:
        names = self.feed.names
        self.stack.optimizer.step(grads, numbers[names.index("lr")], numbers[names.index("weight_decay")])

    def _run(self, inputs: StepInputs) -> None:
        params = self.stack.trained
        losses = self._losses(inputs)
        # No member's loss depends on another's parameters, so the sum's gradient is each one's own, NaN or not.
        grads = torch.autograd.grad(losses.sum(), list(params.values()), allow_unused=True)
        with torch.no_grad():
            self._update({name: g for name, g in zip(params, grads, strict=True) if g is not None}, inputs.numbers)
            self.loss_sum.add_(losses, alpha=inputs.rows.shape[1])

    def _prepare(self, inputs: StepInputs) -> Callable[[StepInputs], None]:
        """The fastest way that works to run batches of this size."""
        if self.mode == Mode():
            return self._run
        # Compiled code and graphs are tied to these very tensors. The closures below keep them alive, which a
        # CUDA graph doesn't do; `self` keeps the rest of what a step reads.
        static = inputs.clone()

        def run() -> None:
            self._run(static)

        self._use_compiler(None)
        if self.mode.bfloat16:
            with self._or_else("run in bfloat16", bfloat16=False):
                self._warm_up(run)
        self._warm_up(run)  # what fails here is the model's own fault
        if self.mode.compiler:
            with self._or_else("be compiled", compiler=None):
                self._use_compiler(self.mode.compiler)
                self._warm_up(run)
        replay = run
        if self.mode.graph:
            with self._or_else("be put in a CUDA graph", graph=False), self._undone():
                replay = graphs.capture(run)

        def step(inputs: StepInputs) -> None:
            for target, source in zip(static.tensors(), inputs.tensors(), strict=True):
                target.copy_(source)
            replay()

        return step

    def _warm_up(self, run: Callable[[], None]) -> None:
        with self._undone(), graphs.side_stream(self.feed.device):
            for _ in range(WARM_UP_STEPS):
                run()

    def _use_compiler(self, backend: str | None) -> None:
        self._losses: Callable[[StepInputs], Tensor] = self._eager_losses
        self._update: Callable[[Tensors, Tensor], None] = self._eager_update
        if backend:
            self._losses = torch.compile(self._losses, backend=backend, dynamic=False, fullgraph=True)
            self._update = torch.compile(self._update, backend=backend, dynamic=False, fullgraph=True)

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
            if not self.mode.compiler:
                self._use_compiler(None)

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
