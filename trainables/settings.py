"""Finds the values in a config with which the engine can't train a model as the config says."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

from .config import Config


@dataclass(frozen=True)
class _Choice:
    """A field that picks one of the engine's behaviours. A config may add values to it."""

    #: The methods in which a model may carry out a value of its own.
    methods: tuple[str, ...]
    advice: str


_CHOICES = {
    "optimizer": _Choice(
        ("build_optimizers", "train_step"),
        "build it in `build_optimizers`. Any runs that an earlier catsweep stored with this value used Adam.",
    ),
    "lr_schedule": _Choice(
        ("schedule", "build_optimizers", "train_step"),
        "override the config's `schedule`, or return a scheduler from `build_optimizers`. "
        "Any runs that an earlier catsweep stored with this value used cosine.",
    ),
    "precision": _Choice(("train_step",), "read config.precision in the model, as for a torch.autocast of its own."),
}


def engine_choices(name: str) -> tuple[str, ...]:
    """The values that the engine knows for `optimizer`, `lr_schedule` or `precision`."""
    return get_args(Config.model_fields[name].annotation)


def refusal(name: str, value: object, methods: Collection[str], read: Collection[str] = ()) -> str | None:
    """Why the field `name` can't have this value, or None if it can.

    `methods` are the model's `registry.own_methods`, and `read` the fields that its code may read.
    """
    if name == "steps_per_epoch" and value is None and "data" not in methods:
        return "a model with no `data` needs steps_per_epoch. Set it under params, or define `data`."
    if name not in _CHOICES or value in engine_choices(name):
        return None
    if name in read or any(method in methods for method in _CHOICES[name].methods):
        return None
    return (
        f"the engine doesn't know the {name} {value!r}, and the model never reads `{name}`. "
        f"Choose from {', '.join(engine_choices(name))}, or {_CHOICES[name].advice}"
    )
