"""The bytes of a lone run's storages and generators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..torch_insides import raw


class PlainMemory:
    size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def rows(self, thing: Any) -> Sequence[Tensor] | Tensor:
        return [thing.get_state() if isinstance(thing, torch.Generator) else raw(thing)]

    def fill(self, thing: Any, rows: Sequence[Tensor]) -> None:
        if isinstance(thing, torch.Generator):
            thing.set_state(rows[0].to("cpu", copy=True))
        else:
            if thing.nbytes() != len(rows[0]):
                thing.resize_(len(rows[0]))
            raw(thing).copy_(rows[0])

    def number(self, values: Sequence[Any]) -> Any:
        return values[0]

    def each(self, tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(0)
