"""The command line, the planning of packs, and Ray Tune. Imports are lazy, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import launch
    from .driver.execution import Outcome
    from .trained_models import load_model

__all__ = ["Outcome", "launch", "load_model"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(".trained_models" if name == "load_model" else ".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
