"""Masks, and indices into a tensor's first dimension."""

from typing import Any

import torch
from torch import Tensor

from ...members.members import Members
from ...members.stand_ins import span, stand_in
from .. import pointwise
from ..general import one_by_one, vectorised
from ..wholes import one_operation
from .table import aten, rule


@rule(aten.masked_fill.Tensor, aten.masked_fill_.Tensor)
def _masked_fill(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    tensor, mask, value = args
    if op is aten.masked_fill_.Tensor:
        members.widen(tensor)
    tensor, mask, value = pointwise.aligned(members, args)
    if value.dim() or tensor.device == value.device:
        filled = torch.where(mask, value.to(tensor.dtype), tensor)
    else:  # `where` would copy the number to the GPU, and a CUDA graph can't wait for that
        filled = tensor.masked_fill(mask, value.to(tensor.dtype))
    if op is aten.masked_fill.Tensor:
        return stand_in(filled.contiguous())
    tensor.copy_(filled)
    return args[0]


@rule(aten.index_put_, aten.index_put, aten._index_put_impl_)
def _index_put(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """`x[mask] = 0` has one shape for all members, however many places each mask picks."""
    tensor, indices, value, *accumulate = args
    if _are_rows(tensor, indices) and any(accumulate[:1]) and value.shape == indices[0].shape + tensor.shape[1:]:
        return _add_rows(members, op, tensor, _rows(members, indices[0], len(tensor), wraps=True), value)
    if all(index is None or index.dtype not in (torch.bool, torch.uint8) for index in indices):
        return vectorised(members, op, args, kwargs)
    *skipped, mask = indices
    if any(index is not None for index in skipped) or value.dim() or any(accumulate[:1]):
        return one_by_one(members, op, args, kwargs)
    mask = mask[(..., *[None] * (tensor.dim() - len(skipped) - mask.dim()))]
    fill = aten.masked_fill.Tensor if op.overloadpacket is aten.index_put else aten.masked_fill_.Tensor
    return _masked_fill(members, fill, (tensor, mask, value), {})


@rule(aten.index.Tensor)
def _index(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    tensor, indices = args
    if span(tensor) and _are_rows(tensor, indices):
        return _take_rows(members, tensor, _rows(members, indices[0], len(tensor), wraps=True))
    return vectorised(members, op, args, kwargs)


@rule(aten.index_select.default)
def _index_select(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    tensor, dim, indices = args
    if span(tensor) and dim == 0 and indices.dim() == 1 and _are_rows(tensor, [indices]):
        return _take_rows(members, tensor, _rows(members, indices, len(tensor)))
    return vectorised(members, op, args, kwargs)


@rule(aten.index_add.default, aten.index_add_.default)
def _index_add(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    tensor, dim, indices, value = args
    if dim == 0 and not kwargs and _are_rows(tensor, [indices]) and value.shape == indices.shape + tensor.shape[1:]:
        return _add_rows(members, op, tensor, _rows(members, indices, len(tensor)), value)
    return vectorised(members, op, args, kwargs)


@rule(aten.embedding)
def _embedding(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    table, indices = args[:2]
    if not span(table):
        return vectorised(members, op, args, kwargs)
    return _take_rows(members, table, _rows(members, indices, len(table)))


@rule(aten.embedding_dense_backward)
def _embedding_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """vmap's rule keeps only the first member's padding row from training."""
    grad, indices, count, padding, by_frequency = args
    rows, grads = _rows(members, indices, count), members.each(grad)
    if grad.is_cpu and grad.dtype == torch.float32 and grad.numel() and not by_frequency:
        tables = grads.new_zeros(members.size, count, grad.shape[-1])
        _added(tables, rows.reshape(members.size, -1), grads.reshape(members.size, -1, grad.shape[-1]))
    else:
        joined = op._op(grads, _end_to_end(rows, count), members.size * count, -1, by_frequency)
        tables = joined.view(members.size, count, grad.shape[-1])
    if padding >= 0:
        tables[:, padding].zero_()
    return stand_in(tables)


def _are_rows(tensor: Tensor, indices: list[Tensor | None]) -> bool:
    index = indices[0] if len(indices) == 1 else None
    is_plain = index is not None and index.dtype == torch.int64 and index.device == tensor.device and index.numel() > 0
    return is_plain and tensor.dim() > 0 and tensor.numel() > 0


def _rows(members: Members, indices: Tensor, count: int, wraps: bool = False) -> Tensor:
    """(members, ...), and in range, since an index that is too large would reach a neighbour's rows."""
    own = members.each(indices)
    valid = own.clamp(-count if wraps else 0, count - 1)
    members.require(valid == own)
    return valid % count if wraps else valid


def _end_to_end(rows: Tensor, count: int) -> Tensor:
    """Their places in the members' tensors, laid end to end."""
    return rows + torch.arange(0, len(rows) * count, count, device=rows.device).view(-1, *[1] * (rows.dim() - 1))


@one_operation("take_rows(Tensor tables, Tensor rows) -> Tensor")
def _taken(tables: Tensor, rows: Tensor) -> Tensor:
    """Of (members, count, ...), by (members, any count)."""
    return tables.flatten(0, 1).index_select(0, _end_to_end(rows, tables.shape[1]).flatten()).unflatten(0, rows.shape)


@one_operation("add_rows_(Tensor(a!) tables, Tensor rows, Tensor values) -> ()")
def _added(tables: Tensor, rows: Tensor, values: Tensor) -> None:
    """The tables are contiguous."""
    tables.flatten(0, 1).index_add_(0, _end_to_end(rows, tables.shape[1]).flatten(), values.flatten(0, 1))


def _take_rows(members: Members, tensor: Tensor, rows: Tensor) -> Tensor:
    found = _taken(members.each(tensor), rows.reshape(members.size, rows[0].numel()))
    return stand_in(found.view(*rows.shape, *tensor.shape[1:]))


def _add_rows(members: Members, op: Any, tensor: Tensor, rows: Tensor, value: Tensor) -> Tensor:
    if in_place := op._schema.is_mutable:
        members.widen(tensor)
    own = members.each(tensor)
    sums = own if in_place and own.is_contiguous() else own.clone(memory_format=torch.contiguous_format)
    _added(sums, rows.reshape(members.size, -1), members.each(value).reshape(members.size, -1, *tensor.shape[1:]))
    if in_place and sums is not own:
        own.copy_(sums)
    return tensor if in_place else stand_in(sums)
