"""Everything that makes one run's code compute for many."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from .. import draws
from ..members.members import Members
from ..members.parting import Parted
from .functions import Functions
from .memory import PackMemory
from .operations import Operations
from .streams import Streams
from .updates import Updates


class Batching:
    def __init__(self, size: int, device: torch.device) -> None:
        self.members = Members(size, device)
        self.streams = Streams(self.members)
        self.memory = PackMemory(self.members, self.streams)
        self.updates = Updates(self.members)

    @contextmanager
    def seeded(self, purpose: str, seeds: Sequence[int], *key: object) -> Iterator[None]:
        """As `draws.seeded`, with each member's own seed."""
        device = self.members.device
        with draws.seeded(device, purpose, seeds[0], *key):
            for place in {torch.device("cpu"), device}:
                states = {seed: draws.generator(place, purpose, seed, *key).get_state() for seed in set(seeds)}
                self.streams.keep(draws.default_generator(place), [states[seed] for seed in seeds])
            before = draws.python_states()
            yield
            if len(set(seeds)) > 1 and draws.python_states() != before:
                raise Parted(
                    "they have different seeds, and draw from Python's or NumPy's global random generator",
                    seeds,
                    "To pack different seeds together, draw with torch.",
                )

    @contextmanager
    def active(self) -> Iterator[None]:
        """It raises `Parted` if the members parted inside, whatever became of that on its way up."""
        try:
            with (
                torch.compiler.set_stance("force_eager"),  # a fused kernel would see the first member alone
                torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
                torch.autograd.set_multithreading_enabled(False),  # a GPU's backward pass would run unwatched
                Operations(self.members, self.streams),
                Functions(self.members),
                self.updates.installed(),
            ):
                yield
        finally:
            if self.members.parted:
                raise self.members.parted
