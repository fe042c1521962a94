"""The command line, the planning of packs, and Ray Tune. Imports are lazy, so that the command starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .execution import Outcome
    from .launching import launch
    from .models import load_model

__all__ = ["Outcome", "launch", "load_model"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(".models" if name == "load_model" else ".launching", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
