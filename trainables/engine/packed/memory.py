"""The bytes of a pack's storages and generators, member by member."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..members.members import Members
from ..members.numbers import PerMember
from ..torch_insides import is_state, raw
from .streams import Streams, holds_ticket, may_be_gpu_state

_KEPT_STATE = "the model keeps a random generator's state, as from get_state() or get_rng_state()"


class PackMemory:
    def __init__(self, members: Members, streams: Streams) -> None:
        self.members, self.streams, self.size, self.device = members, streams, members.size, members.device

    def rows(self, thing: Any) -> Sequence[Tensor] | Tensor:
        if isinstance(thing, torch.Generator):
            return self.streams.states(thing)
        if holds_ticket(thing):
            self.members.part(_KEPT_STATE)
        return raw(thing).view(self.size, -1) if "span" in vars(thing) else [raw(thing)] * self.size

    def fill(self, thing: Any, rows: Sequence[Tensor]) -> None:
        if isinstance(thing, torch.Generator):
            self.streams.keep(thing, [row.to("cpu", copy=True) for row in rows])
        elif len(rows[0]) != len(self.rows(thing)[0]):
            self.members.part("they resize a tensor in place")
        elif "span" not in vars(thing) and all(torch.equal(row.to(rows[0].device), rows[0]) for row in rows[1:]):
            if not torch.equal(raw(thing), rows[0].to(thing.device)):  # it may be a file that can only be read
                raw(thing).copy_(rows[0])
        elif is_state(rows[0]) or may_be_gpu_state(thing, self.device):
            self.members.part(_KEPT_STATE)  # a generator that is set to it would read the first member's
        else:
            stack = torch.stack([row.to(thing.device) for row in rows])
            self.members.widen(raw(thing))
            raw(thing).copy_(stack.flatten())

    def number(self, values: Sequence[Any]) -> Any:
        return values[0] if len(set(map(repr, values))) == 1 else PerMember(tuple(values), self.members, settled=True)

    def each(self, tensor: Tensor) -> Tensor:
        return self.members.each(tensor)
