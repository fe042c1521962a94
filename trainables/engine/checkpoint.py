"""One run's state between two epochs, as bytes."""

import io
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..events import Evaluation

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """`epoch` counts finished epochs. With the seed it is the random state too: see `draws`."""

    epoch: int = 0
    seconds: float = 0.0
    history: tuple[Evaluation, ...] = ()
    tensors: dict[str, Tensor] = field(default_factory=dict)
    #: Summed over the last epoch's examples.
    loss_sum: float = 0.0
    #: Those of the evaluation that stands for the run so far.
    arrays: dict[str, Any] = field(default_factory=dict)
    setup_seconds: float = 0.0
    #: Those that it trained on. Other threads would round sums differently.
    threads: int | None = None
    #: With `select`, the weights of the evaluation that stands for the run so far.
    selected: dict[str, Tensor] = field(default_factory=dict)

    def dump(self) -> bytes:
        buffer = io.BytesIO()
        history = [(e.epoch, e.metrics) for e in self.history]
        arrays = {name: torch.from_numpy(array) for name, array in self.arrays.items()}
        # A view would save its whole pack.
        tensors = [{name: t.to("cpu", copy=True) for name, t in part.items()} for part in (self.tensors, self.selected)]
        times = self.seconds, self.setup_seconds
        torch.save((FORMAT, self.epoch, times, history, tensors, self.loss_sum, arrays, self.threads), buffer)
        return buffer.getvalue()

    @staticmethod
    def load(state: bytes) -> "Checkpoint":
        version, *fields = torch.load(io.BytesIO(state), weights_only=True)
        if version != FORMAT:
            raise ValueError(f"checkpoint format {version}, where {FORMAT} is expected")
        epoch, (seconds, setup_seconds), history, (tensors, selected), loss_sum, arrays, threads = fields
        evaluations = tuple(Evaluation(*entry) for entry in history)
        arrays = {name: tensor.numpy() for name, tensor in arrays.items()}
        return Checkpoint(epoch, seconds, evaluations, tensors, loss_sum, arrays, setup_seconds, threads, selected)
