"""Reads what a sweep file says of its tables. Whether its runs have what these name is for whoever makes the tables."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import InputError, Place, suggest
from .yaml.nodes import Node

VARIANT = "variant"
DIRECTIONS = ("higher", "lower")
PLOTS = ("auto", "heatmap", "none")
SIDES = ("columns", "rows")
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"


@dataclass(frozen=True)
class TableSpec:
    """`query` has the table's keys, as plain values. `places` has where each key, and each name in it, was written."""

    query: dict[str, Any]
    places: dict[tuple[str, ...], Place] = field(default_factory=dict)

    def error(self, path: tuple[str, ...], message: str) -> InputError:
        return self.places.get(path, self.places[path[:1]]).error(message)


def read_tables(node: Node | None) -> tuple[TableSpec, ...]:
    if node is None or node.value is None:
        return (TableSpec({"name": "results"}),)
    tables: dict[str, TableSpec] = {}
    for number, item in enumerate([node] if isinstance(node.value, dict) else node.items(), 1):
        keys = item.mapping(_READERS)
        places: dict[tuple[str, ...], Place] = {(key,): value.place for key, value in keys.items()}
        for key, value in keys.items():
            named = {part.raw: part for part in value.value} if isinstance(value.value, list) else value.value
            places |= {(key, name): part.place for name, part in named.items()} if isinstance(named, dict) else {}
        query = {"name": f"table {number}"} | {key: _READERS[key](value) for key, value in keys.items()}
        if query["name"] in tables:
            raise item.place.error(f"another table is named {query['name']!r}")
        tables[query["name"]] = TableSpec(query, places)
    return tuple(tables.values())


def _names(node: Node) -> list[str]:
    return [item.text() for item in node.items()]


def _where(node: Node) -> dict[str, Any]:
    return {axis: _names(value) if axis == VARIANT else value.plain() for axis, value in node.mapping().items()}


def _checks(node: Node) -> dict[str, dict[str, dict[str, float]]]:
    checks = {}
    for name, check in node.mapping().items():
        if not isinstance(check.value, dict) or not check.value:
            raise check.place.error("write the bounds that a seed must keep to, such as {accuracy: {min: 0.9}}")
        checks[name] = {metric: read_bounds(bounds) for metric, bounds in check.value.items()}
    return checks


def read_bounds(node: Node, others: Collection[str] = ()) -> dict[str, float]:
    """Its `min` and `max`, of which it must have one. `others` are the other keys that it may have."""
    keys = node.given(("min", "max", *others)) if isinstance(node.value, dict) else {}
    bounds: dict[str, float] = {key: float(keys[key].number()) for key in ("min", "max") if key in keys}
    if not bounds:
        over = ", over: worst_seed" * ("over" in others)
        raise node.place.error(f"write a bound, such as {{min: 0.9}} or {{max: 0.1{over}}}")
    if len(bounds) == 2 and bounds["min"] > bounds["max"]:
        raise node.place.error(f"min is above max. Write {{min: {keys['max'].raw}, max: {keys['min'].raw}}}.")
    return bounds


_READERS: dict[str, Any] = {
    "name": Node.text,
    "metrics": _names,
    "rows": _names,
    "columns": _names,
    "where": _where,
    "baseline": Node.text,
    "gap": _names,
    "checks": _checks,
    "reached": _checks,
    "headings": lambda node: {name: heading.text() for name, heading in node.mapping().items()},
    "per_seed": Node.flag,
    "metrics_in": lambda node: node.choice(SIDES, "side"),
    "plot": lambda node: node.choice(PLOTS, "plot"),
}


def read_directions(node: Node | None, declared: Mapping[str, str]) -> dict[str, str]:
    """Which way is best for each metric: the trainable's word, and then the sweep's `better`."""
    given = node.mapping(declared or None) if node else {}
    own = {name: way for name, way in declared.items() if way in DIRECTIONS}
    return own | {name: way.choice(DIRECTIONS, "direction") for name, way in given.items()}


def read_published(
    node: Node | None, variants: Collection[str], metrics: Collection[str]
) -> tuple[dict[str, Any], ...]:
    """Its source and its figures, if there are any. With no `metrics`, any name passes for one."""
    if node is None or node.value is None:
        return ()
    keys = node.given(("source", "figures"))
    if "source" not in keys or "figures" not in keys:
        raise node.place.error("write whose figures these are under `source`, and them under `figures`, by variant")
    figures = {}
    for variant, by_metric in keys["figures"].given(variants).items():
        for name, figure in by_metric.mapping().items():
            for metric in (metric for metric in name.split(" - ") if metrics and metric not in metrics):
                raise figure.place.error(f"unknown metric {metric!r}. {suggest(metric, metrics)}")
        figures[variant] = {name: _figure(figure) for name, figure in by_metric.given().items()}
    return ({"source": keys["source"].text(), "figures": figures},)


def _figure(node: Node) -> dict[str, str]:
    match = re.fullmatch(rf"({_NUMBER})(?: *(?:±|\+-|\+/-) *({_NUMBER}))?", node.raw.strip().replace("−", "-"))
    if not match:
        raise node.place.error(f"expected a figure such as 0.95 or 0.95 ± 0.01, but found {node.describe()}")
    return {"value": match[1], "spread": match[2] or ""}
