"""Matrix products, and attention."""

from typing import Any

import torch
from torch import Tensor

from ...members.members import Members
from ...members.stand_ins import span, stacked, stand_in
from .table import aten, rule

#: A CPU's product with fewer columns is several times as fast the other way round.
NARROW = 16
_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def product(left: Tensor, right: Tensor) -> Tensor:
    """Of two stacks of matrices."""
    if left.is_cpu and left.shape[2] == 1:
        return (left * right).contiguous()
    if left.is_cpu and right.shape[2] < NARROW <= left.shape[1]:
        return torch.bmm(right.mT, left.mT).mT.contiguous()
    return torch.bmm(left, right)


def _has_short_products(x: Tensor) -> bool:
    return x.dtype == torch.bfloat16 and _HAS_BFLOAT16


def _product(members: Members, left: Tensor, right: Tensor) -> Tensor:
    """A CPU that lacks products of short floats multiplies them as float32, which their slow kernels sum in."""
    lefts, rights = members.each(left), members.each(right) if span(right) else right
    is_short = left.dtype == right.dtype and left.dtype in (torch.bfloat16, torch.float16)
    if left.is_cpu and is_short and not _has_short_products(left):
        lefts, rights = lefts.float(), rights.float()
    if span(right) or not lefts.is_contiguous():
        return product(lefts, rights.expand(members.size, *right.shape))
    return (lefts.flatten(0, 1) @ rights).unflatten(0, lefts.shape[:2])


@rule(aten.mm.default)
def _mm(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    return stand_in(_product(members, *args).to(args[0].dtype))


@rule(aten.addmm.default)
def _addmm(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    bias, left, right = args
    bias = stacked(bias, members.size, 2) if span(bias) else bias
    if not (span(left) or span(right)) or kwargs.get("beta") == 0 or not left.is_cpu or _has_short_products(left):
        return stand_in(torch.baddbmm(bias, members.each(left), members.each(right), **kwargs))
    result = _product(members, left, right)
    if "alpha" in kwargs:
        result.mul_(kwargs["alpha"])
    return stand_in(result.add_(bias, alpha=kwargs.get("beta", 1)).to(left.dtype))


@rule(aten._scaled_dot_product_flash_attention_for_cpu, aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention(members: Members, op: Any, args: Any, kwargs: Any) -> Any:
    """Examples don't meet in attention, so the members' batches become one."""
    examples = len(args[0])

    def folded(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return members.each(value).expand(-1, examples, *value.shape[1:]).flatten(0, 1)

    if (mask := kwargs.get("attn_mask")) is not None and (span(mask) or mask.dim() == 4):
        kwargs = kwargs | {"attn_mask": folded(mask[(None,) * (4 - mask.dim())])}
    return tuple(stand_in(t.unflatten(0, (-1, examples))) for t in op._op(*map(folded, args), **kwargs))
