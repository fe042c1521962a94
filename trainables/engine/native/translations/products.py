"""Matrix products, and attention over short sequences."""

import math
from dataclasses import replace
from typing import Any

import torch

from ...recorder import Use
from .. import views
from ..instructions import Builder
from ..views import require
from .table import translates

#: Longer sequences are left to PyTorch, which never holds all of their scores.
MOST_SCORES = 128 * 128
#: With fewer for each member, PyTorch's one pass over a factor that they share is faster.
FEWEST_ROWS = 32


@translates("bmm matmul")
def _product(b: Builder, out: Use, left: Use, right: Use) -> None:
    b.product(left, right, out)


@translates("mm")
def _shared_product(b: Builder, out: Use, left: Use, right: Use) -> None:
    require(left.shape[0] >= FEWEST_ROWS * b.members)
    b.product(_by_member(b, left), right, _by_member(b, out))


def _by_member(b: Builder, x: Use) -> Use:
    """Of a tensor in which the members' rows lie one after another."""
    each, rest = divmod(x.shape[0], b.members)
    require(not rest and x.dtype == torch.float32)
    return replace(x, shape=(b.members, each, *x.shape[1:]), strides=(each * x.strides[0], *x.strides))


def _scores(b: Builder, query: Use, key: Use, dropout: float, is_causal: bool, scale: float) -> Use:
    length, width = query.shape[-2], key.shape[-2]
    require(not dropout and query.shape[:-2] == key.shape[:-2] and length * width <= MOST_SCORES)
    scores = b.map("mul", b.product(query, views.transposed(key)), scale)
    for row in range(min(length, width - 1)) if is_causal else ():
        b.map("copy", -math.inf, out=views.sliced(views.sliced(scores, -2, row, row + 1), -1, row + 1, None))
    return scores


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    b: Builder, outs: Any, q: Use, k: Use, v: Use, dropout: float = 0, is_causal: bool = False, *, scale: Any = None
) -> None:
    out, log_sums, q, k, v = (_by_member(b, x) for x in (*outs, q, k, v))
    scores = _scores(b, q, k, dropout, is_causal, q.shape[-1] ** -0.5 if scale is None else scale)
    most = b.reduce("max", scores, [-1])
    powers = b.map("exp", b.map("sub", scores, most))
    sums = b.reduce("sum", powers, [-1])
    b.map("add", b.map("log", sums), most, out=views.unsqueeze(log_sums, -1))
    b.product(b.map("mul", powers, b.map("div", 1, sums)), v, out)


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(b: Builder, outs: Any, *args: Any, scale: Any = None) -> None:
    *tensors, dropout, is_causal = args
    q_grad, k_grad, v_grad, grad, q, k, v, out, log_sums = (_by_member(b, x) for x in (*outs, *tensors))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    shares = b.map("exp", b.map("sub", _scores(b, q, k, dropout, is_causal, scale), views.unsqueeze(log_sums, -1)))
    b.product(views.transposed(shares), grad, v_grad)
    excess = b.map("sub", b.product(grad, views.transposed(v)), b.reduce("sum", b.map("mul", grad, out), [-1]))
    score_grads = b.map("mul", b.map("mul", excess, shares), scale)
    b.product(score_grads, k, q_grad)
    b.product(views.transposed(score_grads), q, k_grad)
