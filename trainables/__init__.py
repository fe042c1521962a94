"""What can be trained: the contract for packable models, the engine, plain functions and the built-in models.

`Config`, `Varies`, `SelectsData`, `Seed`, `Neutral`, `Folder`, `Packable` and `Data` are for users. Importing this
package doesn't import torch; asking it for `Packable` or `Data` does.
"""

from typing import TYPE_CHECKING, Any

from .config import Config, Folder, Neutral, Seed, SelectsData, Varies

if TYPE_CHECKING:
    from .packable import Data, Packable

__all__ = ["Config", "Data", "Folder", "Neutral", "Packable", "Seed", "SelectsData", "Varies"]


def __getattr__(name: str) -> Any:
    if name in ("Data", "Packable"):
        from . import packable

        return getattr(packable, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
