"""The kernels that only a GPU has, or that differ there. They keep what the real ones keep."""

import torch

aten = torch.ops.aten


def _lstm_cell(of_inputs, of_outputs, cell, input_bias=None, output_bias=None):
    sums = of_inputs + of_outputs + (0 if input_bias is None else input_bias + output_bias)
    admit, keep, news, show = sums.chunk(4, 1)
    admit, keep, news, show = admit.sigmoid(), keep.sigmoid(), news.tanh(), show.sigmoid()
    cell = keep * cell + admit * news
    return show * cell.tanh(), cell, torch.cat([admit, keep, news, show], 1)


def _lstm_cell_backward(output_grad, cell_grad, before, cell, kept, has_bias):
    admit, keep, news, show = kept.chunk(4, 1)
    output_grad, cell_grad = (torch.zeros_like(cell) if grad is None else grad for grad in (output_grad, cell_grad))
    cell_grad = cell_grad + aten.tanh_backward(output_grad * show, cell.tanh())
    parts = [
        aten.sigmoid_backward(cell_grad * news, admit),
        aten.sigmoid_backward(cell_grad * before, keep),
        aten.tanh_backward(cell_grad * admit, news),
        aten.sigmoid_backward(output_grad * cell.tanh(), show),
    ]
    gates = torch.cat(parts, 1)
    return gates, cell_grad * keep, gates.sum(0) if has_bias else None


def _gru_cell(of_inputs, of_outputs, before, input_bias=None, output_bias=None):
    if input_bias is not None:
        of_inputs, of_outputs = of_inputs + input_bias, of_outputs + output_bias
    reset, keep, _ = (of_inputs + of_outputs).sigmoid().chunk(3, 1)
    recalled = of_outputs.chunk(3, 1)[2]
    news = (of_inputs.chunk(3, 1)[2] + reset * recalled).tanh()
    return news.lerp(before, keep), torch.cat([reset, keep, news, before, recalled], 1)


def _gru_cell_backward(grad, kept, has_bias):
    reset, keep, news, before, recalled = kept.chunk(5, 1)
    news_grad = aten.tanh_backward(grad * (1 - keep), news)
    both = aten.sigmoid_backward(news_grad * recalled, reset), aten.sigmoid_backward(grad * (before - news), keep)
    gates = torch.cat([*both, news_grad], 1), torch.cat([*both, news_grad * reset], 1)
    return *gates, grad * keep, *(part.sum(0) if has_bias else None for part in gates)


def _rms_norm(x, shape, weight, eps):
    mean_square = x.float().square().mean(list(range(-len(shape), 0)), keepdim=True)
    scale = (mean_square + (torch.finfo(torch.float32).eps if eps is None else eps)).rsqrt()
    return (x * scale * (1 if weight is None else weight)).to(x.dtype), scale


def _rms_norm_backward(grad, x, shape, scale, weight, wanted):
    weighted, own = grad * (1 if weight is None else weight), list(range(-len(shape), 0))
    x_grad = weighted * scale - x * scale**3 * (weighted * x).mean(own, keepdim=True)
    return x_grad.to(x.dtype), (grad * x * scale).sum_to_size(shape).to(weight.dtype) if wanted[1] else None


def _log_sigmoid(x):
    return x.clamp(max=0) - (-x.abs()).exp().log1p(), x.new_empty(0)


#: They are registered for as long as this lives.
_library = torch.library.Library("aten", "IMPL", "CUDA")


def install():
    _library.impl("log_sigmoid_forward", _log_sigmoid)
    _library.impl("log_sigmoid_backward", lambda grad, x, buffer: grad * (-x).sigmoid())
    _library.impl("_thnn_fused_lstm_cell", _lstm_cell)
    _library.impl("_thnn_fused_lstm_cell_backward_impl", _lstm_cell_backward)
    _library.impl("_thnn_fused_gru_cell", _gru_cell)
    _library.impl("_thnn_fused_gru_cell_backward", _gru_cell_backward)
    _library.impl("_fused_rms_norm", _rms_norm)
    _library.impl("_fused_rms_norm_backward", _rms_norm_backward)
