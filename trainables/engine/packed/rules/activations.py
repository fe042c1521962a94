"""The log-sigmoid. On a GPU the buffer that it keeps for its gradient is empty, which vmap's rule gets wrong."""

from typing import Any

from ...members.members import Members
from ...members.stand_ins import stand_in
from .table import aten, rule


@rule(aten.log_sigmoid_forward.default)
def _log_sigmoid(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    result, buffer = op._op(members.each(args[0]).contiguous())
    return stand_in(result), stand_in(buffer) if buffer.shape == result.shape else buffer


@rule(aten.log_sigmoid_backward.default)
def _log_sigmoid_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    grad, x, buffer = args
    buffers = members.each(buffer) if buffer.shape == x.shape else buffer
    return stand_in(op._op(members.each(grad), members.each(x), buffers).contiguous())
