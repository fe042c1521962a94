"""A pack's tensors. The model sees ordinary tensors of one run, whose storage holds every member's numbers.

A storage with a `span` has that many bytes for each member, one member after another. A tensor on it is a stand-in:
it describes the first member's numbers, and the others' lie in the same places of their own spans. So a view of a
stand-in is a stand-in, with no help from us. A storage without a span is the same for all members.

The mark is on the storage, and not on a tensor subclass, so that `.data =`, cached lists of parameters and `isinstance`
need no rules either. It also lets a shared tensor, such as `torch.zeros(3)`, be widened in place at the first write.
The price is that code which reads memory directly sees only the first member. `packed/functions` handles or refuses
the known ways to do that, and the comparison with the plain loop catches the rest.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from ..recorder import Recorder


def span(tensor: Tensor) -> int:
    """It raises for a tensor that has no storage, such as a sparse one."""
    return tensor.untyped_storage().__dict__.get("span", 0)


def is_stand_in(value: object) -> bool:
    return isinstance(value, Tensor) and torch._C._has_storage(value) and span(value) > 0


def stacked(tensor: Tensor, size: int, rank: int = 0) -> Tensor:
    """(members, ...): a view of all members' numbers. Dimensions of 1 after the first bring one member's to `rank`."""
    step, missing = span(tensor) // tensor.element_size(), rank - tensor.dim()
    if missing > 0:
        return tensor.as_strided((size, *[1] * missing, *tensor.shape), (step, *[step] * missing, *tensor.stride()))
    return tensor.as_strided((size, *tensor.shape), (step, *tensor.stride()))


def stand_in(stack: Tensor) -> Tensor:
    """Turns a tensor of (members, ...), which nothing else may use, into its stand-in."""
    storage, size = stack.untyped_storage(), stack.shape[0]
    own = stack.nbytes // size
    is_outermost = size == 1 or stack.stride(0) * stack.element_size() == own
    if not is_outermost or storage.nbytes() != stack.nbytes or "span" in storage.__dict__:
        stack = stack.clone(memory_format=torch.contiguous_format)
        storage = stack.untyped_storage()
    if own:
        vars(storage)["span"] = own
    return stack.as_strided_(stack.shape[1:], stack.stride()[1:])


def narrow(storage: torch.UntypedStorage) -> None:
    """Leaves a storage with the first member's numbers alone."""
    if own := storage.__dict__.pop("span", 0):
        storage.resize_(own)


@contextmanager
def beneath() -> Iterator[None]:
    """Inside, operations take tensors for what they are, and only a recording sees them."""
    modes = [mode for mode in _get_current_dispatch_mode_stack() if not isinstance(mode, Recorder)]
    popped = [_pop_mode() for _ in modes]
    try:
        with torch._C.DisableTorchFunction(), torch.no_grad():
            yield
    finally:
        for mode in reversed(popped):
            _push_mode(mode)
