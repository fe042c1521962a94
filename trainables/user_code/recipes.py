"""Takes an object apart into the calls that make it again. For most kinds, pickle's protocol says how."""

import copyreg
import enum
import functools
import sys
import types
import typing
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from . import rebuild

#: Values with no parts and no identity.
ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
#: As an argument, it stands for the name of the module in which the object is made again.
MODULE_NAME = object()
_CACHED = type(functools.cache(print))


class Uncopyable(Exception):
    """Its text follows the name of the object, as in "is an open file"."""


@dataclass(frozen=True)
class LaterCall:
    """A call that completes an object, which is its first argument. `label` names the part that it sets."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]
    label: str = ""

    @staticmethod
    def setting(name: str, value: object) -> "LaterCall":
        return LaterCall(rebuild.put, (name, value), name)


@dataclass(frozen=True)
class Recipe:
    make: Callable[..., object]
    arguments: tuple[Any, ...]
    later: tuple[LaterCall, ...] = ()


def in_order(items: set[Any] | frozenset[Any]) -> list[Any]:
    """A set's own order differs between processes."""
    return sorted(items, key=repr)


def recipe_of(value: Any) -> Recipe:
    """Takes apart an object that is no atom, built-in container, module, function or class."""
    return _of_builtin_kind(value) or _of_array(value) or _of_tensor(value) or _as_pickled(value)


def _of_builtin_kind(value: Any) -> Recipe | None:
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return Recipe(kind, (value.__func__,))
    if kind is property:
        return Recipe(kind, (value.fget, value.fset, value.fdel))
    if kind is functools.cached_property:
        return Recipe(kind, (value.func,), (LaterCall.setting("attrname", value.attrname),))
    if kind is types.MethodType and isinstance(value.__func__, types.FunctionType):
        return Recipe(kind, (value.__func__, value.__self__))
    if kind is types.MappingProxyType:
        return Recipe(kind, (dict(value),))
    if kind is typing.TypeVar:
        return Recipe(rebuild.type_variable, (value.__name__, value.__constraints__, value.__bound__))
    if kind is _CACHED:
        return Recipe(rebuild.cached, (value.__wrapped__, value.cache_parameters()))
    if isinstance(value, enum.Enum) and value.name in kind.__members__:
        return Recipe(getattr, (kind, value.name))
    return None


def _of_array(value: Any) -> Recipe | None:
    """A view stays a view, since a run may write to one array and read another."""
    if (np := sys.modules.get("numpy")) is None:
        return None
    if isinstance(value, np.dtype) and value.kind in "biufcSUmMO" and not value.metadata:
        return Recipe(rebuild.dtype, (value.str,))
    if type(value) is not np.ndarray or value.dtype.hasobject or not value.nbytes:
        return None
    if type(base := value.base) is np.ndarray and base.flags.forc:
        offset = value.ctypes.data - base.ctypes.data
        return Recipe(rebuild.view, (base, value.dtype, value.shape, offset, value.strides))
    order = "F" if value.flags.fnc else "C"
    return Recipe(rebuild.array, (_without_padding(value, np).tobytes(order), value.dtype, value.shape, order))


def _without_padding(array: Any, np: Any) -> Any:
    """The gaps between a record's fields hold whatever was in memory."""
    if not array.dtype.names:
        return array
    clean = np.zeros(array.shape, array.dtype)
    for name in array.dtype.names:
        clean[name] = array[name]
    return clean


def _of_tensor(value: Any) -> Recipe | None:
    """PyTorch's own pickles hold addresses, and leave out gradients.

    Views of one storage stay views, but a tensor from `torch.from_numpy` no longer shares its array's memory.
    """
    if (torch := sys.modules.get("torch")) is None:
        return None
    if type(value) is torch.UntypedStorage:
        content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value).cpu().numpy().tobytes()
        return Recipe(rebuild.storage, (content, str(value.device)))
    if not isinstance(value, torch.Tensor):
        return None
    if not value.is_leaf:
        raise Uncopyable("is a tensor with an autograd history. Use its `.detach()`")
    if value._backward_hooks or value._post_accumulate_grad_hooks:
        raise Uncopyable("is a tensor with hooks. Register them inside the code that is launched")
    is_dense = value.layout == torch.strided and not (value.is_quantized or value.is_nested or value.is_meta)
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or not is_dense or value.is_conj() or value.is_neg():
        return None
    geometry = value.storage_offset(), tuple(value.shape), value.stride()
    arguments = value.untyped_storage(), value.dtype, *geometry, type(value) is torch.nn.Parameter
    attributes = {"requires_grad": value.requires_grad, "grad": value.grad, **vars(value)}
    return Recipe(rebuild.tensor, arguments, tuple(LaterCall.setting(*pair) for pair in attributes.items()))


def _as_pickled(value: Any) -> Recipe:
    kind: Any = type(value)
    reducer: Any = copyreg.dispatch_table.get(kind)
    try:
        with warnings.catch_warnings(action="ignore"):
            make, arguments, *rest = reducer(value) if reducer else kind.__reduce_ex__(value, 4)
            return Recipe(make, tuple(arguments), tuple(_later(*rest)))
    except RecursionError:
        raise
    except Exception:
        raise Uncopyable(
            f"is {_described(value)}, which can't be copied to another process. "
            "Make it inside the code that is launched"
        ) from None


def _later(state: Any = None, items: Any = None, pairs: Any = None, setter: Any = None) -> Iterator[LaterCall]:
    if items := list(items or ()):
        yield LaterCall(rebuild.append_all, (items,))
    if pairs := list(pairs or ()):
        yield LaterCall(rebuild.set_items, (pairs,))
    if state is not None:
        yield LaterCall(rebuild.call_setter, (setter, state)) if setter else LaterCall(rebuild.set_state, (state,))


def _described(value: object) -> str:
    return "an open file" if type(value).__module__ == "_io" else f"a {type(value).__name__}"
