"""One run's state between two epochs, as bytes."""

import io
import pickle
from dataclasses import astuple, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..events import Evaluation
from ..length import LengthReads
from .state.snapshots import Snapshot

FORMAT = 2


@dataclass(frozen=True)
class Checkpoint:
    """`epoch` counts finished epochs. With the seed it is the random state too: see `draws`."""

    epoch: int = 0
    seconds: float = 0.0
    history: tuple[Evaluation, ...] = ()
    state: Snapshot | None = None
    #: Of the parameters and buffers that the model was built with.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    #: The last epoch's means of the loss and the logged terms.
    means: dict[str, float] = field(default_factory=dict)
    #: Those of the evaluation that stands for the run so far.
    arrays: dict[str, Any] = field(default_factory=dict)
    setup_seconds: float = 0.0
    #: Those that it trained on. Other threads would round sums differently.
    threads: int | None = None
    #: With `select`, the weights of the evaluation that stands for the run so far.
    selected: dict[str, Tensor] = field(default_factory=dict)
    #: What the model's code has read of `epochs` so far.
    length: LengthReads = field(default_factory=LengthReads)
    #: False once its pack has given up a CPU's native mode, whose kernels round in other places.
    is_native: bool = True
    #: What format 1 has in place of `state` and `means`: tensors by name, and the loss summed over the examples.
    format_1: tuple[dict[str, Tensor], float] | None = None

    def dump(self) -> bytes:
        history = [(e.epoch, e.metrics) for e in self.history]
        arrays = {name: torch.from_numpy(array) for name, array in self.arrays.items()}
        selected = {name: tensor.cpu() for name, tensor in self.selected.items()}
        state = (self.state or Snapshot({}, {}, {})).detached()
        forms = torch.frombuffer(bytearray(pickle.dumps(state.forms)), dtype=torch.uint8)
        tensors, rest = (state.memory, selected), (forms, state.new_memory, self.shapes, self.means)
        times = self.seconds, self.setup_seconds
        fields = FORMAT, self.epoch, times, history, tensors, rest, arrays, self.threads, astuple(self.length)
        torch.save((*fields, self.is_native), buffer := io.BytesIO())
        return buffer.getvalue()

    @staticmethod
    def load(state: bytes) -> "Checkpoint":
        version, *fields = torch.load(io.BytesIO(state), weights_only=True)
        if version not in (1, FORMAT):
            raise ValueError(f"the checkpoint has format {version}, and this catsweep reads format {FORMAT}")
        epoch, (seconds, setup_seconds), history, (tensors, selected), rest, arrays, threads, *later = fields
        own: dict[str, Any] = {"format_1": (tensors, rest)}
        if version == FORMAT:
            forms, new_memory, shapes, means = rest
            snapshot = Snapshot(pickle.loads(forms.numpy().tobytes()), tensors, new_memory)
            own = {"state": snapshot, "shapes": shapes, "means": means}
        return Checkpoint(
            epoch,
            seconds,
            tuple(Evaluation(*entry) for entry in history),
            arrays={name: tensor.numpy() for name, tensor in arrays.items()},
            setup_seconds=setup_seconds,
            threads=threads,
            selected=selected,
            length=LengthReads(*later[0]) if later else LengthReads("a checkpoint that doesn't say"),
            is_native=all(later[1:]),
            **own,
        )
