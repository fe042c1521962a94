"""Reads the mappings with which other tools describe a parameter, such as `{values: [1, 2]}`."""

from collections.abc import Callable, Set
from typing import Any

from ..yaml.nodes import Node
from .expressions import UNREADABLE
from .meanings import LIST_OR_RANGE, Fixed, Foreign, Meaning, exponentials, integers, listed, reals


def _wandb_range(keys: dict[str, Any]) -> Meaning:
    low, high, step = keys["min"], keys["max"], keys.get("q")
    kind = keys.get("distribution", "int_uniform" if type(low) is type(high) is int else "uniform")
    if kind in ("log_uniform", "q_log_uniform"):
        return exponentials(low, high)
    if kind not in ("int_uniform", "uniform", "q_uniform", "log_uniform_values", "q_log_uniform_values"):
        return LIST_OR_RANGE
    step = 1 if kind.startswith("q_") and step is None else step
    is_whole = kind == "int_uniform" or type(low) is type(high) is type(step) is int
    return (integers if is_whole else reals)(low, high, step, log="log" in kind)


def _nni(keys: dict[str, Any]) -> Meaning:
    kind, values = keys["_type"], keys["_value"]
    if kind == "choice":
        return listed(values)
    if kind == "randint":
        return integers(values[0], values[1] - 1)
    if kind not in ("uniform", "quniform", "loguniform", "qloguniform"):
        return LIST_OR_RANGE
    return reals(values[0], values[1], values[2] if kind == "quniform" else None, log="log" in kind)


def _optuna_range(keys: dict[str, Any]) -> Meaning:
    kind = integers if keys["type"] == "int" else reals
    return kind(keys["low"], keys["high"], keys.get("step"), keys.get("log", keys["type"] == "loguniform"))


def _ax_range(keys: dict[str, Any]) -> Meaning:
    low, high = keys["bounds"]
    return (integers if type(low) is type(high) is int else reals)(low, high, log=keys.get("log_scale", False))


#: The tool, the keys that the mapping has, those that it may have, and its meaning.
_FORMS: list[tuple[str, Set[str], Set[str], Callable[[dict[str, Any]], Meaning]]] = [
    ("W&B", {"values"}, {"distribution", "probabilities"}, lambda keys: listed(keys["values"])),
    ("W&B", {"value"}, {"distribution", "desc"}, lambda keys: Fixed(keys["value"])),
    ("W&B", {"min", "max"}, {"distribution", "q"}, _wandb_range),
    ("W&B", {"distribution", "mu", "sigma"}, {"q"}, lambda keys: LIST_OR_RANGE),
    ("Ray Tune", {"grid_search"}, set(), lambda keys: listed(keys["grid_search"])),
    ("NNI", {"_type", "_value"}, set(), _nni),
    ("Optuna", {"type", "low", "high"}, {"log", "step"}, _optuna_range),
    ("Optuna", {"type", "choices"}, set(), lambda keys: listed(keys["choices"])),
    ("Ax", {"type", "bounds"}, {"log_scale", "value_type", "name"}, _ax_range),
    ("Ax", {"type", "values"}, {"value_type", "name", "is_ordered"}, lambda keys: listed(keys["values"])),
]
#: With just these keys, a mapping may well be an ordinary parameter.
_COMMON = {"value", "min", "max", "type", "low", "high", "choices", "bounds", "distribution", "mu", "sigma"}


def read_mapping(node: Node) -> Foreign | None:
    keys = node.value.keys() if isinstance(node.value, dict) else set()
    for tool, needed, optional, read in _FORMS:
        if needed <= keys <= {*needed, *optional}:
            try:
                meaning = read(node.plain())
            except UNREADABLE:
                meaning = LIST_OR_RANGE
            return Foreign(tool, meaning, frozenset(keys if keys <= _COMMON else ()))
    return None
