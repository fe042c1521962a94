"""Reads `stop` and `select`, and warns of any choice that is made on a doubtful metric."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .layers import DIRECTIONS
from .schema import Binder
from .yaml.nodes import Node

MAX_EPOCHS = 10**9
STOP_KEYS = (*DIRECTIONS, "patience", "min_delta", "epochs")


def read_rules(settings: Mapping[str, Node], binder: Binder) -> dict[str, Any]:
    """In the form that goes into run ids: a key that isn't set, or is at its default, is left out."""
    rules: dict[str, Any] = {}
    if "select" in settings and settings["select"].value is not None:
        rules["select"] = read_criterion(settings["select"], DIRECTIONS, binder)
    if "stop" in settings and (node := settings["stop"]).value is not None:
        rules["stop"] = _read_stop(node, binder)
    return rules


def _read_stop(node: Node, binder: Binder) -> dict[str, Any]:
    if isinstance(node.value, dict) and "training_iteration" in node.value:
        raise node.value["training_iteration"].place.error("write this as `epochs`")
    keys = node.given(STOP_KEYS) if isinstance(node.value, dict) else {}
    stop = {} if list(keys) == ["epochs"] else read_criterion(node, STOP_KEYS, binder)
    if stop and "patience" not in keys:
        raise node.place.error("add `patience`: the number of epochs to wait for a better value")
    if "epochs" in keys and binder.schema.model:
        raise keys["epochs"].place.error(f"this is for functions. Give {binder.schema.name} `epochs` under `params`.")
    stop |= {key: keys[key].whole_number(1, MAX_EPOCHS) for key in ("patience", "epochs") if key in keys}
    if "min_delta" in keys and (least := keys["min_delta"].number()):
        if least < 0:
            raise keys["min_delta"].place.error("the least improvement that counts can't be below 0")
        stop["min_delta"] = float(least)
    return stop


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
