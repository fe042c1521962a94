"""When a step is worth compiling, and the code that this process has compiled."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable

import torch

from . import graphs
from .mode import Mode

#: Compiling takes most of a minute, and saves about half of the time that a step takes in a CUDA graph.
WORTH_SECONDS = 90.0
#: A pack trains for this long before its length is estimated.
SAMPLE_SECONDS = 1.0


class Compilations:
    """Packs of one `form` run the same code on tensors of the same shapes, so one compilation serves them all."""

    def __init__(self) -> None:
        self.form: Hashable = None
        self.seconds: defaultdict[Hashable, float] = defaultdict(float)

    def is_worth(self, form: Hashable, seconds: float = 0.0) -> bool:
        """Counts a pack that has `seconds` ahead of it uncompiled. Short ones add up, since more tend to follow."""
        self.seconds[form] += seconds
        return self.seconds[form] >= WORTH_SECONDS

    def turn_to(self, form: Hashable) -> None:
        """Other forms' code is dropped, or it would use up the limit on recompilations. The disk still has it."""
        if form != self.form:
            torch.compiler.reset()
            self.form = form


compilations = Compilations()


class Thrift:
    """Has one pack compiled, at once or when its training proves long enough."""

    def __init__(self, form: Hashable, mode: Mode, device: torch.device, compile: Callable[[str], None]) -> None:
        self.form, self.compiler, self.device, self.compile = form, mode.compiler, device, compile
        if not mode.thrifty or compilations.is_worth(form):
            self._compile()

    def consider(self, since: float, epochs_done: int, epochs_left: float) -> None:
        """Decides once, from the pace of the first epochs."""
        if self.compiler is None:
            return
        graphs.wait(self.device)
        if (spent := time.monotonic() - since) >= SAMPLE_SECONDS:
            if compilations.is_worth(self.form, epochs_left * spent / epochs_done) and epochs_left:
                self._compile()
            self.compiler = None

    def _compile(self) -> None:
        compilations.turn_to(self.form)
        self.compile(self.compiler or "")
        self.compiler = None
