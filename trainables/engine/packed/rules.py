"""The operations that the general ways would run slowly or wrongly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import pointwise
from .general import one_by_one, vectorised
from .members import Members
from .stand_ins import span, stacked, stand_in

aten = torch.ops.aten

Rule = Callable[[Members, Any, Any, Any], Any]
RULES: dict[Any, Rule] = {}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


@rule(aten._local_scalar_dense)
def _read(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    members.note_unrecordable("it reads a tensor's value")
    return members.agreed(members.each(args[0]).flatten().tolist(), "settled" in vars(args[0].untyped_storage()))


@rule(aten.resize_, aten.resize_as_)
def _resize(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    members.part("they resize a tensor in place")


@rule(aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full)
def _new(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    return stand_in(op._op(args[0], [members.size, *args[1]], *args[2:], **kwargs))


@rule(aten.new_empty_strided)
def _new_strided(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    like, shape, strides = args
    extent = 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return stand_in(like.new_empty((members.size, extent), **kwargs)).as_strided_(shape, strides)


@rule(aten.fill_.Tensor)
def _fill(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    return pointwise.in_place(members, aten.copy_.default, args, kwargs)


@rule(aten.masked_fill.Tensor, aten.masked_fill_.Tensor)
def _masked_fill(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    tensor, mask, value = args
    if op is aten.masked_fill_.Tensor:
        members.widen(tensor)
    tensor, mask, value = pointwise.aligned(members, args)
    filled = torch.where(mask, value.to(tensor.dtype), tensor)
    if op is aten.masked_fill.Tensor:
        return stand_in(filled.contiguous())
    tensor.copy_(filled)
    return args[0]


@rule(aten.index_put_, aten.index_put, aten._index_put_impl_)
def _index_put(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """`x[mask] = 0` has one shape for all members, however many places each mask picks."""
    tensor, indices, value, *accumulate = args
    if all(index is None or index.dtype not in (torch.bool, torch.uint8) for index in indices):
        return vectorised(members, op, args, kwargs)
    *skipped, mask = indices
    if any(index is not None for index in skipped) or value.dim() or any(accumulate[:1]):
        return one_by_one(members, op, args, kwargs)
    mask = mask[(..., *[None] * (tensor.dim() - len(skipped) - mask.dim()))]
    fill = aten.masked_fill.Tensor if op.overloadpacket is aten.index_put else aten.masked_fill_.Tensor
    return _masked_fill(members, fill, (tensor, mask, value), {})


def _product(members: Members, left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices, for each member."""
    if not span(right) and (rows := members.each(left)).is_contiguous():
        return (rows.flatten(0, 1) @ right).unflatten(0, rows.shape[:2])
    return torch.bmm(members.each(left), members.each(right))


@rule(aten.mm.default)
def _mm(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    return stand_in(_product(members, *args))


@rule(aten.addmm.default)
def _addmm(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    bias, left, right = args
    bias = stacked(bias, members.size, 2) if span(bias) else bias
    if kwargs or bias.dtype.itemsize < 4:  # a short float is rounded once, after the sum
        return stand_in(torch.baddbmm(bias, members.each(left), members.each(right), **kwargs))
    return stand_in(_product(members, left, right).add_(bias))


@rule(aten.embedding)
def _embedding(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    table, indices = args[:2]
    if not span(table):
        return vectorised(members, op, args, kwargs)
    rows = _rows(members, indices, len(table))
    found = members.each(table).flatten(0, 1).index_select(0, rows.flatten())
    return stand_in(found.view(*rows.shape, table.shape[1]))


@rule(aten.embedding_dense_backward)
def _embedding_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """vmap's rule keeps only the first member's padding row from training."""
    grad, indices, count, padding, by_frequency = args
    joined = op._op(members.each(grad), _rows(members, indices, count), members.size * count, -1, by_frequency)
    tables = joined.view(members.size, count, grad.shape[-1])
    if padding >= 0:
        tables[:, padding].zero_()
    return stand_in(tables)


def _rows(members: Members, indices: Tensor, count: int) -> Tensor:
    """In the members' tables laid end to end, where an index that is too large would reach a neighbour's."""
    own = members.each(indices)
    valid = own.clamp(0, count - 1)
    members.require(valid == own)
    starts = torch.arange(0, members.size * count, count, device=own.device)
    return valid + starts.view(-1, *[1] * indices.dim())


@rule(aten._scaled_dot_product_flash_attention_for_cpu, aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """Examples don't meet in attention, so the members' batches become one."""
    examples = len(args[0])

    def folded(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return members.each(value).expand(-1, examples, *value.shape[1:]).flatten(0, 1)

    if (mask := kwargs.get("attn_mask")) is not None and (span(mask) or mask.dim() == 4):
        kwargs = kwargs | {"attn_mask": folded(mask[(None,) * (4 - mask.dim())])}
    return tuple(stand_in(t.unflatten(0, (-1, examples))) for t in op._op(*map(folded, args), **kwargs))
