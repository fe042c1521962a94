"""What the engine needs of PyTorch, and PyTorch has no public function for."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

#: The size of the state of a CPU's generator.
STATE_BYTES = len(torch.Generator().get_state())


def raw(storage: torch.UntypedStorage) -> Tensor:
    """All of a storage's bytes, as a view."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def is_state(row: Tensor) -> bool:
    """Whether these bytes are the state of a CPU's generator."""
    if len(row) != STATE_BYTES or not row.is_cpu:
        return False
    try:
        torch.Generator().set_state(row.clone())
    except RuntimeError:
        return False
    return True


def opened(function: Any) -> Callable[..., Any]:
    """A mode doesn't see the calls inside a function that it was asked about. This copy of one never asks."""
    never = dict.fromkeys(("has_torch_function", "has_torch_function_unary"), lambda *_: False)
    twin = FunctionType(function.__code__, function.__globals__ | never, argdefs=function.__defaults__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def is_composite(op: Any) -> bool:
    """Whether it is made of other operations. Some that pass for views, such as `reshape`, may then copy."""
    return has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CPU")


def has_kernel(op: Any, key: str) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def written(op: Any, args: Any, kwargs: Any) -> list[Tensor]:
    """The arguments that an operation writes to."""
    values = [args[i] if i < len(args) else kwargs.get(name) for i, name in _places(op)]
    return [t for value in values for t in (value if type(value) is list else [value]) if t is not None]


@functools.cache
def _places(op: Any) -> list[tuple[int, str]]:
    places = [(i, a.name) for i, a in enumerate(op._schema.arguments) if a.alias_info and a.alias_info.is_write]
    if "batch_norm" in op.name() and "backward" not in op.name():  # their schemas keep quiet about it
        places += [(i, a.name) for i, a in enumerate(op._schema.arguments) if a.name.startswith("running_")]
    return places


def needs_conjugates(args: Any) -> bool:
    """Inside a dispatch mode, operations ignore that a tensor is lazily conjugated, except under `conjugating`."""
    is_complex = bool(args) and isinstance(args[0], Tensor) and args[0].is_complex()
    return is_complex and torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.Conjugate)


@contextmanager
def conjugating() -> Iterator[None]:
    guard = torch._C._SetExcludeDispatchKeyGuard
    with guard(torch.DispatchKey.Conjugate, False), guard(torch.DispatchKey.Negative, False):
        yield
