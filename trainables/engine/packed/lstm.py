"""An LSTM for a pack on a CPU.

The library's fused layer would run member by member. PyTorch's unfused one packs, but it makes a whole gradient of the
weights at every place of the sequence. This one makes it once. It is written for one run, like a model's own code.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

aten = torch.ops.aten


def suits(x: Any, state: Any, *rest: Any) -> bool:
    """Of `torch.lstm`'s arguments. It has no packed sequences, projections or short floats."""
    if isinstance(state, Tensor) or len(rest) != 7 or torch.is_autocast_enabled("cpu"):
        return False
    return x.is_cpu and x.dtype in (torch.float32, torch.float64) and x.numel() > 0 and state[0].shape == state[1].shape


def lstm(
    x: Tensor,
    state: tuple[Tensor, Tensor],
    weights: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    directions, count = 2 if bidirectional else 1, 4 if has_biases else 2
    x, last_outputs, last_cells = x.transpose(0, 1) if batch_first else x, [], []
    for layer in range(layers):
        x, parts = x.contiguous(), []
        for place in range(layer * directions, (layer + 1) * directions):
            of_inputs, of_outputs, *biases = weights[place * count : (place + 1) * count]
            is_reversed = place % directions == 1
            drives = F.linear(x.flip(0) if is_reversed else x, of_inputs, biases[0] + biases[1] if biases else None)
            outputs, cell = _Recurrence.apply(drives, of_outputs, state[0][place], state[1][place])
            parts.append(outputs.flip(0) if is_reversed else outputs)
            last_outputs.append(outputs[-1])
            last_cells.append(cell)
        x = torch.cat(parts, 2) if bidirectional else parts[0]
        if dropout and training and layer < layers - 1:
            x = torch.dropout(x, dropout, True)
    return x.transpose(0, 1) if batch_first else x, torch.stack(last_outputs), torch.stack(last_cells)


def _unrolled(drives: Tensor, weight: Tensor, output: Tensor, cell: Tensor) -> tuple[list[Tensor], list[Any]]:
    """drives: (places, examples, 4 × width). Gives the outputs, and each place's gates and cells."""
    outputs, kept, width = [output], [], weight.shape[1]
    for drive in drives:
        sums = torch.addmm(drive, outputs[-1], weight.T)
        gates, before = sums.sigmoid(), cell
        admit, keep, _, show = gates.split(width, 1)
        news = _tanh(sums[:, 2 * width : 3 * width])
        cell = torch.addcmul(keep * before, admit, news)
        squashed = _tanh(cell)
        outputs.append(show * squashed)
        kept.append((gates, news, before, squashed, cell))
    return outputs, kept


def _tanh(x: Tensor) -> Tensor:
    return x.contiguous().tanh()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drives: Tensor, weight: Tensor, output: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        outputs, kept = _unrolled(drives, weight, output, cell)
        saved = (tensor for place in kept for tensor in place[:4])
        ctx.save_for_backward(drives, weight, output, cell, torch.stack(outputs[:-1]), *saved)
        return torch.stack(outputs[1:]), kept[-1][4]

    @staticmethod
    def backward(ctx: Any, output_grads: Tensor, cell_grad: Tensor) -> tuple[Tensor | None, ...]:
        drives, weight, output, cell, earlier, *kept = ctx.saved_tensors
        if torch.is_grad_enabled():  # a gradient penalty will differentiate this in turn
            inputs = [t if t.requires_grad else t.detach().requires_grad_() for t in (drives, weight, output, cell)]
            inputs = [t.view_as(t) for t in inputs]  # or the paths between two of them would count twice
            outputs, again = _unrolled(*inputs)
            results = torch.stack(outputs[1:]), again[-1][4]
            return torch.autograd.grad(results, inputs, (output_grads, cell_grad), create_graph=True)
        sum_grads, width, carried = [], weight.shape[1], None
        for place in reversed(range(len(drives))):
            gates, news, before, squashed = kept[4 * place : 4 * place + 4]
            admit, keep, _, show = gates.split(width, 1)
            grad = output_grads[place] if carried is None else carried.add_(output_grads[place])
            cell_grad = aten.tanh_backward(grad * show, squashed).add_(cell_grad)
            news_grad = aten.tanh_backward(cell_grad * admit, news)
            parts = cell_grad * news, cell_grad * before, news_grad, grad * squashed
            sum_grads.append(aten.sigmoid_backward(torch.cat(parts, 1), gates))
            sum_grads[-1][:, 2 * width : 3 * width].copy_(news_grad)
            cell_grad, carried = cell_grad * keep, sum_grads[-1] @ weight
        drive_grads = torch.stack(sum_grads[::-1])
        return drive_grads, drive_grads.flatten(0, 1).T @ earlier.flatten(0, 1), carried, cell_grad
