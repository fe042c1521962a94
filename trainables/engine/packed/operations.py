"""Runs each of PyTorch's operations for all members at once. This is below autograd, which sees one run."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..members.members import Members
from ..recorder import unwatched
from ..torch_insides import conjugating, has_kernel, is_composite, needs_conjugates
from . import general, pointwise, rules
from .streams import Streams

aten = torch.ops.aten

#: These only describe memory, and their schemas don't say so.
_DESCRIBING = {
    *(aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes, aten.is_same_size, aten.is_pinned),
    *(aten.record_stream, aten._has_same_storage_numel, aten.is_set_to, aten._fused_sdp_choice, aten.set_),
}
_IN_PARTS = object()
_by_operation: dict[int, tuple[Any, Any]] = {}


class Operations(TorchDispatchMode):
    def __init__(self, members: Members, streams: Streams) -> None:
        super().__init__()
        self.members, self.streams = members, streams

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """A wrapper that turns the compiler off would cost more than most operations."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if callable(sys.getprofile()):
            with unwatched():  # none of this is the model's own code
                return self.__torch_dispatch__(op, types, args, kwargs)
        if needs_conjugates(args):
            with conjugating():
                return self.__torch_dispatch__(op, types, args, kwargs)
        _, rule = _by_operation.get(id(op)) or _by_operation.setdefault(id(op), (op, _rule_for(op)))
        with torch._C.DisableTorchFunction():
            if rule is None:
                return op._op(*args, **kwargs)
            if rule is _IN_PARTS:  # autograd takes these apart, unless the model is in inference mode
                with self:
                    return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            if rule is general.draw:
                return general.draw(self.members, op, args, kwargs, self.streams)
            try:
                differs = _has_stand_in(args) or (kwargs and _has_stand_in(kwargs.values()))
            except NotImplementedError:
                self.members.part("they use a sparse or other non-strided tensor")
            return rule(self.members, op, args, kwargs) if differs else op._op(*args, **kwargs)


def _has_stand_in(values: Any) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if "span" in value.untyped_storage().__dict__:
                return True
        elif type(value) is list and _has_stand_in(value):
            return True
    return False


def _rule_for(op: Any) -> Any:
    """None for an operation that needs no rule."""
    if op in rules.RULES or (op.overloadpacket in rules.RULES and not general.outputs_given(op)):
        return rules.RULES.get(op) or rules.RULES[op.overloadpacket]
    if is_composite(op):
        return _IN_PARTS
    is_view = op.is_view and not op._schema.is_mutable
    if is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _DESCRIBING or op.namespace == "profiler":
        return None
    if torch.Tag.nondeterministic_seeded in op.tags:
        return general.draw
    if general.outputs_given(op):
        is_simple = pointwise.covers(op) and general.outputs_given(op) == ("out",)
        return pointwise.into if is_simple else general.one_by_one
    if pointwise.covers(op):
        return pointwise.in_place if op._schema.is_mutable else pointwise.apply
    return general.vectorised if has_kernel(op, "FuncTorchBatched") else general.one_by_one
