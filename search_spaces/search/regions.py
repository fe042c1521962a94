"""A search's space, for one variant and point of the grid: from positions in it to configs, and back."""

import copy
import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

from ..conditions import check_names, holds, is_among, parents_first
from ..errors import InputError
from ..expansion import Namer, Point, Setting
from ..identity import same_value
from ..yaml.nodes import Node, merge_keys
from .dimensions import Choices, Dimension

#: A coordinate for each dimension whose conditions hold.
Position = dict[str, int | float]

#: A space of up to this many positions is listed. In a larger one, this many useless draws in a row end a search.
LISTED = 20_000


class Region:
    """The space of one variant, at one point of the grid.

    `dimensions` follow their parents, and `example` is the same config in every launch.
    """

    def __init__(self, setting: Setting, dimensions: Sequence[Dimension], namer: Namer) -> None:
        self.variant, self.base, self.off, self.namer = setting.variant, setting.nodes, setting.off, namer
        self.by_name = {dimension.name: dimension for dimension in dimensions}
        self.dimensions = [d for d in dimensions if self._fixed_conditions_hold(d)]
        self.example = self._example()

    def named_by(self, namer: Namer) -> Self:
        """Returns the same region, whose points get their ids from another namer. Its `example` stays as it is."""
        region = copy.copy(self)
        region.namer = namer
        return region

    def walk(self, pick: Callable[[Dimension], int | float]) -> Position:
        position: Position = {}
        for dimension in self.dimensions:
            if self._is_active(dimension, position):
                position[dimension.name] = pick(dimension)
        return position

    def point(self, position: Position) -> Point:
        """Returns the config at a position, or raises InputError if the trainable refuses it."""
        nodes = self.base
        for dimension in (dimension for dimension in self.dimensions if dimension.name in position):
            nodes = merge_keys(nodes, dimension.setting(dimension.node(position[dimension.name])))
        return self.namer.point(self.variant, nodes, self.off)

    def near_example(self, values: Mapping[str, Node]) -> Point:
        """Returns the `example`, with these values for some of the searched parameters. They may lie outside it."""
        position, nodes = self.locate(self.example.config_id, self.example.params) or {}, self.base
        for dimension in self.by_name.values():
            if dimension.name in values or dimension.name in position:
                value = values.get(dimension.name) or dimension.node(position[dimension.name])
                nodes = merge_keys(nodes, dimension.setting(value))
        return self.namer.point(self.variant, nodes, self.off)

    def locate(self, config_id: str, config: Mapping[str, Any]) -> Position | None:
        """Returns the position of a stored config, if it lies in this region."""
        config = {**self.namer.binder.schema.neutral, **config}
        for position in self._positions(lambda dimension: self._matches(dimension, config), {}):
            try:
                if self.point(position).config_id == config_id:
                    return position
            except InputError:
                continue
        return None

    def size(self) -> float:
        """Returns an upper bound on the number of positions."""
        return math.prod(dimension.size() for dimension in self.dimensions)

    def shuffled(self, seed: int) -> Iterator[Position]:
        """Yields every position of a small region, once; and of a large one, draws without end."""
        rng = random.Random(seed)
        if self.size() > LISTED:
            return (self.walk(lambda dimension: dimension.draw(rng)) for _ in itertools.count())
        positions = list(self._positions(lambda d: range(int(d.low), int(d.high) + 1), {}))
        rng.shuffle(positions)
        return iter(positions)

    def identity(self, example_id: str) -> dict[str, Any]:
        """Returns a value that is equal for two regions in which each position means the same config."""
        binder = self.namer.binder
        return {
            "example": example_id,
            "dimensions": {d.name: d.identity(binder) for d in self.dimensions},
            "when": {d.name: {p: list(map(binder.value, vs)) for p, vs in d.when.items()} for d in self.dimensions},
            "otherwise": {d.name: binder.value(self.base[d.path[0]]) for d in self.dimensions if self._falls_back(d)},
        }

    def _falls_back(self, dimension: Dimension) -> bool:
        """Whether its value under `params` can reach a run: where it is off, or where choices merge with it."""
        base = self.base.get(dimension.path[0])
        return base is not None and (bool(dimension.when) or isinstance(base.value, dict))

    def _example(self) -> Point:
        refusals = []
        for position in itertools.islice(self.shuffled(0), LISTED):
            try:
                return self.point(position)
            except InputError as error:
                refusals.append(error)
        raise refusals[0]

    def _positions(
        self, options: Callable[[Dimension], Sequence[int | float]], position: Position, depth: int = 0
    ) -> Iterator[Position]:
        if depth == len(self.dimensions):
            yield position
        elif self._is_active(dimension := self.dimensions[depth], position):
            for coordinate in options(dimension):
                yield from self._positions(options, position | {dimension.name: coordinate}, depth + 1)
        else:
            yield from self._positions(options, position, depth + 1)

    def _matches(self, dimension: Dimension, config: Mapping[str, Any]) -> list[int | float]:
        """Returns coordinates that may give the config's value. A mapping merges, and a file is stored otherwise."""
        value: Any = config
        for key in dimension.path:
            value = value.get(key) if isinstance(value, Mapping) else None
        if not isinstance(dimension, Choices):
            return [coordinate for coordinate in [dimension.locate(value)] if coordinate is not None]
        options = enumerate(map(self.namer.binder.value, dimension.options))
        return [i for i, option in options if isinstance(value, dict | list) or same_value(option, value)]

    def _is_active(self, dimension: Dimension, position: Position) -> bool:
        binder = self.namer.binder
        return all(
            parent in position and is_among(binder.value(self.by_name[parent].node(position[parent])), values, binder)
            for parent, values in dimension.when.items()
            if parent in self.by_name
        )

    def _fixed_conditions_hold(self, dimension: Dimension) -> bool:
        return all(
            self._fixed_conditions_hold(self.by_name[parent])
            if parent in self.by_name
            else parent not in self.off and holds(parent, values, self.variant, self.base, self.namer.binder)
            for parent, values in dimension.when.items()
        )


def in_order(
    dimensions: Sequence[Dimension], fixed: Sequence[str], variants: Collection[str], namer: Namer
) -> list[Dimension]:
    """Checks each `when`, and sorts by name with parents first. `fixed` are the parameters that aren't searched."""
    by_name = {dimension.name: dimension for dimension in dimensions}
    for dimension in dimensions:
        check_names(dimension.when, [*by_name, *fixed], variants)
        for name in (name for name in dimension.when if name in by_name):
            _check_condition(by_name[name], dimension.when[name], namer)
    return [by_name[name] for name in parents_first({name: by_name[name].when for name in sorted(by_name)})]


def _check_condition(parent: Dimension, values: Sequence[Node], namer: Namer) -> None:
    value_of = namer.binder.value
    for node in values:
        if not parent.whole:
            raise node.place.error(
                f"{parent.name} is a continuous range, so it never equals one exact value. Give it choices or a step."
            )
        if isinstance(parent, Choices):
            is_possible = any(same_value(value_of(option), value_of(node)) for option in parent.options)
        else:
            is_possible = parent.locate(node.value) is not None
        if not is_possible:
            raise node.place.error(f"{parent.name} is never {node.describe()}. It takes {parent.describe()}.")
