"""When a step is worth compiling, and the code that this process has compiled."""

from collections import defaultdict
from collections.abc import Hashable

import torch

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
