"""Reads and checks a sweep's `search`."""

import itertools
from collections.abc import Collection, Iterator, Mapping

from ..errors import InputError
from ..expansion import FRESH_SEEDS, MAX_SEED, Namer, Space, refuse_too_many
from ..layers import DIRECTIONS, SEARCH_KEYS
from ..rules import MAX_EPOCHS
from ..schema import Binder
from ..tables import VARIANT, read_bounds
from ..yaml.nodes import Node
from .dimensions import Dimension, read_dimension
from .regions import Region, in_order
from .spec import Halving, ObjectiveSpec, RequirementSpec, Search

SAMPLERS = ("tpe", "random", "qmc", "gp", "nsga2")
MAX_TRIALS = 10_000
PROBES = 100


def _keys(settings: Mapping[str, Node]) -> dict[str, Node]:
    return settings["search"].given(SEARCH_KEYS) if "search" in settings else {}


def _space(settings: Mapping[str, Node]) -> dict[str, Node]:
    return _keys(settings)["space"].given() if "space" in _keys(settings) else {}


def always_searched(settings: Mapping[str, Node]) -> dict[str, Node]:
    """The parameters whose value under `params` never reaches a run."""

    def replaces(node: Node) -> bool:
        if isinstance(node.value, dict):
            return "when" not in node.given() and replaces(node.given().get("choices", Node(0, node.place)))
        return not any(isinstance(option.value, dict) for option in node.items())

    return {name: node for name, node in _space(settings).items() if replaces(node)}


def check_search(settings: Mapping[str, Node], binder: Binder) -> list[Dimension]:
    """Checks each dimension alone, so that a mistake shows even in a profile that isn't launched."""
    dimensions = []
    for name, node in _space(settings).items():
        if name == "variant":
            raise node.place.error("tables keep this name for the variants. Use `variants`, or another name.")
        dimension = read_dimension(name, _path(name, settings, binder), node, binder)
        for example in dimension.examples():
            binder.check(dimension.setting(example))
        dimensions.append(dimension)
    return dimensions


def _path(name: str, settings: Mapping[str, Node], binder: Binder) -> tuple[str, ...]:
    """A dot reaches into a parameter that is a mapping. Otherwise it is part of a function's own name for one."""
    outer, model = name.partition(".")[0], binder.schema.model
    variants = settings["variants"].mapping().values() if "variants" in settings else ()
    given = [node.mapping().get(outer) for node in (settings.get("params"), *variants) if node]
    is_mapping = any(node and isinstance(node.value, dict) for node in given)
    return tuple(name.split(".")) if is_mapping or (model and outer in model.model_fields) else (name,)


def refuse_too_many_trials(settings: Mapping[str, Node], space: Space) -> None:
    if trials := _keys(settings).get("trials"):
        refuse_too_many(trials.whole_number(1, MAX_TRIALS) * len(space.variants) * len(space.seeds), trials.place)


def read_search(settings: Mapping[str, Node], space: Space, namer: Namer, variants: Collection[str]) -> Search | None:
    """A `when` may name any of `variants`, which include those that the sweep has dropped."""
    if "search" not in settings or settings["search"].value is None:
        return None
    keys, place, binder = _keys(settings), settings["search"].place, namer.binder
    if space.grid:
        raise settings["grid"].place.error(
            f"a sweep has a grid or a search, and there is a search at {place}. Move the axes into its `space` as "
            "lists of choices, or take one away with `grid: null` or `search: null`."
        )
    dimensions = check_search(settings, binder)
    if not dimensions:
        raise place.error("add a `space`, such as space: {lr: {low: 1e-4, high: 1e-1, log: true}}")
    for example in (example for dimension in dimensions for example in dimension.examples()):
        binder.value(example)  # reads the data files among the choices
    if "trials" not in keys:
        raise place.error("add `trials`: the number of configs to try, each on every seed")
    objectives = _objectives(keys, settings["search"], binder)
    regions = _regions(dimensions, space, namer, variants)
    trials = keys["trials"].whole_number(1, MAX_TRIALS)
    confirm = keys["confirm"].given(("top", "seeds")) if "confirm" in keys else {}
    top = confirm["top"].whole_number(1, MAX_TRIALS) if "top" in confirm else int("confirm" in keys)
    fresh = confirm["seeds"].whole_number(1, len(FRESH_SEEDS)) if "seeds" in confirm else 5
    require = keys["require"].given() if "require" in keys else {}
    named = {node.text(): node for way in DIRECTIONS if way in keys for node in keys[way].items()}
    return Search(
        regions=regions,
        parameters=tuple(dimension.name for dimension in dimensions),
        objectives=objectives,
        require=tuple(_requirement(metric, node, binder) for metric, node in require.items()),
        trials=trials,
        sampler=keys["sampler"].choice(SAMPLERS, "sampler") if "sampler" in keys else "tpe",
        pruner=_pruner(keys["pruner"], objectives, regions, binder) if "pruner" in keys else None,
        confirm_top=top,
        confirm_seeds=tuple(FRESH_SEEDS[:fresh]) if top else (),
        seed=keys["seed"].whole_number(0, MAX_SEED) if "seed" in keys else 0,
        batch=keys["batch"].whole_number(1, MAX_TRIALS) if "batch" in keys else None,
        repeatable="repeatable" in keys and keys["repeatable"].flag(),
        places={metric: node.place for metric, node in (require | named).items()},
        cautions=tuple(_cautions(dimensions, regions, binder)),
    )


def _regions(dimensions: list[Dimension], space: Space, namer: Namer, variants: Collection[str]) -> tuple[Region, ...]:
    for dimension in dimensions:
        for variant, overrides in space.variants.items():
            if dimension.name in overrides and not dimension.when:
                raise dimension.place.error(
                    f"the variant {variant!r} sets it too, at {overrides[dimension.name].place}. "
                    "A parameter belongs to the variants or to the search."
                )
    bases, schema = dict(space.settings()), namer.binder.schema
    fixed = schema.parameters() or list(dict.fromkeys(name for base in bases.values() for name in base))
    for node in (node for d in dimensions for node in d.when.get(VARIANT, ()) if VARIANT not in fixed):
        node.choice(variants, "variant")
    ordered = in_order(dimensions, [*fixed, VARIANT], namer)
    regions = tuple(Region(variant, base, ordered, namer) for variant, base in bases.items())
    for dimension in dimensions:
        if not any(dimension in region.dimensions for region in regions):
            raise dimension.place.error("its `when` never holds. Search the parameter that it names, or remove it.")
    return regions


def _cautions(dimensions: list[Dimension], regions: tuple[Region, ...], binder: Binder) -> Iterator[str]:
    for d in dimensions:
        if type(d) is Dimension and d.whole and (d.low, d.high) == (0, 1) and not binder.schema.model:
            yield f"{d.name} will be just 0 or 1, as its ends are whole numbers. For fractions, write high: 1.0."
    for region in regions:
        probes, refusals = list(itertools.islice(region.shuffled(0), PROBES)), []
        for position in probes:
            try:
                region.point(position)
            except InputError as error:
                refusals.append(error)
        if refusals:
            yield (
                f"the trainable refuses about {len(refusals) / len(probes):.0%} of the space, which the search passes "
                f"over. If a parameter applies only at times, give it a `when`. For example: {refusals[0]}"
            )


def _objectives(keys: Mapping[str, Node], search: Node, binder: Binder) -> tuple[ObjectiveSpec, ...]:
    objectives: dict[str, ObjectiveSpec] = {}
    for way in (way for way in DIRECTIONS if way in keys):
        for node in keys[way].items():
            if binder.metric(node) in objectives:
                raise node.place.error(f"{node.text()} is an objective already. Name it once.")
            objectives[node.text()] = ObjectiveSpec(node.text(), way == "maximize")
    if not objectives:
        raise search.place.error("add `maximize` or `minimize`, with the metric to search on")
    return tuple(objectives.values())


def _requirement(metric: str, node: Node, binder: Binder) -> RequirementSpec:
    binder.metric(Node(metric, node.place, metric))
    bounds, keys = read_bounds(node, ["over"]), node.given()
    over = keys["over"].choice(("mean", "worst_seed"), "summary") if "over" in keys else "mean"
    return RequirementSpec(metric, bounds.get("min"), bounds.get("max"), over)


def _pruner(node: Node, objectives: tuple[ObjectiveSpec, ...], regions: tuple[Region, ...], binder: Binder) -> Halving:
    keys = node.given(("kind", "min_epochs", "factor")) if isinstance(node.value, dict) else {}
    if "kind" in keys:
        keys["kind"].choice(("halving",), "pruner")
    if "min_epochs" not in keys:
        raise node.place.error("say when pruning starts, as in {kind: halving, min_epochs: 3, factor: 3}")
    if len(objectives) > 1:
        raise node.place.error(
            "pruning ranks configs on one objective, and this search has several. Write `pruner: null`, or keep one "
            f"objective and bound the others, as in require: {{{objectives[-1].metric}: "
            f"{{{'min' if objectives[-1].maximize else 'max'}: VALUE}}}}."
        )
    if not binder.schema.reports_epochs:
        raise node.place.error(
            f"{binder.schema.name} can't be pruned, as it gives its metrics only when it returns. Make it `yield` "
            "them after each epoch, or write `pruner: null`."
        )
    first = keys["min_epochs"].whole_number(1, MAX_EPOCHS)
    if first >= (longest := max(map(_most_epochs, regions))):
        advice = f"Write min_epochs: {max(1, int(longest) // 9)}, or `pruner: null`."
        raise keys["min_epochs"].place.error(f"runs end at epoch {longest:g}, so none could be pruned. {advice}")
    return Halving(first, keys["factor"].whole_number(2, 100) if "factor" in keys else 3, node.place)


def _most_epochs(region: Region) -> float:
    searched = region.by_name.get("epochs")
    ends = searched.examples() if searched else []
    values = [region.example.params.get("epochs"), *(node.value for node in ends)]
    return max(value if type(value) is int else float("inf") for value in values)
