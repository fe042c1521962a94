"""Dropout, attention and a loss's other random draws, in a form that is fast in a pack.

PyTorch's generator draws for one member at a time. Here each step has a key for each seed, and a draw is a hash of
that key and of the count of numbers drawn so far in the step. That is plain arithmetic, which a pack does for all
members at once, and which the compiler and a CUDA graph both take.

A step's draws are hashed only if all of them are of the kinds in `_STAND_INS`, and the step neither reads a tensor's
value nor changes the model's Python state. They then have PyTorch's distributions, but not its numbers. Any other step
draws from the generator, and so can't be compiled or put in a CUDA graph.
"""

import math
import sys
from collections.abc import Callable, Sequence
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from . import draws
from .torch_insides import opened

#: The step's key, (2,) of int32, travels among the varying numbers under this name, which no field can have.
KEY = "<key>"

# Odd, with well-mixed bits. Like the rest of the hash, they are part of what a seed means.
_FIRST, _SECOND = 0x21F0AAAD, 0x735A2D97

_READS = frozenset(
    {Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__}
)
#: Code that these call may rewind the generator to draw again in the backward pass, or may hide a dimension.
_TRANSFORMS = ("torch.utils.checkpoint", "torch.autograd.function", "torch._functorch")


def _can_be_hashed(args: Any, kwargs: dict[str, Any]) -> bool:
    dtype = kwargs.get("dtype") or getattr(args[0] if args else None, "dtype", torch.float32)
    callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
    return not dtype.is_complex and not any(name.startswith(_TRANSFORMS) for name in callers)


class DrawSpy(TorchFunctionMode):
    """Tells whether the code inside draws, and only in ways that a key can stand in for."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.saw_one = self.needs_generator = self.reads_a_value = False
        self.generators = [draws.default_generator(place) for place in (torch.device("cpu"), device)]
        self.state = self._state_now()

    def _state_now(self) -> Tensor:
        return torch.cat([generator.get_state() for generator in self.generators])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS:  # a later step may then take another branch
            self.reads_a_value |= not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        if func not in _STAND_INS:
            return func(*args, **(kwargs or {}))
        is_seeded = not torch.equal(self.state, self._state_now())
        self.needs_generator |= is_seeded or not _can_be_hashed(args, kwargs or {})
        result = func(*args, **(kwargs or {}))
        self.saw_one, self.state = True, self._state_now()
        return result

    def could_hash(self) -> bool:
        return self.saw_one and not self.needs_generator and torch.equal(self.state, self._state_now())

    def allows_key(self) -> bool:
        return self.could_hash() and not self.reads_a_value


class Keyed(TorchFunctionMode):
    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self.key, self.drawn = key, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_plain = kwargs.get("generator") is None and kwargs.get("out") is None
        if func in _STAND_INS and is_plain and _can_be_hashed(args, kwargs):
            result = _STAND_INS[func](self, *args, **kwargs)
            return result.requires_grad_() if kwargs.get("requires_grad") else result
        return func(*args, **kwargs)

    def bits(self, shape: Sequence[int]) -> Tensor:
        """int32, of which the high bits are random. All that comes before the key is done once for the whole pack."""
        start, self.drawn = self.drawn, self.drawn + math.prod(shape)
        x = torch.arange(start, self.drawn, dtype=torch.int32, device=self.key.device).view(tuple(shape))
        for factor in (_FIRST, _SECOND):
            x = (x ^ ((x >> 16) & 0xFFFF)) * factor
        x = (x ^ ((x >> 16) & 0xFFFF) ^ self.key[0]).mul_(_FIRST)
        return (x ^ (x >> 16)).add_(self.key[1]).mul_(_SECOND)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """Strictly between 0 and 1."""
        drawn = ((self.bits(shape) >> 9).float() + 0.5) * 2.0**-23 + 0.5
        return drawn.to(dtype) if dtype.itemsize >= 4 else drawn.to(dtype).clamp(max=1 - torch.finfo(dtype).eps / 2)

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return ((2 * self.uniform(shape) - 1).erfinv() * math.sqrt(2)).to(dtype)

    def dropped(self, x: Tensor, p: float | Tensor, shape: Sequence[int], inplace: bool = False) -> Tensor:
        if isinstance(p, Tensor):
            kept, scale = self.uniform(shape) > p, 1 / (1 - p).clamp(min=2.0**-24)
        elif not 0 <= p <= 1:
            raise ValueError(f"a dropout probability must be between 0 and 1, not {p}")
        elif p in (0, 1):
            return x if p == 0 else x.mul_(0) if inplace else x * 0
        else:  # the same test, on the bits themselves
            kept = self.bits(shape) >= (min(round(p * 2**23), 2**23 - 1) - 2**22) * 2**9
            scale = 1 / (1 - p)  # type: ignore[assignment]
        mask = kept.to(x.dtype).mul_(scale)
        return x.mul_(mask) if inplace else x * mask


def _dropout(mode: Keyed, input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return mode.dropped(input, p, input.shape, inplace) if training else input


def _channel_dropout(unbatched: int | None) -> Callable[..., Tensor]:
    """An input with `unbatched` dimensions starts with its channels, and any other with its examples."""

    def drop(mode: Keyed, input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        own = 1 if input.dim() == unbatched else 2
        return mode.dropped(input, p, (*input.shape[:own], *[1] * (input.dim() - own)), inplace) if training else input

    return drop


def _attention(
    mode: Keyed,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The fused kernels draw from the generator."""
    if isinstance(dropout_p, int | float) and dropout_p == 0:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.transpose(-2, -1)
    if is_causal:
        scores = scores + scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        bias = torch.where(attn_mask, 0.0, -math.inf) if attn_mask.dtype == torch.bool else attn_mask
        sees = (bias > -math.inf).any(-1, keepdim=True)  # a query that may see nothing gets zeros, and no NaN
        weights = (scores + torch.where(sees, bias, 0.0)).softmax(-1) * sees
    return mode.dropped(weights, dropout_p, weights.shape).to(value.dtype) @ value


_open_heads = opened(F.multi_head_attention_forward)


def _heads(mode: Keyed, *arguments: Any, **named: Any) -> Any:
    with mode:
        return _open_heads(*arguments, **named)


def _sized(draw: Callable[[Keyed, Sequence[int], torch.dtype], Tensor]) -> Callable[..., Tensor]:
    def sized(mode: Keyed, *sizes: Any, size: Any = None, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
        shape = size if size is not None else sizes[0] if isinstance(sizes[0], tuple | list) else sizes
        return draw(mode, shape, dtype or torch.get_default_dtype()).to(device)

    return sized


def _like(draw: Callable[[Keyed, Sequence[int], torch.dtype], Tensor]) -> Callable[..., Tensor]:
    def like(mode: Keyed, input: Tensor, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
        return draw(mode, input.shape, dtype or input.dtype).to(device or input.device)

    return like


def _bernoulli(mode: Keyed, input: Tensor, p: Any = None, generator: None = None) -> Tensor:
    return (mode.uniform(input.shape).to(input.device) < (input if p is None else p)).to(input.dtype)


_STAND_INS: dict[object, Callable[..., Any]] = {
    F.dropout: _dropout,
    F.dropout1d: _channel_dropout(2),
    F.dropout2d: _channel_dropout(None),
    F.dropout3d: _channel_dropout(4),
    torch.dropout: lambda mode, input, p, train: _dropout(mode, input, p, train),
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _heads,
    torch.rand: _sized(Keyed.uniform),
    torch.randn: _sized(Keyed.normal),
    torch.rand_like: _like(Keyed.uniform),
    torch.randn_like: _like(Keyed.normal),
    torch.bernoulli: _bernoulli,
    Tensor.bernoulli: _bernoulli,
    Tensor.bernoulli_: lambda mode, input, p=0.5, generator=None: input.copy_(_bernoulli(mode, input, p)),
}
