"""Takes a class apart as it is now, with its bases and attributes of today, whatever its statement once said.

Where a library has generated parts of a class, the recipe holds what that library was given.
"""

import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from . import rebuild
from .recipes import MODULE_NAME, LaterCall, Recipe

#: A class needs these as it is created.
_EARLY = ("__slots__", "__orig_bases__")
#: Python keeps these for itself, and makes some only when they are first asked for.
_AUTOMATIC = {
    *("__module__", "__doc__", "__firstlineno__", "__static_attributes__", "__slotnames__", "__parameters__"),
    *("__abstractmethods__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__", *_EARLY),
    *("__annotate_func__", "__annotations_cache__"),
}
_OF_PYDANTIC = {"__annotations__", "__class_vars__", "__private_attributes__", "__signature__", "model_config"}
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_SETTINGS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")


def class_recipe(kind: type) -> Recipe:
    heading = MODULE_NAME, kind.__qualname__
    if issubclass(kind, pydantic.BaseModel):
        return _of_model(kind)
    if issubclass(kind, enum.Enum):
        return _of_enum(kind)
    if typing.is_typeddict(kind):
        return Recipe(rebuild.typed_dict, (kind.__name__, inspect.get_annotations(kind), vars(kind)["__total__"]))
    if kind.__bases__ == (tuple,) and "_field_defaults" in (own := vars(kind)):
        arguments = own["_fields"], own["__new__"].__func__.__defaults__ or ()
        added = _added(kind, rebuild.named_tuple("", kind.__name__, *arguments))
        return Recipe(rebuild.named_tuple, (*heading, *arguments), _settings(added))
    early = {name: vars(kind)[name] for name in _EARLY if name in vars(kind)}
    later = *_settings(_attributes(kind)), *_dataclass_call(kind), LaterCall(rebuild.finish_class, ())
    return Recipe(rebuild.plain_class, (*heading, type(kind), kind.__bases__, early), later)


def _metaclass(kind: type) -> type:
    """Returns the one that its statement names. One that it inherits may be private to a library."""
    return type if type(kind) in map(type, kind.__bases__) else type(kind)


def _settings(attributes: Mapping[str, object]) -> tuple[LaterCall, ...]:
    return tuple(LaterCall.setting(name, value) for name, value in attributes.items())


def _attributes(kind: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(kind).items()
        if name not in _AUTOMATIC
        and not isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType)
        and not _written_as(value).startswith("__create_fn__.")  # by `dataclasses`
        and (name != "__annotations__" or value)
    }


def _written_as(value: object) -> str:
    """Returns the name under which a function's code was written, and nothing for any other value."""
    is_function = isinstance(value, types.FunctionType | classmethod | staticmethod)
    code = getattr(inspect.unwrap(value), "__code__", None) if is_function else None  # type: ignore[arg-type]
    return code.co_qualname if code else ""


def _added(kind: type, bare: type) -> dict[str, Any]:
    """Returns the attributes that a class has beyond a `bare` one, which its library has made from the same fields."""
    given = vars(bare)
    attributes = _attributes(kind).items()
    return {name: own for name, own in attributes if name not in given or _written_as(own) != _written_as(given[name])}


def _dataclass_call(kind: Any) -> Iterator[LaterCall]:
    if "__dataclass_fields__" not in vars(kind):
        return
    fields = {}
    for name in inspect.get_annotations(kind):
        if field := kind.__dataclass_fields__.get(name):
            settings = {key: own for key in _FIELD_SETTINGS if (own := getattr(field, key)) is not dataclasses.MISSING}
            hint = field.type if (role := field._field_type.name) == "_FIELD" else None
            fields[name] = role, hint, settings | {"metadata": dict(field.metadata)}
    options = {name: getattr(kind.__dataclass_params__, name) for name in _DATACLASS_OPTIONS}
    yield LaterCall(rebuild.as_dataclass, (fields, options))


def _of_enum(kind: type[enum.Enum]) -> Recipe:
    members = kind.__members__
    values = {name: own._value_ for name, own in members.items()}
    arguments = kind.__qualname__, _metaclass(kind), kind.__bases__, values
    extras = [
        LaterCall(rebuild.put_on_member, (member, name, value), f"{member}.{name}")
        for member, own in members.items()
        for name, value in vars(own).items()
        if not name.endswith("_")
    ]
    added = _added(kind, rebuild.from_body("", *arguments))
    return Recipe(rebuild.from_body, (MODULE_NAME, *arguments), (*_settings(added), *extras))


def _of_model(kind: type[pydantic.BaseModel]) -> Recipe:
    """Only what the class itself declares is taken, so its version doesn't follow pydantic's or its bases' insides."""
    bases = [base for base in kind.__bases__ if issubclass(base, pydantic.BaseModel)]
    inherited = {key: value for base in bases for key, value in base.model_config.items()}
    options = {key: own for key, own in kind.model_config.items() if key not in inherited or inherited[key] != own}
    body: dict[str, Any] = {"model_config": options, **kind.__private_attributes__}
    others: dict[str, Any] = {}
    for name, value in _attributes(kind).items():
        if name in _OF_PYDANTIC or (name.startswith("__pydantic_") and not _written_as(value)):
            continue
        if _is_pydantics(value) and _is_pydantics(value := inspect.unwrap(value)):
            continue
        is_method = hasattr(type(value), "__get__") and name not in kind.__class_vars__
        (body if is_method else others)[name] = value
    declared = inspect.get_annotations(kind)
    fields = {name: _field(kind.model_fields[name]) for name in declared if name in kind.model_fields}
    decorators = {name: call for name, call in _decorators(kind) if name in body}
    class_variables = tuple(name for name in declared if name in kind.__class_vars__)
    arguments = _metaclass(kind), kind.__bases__, body, fields, decorators, class_variables
    return Recipe(rebuild.pydantic_model, (MODULE_NAME, kind.__qualname__, *arguments), _settings(others))


def _is_pydantics(value: object) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__.get("__name__", "").startswith("pydantic.")


def _field(field: FieldInfo) -> tuple[Any, tuple[object, ...], dict[str, Any]]:
    blank = pydantic.Field()
    keys = [key for key in inspect.signature(pydantic.Field).parameters if key in FieldInfo.__slots__]
    settings = {key: own for key in keys if (own := getattr(field, key)) is not getattr(blank, key)}
    return field.annotation, tuple(field.metadata), settings


def _decorators(kind: type[pydantic.BaseModel]) -> Iterator[tuple[str, tuple[str, tuple[str, ...], dict[str, Any]]]]:
    """Yields each validator's or serializer's name, with the call that made it one."""
    everything = kind.__pydantic_decorators__
    for group in dataclasses.fields(everything):
        for name, decorator in getattr(everything, group.name).items():
            info = decorator.info
            function = info.decorator_repr.removeprefix("@")
            keys = inspect.signature(getattr(pydantic, function)).parameters.values()
            named = [key for key in keys if key.kind is key.KEYWORD_ONLY and hasattr(info, key.name)]
            options = {key.name: own for key in named if (own := getattr(info, key.name)) is not key.default}
            yield name, (function, getattr(info, "fields", ()), options)
