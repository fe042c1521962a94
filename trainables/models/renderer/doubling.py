"""The CPU's kernel for the second half of a stage, as operations of PyTorch that autograd and a pack can take."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...native import compiled

SOURCE = Path(__file__).with_name("doubling.cpp")


def has_kernel(taps: Tensor) -> bool:
    """Whether the kernel can take this tensor. If not, the caller uses PyTorch's own operations."""
    is_plain = taps.is_cpu and taps.dtype == torch.float32 and not torch.compiler.is_compiling()
    return is_plain and compiled(SOURCE) is not None


class Doubling(torch.autograd.Function):
    """Doubles and sums the four taps, adds the bias and may apply ELU. The shapes are in `doubling.cpp`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(taps: Tensor, bias: Tensor, activate: bool) -> Tensor:
        return torch.ops.catsweep.doubling(taps, bias, activate)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
        ctx.activate = inputs[2]
        ctx.save_for_backward(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        taps_grad, bias_grad = torch.ops.catsweep.doubling_backward(*ctx.saved_tensors, grad, ctx.activate)
        return taps_grad, bias_grad, None


def _forward(taps: Tensor, bias: Tensor, activate: bool) -> Tensor:
    """Calls the kernel. Here and below, each tensor may have a pack's members as its first dimensions."""
    *members, size, _, channels, _, _, batch = taps.shape
    image = taps.new_empty((*members, 2 * size, channels, 2 * size, batch))
    _run("forward", image, activate, taps.contiguous(), bias.float().contiguous(), image)
    return image


def _backward(image: Tensor, grad: Tensor, activate: bool) -> tuple[Tensor, Tensor]:
    *members, rows, channels, _, batch = image.shape
    taps_grad = image.new_empty((*members, rows // 2, 2, channels, 2, rows // 2, batch))
    bias_grad = image.new_empty((*members, channels))
    _run("backward", image, activate, image.contiguous(), grad.contiguous(), taps_grad, bias_grad)
    return taps_grad, bias_grad


def _for_members(op: Any, info: Any, dims: Any, first: Tensor, second: Tensor, activate: bool) -> tuple[Any, Any]:
    stacked = (
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip((first, second), dims, strict=False)
    )
    return op(*stacked, activate), 0


def _run(name: str, image: Tensor, activate: bool, *tensors: Tensor) -> None:
    rows, channels, _, batch = image.shape[-4:]
    sizes = image.shape[:-4].numel(), rows // 2, channels, batch, activate
    getattr(compiled(SOURCE), name)(*map(ctypes.c_long, sizes), *(ctypes.c_void_p(t.data_ptr()) for t in tensors))


for _name, _kernel, _results in (
    ("doubling", _forward, "Tensor"),
    ("doubling_backward", _backward, "(Tensor, Tensor)"),
):
    torch.library.define(f"catsweep::{_name}", f"(Tensor first, Tensor second, bool activate) -> {_results}")
    torch.library.impl(f"catsweep::{_name}", "CPU", _kernel)
    torch.library.register_vmap(
        f"catsweep::{_name}", functools.partial(_for_members, getattr(torch.ops.catsweep, _name))
    )
