"""What can be trained: the contract for packable models, the engine, plain functions and the built-in models.

`Config`, `Varies`, `SelectsData`, `Seed`, `Neutral`, `Folder`, `Packable`, `Data` and `EachEpoch` are for users.
Importing this package imports neither pydantic nor torch, until it is asked for a name that needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import Config, Folder, Neutral, Seed, SelectsData, Varies
    from .packable import Data, EachEpoch, Packable

__all__ = ["Config", "Data", "EachEpoch", "Folder", "Neutral", "Packable", "Seed", "SelectsData", "Varies"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        module = ".packable" if name in ("Data", "EachEpoch", "Packable") else ".config"
        return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
