"""Finds the values in a config with which the engine can't train a model as the config says."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import get_args

from .config import Config


@dataclass(frozen=True)
class _EngineChoice:
    """A field that picks one of the engine's behaviours. A config may add values to it."""

    #: The methods in which a model may carry out a value of its own.
    methods: tuple[str, ...]
    advice: str


_CHOICES = {
    "optimizer": _EngineChoice(
        ("build_optimizers", "train_step"),
        "build it in `build_optimizers`. Any runs that an earlier catsweep stored with this value used Adam.",
    ),
    "lr_schedule": _EngineChoice(
        ("schedule", "build_optimizers", "train_step"),
        "override the config's `schedule`, or return a scheduler from `build_optimizers`. "
        "Any runs that an earlier catsweep stored with this value used cosine.",
    ),
    "precision": _EngineChoice(
        ("train_step",), "read config.precision in the model, for example to set up torch.autocast."
    ),
}


def engine_choices(name: str) -> tuple[str, ...]:
    """The values that the engine knows for `optimizer`, `lr_schedule` or `precision`."""
    return get_args(Config.model_fields[name].annotation)


def needed_fields(methods: Collection[str]) -> dict[str, str]:
    """Returns the fields that may not be null for a model with these `own_methods`, each with the reason."""
    reason = "a model with no `data` needs steps_per_epoch. Set it under params, or define `data`."
    return {} if "data" in methods else {"steps_per_epoch": reason}


def unread_choices(values: Iterable[tuple[str, object]], methods: Collection[str], read: Collection[str]) -> list[str]:
    """Warns of each value that the engine doesn't know, in a field that isn't among those the code seems to `read`."""
    warnings = (
        f"catsweep doesn't know the {name} {value!r}, and the model seems never to read `{name}`. "
        f"Choose from {', '.join(engine_choices(name))}, or {_CHOICES[name].advice}"
        for name, value in values
        if name in _CHOICES and value not in engine_choices(name)
        if name not in read and not any(method in methods for method in _CHOICES[name].methods)
    )
    return list(dict.fromkeys(warnings))
