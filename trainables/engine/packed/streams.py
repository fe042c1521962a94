"""Gives each member the draws that PyTorch's generators would give it alone.

The members' states are kept here, and the real generator holds a ticket for them as its seed. So code that saves a
generator's state and sets it again, as activation checkpointing does, rewinds every member.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..members.members import Members
from ..torch_insides import STATE_BYTES, raw

#: Tickets are seeds that nobody would choose.
_TICKETS = range(0x7CA75EE9 << 32, 0x7CA75EEA << 32)
#: A GPU's state is its seed and an offset, in a tensor on the CPU.
_GPU_STATE_BYTES = 16


def may_be_gpu_state(storage: torch.UntypedStorage, device: torch.device) -> bool:
    """Whether it could hold the state of that device's generator. Almost any bytes are a valid one."""
    return device.type == "cuda" and storage.device.type == "cpu" and storage.nbytes() == _GPU_STATE_BYTES


def holds_ticket(storage: torch.UntypedStorage) -> bool:
    """Whether it is a copy of a generator's state, which begins with the seed."""
    is_candidate = storage.nbytes() in (STATE_BYTES, _GPU_STATE_BYTES) and storage.device.type == "cpu"
    return is_candidate and int(raw(storage)[:8].view(torch.int64)) in _TICKETS


class Streams:
    def __init__(self, members: Members) -> None:
        self.members = members
        self.tickets = itertools.count(_TICKETS.start)
        #: Members whose states are equal share one object.
        self.by_ticket: dict[int, Sequence[Tensor]] = {}
        #: The generators that outlive a step, and the last ticket of each.
        self.lasting: dict[int, tuple[torch.Generator, int]] = {}

    def states(self, generator: torch.Generator) -> Sequence[Tensor]:
        seed = generator.initial_seed()
        if seed not in _TICKETS:
            return [generator.get_state()] * self.members.size
        if seed not in self.by_ticket:
            self.members.part("they restore a random generator's state that an earlier step saved")
        return self.by_ticket[seed]

    def keep(self, generator: torch.Generator, states: Sequence[Tensor]) -> None:
        """For a generator that the model holds, or a global one."""
        self.lasting[generator._cdata] = generator, 0  # type: ignore[attr-defined]
        self._issue(generator, states)

    def _issue(self, generator: torch.Generator, states: Sequence[Tensor]) -> None:
        self.by_ticket[ticket := next(self.tickets)] = states
        generator.manual_seed(ticket)
        if (key := generator._cdata) in self.lasting:  # type: ignore[attr-defined]
            self.lasting[key] = self.lasting[key][0], ticket

    def draw(self, generator: torch.Generator, draw: Callable[[int], Any], alike: bool) -> list[Any]:
        """Calls `draw` for each member. If the draws are `alike` but for the state, equal states share one call."""
        before = self.states(generator)
        _, ticket = self.lasting.get(generator._cdata, (generator, -1))  # type: ignore[attr-defined]
        if ticket != generator.initial_seed():
            self.members.note_unrecordable("it seeds a random generator or sets its state before a draw")
        drawn: dict[int, tuple[Any, Tensor]] = {}
        keys = [id(state) if alike else member for member, state in enumerate(before)]
        for member, key in enumerate(keys):
            if key not in drawn:
                generator.set_state(before[member])
                drawn[key] = draw(member), generator.get_state()
        self._issue(generator, [drawn[key][1] for key in keys])
        return [drawn[key][0] for key in keys]

    def forget(self) -> None:
        """Drops the states that only the last step could have gone back to."""
        if len(self.by_ticket) > len(self.lasting):
            held = {generator.initial_seed() for generator, _ in self.lasting.values()}
            self.by_ticket = {ticket: states for ticket, states in self.by_ticket.items() if ticket in held}
