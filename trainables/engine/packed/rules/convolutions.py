"""The convolutions that a CPU does several times as fast as matrix products."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...members.members import Members
from ...members.stand_ins import stand_in
from ..general import vectorised
from .table import aten, rule

#: The library's transposed convolution works on more channels at a time than an image has.
FEW_CHANNELS = 4


@rule(aten.convolution.default)
def _convolution(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    x, weight, bias, stride, padding, dilation, transposed, extra, groups = args
    is_usual = _is_usual(x, stride, groups) and len(padding) == len(dilation) == 2
    if is_usual and transposed and weight.shape[1] <= FEW_CHANNELS and len(extra) == 2 and max(extra) < min(stride):
        parts = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, extra, strict=True)
        size = tuple((n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in parts)
        patches = members.each(weight).flatten(2).mT[:, None] @ members.each(x).flatten(3)
        y = F.fold(patches.flatten(0, 1), size, weight.shape[2:], dilation, padding, stride)
        y = y.unflatten(0, (members.size, -1))
    elif is_usual and not transposed and _is_pointwise(weight, padding):
        pixels = _pixels(members.each(x), stride)
        y = _images(pixels.flatten(1, 3) @ members.each(weight).flatten(2).mT, pixels).contiguous()
    else:
        return vectorised(members, op, args, kwargs)
    return stand_in(y if bias is None else y.add_(members.each(bias)[:, None, :, None, None]))


@rule(aten.convolution_backward.default)
def _convolution_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    grad, x, weight, _, stride, padding, _, transposed, _, groups, wanted = args
    if transposed or not (_is_usual(x, stride, groups) and _is_pointwise(weight, padding)):
        return vectorised(members, op, args, kwargs)
    grads, pixels = _pixels(members.each(grad), (1, 1)).flatten(1, 3), _pixels(members.each(x), stride)
    x_grad = None
    if wanted[0]:
        x_grad = grads.new_zeros(members.size, *x.shape)
        x_grad[..., :: stride[0], :: stride[1]].copy_(_images(grads @ members.each(weight).flatten(2), pixels))
    weight_grad = (grads.mT @ pixels.flatten(1, 3))[..., None, None] if wanted[1] else None
    return tuple(t if t is None else stand_in(t) for t in (x_grad, weight_grad, grads.sum(1) if wanted[2] else None))


def _is_usual(x: Tensor, stride: list[int], groups: int) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and x.dim() == 4 and x.numel() > 0 and len(stride) == 2 and groups == 1


def _is_pointwise(weight: Tensor, padding: list[int]) -> bool:
    return weight.shape[2:] == (1, 1) and not any(padding)


def _pixels(images: Tensor, stride: Any) -> Tensor:
    """(members, examples, rows, columns, channels)."""
    return images[..., :: stride[0], :: stride[1]].movedim(2, 4)


def _images(rows: Tensor, like: Tensor) -> Tensor:
    """From one row for each of the pixels `like` these."""
    return rows.unflatten(1, like.shape[1:4]).movedim(4, 2)
