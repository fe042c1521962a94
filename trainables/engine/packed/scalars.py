"""Lets a number that differs among members into PyTorch's functions, also where these take no tensor."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..members.numbers import PerMember
from ..members.stand_ins import is_stand_in

#: The keyword of each function's factor, which multiplies its second argument.
_FACTORS = {
    getattr(owner, name + ending): keyword
    for names, keyword in ((("add", "sub"), "alpha"), (("addcmul", "addcdiv"), "value"))
    for name in names
    for owner, ending in ((torch, ""), (Tensor, ""), (Tensor, "_"))
}
_FOR_EACH = "abs add addcdiv addcmul clamp_max clamp_min div exp lerp mul neg pow reciprocal rsqrt sign sqrt sub"
#: Each function on lists of tensors, and the same on one.
FOREACH: dict[object, Callable[..., Any]] = {
    **{
        getattr(torch, f"_foreach_{name}{ending}"): getattr(Tensor, name + ending)
        for name in _FOR_EACH.split()
        for ending in ("", "_")
    },
    torch._foreach_pow: torch.pow,
    torch._foreach_copy_: Tensor.copy_,
    torch._foreach_zero_: Tensor.zero_,
    torch._foreach_maximum_: Tensor.clamp_min_,
    torch._foreach_norm: torch.linalg.vector_norm,
}


def as_tensor(number: PerMember, like: Tensor | None) -> Tensor:
    """Of a type that changes a result's no more than the number would."""
    dtype = like.dtype if like is not None and like.is_floating_point() else torch.get_default_dtype()
    dtype = dtype if like is None or not like.dim() else torch.promote_types(dtype, torch.float32)
    return number.tensor(dtype, torch.device("cpu") if like is None else like.device)


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    like = next((value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)), None)

    def converted(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(converted, value))
        return as_tensor(value, like) if type(value) is PerMember else value

    args, kwargs = list(converted(args)), {name: converted(value) for name, value in kwargs.items()}
    keyword = _FACTORS.get(func, "")
    if is_stand_in(kwargs.get(keyword)) and len(args) > 1:
        factor, term = kwargs.pop(keyword), args[1]
        if func is Tensor.add_ and isinstance(term, Tensor) and term.dtype == args[0].dtype:
            return args[0].addcmul_(term, factor)
        is_short = (
            isinstance(term, Tensor) and term.is_floating_point() and term.dtype.itemsize < args[0].dtype.itemsize
        )
        args[1] = (term.to(args[0].dtype) if is_short else term) * factor
    return func(*args, **kwargs)


def has_factor(func: Any, kwargs: dict[str, Any]) -> bool:
    return func in _FACTORS and is_stand_in(kwargs.get(_FACTORS[func]))


def for_each(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    one, count = FOREACH[func], len(next(value for value in args if type(value) in (list, tuple)))
    results = []
    for i in range(count):
        own, named = [value[i] if type(value) in (list, tuple) else value for value in args], dict(kwargs)
        if one.__name__.startswith("addc") and (len(own) == 4 or "scalars" in named):
            factors = own.pop() if len(own) == 4 else named.pop("scalars")[i]
            named["value"] = factors[i] if isinstance(factors, Tensor) and factors.dim() else factors
        results.append(call(one, own, named))
    return args[0] if one.__name__.endswith("_") else tuple(results)


def is_sequence(data: Any) -> bool:
    """Whether `torch.tensor` would read it item by item."""
    is_whole = isinstance(data, Tensor | str | bytes | range | Mapping | np.ndarray)
    return hasattr(type(data), "__getitem__") and hasattr(type(data), "__len__") and not is_whole


def hides_values(data: Any) -> bool:
    """Whether nested sequences hold a tensor, or a number that differs among members."""
    if is_sequence(data):
        return any(isinstance(item, Tensor) or hides_values(item) for item in data if type(item) not in (int, float))
    return type(data) is PerMember


def gathered(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """What `torch.tensor` makes of them."""
    if is_sequence(data):
        return torch.stack([gathered(item, dtype) for item in data])
    if type(data) is PerMember:
        return data.tensor(dtype or torch.get_default_dtype(), torch.device("cpu")).to(dtype, copy=True)
    if isinstance(data, Tensor):
        return data.detach().to("cpu", dtype).reshape(())
    return torch.tensor(data, dtype=dtype)
