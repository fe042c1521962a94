"""Operations that treat each element alone. Broadcasting does them for all members."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..members.members import Members
from ..members.stand_ins import span, stacked, stand_in
from .general import one_by_one

aten = torch.ops.aten

#: PyTorch doesn't tag these as pointwise.
_UNTAGGED = {
    *("copy", "zero", "fill", "_to_copy", "empty_like", "zeros_like", "ones_like", "full_like", "masked_fill", "rsub"),
    *("gelu", "gelu_backward", "leaky_relu", "leaky_relu_backward", "elu", "elu_backward", "softplus_backward"),
    *("hardtanh", "hardtanh_backward", "hardswish", "hardswish_backward", "mish_backward", "floor_divide"),
}
_LAYOUTS = (torch.channels_last, torch.channels_last_3d)


def covers(op: Any) -> bool:
    is_pointwise = torch.Tag.pointwise in op.tags or op.overloadpacket.__name__.removesuffix("_") in _UNTAGGED
    return is_pointwise and op.namespace == "aten" and [str(r.type) for r in op._schema.returns] == ["Tensor"]


def apply(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    if kwargs and (kwargs.get("memory_format") in _LAYOUTS or any(isinstance(v, Tensor) for v in kwargs.values())):
        return one_by_one(members, op, args, kwargs)
    return stand_in(op._op(*aligned(members, args), **kwargs))


def in_place(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    members.widen(args[0])
    if span(args[0]):  # or else it is empty
        op._op(*aligned(members, args, first_written=True), **kwargs)
    return args[0]


def into(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """With `out`."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    shape = torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if len(kwargs) > 1 or kwargs["out"].shape != shape or not any(map(span, tensors)):
        return one_by_one(members, op, args, kwargs)
    return in_place(members, aten.copy_.default, (kwargs["out"], apply(members, op.overloadpacket, args, {})), {})


def aligned(members: Members, args: Any, first_written: bool = False) -> list[Any]:
    """The arguments, with each stand-in's members in a dimension before all that broadcast."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    rank, found = max([tensor.dim() for tensor in tensors]), list(args)
    for i, value in enumerate(args):
        if isinstance(value, Tensor) and span(value):
            found[i] = stacked(value, members.size, rank)
            if not value.dim() and len(tensors) > 1 and not (first_written and i == 0):
                found[i] = _as_scalar(found[i], tensors)
    return found


def _as_scalar(stack: Tensor, tensors: list[Tensor]) -> Tensor:
    """A tensor of no dimensions gives way to the others' type and device, which its stack wouldn't."""
    if stack.is_cpu and (other := next((t for t in tensors if not t.is_cpu), None)) is not None:
        stack = stack.to(other.device)
    dtype = stack.dtype
    if dtype is torch.bool or all(tensor.dtype is dtype for tensor in tensors):
        return stack
    scalars = functools.reduce(torch.promote_types, [t.dtype for t in tensors if not t.dim()])
    others = functools.reduce(torch.promote_types, [t.dtype for t in tensors if t.dim()], torch.bool)
    return stack.to(others if torch.can_cast(scalars, others) else torch.promote_types(scalars, others))
