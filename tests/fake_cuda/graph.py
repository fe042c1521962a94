"""Stands in for a CUDA graph, and is as unforgiving."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph(TorchDispatchMode):
    """A tape of the GPU's operations, which are replayed on the memory that they were captured on.

    What the host computed is frozen. The tape keeps alive only the memory that was allocated during the capture, and
    a capture changes no other.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.own_memory, self.overwritten = [], set(), {}

    @classmethod
    def ignore_compile_internals(cls):
        """Or compiled code would refuse to run under it."""
        return True

    def pool(self):
        return 0, 1

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.sync_debug_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.cuda.set_sync_debug_mode(self.sync_debug_mode)
        while self.overwritten:
            memory, before = self.overwritten.popitem()
            memory.copy_(before)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        given = {tensor.untyped_storage() for tensor in _on_gpu((args, kwargs))}
        if op._schema.is_mutable or "batch_norm" in op.name():  # whose schema doesn't say that it writes
            self.overwritten |= {memory: memory.clone() for memory in given - self.own_memory - self.overwritten.keys()}
        inputs = tree_map_only(torch.Tensor, lambda t: _Address(t) if t.is_cuda else t.clone(), (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        made = {i: tensor for i, tensor in enumerate(_on_gpu(result)) if tensor.untyped_storage() not in given}
        self.own_memory |= {tensor.untyped_storage() for tensor in made.values()}
        if made or (given and op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self.calls.append((op, inputs, {i: _Address(tensor) for i, tensor in made.items()}))
        return result

    @torch.no_grad()
    def replay(self):
        for op, inputs, outputs in self.calls:
            args, kwargs = tree_map_only(_Address, _Address.tensor, inputs)
            results = _on_gpu(op(*args, **kwargs))
            for i, address in outputs.items():
                address.tensor().copy_(results[i])


class _Address:
    def __init__(self, tensor):
        self.memory, self.start = weakref.ref(tensor.untyped_storage()), tensor.untyped_storage().data_ptr()
        self.dtype, self.view = tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride())

    def tensor(self):
        memory = self.memory()
        if memory is None or memory.data_ptr() != self.start:
            raise RuntimeError("the graph uses memory that has been freed")
        return torch.empty(0, dtype=self.dtype, device="cuda").set_(memory, *self.view)


def _on_gpu(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor) and value.is_cuda]
