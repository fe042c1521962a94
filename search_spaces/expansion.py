"""Crosses a sweep's variants with its grid."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .conditions import When, check_names, holds, parents_first
from .errors import Place
from .identity import Origin, StageWeights, config_id, differ, run_id, stage_weights_in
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
    #: The axes of the grid whose `when` doesn't hold here.
    off: tuple[str, ...] = ()
    #: The `{weights_of: ...}` values among its parameters.
    starts: tuple[StageWeights, ...] = ()

    def origins(self, seed: int) -> dict[str, Origin]:
        """Returns the runs that a seed starts from, by their config's id."""
        return {weights.sha256: weights.origins[seed] for weights in self.starts if seed in weights.origins}

    def run_id(self, seed: int) -> str:
        return run_id(self.config_id, seed, self.origins(seed).values() if self.starts else ())


@dataclass(frozen=True)
class Setting:
    """A variant's parameters at one point of the grid, as they were written."""

    variant: str
    nodes: dict[str, Node]
    off: tuple[str, ...]


@dataclass(frozen=True)
class Space:
    params: dict[str, Node]
    variants: dict[str, dict[str, Node]]
    grid: dict[str, list[Node]]
    #: For each axis of the grid. It is empty for one that applies everywhere.
    whens: dict[str, When]
    seeds: tuple[int, ...]
    #: How many configs each point has, which is more than one in a search, and what to blame for too many runs.
    trials: int
    blamed: Node | None

    def everywhere(self) -> dict[str, list[Node]]:
        """Returns the axes that apply everywhere."""
        return {name: values for name, values in self.grid.items() if not self.whens[name]}

    def in_effect(self) -> Iterator[tuple[str, Node]]:
        """Yields each value that a parameter may have at some point, without crossing the axes."""
        overridden = self.everywhere()
        for overrides in self.variants.values():
            base = merge_keys(self.params, overrides)
            yield from ((name, node) for name, node in base.items() if name not in overridden)
            for name, values in self.grid.items():
                yield from ((name, merge(base[name], node) if name in base else node) for node in values)

    def parameters(self, binder: Binder) -> list[str]:
        """Returns the parameters that a `when` may name."""
        return binder.schema.parameters() or list(dict.fromkeys(name for name, _ in self.in_effect()))

    def settings(self, binder: Binder) -> list[Setting]:
        """Returns each variant's parameters at each point of the grid."""
        found: list[Setting] = []
        for variant, overrides in self.variants.items():
            own = [Setting(variant, merge_keys(self.params, overrides), ())]
            for axis in parents_first(self.whens):
                applies = [self._applies(axis, setting, binder) for setting in own]
                self.refuse_too_many(len(found) + len(own) + sum(applies) * (len(self.grid[axis]) - 1))
                if any(applies):
                    check_axis(axis, self.grid[axis][0].place, {variant: overrides}, "grid")
                own = [new for pair in zip(own, applies, strict=True) for new in self._along(axis, *pair)]
            found += own
        return found

    def _applies(self, axis: str, setting: Setting, binder: Binder) -> bool:
        return all(
            name not in setting.off and holds(name, wanted, setting.variant, setting.nodes, binder)
            for name, wanted in self.whens[axis].items()
        )

    def _along(self, axis: str, setting: Setting, applies: bool) -> list[Setting]:
        if not applies:
            return [replace(setting, off=(*setting.off, axis))]
        return [Setting(setting.variant, merge_keys(setting.nodes, {axis: v}), setting.off) for v in self.grid[axis]]

    def refuse_too_many(self, points: int) -> None:
        if (runs := points * self.trials * len(self.seeds)) > MAX_RUNS and self.blamed:
            many = f"{runs:,}" if runs < 10**15 else f"about 1e{math.log10(runs):.0f}"
            raise self.blamed.place.error(
                f"{many} runs are over the limit of {MAX_RUNS:,}. Use fewer values, or a `search`."
            )


def read_space(settings: Section) -> Space:
    """Reads `params`, `variants`, `grid` and `seeds`, and refuses too many runs before any is made."""
    variants, axes, seeds = settings["variants"], settings["grid"], settings["seeds"]
    grid, whens = ({name: axis[key] for name, axis in axes.items()} for key in ("values", "when"))
    if unnamed := [name for name in variants if not name.strip()]:
        raise settings.given["variants"].value[unnamed[0]].place.error("a variant needs a name")
    for name, axis in axes.items():
        check_axis(name, axis.node.place, {} if whens[name] else variants, "grid")
    trials, blamed = 1, settings.given.get("grid") or settings.given.get("seeds")
    if (search := settings["search"]) and "trials" in search:
        trials, blamed = search["trials"], search.given["trials"]
    space = Space(settings["params"], variants or {DEFAULT_VARIANT: {}}, grid, whens, seeds, trials, blamed)
    space.refuse_too_many(len(space.variants) * math.prod(map(len, space.everywhere().values())))
    return space


def check_whens(space: Space, binder: Binder, variants: Collection[str], searched: Collection[str]) -> None:
    """Checks the names in each `when`. It may name any of `variants`, also one that the sweep has dropped."""
    for when in filter(None, space.whens.values()):
        if named := [name for name in when if name in searched]:
            advice = "Move the axis into the search's `space`."
            raise when[named[0]][0].place.error(f"the search chooses {named[0]}, so no axis can depend on it. {advice}")
        check_names(when, space.parameters(binder), variants)


def idle_axes(space: Space, points: Sequence[Point]) -> Iterator[str]:
    """Warns of the axes that apply nowhere, unless that is because their variants have been dropped."""
    for axis, when in space.whens.items():
        is_dropped = VARIANT in when and space.variants.keys().isdisjoint(node.raw for node in when[VARIANT])
        if when and not is_dropped and all(axis in point.off for point in points):
            yield f"grid.{axis} applies to no run, as its `when` never holds."


def check_axis(name: str, place: Place, variants: Mapping[str, Mapping[str, Node]], owner: str) -> None:
    """Refuses a parameter of the `owner`, the grid or the search, that clashes with the variants."""
    for variant, overrides in variants.items():
        if name in overrides:
            clash = f"the variant {variant!r} sets it too, at {overrides[name].place}"
            raise place.error(f"{clash}. A parameter belongs to the variants or to the {owner}.")
    if name == VARIANT:
        raise place.error("this name is reserved for the variants in tables. Use `variants`, or another name.")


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

    def point(self, variant: str, nodes: Mapping[str, Node], off: tuple[str, ...]) -> Point:
        return self.named(variant, self.binder.bind(nodes), off)

    def named(self, variant: str, params: dict[str, Any], off: tuple[str, ...]) -> Point:
        """Gives checked parameters their id. A config that is stored under an earlier id keeps that."""
        stored = [name for name in self.earlier_ids(params) if name in self.stored_ids]
        name = stored[0] if stored else self._id(params, self.binder.schema.neutral)
        return Point(variant, name, params, off, tuple(stage_weights_in(params)) if self.binder.wanted else ())

    def earlier_ids(self, params: Mapping[str, Any]) -> list[str]:
        """Returns the ids that an earlier release may have given the config."""
        neutral = self.binder.schema.neutral
        return [self._id(params, {n: v for n, v in neutral.items() if n not in fields}) for fields in self.counted]

    def _id(self, params: Mapping[str, Any], neutral: Mapping[str, object]) -> str:
        return config_id(self.binder.schema.name, self.version, params, neutral, self.rules)


def expand(space: Space, namer: Namer) -> tuple[Point, ...]:
    """Returns the points in the file's order. A value that an axis repeats counts once."""
    points: dict[tuple[str, str], Point] = {}
    for setting in space.settings(namer.binder):
        point = namer.point(setting.variant, setting.nodes, setting.off)
        points.setdefault((setting.variant, point.config_id), point)
    return tuple(points.values())


def check_values(settings: Section, binder: Binder) -> None:
    """Checks each value alone, so that a mistake shows even where something overrides it."""
    for nodes in (settings["params"], *settings["variants"].values()):
        binder.check(nodes)
    for name, axis in settings["grid"].items():
        for value in axis["values"]:
            binder.check({name: value})
    settings["seeds"]  # reading a key checks it


def varied_axes(space: Space, points: tuple[Point, ...]) -> tuple[str, ...]:
    """Returns the grid's axes that have more than one value in some variant."""
    variants = [list(own) for _, own in itertools.groupby(points, lambda point: point.variant)]
    return tuple(
        axis
        for axis in space.grid
        if any(differ(point.params[axis] for point in own if axis not in point.off) for own in variants)
    )
