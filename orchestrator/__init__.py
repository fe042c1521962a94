"""The command line, the planning of packs, and Ray Tune. Imports are lazy, so that the command starts at once."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .launching import Outcome, launch

__all__ = ["Outcome", "launch"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        from . import launching

        return getattr(launching, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
