"""One run's state between two epochs, as bytes."""

import io
from dataclasses import dataclass

import torch
from torch import Tensor

from ..events import Evaluation

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """`epoch` counts finished epochs. With the seed it is the random state too: see `draws`."""

    epoch: int
    seconds: float
    history: tuple[Evaluation, ...]
    tensors: dict[str, Tensor]

    def dump(self) -> bytes:
        buffer = io.BytesIO()
        history = [(e.epoch, e.metrics) for e in self.history]
        torch.save((FORMAT, self.epoch, self.seconds, history, self.tensors), buffer)
        return buffer.getvalue()

    @staticmethod
    def load(state: bytes) -> "Checkpoint":
        version, epoch, seconds, history, tensors = torch.load(io.BytesIO(state), weights_only=True)
        if version != FORMAT:
            raise ValueError(f"checkpoint format {version}, where {FORMAT} is expected")
        return Checkpoint(epoch, seconds, tuple(Evaluation(*entry) for entry in history), tensors)
