"""A GPU's fused cells of an LSTM and a GRU. Examples don't meet in them, so the members' batches become one.

A cell takes one bias for all its rows. So each member's is added beforehand, and its gradient is summed afterwards.
"""

from typing import Any

from torch import Tensor

from ...members.members import Members
from ...members.stand_ins import stand_in
from .table import aten, rule


@rule(aten._thnn_fused_lstm_cell.default, aten._thnn_fused_gru_cell.default)
def _cell(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    of_inputs, of_outputs, state, *biases = args
    input_bias, output_bias = biases or (None, None)
    gates = _biased(members, of_inputs, input_bias), _biased(members, of_outputs, output_bias)
    return tuple(map(stand_in, _as_one_batch(op, *gates, members.each(state))))


@rule(aten._thnn_fused_lstm_cell_backward_impl.default)
def _lstm_cell_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    *tensors, has_bias = args
    gates, cell = _as_one_batch(op, *(t if t is None else members.each(t) for t in tensors), has_bias=False)
    bias = stand_in(gates.sum(1)) if has_bias else None
    return stand_in(gates), stand_in(cell), bias


@rule(aten._thnn_fused_gru_cell_backward.default)
def _gru_cell_backward(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    *tensors, has_bias = args
    grads = _as_one_batch(op, *map(members.each, tensors), has_bias=False)
    biases = [stand_in(gates.sum(1)) if has_bias else None for gates in grads[:2]]
    return *map(stand_in, grads), *biases


def _biased(members: Members, gates: Tensor, bias: Tensor | None) -> Tensor:
    return members.each(gates) if bias is None else members.each(gates) + members.each(bias)[:, None]


def _as_one_batch(op: Any, *stacks: Tensor | None, **options: bool) -> list[Tensor]:
    """Of (members, examples, width) each."""
    both = next(stack.shape[:2] for stack in stacks if stack is not None)
    results = op._op(*(stack if stack is None else stack.flatten(0, 1).contiguous() for stack in stacks), **options)
    return [result.unflatten(0, both) for result in results if result is not None]
