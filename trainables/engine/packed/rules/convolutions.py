"""Convolutions of images on a CPU. Some are several times as fast as matrix products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...members.members import Members
from ...members.stand_ins import span, stand_in
from ..general import vectorised
from ..wholes import one_operation
from .table import aten, rule

#: The library's transposed convolution works on more channels at a time than an image has.
FEW_CHANNELS = 4
_OPTIONS = "int[] stride, int[] padding, int[] dilation, bool transposed, int[] extra"


@rule(aten.convolution.default)
def _convolution(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    x, weight, bias, *options, groups = args
    if not _is_usual(x, weight, options, groups):
        return vectorised(members, op, args, kwargs)
    y = _convolved(members.each(x), members.each(weight), *options)
    return stand_in(y if bias is None else y.add_(members.each(bias)[:, None, :, None, None]))


@rule(aten.convolution_backward.default)
def _convolution_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    grad, x, weight, _, *options, groups, wanted = args
    if not _is_usual(x, weight, options, groups):
        return vectorised(members, op, args, kwargs)
    grads = members.each(grad)
    found = iter(_gradients(grads, members.each(x), members.each(weight), *options, *wanted[:2]))
    results = next(found) if wanted[0] else None, next(found) if wanted[1] else None
    return tuple(t if t is None else stand_in(t) for t in (*results, grads.sum(1).sum((2, 3)) if wanted[2] else None))


def _is_usual(x: Tensor, weight: Tensor, options: list[Any], groups: int) -> bool:
    """Weights that all members share serve them as one batch, which vmap's rule knows."""
    is_image = x.dim() == 4 and x.numel() > 0 and all(len(sizes) == 2 for sizes in options if type(sizes) is list)
    return x.is_cpu and x.dtype == weight.dtype == torch.float32 and is_image and groups == 1 and span(weight) > 0


@one_operation(f"convolution(Tensor x, Tensor weight, {_OPTIONS}) -> Tensor")
def _convolved(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    """Here and below, each tensor has the members as its first dimension."""
    stride, padding, dilation, transposed, extra = options
    if transposed and weight.shape[2] <= FEW_CHANNELS and max(extra) < min(stride):
        parts = zip(x.shape[3:], weight.shape[3:], stride, padding, dilation, extra, strict=True)
        size = tuple((n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in parts)
        patches = weight.flatten(2).mT[:, None] @ x.flatten(3)
        images = F.fold(patches.flatten(0, 1), size, weight.shape[3:], dilation, padding, stride)
        return images.unflatten(0, (len(x), -1)).clone()  # `fold` keeps more memory than it fills
    if not transposed and _is_pointwise(weight, padding):
        pixels = _pixels(x, stride)
        return _images(pixels.flatten(1, 3) @ weight.flatten(2).mT, pixels).contiguous()
    return _apart(aten.convolution(_as_groups(x), weight.flatten(0, 1), None, *options, len(x)), len(x))


@one_operation(
    f"convolution_backward(Tensor grad, Tensor x, Tensor weight, {_OPTIONS}, bool of_x, bool of_weight) -> Tensor[]"
)
def _gradients(grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
    """Those that are wanted."""
    *options, of_x, of_weight = rest
    (stride, padding, _, transposed, _), found = options, []
    if transposed or not _is_pointwise(weight, padding):
        grouped = _as_groups(grad), _as_groups(x), weight.flatten(0, 1)
        x_grad, weight_grad, _ = aten.convolution_backward(*grouped, None, *options, len(x), [of_x, of_weight, False])
        found += [_apart(x_grad, len(x))] if of_x else []
        return found + ([weight_grad.reshape(weight.shape).contiguous()] if of_weight else [])
    grads, pixels = _pixels(grad, (1, 1)).flatten(1, 3), _pixels(x, stride)
    if of_x:
        found.append(x.new_zeros(x.shape))
        found[0][..., :: stride[0], :: stride[1]].copy_(_images(grads @ weight.flatten(2), pixels))
    return found + ([(grads.mT @ pixels.flatten(1, 3))[..., None, None]] if of_weight else [])


def _as_groups(images: Tensor) -> Tensor:
    """(examples, members × channels, rows, columns)."""
    return images.transpose(0, 1).flatten(1, 2)


def _apart(images: Tensor, members: int) -> Tensor:
    return images.unflatten(1, (members, -1)).transpose(0, 1).contiguous()


def _is_pointwise(weight: Tensor, padding: list[int]) -> bool:
    return weight.shape[3:] == (1, 1) and not any(padding)


def _pixels(images: Tensor, stride: Sequence[int]) -> Tensor:
    """(members, examples, rows, columns, channels)."""
    return images[..., :: stride[0], :: stride[1]].movedim(2, 4)


def _images(rows: Tensor, like: Tensor) -> Tensor:
    """From one row for each of the pixels `like` these."""
    return rows.unflatten(1, like.shape[1:4]).movedim(4, 2)
