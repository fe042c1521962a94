"""What a pack must see above autograd: Python numbers that differ, and whatever reads a tensor's memory directly."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ..members.members import Members
from ..members.numbers import PerMember, per_member
from ..members.stand_ins import beneath, is_stand_in
from ..torch_insides import opened
from . import lstm, scalars

Handler = Callable[..., Any]
_HANDLERS: dict[object, Handler] = {}
_USED_OUTSIDE = "a tensor's memory is used outside PyTorch, as by .numpy() or torch.save"


class Functions(TorchFunctionMode):
    def __init__(self, members: Members) -> None:
        super().__init__()
        self.members = members

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if handler := _HANDLERS.get(func):
            return handler(self, func, *args, **kwargs)
        if PerMember in types or (kwargs and scalars.has_factor(func, kwargs)):
            return scalars.call(func, args, kwargs)
        return func(*args, **kwargs)

    def values(self, tensor: Tensor) -> list[Any]:
        """Each member's, as `tolist` gives them."""
        self.members.note_value_read()
        with beneath():
            return self.members.each(tensor.detach()).tolist()

    def require(self, holds: Tensor) -> None:
        with beneath():
            self.members.require(self.members.each(holds))


def handles(*functions: object) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


_BACKWARD = {function: opened(function) for function in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)}


@handles(*_BACKWARD)
def _backward(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Hooks and recomputed layers are the model's code too."""
    with mode:
        return _BACKWARD[func](*args, **kwargs)


@handles(*scalars.FOREACH)
def _foreach(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Any:
    return scalars.for_each(func, args, kwargs)


@handles(Tensor.item, Tensor.tolist)
def _read(mode: Functions, func: Any, tensor: Tensor) -> Any:
    if not is_stand_in(tensor):
        if func is Tensor.tolist:
            mode.members.note_value_read()
        return func(tensor)
    settled = "settled" in vars(tensor.untyped_storage())

    def joined(values: Any) -> Any:
        if type(values[0]) is list:
            return [joined(column) for column in zip(*values, strict=True)]
        return per_member(values, mode.members, settled)

    return joined(mode.values(tensor.reshape(()) if func is Tensor.item else tensor))


@handles(Tensor.__float__, Tensor.__int__, Tensor.__index__, Tensor.__bool__, Tensor.__complex__)
def _convert(mode: Functions, func: Any, tensor: Tensor) -> Any:
    """Constructors such as `torch.FloatTensor` read the tensors in a list with these, and with the dispatcher off."""
    guard = torch._C._SetExcludeDispatchKeyGuard
    with guard(torch.DispatchKey.Python, False), guard(torch.DispatchKey.PythonTLSSnapshot, False):
        return func(tensor)


@handles(Tensor.__format__)
def _format(mode: Functions, func: Any, tensor: Tensor, spec: str) -> str:
    if not is_stand_in(tensor):
        return func(tensor, spec)
    return _show(mode, Tensor.__repr__, tensor) if tensor.dim() else format(_read(mode, Tensor.item, tensor), spec)


@handles(Tensor.__repr__)
def _show(mode: Functions, func: Any, tensor: Tensor, **kwargs: Any) -> str:
    mode.members.note_unrecordable("it prints a tensor")
    with beneath():
        return func(mode.members.each(tensor.detach()) if is_stand_in(tensor) else tensor, **kwargs)


@handles(Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.untyped_storage, Tensor.storage, Tensor.data_ptr)
@handles(Tensor.__cuda_array_interface__.__get__, Tensor.apply_, Tensor.map_, Tensor.share_memory_)
def _leave(mode: Functions, func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Code outside PyTorch would see the first member alone. PyTorch itself only compares addresses."""
    if func is Tensor.data_ptr and sys._getframe(2).f_globals["__name__"].startswith("torch."):
        return func(tensor)
    if is_stand_in(tensor):
        mode.members.part(_USED_OUTSIDE, advice="To pack them, compute that with torch, or move it to evaluate().")
    mode.members.note_unrecordable(_USED_OUTSIDE)
    return func(tensor, *args, **kwargs)


@handles(Tensor.__deepcopy__)
def _deepcopy(mode: Functions, func: Any, tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    if not (is_stand_in(tensor) and tensor.is_leaf):
        return func(tensor, memo)
    twin = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    twin.grad = None if tensor.grad is None else tensor.grad.clone()
    vars(twin).update(copy.deepcopy(vars(tensor), memo))
    return twin


@handles(torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
def _tensor(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Any:
    """These read the tensors in a list without asking the dispatcher."""
    place, data = int(func is Tensor.new_tensor), kwargs.pop("data", None)
    args = (*args, data) if data is not None else args
    if len(args) > place and scalars.hides_values(args[place]):
        like = args[0] if place else None
        dtype, device = (kwargs.get(name) or getattr(like, name, None) for name in ("dtype", "device"))
        return scalars.gathered(args[place], dtype).to(device).requires_grad_(kwargs.get("requires_grad", False))
    return func(*args, **kwargs)


@handles(Tensor.new)
def _new(mode: Functions, func: Any, like: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_data = len(args) == 1 and scalars.is_sequence(args[0]) and scalars.hides_values(args[0])
    return _tensor(mode, Tensor.new_tensor, like, *args, **kwargs) if is_data else func(like, *args, **kwargs)


@handles(Tensor.__getitem__, Tensor.__setitem__)
def _index(mode: Functions, func: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
    first, *rest = index if type(index) is tuple and index else [index]
    if not value and (rows := _own_rows(tensor, first)) is not None:
        found = tensor[rows]
        found.untyped_storage().read_only = True  # type: ignore[attr-defined]  # alone it would be a view
        return found[(slice(None) if type(first) is slice else 0, *rest)]
    if scalars.is_sequence(index) and scalars.hides_values(index):
        is_tuple = isinstance(index, tuple) or (len(index) < 32 and not all(isinstance(i, int) for i in index))
        index = tuple(
            scalars.gathered(item) if scalars.is_sequence(item) and scalars.hides_values(item) else item
            for item in (index if is_tuple else [index])  # PyTorch takes a short list of tensors for a tuple
        )
    return func(tensor, index, *(scalars.as_tensor(v, tensor) if type(v) is PerMember else v for v in value))


def _own_rows(data: Tensor, index: Any) -> Tensor | None:
    """Those of `data[i]` and `data[i : i + n]`, where `data` is the same for all and `i` isn't."""
    start = index.start if type(index) is slice else index
    if type(start) is PerMember:
        start = scalars.as_tensor(start, data)
    if not is_stand_in(start) or start.dim() or start.dtype not in (torch.int32, torch.int64):
        return None
    if is_stand_in(data) or data.requires_grad:
        return None
    if type(index) is not slice:
        return start[None]
    if index.stop is None or index.step is not None:
        return None
    stop = scalars.as_tensor(index.stop, data) if type(index.stop) is PerMember else index.stop
    length, is_inside = int(stop - start), bool((start >= 0) & (stop <= len(data)))
    return start + torch.arange(length, device=start.device) if is_inside and length > 0 else None


@handles(torch._is_all_true)
def _validate(mode: Functions, func: Any, valid: Tensor) -> bool:
    """A distribution checks its arguments with this, and one member's NaN must not stop the others."""
    mode.require(valid)
    return True


@handles(F.one_hot)
def _one_hot(mode: Functions, func: Any, tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the least and the greatest index."""
    if num_classes < 0 or tensor.dtype != torch.int64:
        return func(tensor, num_classes)
    mode.require(tensor.clamp(0, num_classes - 1) == tensor)
    return (tensor[..., None] == torch.arange(num_classes, device=tensor.device)).long()


@handles(torch.tensor_split, Tensor.tensor_split, torch._pack_padded_sequence)
def _with_sizes(mode: Functions, func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """C++ reads these sizes straight from memory."""
    for sizes in filter(is_stand_in, (*args, *kwargs.values())):
        mode.members.agreed(mode.values(sizes))
    mode.members.note_unrecordable("it takes sizes from a tensor")
    return func(tensor, *args, **kwargs)


@handles(torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
def _recurrent(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Any:
    """A library's fused layer would run member by member. PyTorch's own is made of operations that pack."""
    if func is torch.lstm and not kwargs and lstm.suits(*args):
        with mode:
            return lstm.lstm(*args)
    if not kwargs and args[0].is_cuda and torch.backends.cudnn.enabled and _drops_between_layers(*args):
        mode.members.part(
            "cuDNN draws the dropout between recurrent layers for one run at a time",
            advice="To pack them, use single layers with nn.Dropout between them.",
        )
    with _without_libraries():
        return func(*args, **kwargs)


def _drops_between_layers(*args: Any) -> bool:
    """Of a recurrent function's arguments. A packed sequence has its sizes second, and the rest one place later."""
    is_packed = not isinstance(args[3], bool)
    layers, dropout, training = args[4 + is_packed : 7 + is_packed]
    return bool(training and layers > 1 and dropout)


@contextmanager
def _without_libraries() -> Iterator[None]:
    before = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before[0])
        torch._C._set_cudnn_enabled(before[1])


@handles(F.scaled_dot_product_attention)
def _attention(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Tensor:
    """A GPU's fused kernels would run member by member. With dropout they must, to draw what they would alone."""
    query, dropout = args[0] if args else kwargs["query"], args[4] if len(args) > 4 else kwargs.get("dropout_p")
    if query.is_cpu or dropout:
        return func(*args, **kwargs)
    with sdpa_kernel(SDPBackend.MATH):
        return func(*args, **kwargs)


@handles(torch._nested_tensor_from_mask_left_aligned)
def _padded(mode: Functions, func: Any, *args: Any) -> Any:
    """`nn.TransformerEncoder` asks this on its way to a fast path, which a pack can't take."""
    if not torch.is_grad_enabled():
        mode.members.part(
            "nn.TransformerEncoder's fast path for padded input can't run in a pack",
            advice="To pack them, build it with enable_nested_tensor=False.",
        )
    return func(*args)


_open_heads = opened(F.multi_head_attention_forward)


@handles(F.multi_head_attention_forward)
def _heads(mode: Functions, func: Any, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return _open_heads(*args, **kwargs)
