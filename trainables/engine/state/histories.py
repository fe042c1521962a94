"""Finds tensors whose history a later step may differentiate through, as in truncated backpropagation through time."""

from typing import Any

from . import kinds
from .anatomy import Anatomy, readable


def unfinished(now: Anatomy, built: Anatomy) -> list[str]:
    """Their names. A checkpoint can't hold a history."""
    tensors = ((path, tensor) for path, tensor in now.things(kinds.TENSOR).items() if path not in built.nodes)
    return [readable(path) for path, tensor in tensors if tensor.grad_fn is not None and not _is_spent(tensor.grad_fn)]


def _is_spent(last: Any) -> bool:
    """Whether a backward pass has freed a part of the graph that ends in this node."""
    nodes, seen = [last], {last}
    for node in nodes:
        try:
            for name in dir(node):
                if name.startswith("_saved_") or name == "saved_tensors":
                    getattr(node, name)
        except RuntimeError:
            return True
        earlier = {other for other, _ in node.next_functions if other is not None} - seen
        seen |= earlier
        nodes += earlier
    return False
