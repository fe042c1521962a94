"""Lets a step replace a tensor that the next one reads, as `target.data = 0.99 * target.data + ...` does.

A recording works on fixed memory. So after such a step the new numbers are copied into the old memory, which nothing
holds any more, and the model's tensors go back there.

Where that isn't done for a tensor that the step only leaves behind, `steps` runs the step in Python before a batch of
another size and at the end of an epoch, so that whatever comes next finds that tensor.
"""

from collections.abc import Container

import torch

from ..recorder import unrecorded
from ..state import kinds
from ..state.anatomy import Anatomy


def carry_over(before: Anatomy, now: Anatomy, wanted: Container[torch.UntypedStorage] | None) -> None:
    """For the `wanted` memory, or for all. It must be an earlier step's making, so that no one outside has it."""
    tensors, memory = now.things(kinds.TENSOR).values(), now.things(kinds.MEMORY)
    if any(tensor.grad_fn for tensor in tensors):  # a history may still need the old numbers
        return
    for path, old in before.things(kinds.MEMORY).items():
        new = memory.get(path)
        is_spent = (wanted is None or old in wanted) and id(old) not in now.paths and "variable" in vars(old)
        if not (is_spent and isinstance(new, torch.UntypedStorage) and id(new) not in before.paths):
            continue
        holders = [tensor for tensor in tensors if tensor.untyped_storage() is new]
        if holders and old.resizable() and new.resizable() and _form(old) == _form(new):
            _move(holders, new, old)


def _form(storage: torch.UntypedStorage) -> object:
    return storage.device, storage.nbytes(), vars(storage).keys() - {"variable"}, vars(storage).get("span")


def _move(holders: list[torch.Tensor], new: torch.UntypedStorage, old: torch.UntypedStorage) -> None:
    dtype, span = holders[0].dtype, vars(new).get("span", new.nbytes())
    each = span // dtype.itemsize
    whole = kinds.Geometry(dtype, 0, (new.nbytes() // max(1, span), each), (each, 1))
    with unrecorded():
        target, source = whole.on(old), whole.on(new)
        for tensor in holders:
            tensor.data = kinds.Geometry.of(tensor).on(old)
    target.copy_(source)
