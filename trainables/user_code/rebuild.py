"""What a module from `writing` calls to make the user's objects again.

Storages hold such modules, so these functions must keep their names, arguments and meanings.
"""

import abc
import base64
import collections
import dataclasses
import functools
import linecache
import pickle
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType, new_class
from typing import Annotated, Any, ClassVar


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yields the code and all code inside it, each before its own parts, and later ones first."""
    yield code
    for constant in reversed(code.co_consts):
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def inner_code(scope: CodeType, name: str) -> CodeType:
    """Returns the code of the function that is defined in a scope, which never runs."""
    return next(code for code in list(codes_in(scope))[1:] if code.co_name == name and code.co_flags & 1)


def codes_named(text: str, file: str, qualname: str) -> list[CodeType]:
    return [code for code in codes_in(compile(text, file, "exec", dont_inherit=True)) if code.co_qualname == qualname]


def module_code(module: ModuleType, qualname: str, index: int) -> CodeType:
    """Returns the code of a module's function that can't be imported, such as a decorator's wrapper."""
    file = module.__file__ or ""
    return codes_named("".join(linecache.getlines(file)), file, qualname)[index]


def function(
    code: CodeType, variables: dict[str, Any], cells: Mapping[str, CellType], module: str, name: str, qualname: str
) -> FunctionType:
    made = FunctionType(code, variables, name, None, tuple(cells[variable] for variable in code.co_freevars))
    made.__module__, made.__qualname__ = module, qualname
    return made


def cell() -> CellType:
    return CellType()


def cached(wrapped: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**options)(wrapped)


def decoded(text: str) -> bytes:
    return base64.b64decode(text)


def unpickled(content: bytes) -> Any:
    return pickle.loads(content)


def put(owner: Any, name: str, value: object) -> None:
    """Sets an attribute, past any `__setattr__` of the user's."""
    (type.__setattr__ if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def put_on_member(kind: Any, member: str, name: str, value: object) -> None:
    put(kind[member], name, value)


def set_state(owner: Any, state: Any) -> None:
    """Does what unpickling does with an object's state."""
    if hasattr(type(owner), "__setstate__"):
        owner.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(owner).update(attributes)
    for name, value in (slots or {}).items():
        put(owner, name, value)


def call_setter(owner: Any, setter: Callable[[Any, Any], object], state: Any) -> None:
    setter(owner, state)


def append_all(owner: Any, items: Iterable[object]) -> None:
    for item in items:
        owner.append(item)


def set_items(owner: Any, items: Iterable[tuple[object, object]]) -> None:
    for key, value in items:
        owner[key] = value


def _heading(module: str, qualname: str) -> tuple[str, dict[str, Any]]:
    return qualname.rpartition(".")[2], {"__module__": module, "__qualname__": qualname}


def plain_class(module: str, qualname: str, metaclass: Any, bases: tuple[type, ...], early: Mapping[str, Any]) -> type:
    """Returns an empty class. A metaclass of the user's doesn't run, since what it once did is copied."""
    name, namespace = _heading(module, qualname)
    maker = next(kind for kind in metaclass.__mro__ if kind.__module__ != module)
    return maker.__new__(metaclass, name, bases, namespace | dict(early))


def finish_class(kind: type) -> None:
    abc.update_abstractmethods(kind)


def as_dataclass(kind: type, fields: Mapping[str, tuple[str, Any, dict[str, Any]]], options: dict[str, bool]) -> None:
    """Adds the generated methods, and leaves the other attributes as they are."""
    before = dict(vars(kind))
    markers = {"_FIELD_CLASSVAR": ClassVar, "_FIELD_INITVAR": dataclasses.InitVar}
    kind.__annotations__ = {name: markers.get(role, hint) for name, (role, hint, _) in fields.items()}
    for name, (_, _, settings) in fields.items():
        setattr(kind, name, dataclasses.field(**settings))
    dataclasses.dataclass(**options)(kind)
    for name in (*fields, "__annotations__"):
        if name in before:
            setattr(kind, name, before[name])
        elif name in vars(kind):
            delattr(kind, name)


def named_tuple(module: str, qualname: str, fields: tuple[str, ...], defaults: tuple[object, ...]) -> type:
    name, _ = _heading(module, qualname)
    kind = collections.namedtuple(name, fields, defaults=defaults, module=module)  # type: ignore[misc]
    kind.__qualname__ = qualname
    return kind


def typed_dict(name: str, fields: dict[str, Any], total: bool) -> type:
    return typing.TypedDict(name, fields, total=total)  # type: ignore[operator]


def type_variable(name: str, constraints: tuple[Any, ...], bound: Any) -> Any:
    make: Any = typing.TypeVar
    return make(name, *constraints, bound=bound)


def from_body(module: str, qualname: str, metaclass: type, bases: tuple[type, ...], body: Mapping[str, Any]) -> type:
    """Does what a class statement with this body does."""
    name, namespace = _heading(module, qualname)
    return new_class(name, bases, {"metaclass": metaclass}, lambda own: set_items(own, {**namespace, **body}.items()))


def pydantic_model(
    module: str,
    qualname: str,
    metaclass: type,
    bases: tuple[type, ...],
    body: Mapping[str, Any],
    fields: Mapping[str, tuple[Any, tuple[object, ...], dict[str, Any]]],
    decorators: Mapping[str, tuple[str, tuple[str, ...], dict[str, Any]]],
    class_variables: tuple[str, ...],
) -> type:
    import pydantic

    annotations: dict[str, Any] = dict.fromkeys(class_variables, ClassVar)
    whole = {**body, "__annotations__": annotations}
    for name, (hint, marks, settings) in fields.items():
        annotations[name] = Annotated[hint, *marks] if marks else hint
        whole[name] = pydantic.Field(**settings)
    for name, (decorator, names, options) in decorators.items():
        whole[name] = getattr(pydantic, decorator)(*names, **options)(body[name])
    return from_body(module, qualname, metaclass, bases, whole)


def dtype(code: str) -> Any:
    import numpy as np

    return np.dtype(code)


def array(content: bytes, kind: Any, shape: tuple[int, ...], order: Any) -> Any:
    import numpy as np

    return np.frombuffer(content, kind).reshape(shape, order=order).copy(order)


def view(base: Any, kind: Any, shape: tuple[int, ...], offset: int, strides: tuple[int, ...]) -> Any:
    import numpy as np

    return np.ndarray(shape, kind, base, offset, strides)


def storage(content: bytes, device: str) -> Any:
    import numpy as np
    import torch

    made = torch.empty(len(content), dtype=torch.uint8, device="cpu")
    made.numpy()[:] = np.frombuffer(content, np.uint8)
    return made.to(device).untyped_storage()


def tensor(
    memory: Any, kind: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], is_parameter: bool
) -> Any:
    import torch

    made = torch.empty(0, dtype=kind, device=memory.device).set_(memory, offset, shape, strides)
    return torch.nn.Parameter(made, requires_grad=False) if is_parameter else made
