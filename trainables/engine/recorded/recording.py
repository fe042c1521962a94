"""One recorded step, with what must hold for it to stand in for another."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from ..recorder import Recorder
from ..state import kinds
from ..state.anatomy import Anatomy
from ..torch_insides import raw
from .guards import Guard

Held = dict[str, tuple[torch.UntypedStorage, int]]


def memory_of(state: Anatomy) -> Held:
    """By path, with its span."""
    return {path: (thing, _span(thing)) for path, thing in state.things(kinds.MEMORY).items()}


@dataclass(eq=False)
class Recording:
    recorder: Recorder
    #: The constants that the model holds.
    held: Held
    #: Whether the step leaves new tensors in the model, which a replay wouldn't.
    leaves_tensors: bool
    guards: list[Guard]
    #: Those of the optimisers that stay in Python.
    parameters: object
    is_confirmed: bool = False
    #: The memory that the step's Python has read and that no guard watches, with a copy of its bytes.
    read: dict[torch.UntypedStorage, torch.Tensor] = field(default_factory=dict)
    play: Callable[[], None] | None = None

    def confirm(self, again: Recorder) -> bool:
        """Returns whether another step has done the very same."""
        own = self.recorder
        if (own.constants, own.calls, own.readings) != (again.constants, again.calls, again.readings):
            return False
        guarded = {id(guard.reading) for guard in self.guards}
        names = {name for reading in own.readings if id(reading) not in guarded for name in reading.sources}
        self.read = {storage: raw(storage).clone() for storage, name in own.constants.items() if name in names}
        self.is_confirmed = True
        return True

    def reads_the_same(self) -> bool:
        return all(torch.equal(raw(storage), values) for storage, values in self.read.items())

    def still_fits(self, parameters: object) -> bool:
        return self.parameters == parameters and all(_span(storage) == span for storage, span in self.held.values())


def _span(thing: object) -> int:
    return getattr(thing, "span", 0)
