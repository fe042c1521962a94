"""Batch norm and RMS norm.

vmap's rule for batch norm moves the members in among the channels and back, which costs more than the norm. It has
no rule for RMS norm's gradient.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...members.members import Members
from ...members.stand_ins import stand_in
from .table import aten, rule


@rule(aten.native_batch_norm.default)
def _batch_norm(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    x, weight, bias, running_mean, running_variance, training, momentum, eps = args
    stack = _by_channel(members, x)
    count = stack.shape[1] * stack.shape[3]
    mean = _sums(stack) / count if training else members.each(running_mean).clone()
    centred = stack - _spread(mean, stack)
    variance = _sums(centred.square()) / count if training else members.each(running_variance)
    scale = (variance + eps).rsqrt()
    centred.mul_(_spread(scale if weight is None else scale * members.each(weight), stack))
    if bias is not None:
        centred.add_(_spread(members.each(bias), stack))
    if training and running_mean is not None:
        for running, value in ((running_mean, mean), (running_variance, variance * (count / max(1, count - 1)))):
            members.widen(running)
            members.each(running).mul_(1 - momentum).add_(value, alpha=momentum)
    return stand_in(centred.view(members.size, *x.shape).to(x.dtype)), stand_in(mean), stand_in(scale)


@rule(aten.native_batch_norm_backward.default)
def _batch_norm_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    grad, x, weight, running_mean, running_variance, mean, scale, training, eps, wanted = args
    grads, stack = _by_channel(members, grad), _by_channel(members, x)
    count = stack.shape[1] * stack.shape[3]
    scale = members.each(scale) if training else (members.each(running_variance) + eps).rsqrt()
    centred = stack - _spread(members.each(mean if training else running_mean), stack)
    bias_grad, weight_grad = _sums(grads), _sums(grads * centred) * scale
    factor = scale if weight is None else scale * members.each(weight)
    if training:
        x_grad = centred.mul_(_spread(factor * scale * weight_grad / -count, stack))
        x_grad.addcmul_(grads, _spread(factor, stack)).sub_(_spread(factor * bias_grad / count, stack))
    else:
        x_grad = grads * _spread(factor, stack)
    results = x_grad.view(members.size, *x.shape).to(x.dtype), weight_grad, bias_grad
    return tuple(stand_in(result) if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True))


@rule(aten._fused_rms_norm_backward.default)
def _rms_norm_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """Only a GPU has this. Its forward pass is made of other operations."""
    grad, x, shape, scale, weight, wanted = args
    rows = members.size, -1, math.prod(shape)
    scale = members.each(scale).reshape(members.size, -1, 1)
    grads, normed = members.each(grad).reshape(rows).to(scale.dtype), members.each(x).reshape(rows) * scale
    weighted = grads if weight is None else grads * members.each(weight).reshape(rows)
    x_grad = (weighted - normed * (weighted * normed).mean(2, keepdim=True)) * scale
    results = (x_grad, x), ((grads * normed).sum(1), weight)
    return tuple(
        stand_in(result.reshape(members.size, *like.shape).to(like.dtype)) if is_wanted and like is not None else None
        for (result, like), is_wanted in zip(results, wanted, strict=True)
    )


def _by_channel(members: Members, x: Tensor) -> Tensor:
    """(members, examples, channels, places), in at least float32."""
    stack = members.each(x).to(torch.promote_types(x.dtype, torch.float32))
    return stack.contiguous().view(members.size, *x.shape[:2], -1)


def _sums(stack: Tensor) -> Tensor:
    """(members, channels). Two sums over long rows are faster than one over short ones."""
    return stack.sum(1).sum(2)


def _spread(values: Tensor, like: Tensor) -> Tensor:
    """Of (members, channels), for one whole example, so that broadcasting it takes long rows."""
    return values[:, None, :, None].expand(-1, 1, -1, like.shape[3]).contiguous()
