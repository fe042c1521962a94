"""Losses. Examples don't meet before the reduction, so all members' are computed unreduced, as one batch."""

from typing import Any

import torch
from torch import Tensor

from ...members.members import Members
from ...members.stand_ins import is_stand_in, stand_in
from .. import pointwise
from ..general import one_by_one
from .table import aten, rule

_NONE, _MEAN = 0, 1


@rule(aten.smooth_l1_loss, aten.huber_loss, aten.soft_margin_loss, aten.binary_cross_entropy_with_logits)
def _elementwise(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    unreduced, reduction = _unreduced(members, op, args)
    losses = op._op(*unreduced, **kwargs)
    if reduction == _NONE:
        return stand_in(losses)
    return stand_in((torch.mean if reduction == _MEAN else torch.sum)(losses.reshape(members.size, -1), 1))


@rule(aten.mse_loss_backward, aten.smooth_l1_loss_backward, aten.huber_loss_backward, aten.soft_margin_loss_backward)
def _elementwise_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    unreduced, reduction = _unreduced(members, op, args)
    grads = op._op(*unreduced, **kwargs)
    return stand_in(grads.div_(grads[0].numel()) if reduction == _MEAN else grads)


def _unreduced(members: Members, op: Any, args: Any) -> tuple[list[Any], int]:
    """The arguments for all members without a reduction, and the reduction that was asked for."""
    named = {argument.name: argument.default_value for argument in op._schema.arguments}
    named.update(zip(named, pointwise.aligned(members, args), strict=False))
    tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
    expanded = dict(zip(tensors, torch.broadcast_tensors(*tensors.values()), strict=True))
    return list((named | expanded | {"reduction": _NONE}).values()), named["reduction"]


@rule(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def _likelihood(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    scores, target, weight, reduction, ignored = args
    if not _can_be_joined(scores, target, weight):
        return one_by_one(members, op, args, kwargs)
    targets = members.each(target)
    losses = op._op(_joined(members, scores), targets.flatten(0, 1), weight, _NONE, ignored)[0]
    if reduction == _NONE:
        return stand_in(losses.view(targets.shape)), stand_in(losses.new_zeros(members.size))
    counted = targets != ignored
    weights = counted if weight is None else weight[targets * counted] * counted
    total, total_weight = losses.view(members.size, -1).sum(1), weights.flatten(1).sum(1, dtype=losses.dtype)
    return stand_in(total / total_weight if reduction == _MEAN else total), stand_in(total_weight)


@rule(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _likelihood_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    grad, scores, target, weight, reduction, ignored, total_weight = args
    if not _can_be_joined(scores, target, weight):
        return one_by_one(members, op, args, kwargs)
    grads = members.each(grad) / members.each(total_weight) if reduction == _MEAN else members.each(grad)
    if reduction != _NONE:
        grads = grads.view(-1, *[1] * target.dim()).expand(-1, *target.shape)
    joined = grads.flatten(0, 1), _joined(members, scores), _joined(members, target)
    return stand_in(op._op(*joined, weight, _NONE, ignored, total_weight).unflatten(0, (members.size, -1)))


def _can_be_joined(scores: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    return scores.dim() > 1 and scores.numel() > 0 and target.dtype == torch.int64 and not is_stand_in(weight)


def _joined(members: Members, tensor: Tensor) -> Tensor:
    return members.each(tensor).flatten(0, 1)
