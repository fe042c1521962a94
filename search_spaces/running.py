"""Reads what a sweep's runs need, how long they may take, and what is saved of them. None of it is in their ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import Place
from .keys import DIRECTIONS
from .rules import read_criterion
from .schema import Binder
from .yaml.forms import Section


@dataclass(frozen=True)
class Resources:
    """What each pack needs. The launch chooses what is None. `memory` is in bytes."""

    place: Place | None = None
    cpus: float | None = None
    gpus: float | None = None
    memory: int = 0


@dataclass(frozen=True)
class Running:
    """How runs are run, with times in seconds. `keep_by` is a grid's metric for `keep`, and whether to maximize it."""

    resources: Resources
    timeout: float | None
    checkpoint_seconds: float
    keep: str
    keep_by: tuple[str, bool] | None
    #: Whether the state that training longer needs is stored beside the weights.
    keeps_state: bool
    #: Without them, each run trains alone in a plain loop.
    speed_ups: bool
    #: Whether each run of a function has a process of its own.
    isolate: bool


def read_running(settings: Section, rules: Mapping[str, Any], binder: Binder) -> Running:
    stated = settings["resources"]
    resources = Resources(stated.node.place, **stated.read_all()) if stated else Resources()
    keep, keep_by = _keep(settings, rules, binder)
    timeout, checkpoint_seconds = settings["timeout"], settings["checkpoint_every"]
    keeping = "all" if keep == "weights" else keep, keep_by, keep in ("all", "best")
    return Running(resources, timeout, checkpoint_seconds, *keeping, settings["speed_ups"], settings["isolate"])


def _keep(settings: Section, rules: Mapping[str, Any], binder: Binder) -> tuple[str, tuple[str, bool] | None]:
    keep = settings["keep"]
    if isinstance(keep, Section):
        rule = read_criterion(keep, binder)
        if "search" in settings:
            raise keep.error("a search picks the best config by its own objectives. Write `keep: best`.")
    elif keep != "best" or "search" in settings:
        return keep, None
    else:
        rule = rules.get("select") or rules.get("stop") or {}
    for way in DIRECTIONS:
        if way in rule:
            return "best", (rule[way], way == "maximize")
    raise settings.error(
        "name a metric to pick this grid's best config by, as in `keep: {minimize: val_loss}`, or add `select`",
        "keep",
    )
