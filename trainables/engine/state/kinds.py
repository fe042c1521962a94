"""How each kind of Python object is opened, filled again and made anew."""

import copy
import enum
import functools
import gc
import inspect
import io
import logging
import operator
import pickle
import sys
import threading
import types
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..members.numbers import PerMember
from ..members.stand_ins import is_stand_in
from .code import OwnCode, names_in

Parts = dict[Any, Any]

_ATOMS = (
    *(types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, enum.Enum, PurePath, np.number),
    *(np.bool_, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, PerMember),
)
#: A run may write to these, and never reads anything back from them.
_OUTLETS = (logging.Logger, threading.Thread, type(threading.Lock()), type(threading.RLock()), weakref.ProxyType)
_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


@dataclass(frozen=True)
class Geometry:
    """Where a tensor lies in its storage."""

    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "Geometry":
        return _geometry(tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def on(self, storage: torch.UntypedStorage) -> Tensor:
        blank = torch.empty(0, dtype=self.dtype, device=storage.device)
        return blank.set_(storage, self.offset, self.shape, self.strides)


_geometry = functools.lru_cache(maxsize=4096)(Geometry)


def is_atom(thing: Any) -> bool:
    kind: type = type(thing)
    return _is_atomic(kind)


@functools.lru_cache(maxsize=4096)
def _is_atomic(kind: type) -> bool:
    return issubclass(kind, _ATOMS) or kind is Geometry


def pieces(thing: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For what can't change itself, but may hold what can: a function, and the arguments from which it makes one."""
    kind = type(thing)
    if kind is tuple or kind is frozenset or (isinstance(thing, tuple) and not hasattr(thing, "_fields")):
        return _collection, (kind, *thing)
    if isinstance(thing, tuple):
        return _named_tuple, (kind, *thing)
    if kind is types.MethodType:
        return _method, (thing.__func__, thing.__self__)
    if kind is functools.partial:
        return _partial, (thing.func, thing.args, tuple(thing.keywords.items()))
    if kind is types.MappingProxyType:
        return _read_only, tuple(thing.items())
    if kind is weakref.ReferenceType and thing() is not None:
        return weakref.ref, (thing(),)
    if kind is staticmethod or kind is classmethod:
        return kind, (thing.__func__,)
    if kind is property:
        return kind, (thing.fget, thing.fset, thing.fdel)
    return None


def _collection(kind: type, *items: Any) -> Any:
    return kind(items)


def _named_tuple(kind: type, *items: Any) -> Any:
    return kind(*items)


def _read_only(*items: Any) -> Any:
    return types.MappingProxyType(dict(items))


def _method(function: Any, owner: Any) -> Any:
    return types.MethodType(function, owner)


def _partial(function: Any, args: tuple[Any, ...], keywords: Any) -> Any:
    return functools.partial(function, *args, **dict(keywords))


def same_parts(a: Parts, b: Parts) -> bool:
    return _are_identical(a, b) or (len(a) == len(b) and all(map(_same, (*a, *a.values()), (*b, *b.values()))))


def _are_identical(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a.values(), b.values())) and all(map(operator.is_, a, b))


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or type(a) is PerMember:
        return False
    if is_atom(a):
        return bool(a == b)
    return type(a) is tuple and len(a) == len(b) and all(map(_same, a, b))


class Kind:
    """This base is for what never changes, such as a library's class."""

    def parts(self, thing: Any, own: OwnCode) -> Parts:
        return {"<name>": _name(thing)}

    def still_has(self, thing: Any, parts: Parts, own: OwnCode) -> bool:
        """This runs for every object after each run's evaluation, so the common kinds have shortcuts."""
        return same_parts(parts, self.parts(thing, own))

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        pass

    def blank(self, thing: Any) -> bytes:
        """The pickle of an object to fill. It raises if there can be none."""
        return pickle.dumps(thing)


def _name(thing: Any) -> str:
    """Tells apart what two runs may hold in the same place, such as two activation functions."""
    if isinstance(thing, types.FunctionType):
        return sys.intern(f"{thing.__qualname__}:{thing.__code__.co_firstlineno}")
    if isinstance(thing, list | dict | set | np.ndarray | Tensor):
        return str(id(thing))
    return str(getattr(thing if callable(thing) or inspect.ismodule(thing) else type(thing), "__name__", ""))


class _Container(Kind):
    def parts(self, thing: Any, own: OwnCode) -> Parts:
        items = dict(thing.items() if isinstance(thing, dict) else enumerate(thing))
        if attributes := getattr(thing, "__dict__", None):
            items["<attributes>"] = attributes
        return items

    def still_has(self, thing: Any, parts: Parts, own: OwnCode) -> bool:
        if not parts and not thing:  # most are a module's empty dicts of hooks
            return True
        return (type(thing) is dict and _are_identical(thing, parts)) or super().still_has(thing, parts, own)

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        items = dict(parts)
        if "<attributes>" in items:
            object.__setattr__(thing, "__dict__", items.pop("<attributes>"))
        thing.clear()
        if isinstance(thing, dict):
            for key, value in items.items():
                thing[key] = value
        else:
            (thing.update if isinstance(thing, set) else thing.extend)(items.values())

    def blank(self, thing: Any) -> bytes:
        empty = copy.copy(thing)
        empty.clear()
        return pickle.dumps(empty)


class _Instance(Kind):
    def parts(self, thing: Any, own: OwnCode) -> Parts:
        kind: type = type(thing)
        parts = {"__class__": kind}
        for name in _slots(kind):
            try:
                parts[name] = object.__getattribute__(thing, name)
            except AttributeError:
                continue
        return parts

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        now = self.parts(thing, own)
        for name, value in parts.items():
            if name not in now or now[name] is not value:
                object.__setattr__(thing, name, value)

    def blank(self, thing: Any) -> bytes:
        return pickle.dumps(_PickledCall(object.__new__, type(thing)))


@functools.lru_cache(maxsize=4096)
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return ("__dict__", *(name for name, member in members if isinstance(member, types.MemberDescriptorType)))


class _Attributes(Kind):
    """A class or a module of the model's own, or a namespace."""

    #: What `data` keeps for itself, such as a cache, belongs to no run.
    SKIPPED = frozenset({"_abc_impl", "data", "model_config"})

    def parts(self, thing: Any, own: OwnCode) -> Parts:
        if isinstance(thing, types.SimpleNamespace):
            return dict(vars(thing))
        parts = {name: value for name, value in vars(thing).items() if self._counts(thing, name, value)}
        return parts | ({"<class>": (thing.__name__, thing.__bases__)} if isinstance(thing, type) else {})

    def _counts(self, thing: Any, name: str, value: Any) -> bool:
        if name.startswith("__"):
            return isinstance(value, types.FunctionType)
        return name not in self.SKIPPED or (name == "data" and not hasattr(thing, "config_class"))

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        now = self.parts(thing, own)
        for name in now.keys() - parts.keys():
            delattr(thing, name)
        for name, value in parts.items():
            if name != "<class>" and (name not in now or now[name] is not value):
                setattr(thing, name, value)

    def blank(self, thing: Any) -> bytes:
        return pickle.dumps(types.SimpleNamespace() if isinstance(thing, types.SimpleNamespace) else thing)


class _Function(Kind):
    """Its closure, and for the model's own code also its defaults and the globals that it names."""

    def parts(self, thing: Any, own: OwnCode) -> Parts:
        parts: Parts = dict(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True))
        parts["<name>"], space = _name(thing), thing.__globals__
        if own.has(space.get("__name__")):
            parts |= {name: space[name] for name in names_in(thing.__code__) if name in space and name not in parts}
            parts["<own>"] = thing.__defaults__, thing.__kwdefaults__, thing.__dict__
        return parts

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        if "<own>" in parts:
            for name in set(names_in(thing.__code__)) - set(thing.__code__.co_freevars):
                if name in parts:
                    thing.__globals__[name] = parts[name]
                else:
                    thing.__globals__.pop(name, None)


class _Cell(Kind):
    def parts(self, thing: Any, own: OwnCode) -> Parts:
        try:
            return {"<value>": thing.cell_contents}
        except ValueError:
            return {}

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        if parts:
            thing.cell_contents = parts["<value>"]


class _Tensor(Kind):
    def parts(self, thing: Any, own: OwnCode) -> Parts:
        parts = {"<memory>": thing.untyped_storage(), "<geometry>": Geometry.of(thing)}
        if thing.is_leaf:
            parts |= {"requires_grad": thing.requires_grad, "grad": thing.grad}
            hooks = tuple(getattr(thing, name) for name in _HOOKS)
            parts |= {"<hooks>": hooks} if any(hooks) else {}
        return parts | vars(thing)

    def refill(self, thing: Any, parts: Parts, own: OwnCode) -> None:
        storage, geometry = parts["<memory>"], parts["<geometry>"]
        if thing.untyped_storage() is not storage or Geometry.of(thing) != geometry:
            thing.data = geometry.on(storage)
        if thing.is_leaf:
            thing.requires_grad_(parts.get("requires_grad", False))
            thing.grad = parts.get("grad")
            for name, hooks in zip(_HOOKS, parts.get("<hooks>", (None, None)), strict=True):
                if (now := getattr(thing, name)) is not hooks and (now or hooks is not None):
                    (now or {}).clear()
                    setattr(thing, name, hooks)
        for name in vars(thing).keys() - parts.keys():
            delattr(thing, name)
        vars(thing).update({k: v for k, v in parts.items() if k not in ("requires_grad", "grad") and k[0] != "<"})

    def blank(self, thing: Any) -> bytes:
        return pickle.dumps(_PickledCall(_blank_tensor, isinstance(thing, nn.Parameter)))


def _blank_tensor(is_parameter: bool) -> Tensor:
    return nn.Parameter(torch.empty(0), requires_grad=False) if is_parameter else torch.empty(0)


class _Sealed(Kind):
    """What only a pickle can look into, such as an array or a counter."""

    def parts(self, thing: Any, own: OwnCode) -> Parts:
        pickler = _Pickler(buffer := io.BytesIO())
        try:
            with warnings.catch_warnings(action="ignore"):
                pickler.dump(thing)
        except Exception:
            return {OPAQUE: True}
        return {"<pickle>": buffer.getvalue()} | dict(enumerate(pickler.held))

    def make(self, parts: Mapping[Any, Any], old: Any) -> Any:
        """A replacement for `old`. An array is filled in its place if it can be, since others may share its memory."""
        unpickler = _Unpickler(io.BytesIO(parts["<pickle>"]))
        unpickler.held = parts
        new = unpickler.load()
        if type(old) is np.ndarray and old.flags.writeable and (old.shape, old.dtype) == (new.shape, new.dtype):
            old[...] = new
            return old
        return new


class _Cache(Kind):
    """A function of the model's own under `functools.cache`. It is harmless while it holds nothing of one run's."""

    def held(self, thing: Any) -> list[Any]:
        """Its arguments and results."""
        return tree_leaves([list(part.items()) if type(part) is dict else part for part in gc.get_referents(thing)])

    def parts(self, thing: Any, own: OwnCode) -> Parts:
        differs = any(isinstance(item, nn.Module | nn.Parameter) or is_stand_in(item) for item in self.held(thing))
        return {OPAQUE: True} if differs else super().parts(thing, own)


class _Pickler(pickle.Pickler):
    """Leaves out what must stay the very same object."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.held: list[object] = []

    def persistent_id(self, thing: Any) -> int | None:
        if not (_is_dense(thing) or type(thing) in (PerMember, types.FunctionType) or isinstance(thing, nn.Module)):
            return None
        self.held.append(thing)
        return len(self.held) - 1


class _Unpickler(pickle.Unpickler):
    held: Mapping[Any, Any]

    def persistent_load(self, index: int) -> Any:
        return self.held[index]


class _PickledCall:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.call = function, args

    def __reduce__(self) -> Any:
        return self.call


#: The one part of an object that can't be looked into at all, such as a Python generator.
OPAQUE = "<opaque>"
CONSTANT, CONTAINER, INSTANCE, ATTRIBUTES, FUNCTION = Kind(), _Container(), _Instance(), _Attributes(), _Function()
CELL, TENSOR, SEALED, CACHE = _Cell(), _Tensor(), _Sealed(), _Cache()
#: A storage or a generator, whose state is bytes that may differ among a pack's members.
MEMORY = Kind()


def kind_of(thing: Any, own: OwnCode) -> Kind:
    if isinstance(thing, dict | list | set | deque):
        return CONTAINER
    if isinstance(thing, Tensor):
        return TENSOR if _is_dense(thing) else SEALED
    if isinstance(thing, torch.UntypedStorage | torch.Generator):
        return MEMORY
    if isinstance(thing, types.FunctionType):
        is_importable = getattr(sys.modules.get(thing.__module__), thing.__name__, None) is thing
        return CONSTANT if is_importable and not own.has(thing.__module__) else FUNCTION
    if isinstance(thing, type):
        return ATTRIBUTES if own.has(thing.__module__) else CONSTANT
    if isinstance(thing, types.ModuleType):
        return ATTRIBUTES if own.has(thing.__name__) and not thing.__name__.startswith("catsweep") else CONSTANT
    if isinstance(thing, types.SimpleNamespace):
        return ATTRIBUTES
    if isinstance(thing, types.CellType):
        return CELL
    if isinstance(thing, functools._lru_cache_wrapper) and own.has(thing.__module__):
        return CACHE
    if _never_changes(thing):
        return CONSTANT
    kind: type = type(thing)
    return INSTANCE if _is_pure_python(kind) else SEALED


def _is_dense(thing: Any) -> bool:
    return type(thing) in (Tensor, nn.Parameter) and thing.layout == torch.strided and not thing.is_nested


def _never_changes(thing: Any) -> bool:
    if isinstance(thing, io.IOBase):
        return thing.closed or thing.writable()
    if isinstance(thing, types.BuiltinFunctionType):
        return thing.__self__ is None or isinstance(thing.__self__, types.ModuleType | type)
    home = type(thing).__module__
    is_fixed = isinstance(thing, (*_OUTLETS, weakref.ReferenceType, torch._C.ScriptFunction))
    return is_fixed or home.startswith(("typing", "torch._ops", "pydantic."))


@functools.lru_cache(maxsize=4096)
def _is_pure_python(kind: type) -> bool:
    """Whether all of an instance's state is in its attributes."""
    return all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        and not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in kind.__mro__[:-1]
    )
