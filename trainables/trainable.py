"""A trainable, as a launch passes it to its workers."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .user_code.source import Source


@dataclass(frozen=True)
class Trainable:
    """All that a worker needs to import a trainable. `name` and `version` go into run ids."""

    name: str
    version: str
    module: str
    attribute: str
    packable: bool
    source: Source | None = None
    #: Whether it can report more than once, and so be pruned.
    reports_epochs: bool = True
    #: Of a user's `Packable`: its `own_methods`, and which of the engine's fields its code may read.
    methods: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    #: Of a function: the `start_values` of the launch's own import.
    start_values: Mapping[str, int] = field(default_factory=dict, compare=False)

    def load(self) -> Any:
        """The function, or the `Packable` class."""
        if self.source is None:
            return getattr(importlib.import_module(self.module, __package__), self.attribute)
        return getattr(self.source.import_module(self.module), self.attribute)

    def imports(self, *libraries: str) -> bool:
        return self.source is not None and not self.source.libraries.isdisjoint(libraries)
