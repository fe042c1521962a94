"""The table of translations.

A translation takes a builder, the result, and the operation's own arguments. For an operation that works in place, the
result is its first argument. PyTorch has accepted the arguments by then, so only what the kernels lack is checked.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...recorder import Use
from .. import views
from ..instructions import Builder
from ..views import require

TRANSLATIONS: dict[str, Callable[..., object]] = {}
#: These may give a mask. Every other result must be float32, so that PyTorch too would compute in float32.
_MASKS = {"eq", "ne", "gt", "ge", "lt", "le", "copy", "_to_copy", "to", "clone", "contiguous"}


def _name(op: Any) -> str:
    """The same for all of its overloads, and in place or not."""
    return op._schema.name.removeprefix("aten::").removesuffix("_")


@functools.cache
def may_translate(op: Any) -> bool:
    return _name(op) in TRANSLATIONS and not any(argument.is_out for argument in op._schema.arguments)


_signature = functools.cache(inspect.signature)


def translate(b: Builder, op: Any, results: Sequence[Use | None], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    function, out = TRANSLATIONS[_name(op)], results[0] if len(results) == 1 else results
    try:
        _signature(function).bind(b, out, *args, **kwargs)
    except TypeError:
        raise views.Untranslatable from None
    if any(result and result.dtype != torch.float32 for result in results):
        require(_name(op) in _MASKS and results[0] and results[0].dtype == torch.bool and _are_exact(args))
    function(b, out, *args, **kwargs)


def _are_exact(args: Sequence[Any]) -> bool:
    """Whether PyTorch would compare them as float32 does."""
    types = {value.dtype for value in args if isinstance(value, Use)}
    has_number = any(type(value) in (int, float) for value in args)
    return types <= {torch.float32, torch.bool} or (types == {torch.uint8} and not has_number)


def translates(names: str) -> Callable[[Any], Any]:
    def register(function: Callable[..., object]) -> Callable[..., object]:
        TRANSLATIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register
