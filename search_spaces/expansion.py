"""Crosses a sweep's variants with its grid."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .errors import Place
from .identity import config_id, differ
from .keys import VARIANT
from .schema import Binder
from .yaml.forms import Section
from .yaml.nodes import Node, merge, merge_keys

MAX_RUNS = 1_000_000
DEFAULT_VARIANT = "default"


@dataclass(frozen=True)
class Point:
    """A variant at one point of the grid. Two variants may share a config."""

    variant: str
    config_id: str
    params: dict[str, Any]


@dataclass(frozen=True)
class Space:
    params: dict[str, Node]
    variants: dict[str, dict[str, Node]]
    grid: dict[str, list[Node]]
    seeds: tuple[int, ...]

    def in_effect(self) -> Iterator[tuple[str, Node]]:
        """Yields each value that a parameter has at some point, without crossing the axes."""
        for overrides in self.variants.values():
            base = merge_keys(self.params, overrides)
            yield from ((name, node) for name, node in base.items() if name not in self.grid)
            for name, values in self.grid.items():
                yield from ((name, merge(base[name], node) if name in base else node) for node in values)

    def settings(self) -> Iterator[tuple[str, dict[str, Node]]]:
        """Yields each variant's name and parameters, at each point of the grid."""
        for variant, overrides in self.variants.items():
            base = merge_keys(self.params, overrides)
            for values in itertools.product(*self.grid.values()):
                yield variant, merge_keys(base, dict(zip(self.grid, values, strict=True)))


def read_space(settings: Section) -> Space:
    """Reads `params`, `variants`, `grid` and `seeds`, and refuses too many runs before any is made."""
    variants, grid, seeds = settings["variants"], settings["grid"], settings["seeds"]
    if unnamed := [name for name in variants if not name.strip()]:
        raise settings.given["variants"].value[unnamed[0]].place.error("a variant needs a name")
    for name in grid:
        check_axis(name, settings.given["grid"].value[name].place, variants, "grid")
    configs, blamed = math.prod(map(len, grid.values())), settings.given.get("grid") or settings.given.get("seeds")
    if (search := settings["search"]) and "trials" in search:
        configs, blamed = search["trials"], search.given["trials"]
    if (runs := max(len(variants), 1) * configs * len(seeds)) > MAX_RUNS and blamed:
        many = f"{runs:,}" if runs < 10**15 else f"about 1e{math.log10(runs):.0f}"
        raise blamed.place.error(f"{many} runs are over the limit of {MAX_RUNS:,}. Use fewer values, or a `search`.")
    return Space(settings["params"], variants or {DEFAULT_VARIANT: {}}, grid, seeds)


def check_axis(name: str, place: Place, variants: Mapping[str, Mapping[str, Node]], owner: str) -> None:
    """Refuses a parameter of the `owner`, the grid or the search, that clashes with the variants."""
    for variant, overrides in variants.items():
        if name in overrides:
            clash = f"the variant {variant!r} sets it too, at {overrides[name].place}"
            raise place.error(f"{clash}. A parameter belongs to the variants or to the {owner}.")
    if name == VARIANT:
        raise place.error("tables keep this name for the variants. Use `variants`, or another name.")


@dataclass(frozen=True)
class Namer:
    """Turns parameters into points. `version` and `rules` are those in the sweep's run ids.

    An earlier release counted a `Neutral` tuple, enum or path in the id at every value. A storage that has a config
    under such an id goes on using it.
    """

    binder: Binder
    version: str
    rules: Mapping[str, Any]
    stored_ids: frozenset[str] = frozenset()
    #: The sets of neutral fields that a stored id may count, largest first. There are several if they came in turn.
    counted: tuple[frozenset[str], ...] = ()

    def knowing(self, stored: Mapping[str, Iterable[str]]) -> Self:
        """Returns the namer for one storage. `stored` has the parameters' names of each of its configs, by id."""
        counted = {self.binder.schema.once_counted.intersection(names) for names in stored.values()} - {frozenset()}
        ordered = sorted(counted, key=lambda fields: (-len(fields), sorted(fields)))
        return replace(self, stored_ids=frozenset(stored), counted=tuple(ordered))

    def point(self, variant: str, nodes: Mapping[str, Node]) -> Point:
        return self.named(variant, self.binder.bind(nodes))

    def named(self, variant: str, params: dict[str, Any]) -> Point:
        """Gives checked parameters their id. A config that is stored under an earlier id keeps that."""
        stored = [name for name in self.earlier_ids(params) if name in self.stored_ids]
        return Point(variant, stored[0] if stored else self._id(params, self.binder.schema.neutral), params)

    def earlier_ids(self, params: Mapping[str, Any]) -> list[str]:
        """Returns the ids that an earlier release may have given the config."""
        neutral = self.binder.schema.neutral
        return [self._id(params, {n: v for n, v in neutral.items() if n not in fields}) for fields in self.counted]

    def _id(self, params: Mapping[str, Any], neutral: Mapping[str, object]) -> str:
        return config_id(self.binder.schema.name, self.version, params, neutral, self.rules)


def expand(space: Space, namer: Namer) -> tuple[Point, ...]:
    """Returns the points in the file's order. A value that an axis repeats counts once."""
    points: dict[tuple[str, str], Point] = {}
    for variant, nodes in space.settings():
        point = namer.point(variant, nodes)
        points.setdefault((variant, point.config_id), point)
    return tuple(points.values())


def check_values(settings: Section, binder: Binder) -> None:
    """Checks each value alone, so that a mistake shows even where something overrides it."""
    for nodes in (settings["params"], *settings["variants"].values()):
        binder.check(nodes)
    for name, values in settings["grid"].items():
        for value in values:
            binder.check({name: value})
    settings["seeds"]  # reading a key checks it


def varied_axes(space: Space, points: tuple[Point, ...]) -> tuple[str, ...]:
    """Returns the grid's axes that have more than one value."""
    first = [point for point in points if point.variant == points[0].variant]
    return tuple(axis for axis in space.grid if differ(point.params[axis] for point in first))
