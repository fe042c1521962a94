"""The command line, the planning of packs, and Ray Tune. Imports are lazy, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import launch
    from .driver.execution import Outcome
    from .executors.tune.trainable import load_tune_model, tune_trainable
    from .trained_models import load_model

__all__ = ["Outcome", "launch", "load_model", "load_tune_model", "tune_trainable"]

_MODULES = {
    "Outcome": ".api",
    "launch": ".api",
    "load_model": ".trained_models",
    "load_tune_model": ".executors.tune.trainable",
    "tune_trainable": ".executors.tune.trainable",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
