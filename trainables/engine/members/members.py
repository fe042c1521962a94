"""What the parts of a running pack share: who is in it, and whether they still agree."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..recorder import unrecorded
from ..torch_insides import raw
from .parting import Parted, place
from .stand_ins import span, stacked

_CLONE_IT = "If the original doesn't have to change, write to a .clone() of it."


class Members:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device
        #: Those that haven't ended. The others stay in the pack, and whatever they compute is ignored.
        self.live = list(range(size))
        #: (members,): for whom an operation would have raised.
        self.faulty = torch.zeros(size, dtype=torch.bool, device=device)
        #: Kept, since PyTorch swallows what is raised while it parses arguments.
        self.parted: Parted | None = None
        #: Set where a step does something that a recording would miss.
        self.unrecordable: str | None = None

    def part(self, reason: str, ways: Sequence[Hashable] | None = None, advice: str = "") -> NoReturn:
        self.parted = self.parted or Parted(reason + place(), ways, advice)
        raise self.parted

    def agree(self, values: Sequence[Any]) -> bool:
        first = values[self.live[0]]
        return all(values[m] == first or repr(values[m]) == repr(first) for m in self.live)  # NaN equals NaN

    def agreed(self, values: Sequence[Any], settled: bool = False) -> Any:
        """The one value that all have. `settled` values follow from the configs and seeds, and not from training."""
        if not self.agree(values):
            self.part(
                "Python code reads a value that differs among them",
                [repr(v) for v in values] if settled else None,
                "To pack them, replace the `if`, `float()` or `math` call with tensor operations, such as torch.where.",
            )
        return values[self.live[0]]

    def note_unrecordable(self, what: str, advice: str = "") -> None:
        self.unrecordable = self.unrecordable or what + place() + (f" ({advice})" if advice else "")

    def note_value_read(self) -> None:
        self.note_unrecordable("it reads a tensor's value", "log the tensor itself, and branch with torch.where")

    def require(self, holds: Tensor) -> None:
        """Of (members, ...). Where a run alone would raise, its neighbours go on, and the pack deals with it later."""
        self.faulty[: self.size].logical_or_(~holds.reshape(self.size, -1).all(1).to(self.device))

    def each(self, tensor: Tensor) -> Tensor:
        """(members, ...), also of a tensor that is the same for all."""
        return stacked(tensor, self.size) if span(tensor) else tensor.expand(self.size, *tensor.shape)

    def widen(self, tensor: Tensor) -> None:
        """Gives each member its own copy of a tensor's storage, before they write to it."""
        storage = tensor.untyped_storage()
        if "read_only" in storage.__dict__:
            self.part("they write in place to a slice whose index differs among them", advice=_CLONE_IT)
        if "span" in storage.__dict__ or not (own := storage.nbytes()):
            return
        if not storage.resizable():
            self.part(
                "they write in place to a tensor that shares a NumPy array's or a file's memory", advice=_CLONE_IT
            )
        copies = tensor.as_strided((self.size, own // tensor.element_size()), (0, 1), 0).clone().contiguous()
        with unrecorded():
            storage.resize_(own * self.size)
            raw(storage).copy_(raw(copies.untyped_storage()))
        storage.__dict__.update(vars(copies.untyped_storage()), span=own)  # a recording goes on with the copies
