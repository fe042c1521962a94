"""What one member's step costs, and what follows from that for a pack.

The cost is counted and never timed, so that a pack makes the same choices, and so the same roundings, at every launch.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

#: On a CPU, a larger pack has long since paid off its dispatch, and only falls out of the cache.
CPU_PACK_BYTES = 128 * 2**20
#: A call into oneDNN costs about as much as this many operations.
ONEDNN_FLOPS = 4e6
#: Each thread needs this much of a step's memory to work on, or the threads mostly wait for each other.
THREAD_BYTES = 32 * 2**20

_PRODUCTS = frozenset({"matmul", "__matmul__", "mm", "bmm", "linear"})


def room_on(device: torch.device, gpu_share: float) -> int:
    """The bytes for a pack's step. Half of its share of a GPU is kept for data, temporaries and evaluation."""
    if device.type != "cuda":
        return CPU_PACK_BYTES
    return int(torch.cuda.get_device_properties(device).total_memory * min(gpu_share, 1) / 2)


@dataclass(frozen=True)
class Cost:
    #: The weights, their gradients and moments, and every tensor that the forward pass makes.
    bytes: int
    #: The floating-point operations in an average matrix product.
    product_flops: float

    def members(self, room: int) -> int:
        """The most that fit into so many bytes."""
        return max(1, room // self.bytes)

    def threads(self, members: int, cores: int) -> int:
        return max(1, min(cores, members * self.bytes // THREAD_BYTES))

    def suits_onednn(self, members: int) -> bool:
        return members * self.product_flops >= ONEDNN_FLOPS


class Tally(TorchFunctionMode):
    """Counts the code inside."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = 0
        self.flops: list[int] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_new = isinstance(result, Tensor) and result._base is None and not any(result is arg for arg in args)
        if is_new:
            self.bytes += result.numel() * result.element_size()
        if args and getattr(func, "__name__", "") in _PRODUCTS:
            self.flops.append(2 * result.numel() * args[0].shape[-1])
        return result

    def cost(self, model: nn.Module) -> Cost:
        weights = 4 * sum(p.numel() * p.element_size() for p in model.parameters())
        return Cost(max(1, weights + self.bytes), sum(self.flops) / max(1, len(self.flops)))
