"""The typed config of a packable model, and the marks that say what may differ inside a pack."""

import functools
import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, TypeAdapter
from pydantic.fields import FieldInfo

from . import length

Better = Literal["higher", "lower", "neither"]

#: These shape the engine's loop, which a pack's members share. Runs that differ in one never share a pack.
LOOP_FIELDS = frozenset(
    {
        "epochs",
        "steps_per_epoch",
        "batch_size",
        "eval_every",
        "optimizer",
        "precision",
        "clip_norm",
        "adam_beta1",
        "adam_beta2",
    }
)


class Varies:
    """Marks a number that may differ inside a pack. `loss` receives it as a tensor, in `numbers`."""


class SelectsData:
    """Marks a field that only `data` and `evaluate` read, so that it may differ inside a pack."""


class Seed:
    """Marks a whole number that holds the run's seed, for `__init__`, `data` and `evaluate`. It is no parameter."""


@dataclass(frozen=True)
class Neutral:
    """Marks a field added to an existing model. At this value it is left out of run ids, so stored runs stay valid."""

    value: object


@dataclass(frozen=True)
class Folder:
    """Marks text that names a folder of data too large to copy. It arrives as an absolute path.

    `fingerprint` returns text that stands for the content in run ids, or raises a ValueError that says what is wrong
    with the folder. It is called at launch, and again before each pack.
    """

    fingerprint: Callable[[Path], str]


#: In a config that a pack has taken fields out of, this key holds the name of one.
TAKEN_OUT = "<taken out>"


class ReadInPack(BaseException):
    """Code has read a field that a pack has taken out of its config, as each member has its own. Its text names it."""


class Config(BaseModel):
    """The parameters that the engine reads. A model's config adds its own, and may change these defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    #: The model's metrics and which way is best. When given, tables are checked against it before training.
    metrics: ClassVar[dict[str, Better]] = {}
    #: For a metric that is reported only once a field is large enough: that field, and its least value.
    metric_needs: ClassVar[dict[str, tuple[str, int]]] = {}

    epochs: PositiveInt = 10
    steps_per_epoch: Annotated[PositiveInt | None, Neutral(None)] = Field(
        None, description="Makes an epoch this many steps, in place of one pass over the data."
    )
    batch_size: PositiveInt = 64
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: Annotated[NonNegativeFloat, Varies] = 1e-3
    lr_schedule: Literal["constant", "cosine"] = Field(
        "constant", description="A cosine decays to lr_final, and is stepped once an epoch."
    )
    lr_final: Annotated[NonNegativeFloat, Varies] = 0.0
    weight_decay: Annotated[NonNegativeFloat, Varies] = 0.0
    sgd_momentum: Annotated[float, Field(ge=0, lt=1), Varies, Neutral(0.0)] = 0.0
    adam_beta1: Annotated[float, Field(ge=0, lt=1), Neutral(0.9)] = 0.9
    adam_beta2: Annotated[float, Field(ge=0, lt=1), Neutral(0.999)] = 0.999
    clip_norm: PositiveFloat | None = Field(None, description="The largest norm of each run's gradient.")
    eval_every: PositiveInt = Field(1, description="The epochs between evaluations. The last is always evaluated.")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto is bfloat16 on a GPU if the model sets suits_bfloat16, and float32 otherwise."
    )

    def schedule(self, epoch: float) -> dict[str, float]:
        """Override this to change `Varies` fields at every step. It gets the epoch as a fraction, such as 2.5."""
        if self.lr_schedule != "cosine":
            return {}
        share = (1 + math.cos(math.pi * math.floor(epoch) / self.epochs)) / 2
        return {"lr": self.lr_final + (self.lr - self.lr_final) * share}

    def pack_limit(self, gpu: bool) -> int:
        """The most runs worth training in one pack."""
        return 128 if gpu else 32

    if not TYPE_CHECKING:  # mypy would take any attribute for valid

        def __getattribute__(self, name):
            if name in length.REVEALING:
                length.note_read(sys._getframe(1))
                fields = object.__getattribute__(self, "__dict__")
                if name == "__dict__" and TAKEN_OUT in fields and length.users_read(sys._getframe(1)):
                    raise ReadInPack(fields[TAKEN_OUT])
            return object.__getattribute__(self, name)

        def __getattr__(self, name):
            if name in type(self).model_fields:  # see `hiding`
                if name not in (*marked(type(self), Varies), *marked(type(self), SelectsData)):
                    raise ReadInPack(name)
                raise RuntimeError(  # not an AttributeError, which getattr with a default would swallow
                    f"{name} may differ inside a pack, so it can't be read here. Read a Varies field from `numbers` "
                    "in loss(), a SelectsData field in data(), and either from the config that evaluate() is given."
                )
            return super().__getattr__(name)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        # Writing `lr: float = 3e-4` to change a default must not silently take the field's mark, bounds or help away.
        for base in cls.__bases__:
            for name, inherited in getattr(base, "model_fields", {}).items():
                field = cls.model_fields[name]
                bare = field.annotation == inherited.annotation and all(map(_is_mark, field.metadata))
                field.metadata += [m for m in inherited.metadata if (bare or _is_mark(m)) and m not in field.metadata]
                field.description = field.description or inherited.description
        for name, field in cls.model_fields.items():
            is_text = field.annotation in (str, str | None) and not any(m is Folder for m in field.metadata)
            if _has_folder(field.annotation) or (any(map(_has_folder, field.metadata)) and not is_text):
                raise TypeError(f"write {name}: Annotated[str, Folder(function)], or the same with str | None inside")
            is_seed = field.annotation is int and any(m is Seed for m in field.metadata)
            if not is_seed and any(map(_has_seed, (field.annotation, *field.metadata))):
                raise TypeError(f"write {name}: Annotated[int, Seed], as a field of the config itself")
        if cls.__pydantic_complete__:
            cls.model_rebuild(force=True)


def _has_folder(part: object) -> bool:
    return part is Folder or isinstance(part, Folder) or any(map(_has_folder, get_args(part)))


def _has_seed(part: object, seen: tuple[object, ...] = ()) -> bool:
    inner = list(get_args(part))
    if isinstance(part, type) and issubclass(part, BaseModel) and part not in seen:
        inner += [item for field in part.model_fields.values() for item in (field.annotation, *field.metadata)]
    return part is Seed or isinstance(part, Seed) or any(_has_seed(item, (*seen, part)) for item in inner)


def _is_mark(item: object) -> bool:
    return item is Varies or item is SelectsData or item is Seed or isinstance(item, Neutral | Folder)


def marked(config: type[Config], mark: type) -> tuple[str, ...]:
    """The names of the fields that carry `mark`."""
    return tuple(name for name, field in config.model_fields.items() if any(m is mark for m in field.metadata))


@functools.lru_cache
def free_fields(config: type[Config]) -> frozenset[str]:
    """Those that may differ inside a pack."""
    return frozenset({*marked(config, Varies), *marked(config, SelectsData)}) - LOOP_FIELDS


def typed(config: type[Config], params: Mapping[str, Any], seed: int = 0) -> Config:
    """A run's config, from parameters in the form that JSON gives them."""
    seeds = dict.fromkeys(marked(config, Seed), seed)
    return config.model_validate_json(json.dumps({**params, **seeds}))


def first_difference(short: Config, long: Config, steps: int) -> tuple[str, int] | None:
    """Returns the first number that two configs schedule differently while the short one trains, and its epoch."""
    for epoch in range(short.epochs):
        for step in range(steps):
            ours, theirs = (config.schedule(epoch + step / steps) for config in (short, long))
            if ours != theirs:
                return next(name for name in ours | theirs if ours.get(name) != theirs.get(name)), epoch + 1
    return None


def neutral_values(config: type[Config]) -> dict[str, object]:
    """The value of each field marked `Neutral`, in the JSON form that a run's parameters have."""
    return {name: _json_form(config.model_fields[name], value) for name, value in neutral_marks(config).items()}


def neutral_marks(config: type[Config]) -> dict[str, object]:
    """The same values, as they were written."""
    return {n: m.value for n, field in config.model_fields.items() for m in field.metadata if isinstance(m, Neutral)}


def _json_form(field: FieldInfo, value: object) -> object:
    if value is None or type(value) is field.annotation in (bool, int, float, str):
        return value
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
        valid = adapter.validate_python(value, strict=False)
        form = adapter.dump_python(valid, mode="json")
    except (TypeError, ValueError):  # the field can't have this value, so it is never neutral
        return value
    return sorted(form, key=json.dumps) if isinstance(valid, set | frozenset) else form


def fingerprints(config: type[Config]) -> dict[str, Callable[[Path], str]]:
    fields = config.model_fields.items()
    return {name: m.fingerprint for name, field in fields for m in field.metadata if isinstance(m, Folder)}


def hiding(config: Config, *marks: type) -> Config:
    """A copy of `config` on which reading a field that carries one of `marks` raises.

    A pack runs one module and one `data` call on behalf of many members. If either kept a number that varies, every
    member would silently train with the first one's.
    """
    copy = config.model_copy()
    for mark in marks:
        for name in marked(type(config), mark):
            copy.__dict__.pop(name, None)
    return copy
