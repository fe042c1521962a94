"""A sweep, checked and expanded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from .effects import refuse_idle, refuse_unreported, undeclared_metrics
from .errors import Place
from .expansion import Namer, Point, Space, check_values, check_whens, expand, idle_axes, read_space, varied_axes
from .identity import DataFile, StageWeights
from .keys import VARIANT
from .layers import Layers, Override
from .other_tools.findings import Finding, explaining, find_in, warnings_of
from .reference import read_reference, seed_warnings
from .rules import read_rules, selection_warnings
from .running import Running, read_running
from .schema import Binder, Schema
from .search.reading import always_searched, check_search, read_search
from .search.spec import Search
from .stages import WeightsOf
from .tables import TableSpec, read_directions, read_published, read_tables
from .yaml.nodes import Node

T = TypeVar("T")
#: Takes what `trainable:` says and its file's folder. Gives the caller's own handle on the trainable, and its schema,
#: or raises ValueError.
FindTrainable = Callable[[str, Path], tuple[T, Schema]]


@dataclass(frozen=True)
class Sweep(Generic[T]):
    """A checked sweep, whose runs are `points` × `seeds`. `version` is the one in their ids, which it may pin.

    A search finds its configs as it goes, and `points` has just one example for each of its regions.
    """

    name: str
    profile: str
    trainable: T
    schema: Schema
    version: str
    seeds: tuple[int, ...]
    points: tuple[Point, ...]
    tables: tuple[TableSpec, ...]
    published: tuple[dict[str, Any], ...]
    better: dict[str, str]
    #: What tells the points apart: "variant", if there are several, and the grid's axes that vary.
    axes: tuple[str, ...]
    #: The `--set` options, as KEY=VALUE.
    overrides: tuple[str, ...]
    #: `stop` and `select`, as they go into run ids.
    rules: dict[str, Any]
    search: Search | None
    #: They stay with the tables.
    warnings: tuple[str, ...]
    #: `trainable`, as typed, and the folder that it is relative to.
    reference: tuple[str, Path]
    #: Every data file that a run may be given.
    files: tuple[DataFile, ...]
    running: Running
    namer: Namer
    #: Each `score`, as it was written.
    scores: tuple[Node, ...]
    #: What its `{weights_of: ...}` parameters ask for. Its points hold placeholders for them, and `with_weights`
    #: builds the sweep again with an answer for each key.
    weights_of: tuple[WeightsOf, ...]
    with_weights: "Callable[[Mapping[str, StageWeights]], Sweep[T]]"

    def axes_at(self, point: Point) -> list[str]:
        """Returns those of its `axes` that apply at a point."""
        return [axis for axis in self.axes if axis not in point.off]

    def with_earlier_ids(self, stored: Mapping[str, Iterable[str]]) -> "Sweep[T]":
        """Returns the same sweep, with the ids that a storage already has for its configs. See `Namer.knowing`."""
        namer = self.namer.knowing(stored)
        if self.search:
            regions = tuple(region.named_by(namer) for region in self.search.regions)
            return replace(self, namer=namer, search=replace(self.search, regions=regions))
        points = tuple(namer.named(point.variant, point.params, point.off) for point in self.points)
        return replace(self, namer=namer, points=points)


def find_named(reference: Node, find: FindTrainable[T]) -> tuple[T, Schema]:
    try:
        return find(reference.text(), reference.place.folder)
    except ValueError as error:
        raise reference.place.error(str(error)) from None


def _values(space: Space, search: Search | None, example: Point) -> list[tuple[str, Any]]:
    """Returns the names and values that the parameters take, without crossing them. The example adds the defaults."""
    nodes = list(space.in_effect())
    for region in search.regions if search else ():
        nodes += [pair for d in region.dimensions for node in d.examples() for pair in d.setting(node).items()]
    return [*example.params.items(), *((name, node.plain()) for name, node in nodes)]


def build_sweep(
    layers: Layers,
    profile: str,
    overrides: Sequence[Override],
    find: FindTrainable[T],
    chosen: Mapping[str, StageWeights] = {},
) -> Sweep[T]:
    def findings_at(place: Place) -> Iterator[Finding]:
        for settings in (layers.settings(profile, overrides), *map(layers.settings, layers.profiles())):
            yield from (finding for finding in find_in(settings.given) if finding.covers(place))

    with explaining(findings_at):
        return _build(layers, profile, overrides, find, chosen)


def _build(
    layers: Layers,
    profile: str,
    overrides: Sequence[Override],
    find: FindTrainable[T],
    chosen: Mapping[str, StageWeights],
) -> Sweep[T]:
    settings = layers.settings(profile, overrides)
    reference = read_reference(settings)
    space = read_space(settings)  # before the trainable, whose import may take seconds
    trainable, schema = found = find_named(reference, find)
    if schema.metrics:
        terms = [name for name in undeclared_metrics(settings, schema) if name not in schema.metrics]
        schema = replace(schema, metrics={**schema.metrics, **dict.fromkeys(terms, "neither")})
    version = schema.version
    if "version" in settings:
        if ":" not in schema.name:
            raise settings.error(f"{schema.name} is built in, and declares its own version", "version")
        version = settings["version"]

    refuse_idle(layers, profile, overrides, space, always_searched(settings))
    binder = Binder(schema, reference.place, chosen)
    for other in (settings, *(layers.settings(name) for name in layers.profiles() if name != profile)):
        if all(other.given.get(key) == settings.given.get(key) for key in ("trainable", "command")):
            check_values(other, binder)
            check_search(other, binder)
    rules = read_rules(settings, binder)
    namer = Namer(binder, version, rules)
    variants = list(dict.fromkeys([*space.variants, *layers.variants()]))
    check_whens(space, binder, variants, settings["search"]["space"] if "search" in settings else ())
    search = read_search(settings, space, namer, variants)
    points = tuple(region.example for region in search.regions) if search else expand(space, namer)
    refuse_unreported(settings, schema, points, search.regions if search else ())
    axes = varied_axes(space, points)
    if len(space.variants) > 1:
        axes = (VARIANT, *axes)
    better = read_directions(settings, schema.metrics)
    if search:
        better = {metric: "higher" if maximize else "lower" for metric, maximize in search.objectives.items()} | better
    return Sweep(
        name=layers.name.text(),
        profile=profile,
        trainable=trainable,
        schema=schema,
        version=version,
        seeds=space.seeds,
        points=points,
        tables=read_tables(settings),
        published=read_published(settings, variants, schema.metrics),
        better=better,
        axes=axes,
        overrides=tuple(override.text for override in overrides),
        rules=rules,
        search=search,
        warnings=(
            *warnings_of(find_in(settings.given), schema.reads),
            *seed_warnings(settings, reference),
            *idle_axes(space, points),
            *selection_warnings(settings, better),
            *schema.doubts(_values(space, search, points[0])),
        ),
        reference=(reference.text(), reference.place.folder),
        files=tuple(binder.files.values()),
        running=read_running(settings, rules, binder),
        namer=namer,
        scores=tuple(settings["score"]),
        weights_of=tuple({wanted.key: wanted for wanted, _ in binder.wanted.values()}.values()),
        with_weights=partial(build_sweep, layers, profile, overrides, lambda *_: found),
    )
