"""Refuses a setting that would have no effect, or not the one that was meant."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from .errors import suggest
from .expansion import Point, Space
from .layers import Layers, Override
from .schema import Schema
from .search.regions import Region
from .yaml.forms import Section
from .yaml.nodes import Node

#: The keys that name metrics. A `score` comes too late for the first ones.
_WHILE_TRAINING, _AFTER_TRAINING = ("search", "stop", "select"), ("tables", "keep", "better", "published")


def refuse_idle(
    layers: Layers, profile: str, overrides: Sequence[Override], space: Space, searched: Mapping[str, Node]
) -> None:
    """Refuses a parameter or a `--set` that something overrides. `searched` are the parameters that a search sets."""
    _refuse_shadowed_params(layers, space, searched)
    if not overrides:
        return
    settings = layers.settings(profile, overrides).node.mapping()
    in_effect = [node for key, node in settings.items() if key != "params" or node.raw]
    in_effect += [node for name, node in space.in_effect() if name not in searched]
    sources = {leaf.place.source for node in in_effect for leaf in _leaves(node)}
    for i, override in enumerate(overrides):
        section, *names = override.path
        place, removes = override.node.place, override.node.value is None
        if section == "variants" and names and (len(names) > 1 or removes):
            known = layers.settings(profile, overrides[:i])["variants"]
            if names[0] not in known:
                advice = f"{suggest(names[0], known)} To add one, write --set 'variants.NAME={{...}}'."
                raise place.error(f"there is no variant {names[0]!r}. {advice}")
        if place.source in sources or (section == "variants" and removes):
            continue
        if section == "params" and names and names[0] in space.everywhere():
            raise place.error(f"this has no effect on an axis of the grid. Use --set 'grid.{names[0]}=[...]'.")
        if section == "params" and names and names[0] in searched:
            raise place.error(f"this has no effect, as the search sets it. Use --set 'search.space.{names[0]}=[...]'.")
        raise place.error("this has no effect: every variant, or a later --set, overrides it")


def _refuse_shadowed_params(layers: Layers, space: Space, searched: Mapping[str, Node]) -> None:
    """Refuses `params` that lose to an inherited variant, grid or search, which the writer may never have seen."""
    for name, node in layers.files[-1]["params"].items() if len(layers.files) > 1 else ():
        if name in searched and searched[name].place.line and searched[name].place.source != node.place.source:
            advice = f"To use this value, add `search: {{space: {{{name}: null}}}}`."
            raise node.place.error(f"this has no effect, as {searched[name].place} searches it. {advice}")
        winners = space.everywhere().get(name) or [variant.get(name, node) for variant in space.variants.values()]
        if all(w.place.line and w.place.source != node.place.source and not isinstance(w.value, dict) for w in winners):
            where = "grid" if name in space.everywhere() else "variants"
            raise node.place.error(f"this has no effect, as {winners[0].place} overrides it. Set it under `{where}`.")


def refuse_unreported(settings: Section, schema: Schema, points: Sequence[Point], regions: Sequence[Region]) -> None:
    """Refuses a declared metric that these configs would not report. A table needs just one that would."""

    def highest(parameter: str) -> Iterator[tuple[str, int]]:
        for point, region in itertools.zip_longest(points, regions):
            searched = [
                n.value for d in (region.dimensions if region else ()) if d.name == parameter for n in d.examples()
            ]
            yield point.variant, max([point.params[parameter], *searched])

    keys = _WHILE_TRAINING if "score" in settings else ("tables", *_WHILE_TRAINING, "keep")
    for key in (key for key in keys if key in settings):
        for name, node in (found for found in _names(settings.given[key]) if found[0] in schema.metric_needs):
            parameter, least = schema.metric_needs[name]
            short = [variant for variant, value in highest(parameter) if value < least]
            if len(short) == len(points) or (short and key != "tables"):
                which = "no run would" if len(short) == len(points) else f"runs of the variant {short[0]!r} wouldn't"
                raise node.place.error(f"{which} report {name}. Set {parameter} to {least} or more.")


def undeclared_metrics(settings: Section, schema: Schema) -> Iterator[str]:
    """Yields the names in the sweep that may be terms which a step logs, or metrics of a `score`.

    Only running that code shows what it gives.
    """
    for key in (key for key in (*_WHILE_TRAINING, *_AFTER_TRAINING) if key in settings):
        may_be_scored = "score" in settings and key in _AFTER_TRAINING
        for name, _ in _names(settings.given[key], skipped=("name", "space", "where")):
            parts = name.split(" - ")
            yield from (part for part in parts if may_be_scored or (schema.logs_terms and part.startswith("train_")))


def _names(node: Node, skipped: Collection[str] = ("name", "headings")) -> Iterator[tuple[str, Node]]:
    """Yields every key and value inside it, but for the `skipped` keys, which hold a table's own words."""
    if isinstance(node.value, dict):
        for key, child in node.value.items():
            yield from () if key in skipped else [(key, child), *_names(child, skipped)]
    elif isinstance(node.value, list):
        yield from (found for child in node.value for found in _names(child, skipped))
    else:
        yield node.raw, node


def _leaves(node: Node) -> Iterator[Node]:
    if isinstance(node.value, dict) and node.value:
        for child in node.value.values():
            yield from _leaves(child)
    else:
        yield node
