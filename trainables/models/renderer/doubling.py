"""The CPU's kernel for all the stages of a decoder, as operations of PyTorch that autograd and a pack can take.

It runs on one thread, and needs a C++ compiler. Without one, the decoder uses PyTorch's own operations.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from ...native import compiled

SOURCE = Path(__file__).with_name("doubling.cpp")
#: The kernel takes a batch in tiles of this many scenes, or of a half or a quarter on a processor with short vectors.
TILE = 16
#: The channels that the kernel's stages read must be a multiple of this.
BLOCK = 4
#: The activations must start at a multiple of this many bytes, as PyTorch's new tensors do.
ALIGNMENT = 64


def has_kernel(x: Tensor) -> bool:
    """Whether the kernel can take this tensor. If not, the caller uses PyTorch's own operations."""
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()
    return is_plain and compiled(SOURCE) is not None


def apply_stages(x: Tensor, stages: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Applies the `Stage`s with these weights and biases to x, which is (size, channels, size, batch).

    The size must be a multiple of 4, and every stage but the last must keep the number of channels.
    """
    extra = -x.shape[1] % BLOCK  # channels of zeros, which stay zero through every stage
    parameters = []
    for index, (weight, bias) in enumerate(stages, 1):
        extra_outputs = 0 if index == len(stages) else extra
        parameters.append(pad(weight.permute(2, 3, 0, 1), (0, extra, 0, extra_outputs)).flatten())
        parameters.append(pad(bias, (0, extra_outputs)))
    image_size, outputs = len(x) * 2 ** len(stages), len(stages[-1][1])
    return _Stages.apply(pad(x, (0, 0, 0, 0, 0, extra)), torch.cat(parameters), image_size, outputs)[0]


class _Stages(torch.autograd.Function):
    """Returns the image, and the activations that the backward pass needs. The layouts are in `doubling.cpp`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, parameters: Tensor, image_size: int, outputs: int) -> tuple[Tensor, Tensor]:
        return torch.ops.catsweep.doubling(x, parameters, image_size, outputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, int, int], output: tuple[Tensor, Tensor]) -> None:
        x, parameters, activations = inputs[0], inputs[1], output[1]
        ctx.size, ctx.channels = x.shape[:2]
        ctx.mark_non_differentiable(activations)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(activations, parameters)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor, Tensor, None, None]:
        x_grad, parameters_grad = torch.ops.catsweep.doubling_backward(*ctx.saved_tensors, grad, ctx.size, ctx.channels)
        return x_grad, parameters_grad, None, None


def _forward(x: Tensor, parameters: Tensor, image_size: int, outputs: int) -> tuple[Tensor, Tensor]:
    """Calls the kernel. Here and below, each tensor may have a pack's members as its first dimensions."""
    *members, size, channels, _, batch = x.shape
    image = x.new_empty((*members, image_size, outputs, image_size, batch))
    pixels = (image_size**2 - size**2) // 3  # of all the stages' inputs, each with four times as many as the last
    activations = x.new_empty((*members, (batch + -batch % TILE) * pixels * channels))
    _run("forward", x, image, x.contiguous(), parameters.float().contiguous(), image, activations)
    return image, activations


def _backward(activations: Tensor, parameters: Tensor, grad: Tensor, size: int, channels: int) -> tuple[Tensor, Tensor]:
    *members, _, _, _, batch = grad.shape
    x_grad, parameters_grad = grad.new_empty((*members, size, channels, size, batch)), grad.new_empty(parameters.shape)
    if activations.data_ptr() % ALIGNMENT:  # a pack may have moved them into memory of its own
        activations = activations.clone()
    inputs = activations.contiguous(), parameters.float().contiguous(), grad.contiguous()
    _run("backward", x_grad, grad, *inputs, x_grad, parameters_grad)
    return x_grad, parameters_grad


def _run(name: str, x: Tensor, image: Tensor, *tensors: Tensor) -> None:
    """Calls a function of the kernel for each member. `x` and `image` give the sizes, and `tensors` are contiguous."""
    function, members = getattr(compiled(SOURCE), name), x.shape[:-4].numel()
    sizes = [ctypes.c_long(size) for size in (*x.shape[-4:-2], *image.shape[-4:-2], x.shape[-1])]
    for member in range(members):
        function(*sizes, *(ctypes.c_void_p(t.data_ptr() + member * (t.nbytes // members)) for t in tensors))


def _for_members(op: Any, info: Any, dims: Sequence[int | None], *arguments: Tensor | int) -> tuple[Any, Any]:
    def stacked(argument: Tensor | int, dim: int | None) -> Tensor | int:
        if not isinstance(argument, Tensor):
            return argument
        return argument.expand(info.batch_size, *argument.shape) if dim is None else argument.movedim(dim, 0)

    return op(*map(stacked, arguments, dims)), 0


for _name, _kernel, _arguments in (
    ("doubling", _forward, "Tensor x, Tensor parameters, int image_size, int outputs"),
    ("doubling_backward", _backward, "Tensor activations, Tensor parameters, Tensor grad, int size, int channels"),
):
    torch.library.define(f"catsweep::{_name}", f"({_arguments}) -> (Tensor, Tensor)")
    torch.library.impl(f"catsweep::{_name}", "CPU", _kernel)
    torch.library.register_vmap(
        f"catsweep::{_name}", functools.partial(_for_members, getattr(torch.ops.catsweep, _name))
    )
