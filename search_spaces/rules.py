"""Reads `stop` and `select`, and warns of any choice that is made on a doubtful metric."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .layers import DIRECTIONS
from .nodes import Node
from .schema import Binder

MAX_EPOCHS = 10**9


def read_rules(settings: Mapping[str, Node], binder: Binder) -> dict[str, Any]:
    """In the form that goes into run ids: a key that isn't set, or is at its default, is left out."""
    rules: dict[str, Any] = {}
    if "select" in settings and settings["select"].value is not None:
        rules["select"] = read_criterion(settings["select"], DIRECTIONS, binder)
    if "stop" in settings and (node := settings["stop"]).value is not None:
        rules["stop"] = read_criterion(node, (*DIRECTIONS, "patience", "min_delta"), binder)
        keys = node.given()
        if "patience" not in keys:
            raise node.place.error("add `patience`: the number of epochs to wait for a better value")
        rules["stop"]["patience"] = keys["patience"].whole_number(1, MAX_EPOCHS)
        if "min_delta" in keys and (least := keys["min_delta"].number()):
            if least < 0:
                raise keys["min_delta"].place.error("the least improvement that counts can't be below 0")
            rules["stop"]["min_delta"] = float(least)
    return rules


def read_criterion(node: Node, keys: Collection[str], binder: Binder) -> dict[str, Any]:
    mapping = node.given(keys) if isinstance(node.value, dict) else {}
    given = {way: metric for way, metric in mapping.items() if way in DIRECTIONS}
    if len(given) != 1:
        raise node.place.error("name one metric, as in {minimize: val_loss} or {maximize: val_accuracy}")
    return {way: binder.metric(metric) for way, metric in given.items()}


def selection_warnings(settings: Mapping[str, Node], better: Mapping[str, str]) -> Iterator[str]:
    """`better` gives the direction of each metric that is known."""
    for section in ("search", "stop", "select", "keep"):
        keys = settings[section].given() if section in settings and isinstance(settings[section].value, dict) else {}
        for way in (way for way in DIRECTIONS if way in keys):
            for metric in (node.text() for node in keys[way].items()):
                yield from filter(None, [test_metric_warning(metric, better, f"`{section}`")])
                if better.get(metric) == ("lower" if way == "maximize" else "higher"):
                    yield f"`{section}` {way}s {metric}, of which {better[metric]} is better."
        for metric in keys["require"].given() if "require" in keys else ():
            yield from filter(None, [test_metric_warning(metric, better, "`require`")])


def test_metric_warning(metric: str, known: Collection[str], chooser: str) -> str | None:
    """A metric is from the test set if its name says so, or if it has a twin from the validation set."""
    twin = "val_" + metric.removeprefix("test_")
    if twin not in known and not re.match(r"test([_./]|$)", metric):
        return None
    advice = twin if twin in known else "a validation metric"
    return f"{chooser} selects on {metric}, a test metric, so its figures will look better than they are. Use {advice}."
