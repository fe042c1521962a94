"""The CPU's kernel for the second half of a stage, as a function that autograd and vmap can take."""

import ctypes
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .native import compiled

SOURCE = Path(__file__).with_name("doubling.cpp")


def has_kernel(taps: Tensor) -> bool:
    is_plain = taps.is_cpu and taps.dtype == torch.float32 and not torch.compiler.is_compiling()
    return is_plain and compiled(SOURCE) is not None


class Doubling(torch.autograd.Function):
    """The shapes are in `doubling.cpp`. Taps and bias may have members before them."""

    @staticmethod
    def forward(taps: Tensor, bias: Tensor, activate: bool) -> Tensor:
        *members, size, _, channels, _, _, batch = taps.shape
        image = taps.new_empty((*members, 2 * size, channels, 2 * size, batch))
        _run("forward", image, activate, taps.contiguous(), bias.float().contiguous(), image)
        return image

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
        taps, bias, ctx.activate = inputs
        ctx.shapes = taps.shape, bias.shape
        ctx.save_for_backward(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (image,) = ctx.saved_tensors
        taps_grad, bias_grad = (image.new_empty(shape) for shape in ctx.shapes)
        _run("backward", image, ctx.activate, image, grad.contiguous(), taps_grad, bias_grad)
        return taps_grad, bias_grad, None

    @staticmethod
    def vmap(info: Any, in_dims: Any, taps: Tensor, bias: Tensor, activate: bool) -> tuple[Tensor, int]:
        stacked = (
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip((taps, bias), in_dims, strict=False)
        )
        return Doubling.apply(*stacked, activate), 0


def _run(name: str, image: Tensor, activate: bool, *tensors: Tensor) -> None:
    rows, channels, _, batch = image.shape[-4:]
    sizes = image.shape[:-4].numel(), rows // 2, channels, batch, activate
    getattr(compiled(SOURCE), name)(*map(ctypes.c_long, sizes), *(ctypes.c_void_p(t.data_ptr()) for t in tensors))
