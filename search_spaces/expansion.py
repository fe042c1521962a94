"""Crosses a sweep's variants with its grid."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .earlier_ids import EarlierIds
from .errors import Place
from .identity import config_id, differ
from .schema import Binder
from .yaml.nodes import Node, merge, merge_keys

MAX_RUNS = 1_000_000
MAX_SEED = 2**31 - 1
#: Reserved for confirming a search. They are small enough for code such as `seed * 1000 + rank` to stay in 32 bits.
FRESH_SEEDS = range(1_000_000, 1_010_000)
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
        """Each value that a parameter has at some point, without crossing the axes."""
        for overrides in self.variants.values():
            base = merge_keys(self.params, overrides)
            yield from ((name, node) for name, node in base.items() if name not in self.grid)
            for name, values in self.grid.items():
                yield from ((name, merge(base[name], node) if name in base else node) for node in values)

    def settings(self) -> Iterator[tuple[str, dict[str, Node]]]:
        """Each variant's name and parameters, at each point of the grid."""
        for variant, overrides in self.variants.items():
            base = merge_keys(self.params, overrides)
            for values in itertools.product(*self.grid.values()):
                yield variant, merge_keys(base, dict(zip(self.grid, values, strict=True)))


def read_space(settings: Mapping[str, Node]) -> Space:
    params, variants, axes = _sections(settings)
    for name, variant in variants.items():
        if not name.strip():
            raise variant.place.error("a variant needs a name")
        for shared in variant.mapping().keys() & axes.keys():
            raise axes[shared].place.error(
                f"the variant {name!r} sets it too, at {variant.mapping()[shared].place}. "
                "A parameter belongs to the variants or to the grid."
            )
    if "variant" in axes:
        raise axes["variant"].place.error("tables keep this name for the variants. Use `variants`, or another name.")
    grid = {name: axis.items() for name, axis in axes.items()}
    seeds = _seeds(settings["seeds"]) if "seeds" in settings else (0,)
    runs = max(len(variants), 1) * math.prod(map(len, grid.values())) * len(seeds)
    for key in [key for key in ("grid", "seeds") if key in settings][:1]:
        refuse_too_many(runs, settings[key].place)
    return Space(params, {name: v.mapping() for name, v in variants.items()} or {DEFAULT_VARIANT: {}}, grid, seeds)


def refuse_too_many(runs: int, place: Place) -> None:
    if runs > MAX_RUNS:
        many = f"{runs:,}" if runs < 10**15 else f"about 1e{math.log10(runs):.0f}"
        raise place.error(f"{many} runs are over the limit of {MAX_RUNS:,}. Use fewer values, or a `search`.")


@dataclass(frozen=True)
class Namer:
    """Turns parameters into points. `version` and `rules` are those in the sweep's run ids."""

    binder: Binder
    version: str
    rules: Mapping[str, Any]
    earlier: EarlierIds = field(default_factory=EarlierIds)

    def point(self, variant: str, nodes: Mapping[str, Node]) -> Point:
        return self.named(variant, self.binder.bind(nodes))

    def named(self, variant: str, params: dict[str, Any]) -> Point:
        """A config that is stored under an earlier id keeps it."""
        schema = self.binder.schema
        stored = next((name for name in self.earlier_ids(params) if name in self.earlier.config_ids), None)
        return Point(
            variant, stored or config_id(schema.name, self.version, params, schema.neutral, self.rules), params
        )

    def earlier_ids(self, params: Mapping[str, Any]) -> list[str]:
        """The ids that an earlier release may have given the config."""
        schema = self.binder.schema
        neutrals = ({n: v for n, v in schema.neutral.items() if n not in fields} for fields in self.earlier.counted)
        return [config_id(schema.name, self.version, params, neutral, self.rules) for neutral in neutrals]


def expand(space: Space, namer: Namer) -> tuple[Point, ...]:
    """In the file's order. A value that an axis repeats counts once."""
    points: dict[tuple[str, str], Point] = {}
    for variant, nodes in space.settings():
        point = namer.point(variant, nodes)
        points.setdefault((variant, point.config_id), point)
    return tuple(points.values())


def check_values(settings: Mapping[str, Node], binder: Binder) -> None:
    """Checks each value alone, so that a mistake shows even where something overrides it."""
    params, variants, axes = _sections(settings)
    for nodes in (params, *(variant.mapping() for variant in variants.values())):
        binder.check(nodes)
    for name, axis in axes.items():
        for value in axis.items():
            binder.check({name: value})
    if "seeds" in settings:
        _seeds(settings["seeds"])


def _sections(settings: Mapping[str, Node]) -> list[dict[str, Node]]:
    return [settings[key].mapping() if key in settings else {} for key in ("params", "variants", "grid")]


def varied_axes(space: Space, points: tuple[Point, ...]) -> tuple[str, ...]:
    """The grid's axes that have more than one value."""
    first = [point for point in points if point.variant == points[0].variant]
    return tuple(axis for axis in space.grid if differ(point.params[axis] for point in first))


def _seeds(node: Node) -> tuple[int, ...]:
    if isinstance(node.value, list):
        for item in (item for item in node.items() if item.whole_number(0, MAX_SEED) in FRESH_SEEDS):
            raise item.place.error(f"seeds from {FRESH_SEEDS[0]} to {FRESH_SEEDS[-1]} are kept for confirming searches")
        return tuple(dict.fromkeys(item.whole_number(0, MAX_SEED) for item in node.items()))
    return tuple(range(node.whole_number(1, FRESH_SEEDS[0])))
