"""Reads what a sweep's runs need, how long they may take, and what is saved of them. None of it is in their ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import Place
from .layers import DIRECTIONS
from .rules import read_criterion
from .schema import Binder
from .yaml.nodes import Node
from .yaml.quantities import read_duration, read_size

CHECKPOINT_SECONDS = 60.0
#: Ray counts in smaller parts, but nothing trains on them.
LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Resources:
    """What each pack needs. The launch chooses what is None. `memory` is in bytes."""

    place: Place | None = None
    cpus: float | None = None
    gpus: float | None = None
    memory: int = 0


@dataclass(frozen=True)
class Running:
    """Times are in seconds. For `keep: best` in a grid, `keep_by` is the metric and whether to maximize it."""

    resources: Resources
    timeout: float | None
    checkpoint_seconds: float
    keep: str
    keep_by: tuple[str, bool] | None
    #: Without them, each run trains alone in a plain loop.
    speed_ups: bool


def read_running(settings: Mapping[str, Node], rules: Mapping[str, Any], searches: bool, binder: Binder) -> Running:
    given = {key: node for key, node in settings.items() if node.value is not None}
    return Running(
        _resources(given["resources"]) if "resources" in given else Resources(),
        read_duration(given["timeout"]) if "timeout" in given else None,
        read_duration(given["checkpoint_every"]) if "checkpoint_every" in given else CHECKPOINT_SECONDS,
        *(_keep(given["keep"], rules, searches, binder) if "keep" in given else ("all", None)),
        given["speed_ups"].flag() if "speed_ups" in given else True,
    )


def _resources(node: Node) -> Resources:
    keys = node.given(("cpus", "gpus", "memory"))
    cpus, gpus = (keys[name].number() if name in keys else None for name in ("cpus", "gpus"))
    if cpus is not None and not (cpus >= LEAST_SHARE and (cpus < 1 or cpus == int(cpus))):
        raise keys["cpus"].place.error(f"expected a whole number from 1, or a share from {LEAST_SHARE} to 1")
    if gpus and not (gpus >= LEAST_SHARE and (gpus < 1 or gpus == int(gpus))):
        raise keys["gpus"].place.error(f"expected a whole number from 0, or a share from {LEAST_SHARE} to 1")
    return Resources(node.place, cpus, gpus, read_size(keys["memory"]) if "memory" in keys else 0)


def _keep(node: Node, rules: Mapping[str, Any], searches: bool, binder: Binder) -> tuple[str, tuple[str, bool] | None]:
    if isinstance(node.value, dict):
        rule = read_criterion(node, DIRECTIONS, binder)
        if searches:
            raise node.place.error("a search's own objectives say what is best. Write `keep: best`.")
    elif (choice := node.text()) not in ("all", "best", "none"):
        raise node.place.error(f"expected all, best, none, or a metric as in {{minimize: val_loss}}, not {choice!r}")
    elif choice != "best" or searches:
        return choice, None
    elif not (rule := rules.get("select") or rules.get("stop") or {}).keys() & DIRECTIONS:
        raise node.place.error("say what is best in this grid, as in `keep: {minimize: val_loss}`, or add `select`")
    way = next(way for way in DIRECTIONS if way in rule)
    return "best", (rule[way], way == "maximize")
