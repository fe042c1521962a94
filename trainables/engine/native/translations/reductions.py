"""Sums, and the softmax and the norms that are made of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...recorder import Use
from .. import views
from ..instructions import Builder
from ..views import require
from .table import translates


def _reduced(b: Builder, out: Use, x: Use, dims: Sequence[int] | None) -> Use:
    """The sum, in the shape of `out`."""
    require(dims and x.dtype in (torch.float32, torch.bool))
    sums = b.reduce("sum", x, dims or ())
    kept = [dim for dim in range(len(x.shape)) if not {dim, dim - len(x.shape)} & set(dims or ())]
    return sums if len(out.shape) == len(x.shape) else views.permute(sums, kept)


@translates("sum")
def _sum(b: Builder, out: Use, x: Use, dims: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> None:
    b.map("copy", _reduced(b, out, x, dims), out=out)


@translates("mean")
def _mean(b: Builder, out: Use, x: Use, dims: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> None:
    b.map("div", _reduced(b, out, x, dims), math.prod(x.shape) // math.prod(out.shape), out=out)


@translates("linalg_vector_norm")
def _norm(
    b: Builder, out: Use, x: Use, order: float = 2, dims: Sequence[int] | None = None, keep: bool = False
) -> None:
    require(order == 2)
    b.map("sqrt", _reduced(b, out, b.map("mul", x, x), dims), out=out)


@translates("_softmax")
def _softmax(b: Builder, out: Use, x: Use, dim: int, _: bool) -> None:
    powers = b.map("exp", b.map("sub", x, b.reduce("max", x, [dim])))
    b.map("mul", powers, b.map("div", 1, b.reduce("sum", powers, [dim])), out=out)


@translates("_log_softmax")
def _log_softmax(b: Builder, out: Use, x: Use, dim: int, _: bool) -> None:
    shifted = b.map("sub", x, b.reduce("max", x, [dim]))
    b.map("sub", shifted, b.map("log", b.reduce("sum", b.map("exp", shifted), [dim])), out=out)


@translates("_softmax_backward_data")
def _softmax_backward(b: Builder, out: Use, grad: Use, shares: Use, dim: int, _: torch.dtype) -> None:
    b.map("mul", b.map("sub", grad, b.reduce("sum", b.map("mul", grad, shares), [dim])), shares, out=out)


@translates("_log_softmax_backward_data")
def _log_softmax_backward(b: Builder, out: Use, grad: Use, logs: Use, dim: int, _: torch.dtype) -> None:
    b.map("addcmul", grad, b.map("exp", logs), b.reduce("sum", grad, [dim]), -1, out=out)


def _last_mean(b: Builder, x: Use, shape: Sequence[int], out: Use | None = None) -> Use:
    """Over the last dimensions, which have this shape."""
    return b.map("div", b.reduce("sum", x, range(-len(shape), 0)), math.prod(shape), out=out)


@translates("native_layer_norm")
def _layer_norm(b: Builder, outs: Sequence[Use], x: Use, shape: Any, weight: Any, bias: Any, eps: float) -> None:
    """A pack applies the weight and the bias afterwards."""
    require(weight is None and bias is None)
    normed, mean, scale = outs
    centred = b.map("sub", x, _last_mean(b, x, shape, mean))
    variance = _last_mean(b, b.map("mul", centred, centred), shape)
    b.map("mul", centred, b.map("div", 1, b.map("sqrt", b.map("add", variance, eps)), out=scale), out=normed)


@translates("native_layer_norm_backward")
def _layer_norm_backward(
    b: Builder, outs: Any, grad: Use, x: Use, shape: Any, mean: Use, scale: Use, *rest: Any
) -> None:
    require(rest == (None, None, (True, False, False)))
    mean, scale = (views.view(t, (*x.shape[: -len(shape)], *[1] * len(shape))) for t in (mean, scale))
    normed = b.map("mul", b.map("sub", x, mean), scale)
    along = _last_mean(b, b.map("mul", grad, normed), shape)
    b.map(
        "mul", b.map("addcmul", b.map("sub", grad, _last_mean(b, grad, shape)), normed, along, -1), scale, out=outs[0]
    )
