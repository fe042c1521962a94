"""Operations that make, fill or read a whole tensor."""

from typing import Any

from ...members.members import Members
from ...members.stand_ins import stand_in
from .. import pointwise
from .table import aten, rule


@rule(aten._local_scalar_dense)
def _read(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    members.note_value_read()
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
