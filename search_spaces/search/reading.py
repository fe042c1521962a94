"""Reads and checks a sweep's `search`."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from ..errors import InputError
from ..expansion import Namer, Space, check_axis
from ..keys import DIRECTIONS, FRESH_SEEDS
from ..schema import Binder
from ..tables import read_bounds
from ..yaml.forms import Section
from ..yaml.nodes import Node
from .dimensions import Dimension, read_dimension
from .regions import Region, in_order
from .spec import Halving, Search

PROBES = 100


def _space(settings: Section) -> dict[str, Section]:
    return settings["search"]["space"] if "search" in settings else {}


def always_searched(settings: Section) -> dict[str, Node]:
    """Returns the parameters whose value under `params` never reaches a run. A mapping among choices merges with it."""
    return {
        name: keys.node
        for name, keys in _space(settings).items()
        if "when" not in keys and not any(isinstance(option.value, dict) for option in keys["choices"])
    }


def check_search(settings: Section, binder: Binder) -> list[Dimension]:
    """Checks each dimension alone, so that a mistake shows even in a profile that isn't launched."""
    dimensions = []
    for name, keys in _space(settings).items():
        dimension = read_dimension(name, _path(name, settings, binder), keys, binder)
        for example in dimension.examples():
            binder.check(dimension.setting(example))
        dimensions.append(dimension)
    return dimensions


def _path(name: str, settings: Section, binder: Binder) -> tuple[str, ...]:
    """Splits a name at its dots if they reach into a mapping. Otherwise a dot is part of a function's own name."""
    outer, model = name.partition(".")[0], binder.schema.model
    layers = settings["params"], *settings["variants"].values()
    is_mapping = any(outer in layer and isinstance(layer[outer].value, dict) for layer in layers)
    return tuple(name.split(".")) if is_mapping or (model and outer in model.model_fields) else (name,)


def read_search(settings: Section, space: Space, namer: Namer, variants: Collection[str]) -> Search | None:
    """Reads the search, if there is one. A `when` may name any of `variants`, also one that the sweep has dropped."""
    keys, binder = settings["search"], namer.binder
    if keys is None:
        return None
    dimensions = check_search(settings, binder)
    if not dimensions:
        raise keys.error("add a `space`, such as space: {lr: {low: 1e-4, high: 1e-1, log: true}}")
    for example in (example for dimension in dimensions for example in dimension.examples()):
        binder.value(example)  # reads the data files among the choices
    trials, objectives = keys["trials"], _objectives(keys, binder)
    regions = _regions(dimensions, space, namer, variants)
    confirm, require = keys["confirm"], keys["require"]
    places = {metric: bounds.node.place for metric, bounds in require.items()}
    return Search(
        regions=regions,
        parameters=tuple(dimension.name for dimension in dimensions),
        objectives=objectives,
        require={metric: _requirement(metric, bounds, binder) for metric, bounds in require.items()},
        trials=trials,
        sampler=keys["sampler"],
        pruner=_pruner(keys["pruner"], objectives, regions) if "pruner" in keys else None,
        confirm_top=confirm["top"] if confirm else 0,
        confirm_seeds=tuple(FRESH_SEEDS[: confirm["seeds"]]) if confirm else (),
        seed=keys["seed"],
        batch=keys["batch"],
        repeatable=keys["repeatable"],
        places=places | {node.text(): node.place for way in DIRECTIONS for node in keys[way]},
        cautions=tuple(_cautions(keys, dimensions, regions, binder)),
    )


def _regions(dimensions: list[Dimension], space: Space, namer: Namer, variants: Collection[str]) -> tuple[Region, ...]:
    for dimension in dimensions:
        check_axis(dimension.name, dimension.place, {} if dimension.when else space.variants, "search")
        if (axis := dimension.path[0]) in space.grid:
            raise dimension.place.error(
                f"{axis} is an axis of the grid too, at {space.grid[axis][0].place}. A parameter belongs to the grid "
                "or to the search."
            )
    ordered = in_order(dimensions, space.parameters(namer.binder), variants, namer)
    distinct: dict[tuple[str, str], Region] = {}
    for setting in space.settings(namer.binder):
        region = Region(setting, ordered, namer)
        distinct.setdefault((region.variant, region.example.config_id), region)
    regions = tuple(distinct.values())
    for dimension in dimensions:
        if not any(dimension in region.dimensions for region in regions):
            raise dimension.place.error("its `when` never holds. Search the parameter that it names, or remove it.")
    return regions


def _cautions(keys: Section, dimensions: list[Dimension], regions: tuple[Region, ...], binder: Binder) -> Iterator[str]:
    if "pruner" in keys and not binder.schema.reports_epochs:
        yield (
            f"{binder.schema.name} seems to report its metrics only when it returns, so it can't be pruned. Make it "
            "`yield` them after each epoch, or write `pruner: null`."
        )
    for d in dimensions:
        if type(d) is Dimension and d.whole and (d.low, d.high) == (0, 1) and not binder.schema.model:
            yield f"{d.name} will be just 0 or 1, as its ends are whole numbers. For floats, write high: 1.0."
    for region in regions:
        probes, refusals = list(itertools.islice(region.shuffled(0), PROBES)), []
        for position in probes:
            try:
                region.point(position)
            except InputError as error:
                refusals.append(error)
        if refusals:
            yield (
                f"the trainable rejects about {len(refusals) / len(probes):.0%} of the space, and the search skips "
                f"those configs. If a parameter applies only to some configs, give it a `when`. "
                f"For example: {refusals[0]}"
            )


def _objectives(keys: Section, binder: Binder) -> dict[str, bool]:
    objectives: dict[str, bool] = {}
    for way in DIRECTIONS:
        for node in keys[way]:
            if (metric := binder.metric(node)) in objectives:
                raise node.place.error(f"{metric} is an objective already. Name it once.")
            objectives[metric] = way == "maximize"
    if not objectives:
        raise keys.error("add `maximize` or `minimize`, with the metric to search on")
    return objectives


def _requirement(metric: str, keys: Section, binder: Binder) -> dict[str, Any]:
    binder.metric(Node(metric, keys.node.place, metric))
    return {"metric": metric, "min": None, "max": None, **read_bounds(keys), "over": keys["over"]}


def _pruner(keys: Section, objectives: dict[str, bool], regions: tuple[Region, ...]) -> Halving:
    keys.read_all()  # which checks `kind`
    first = keys["min_epochs"]
    if len(objectives) > 1:
        *_, (metric, maximize) = objectives.items()
        raise keys.error(
            "pruning ranks configs on one objective, and this search has several. Write `pruner: null`, or keep one "
            f"objective and bound the others, as in require: {{{metric}: {{{'min' if maximize else 'max'}: VALUE}}}}."
        )
    if first >= (longest := max(map(_most_epochs, regions))):
        advice = f"Write min_epochs: {max(1, int(longest) // 9)}, or `pruner: null`."
        raise keys.error(f"runs end at epoch {longest:g}, so none could be pruned. {advice}", "min_epochs")
    return Halving(first, keys["factor"], keys.node.place)


def _most_epochs(region: Region) -> float:
    searched = region.by_name.get("epochs")
    ends = searched.examples() if searched else []
    values = [region.example.params.get("epochs"), *(node.value for node in ends)]
    return max(value if type(value) is int else float("inf") for value in values)
