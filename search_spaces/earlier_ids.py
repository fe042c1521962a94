"""Keeps the ids under which an earlier release stored runs.

That release compared a `Neutral` value with the field's JSON form, so a tuple, an enum or a path was never neutral
and stayed in the id. A storage that has a config under such an id goes on using it.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Self

from .schema import Schema


@dataclass(frozen=True)
class EarlierIds:
    """What one storage knows of one version of a trainable."""

    config_ids: Set[str] = frozenset()
    #: The sets of neutral fields that an id may count, largest first. There are several if fields were added in turn.
    counted: tuple[frozenset[str], ...] = ()

    @classmethod
    def among(cls, schema: Schema, configs: Mapping[str, Iterable[str]]) -> Self:
        """`configs` has the names of the parameters of each stored config, by its id."""
        counted = {fields for names in configs.values() if (fields := schema.once_counted.intersection(names))}
        return cls(frozenset(configs), tuple(sorted(counted, key=lambda fields: (-len(fields), sorted(fields)))))
