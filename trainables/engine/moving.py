"""Moves a model that was built on the CPU to its device."""

import numpy as np
import torch

from ..packable import Packable
from .state import kinds
from .state.surroundings import Surroundings
from .torch_insides import is_state, raw


def moved(module: Packable, surroundings: Surroundings, device: torch.device) -> Packable:
    """Moves the module with every tensor that its constructor made, also those in plain attributes.

    Tensors that share memory go on sharing it, so one that shares a NumPy array's stays on the CPU. So does a
    copy of a generator's state.
    """
    if device.type == "cpu":
        return module
    anatomy = surroundings.anatomy(model=module)
    arrays = [node.thing for node in anatomy.nodes.values() if isinstance(node.thing, np.ndarray)]
    copies = {
        storage: storage.to(device=device)
        for storage in anatomy.things(kinds.MEMORY).values()
        if isinstance(storage, torch.UntypedStorage)
        and storage.device.type == "cpu"
        and id(storage) not in surroundings.copies
        and not is_state(raw(storage))
        and (storage.resizable() or not any(np.may_share_memory(array, raw(storage).numpy()) for array in arrays))
    }
    for tensor in anatomy.things(kinds.TENSOR).values():
        if tensor.is_leaf and tensor.untyped_storage() in copies:
            tensor.data = kinds.Geometry.of(tensor).on(copies[tensor.untyped_storage()])
    return module.to(device)
