"""Reads `stop` and `select`, and warns of any choice that is made on a doubtful metric."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .keys import DIRECTIONS
from .schema import Binder
from .yaml.forms import Section


def read_rules(settings: Section, binder: Binder) -> dict[str, Any]:
    """Returns them in the form that goes into run ids: a key that isn't set, or is at its default, is left out."""
    readers = {"select": read_criterion, "stop": _read_stop}
    return {key: read(settings[key], binder) for key, read in readers.items() if key in settings}


def _read_stop(stop: Section, binder: Binder) -> dict[str, Any]:
    rule = {} if list(stop.given) == ["epochs"] else read_criterion(stop, binder) | {"patience": stop["patience"]}
    if "epochs" in stop:
        if binder.schema.model:
            raise stop.error(f"this is for functions. Give {binder.schema.name} `epochs` under `params`.", "epochs")
        rule["epochs"] = stop["epochs"]
    if stop["min_delta"] < 0:
        raise stop.error("the minimum improvement can't be below 0", "min_delta")
    if stop["min_delta"]:
        rule["min_delta"] = float(stop["min_delta"])
    return rule


def read_criterion(keys: Section, binder: Binder) -> dict[str, Any]:
    """Returns {"minimize": METRIC} or {"maximize": METRIC}."""
    ways = [way for way in DIRECTIONS if way in keys]
    if len(ways) != 1:
        raise keys.error(keys.advice)
    return {ways[0]: binder.metric(keys[ways[0]])}


def selection_warnings(settings: Section, better: Mapping[str, str]) -> Iterator[str]:
    """Warns of selecting on a test metric, or against the direction that `better` gives a metric."""
    for key in ("search", "stop", "select", "keep"):
        if not isinstance(keys := settings[key], Section):
            continue
        for way in (way for way in DIRECTIONS if way in keys):
            for metric in (node.text() for node in keys.given[way].items()):
                yield from test_metric_warnings(metric, better, f"`{key}`")
                if better.get(metric) == ("lower" if way == "maximize" else "higher"):
                    yield f"`{key}` {way}s {metric}, but {better[metric]} is better for that metric."
        for metric in keys["require"] if key == "search" else ():
            yield from test_metric_warnings(metric, better, "`require`")


def test_metric_warnings(metric: str, known: Collection[str], chooser: str) -> Iterator[str]:
    """Warns if the metric is from the test set: its name says so, or it has a twin from the validation set."""
    twin = "val_" + metric.removeprefix("test_")
    if twin in known or re.match(r"test([_./]|$)", metric):
        advice = f"Use {twin if twin in known else 'a validation metric'}."
        yield f"{chooser} selects on {metric}, a test metric, so the results will look better than they are. {advice}"
