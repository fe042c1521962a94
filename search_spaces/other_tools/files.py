"""Refuses a whole file of another tool, and shows the same sweep in our form."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from ..errors import InputError, suggest
from ..keys import CLUSTER_FILE, SWEEP_FILE
from ..yaml.nodes import Node
from .expressions import read_expression
from .mappings import read_mapping
from .meanings import Advice, Fixed, Meaning, Range, as_yaml, comma_list, setting, within

#: A file with one of these is ours, whatever else it has. Ray Tune has a `trainable` too.
_OUR_KEYS = {"extends", "params", "grid", "variants", "search", "seeds", "profiles", "sweeps"}
_RAY_UP_KEYS = {"provider", "cluster_name", "available_node_types", "head_node_type", "max_workers"}
_JOINING_FILE = """
  cluster: {address: auto}
  storage: s3://BUCKET/results
  sweeps: [catlpn/ablation]"""

#: For each tool, the keys that give its files away, and the paths under which they have their parameters.
_SWEEP_FILES = {
    "W&B": ({"program", "method", "early_terminate", "run_cap"}, ["parameters"]),
    "Hydra": ({"hydra"}, ["hydra.sweeper.params"]),
    "Ray Tune": ({"param_space", "num_samples", "tune_config", "run_config"}, ["param_space", "config"]),
    "NNI": ({"searchSpace", "searchSpaceFile", "trialCommand"}, ["searchSpace"]),
    "Optuna": ({"n_trials", "study_name", "direction"}, ["search_space"]),
}
#: Where any of these tools has the rest of a search.
_TRIALS = ("run_cap", "num_samples", "tune_config.num_samples", "maxTrialNumber", "n_trials", "hydra.sweeper.n_trials")
_METRIC = ("metric.name", "metric", "tune_config.metric")
_GOAL = ("metric.goal", "mode", "tune_config.mode", "direction", "hydra.sweeper.direction")
#: W&B searches until it is stopped, and a search here needs an end.
_USUAL_TRIALS = 20
_WANDB_COMMAND = ["${interpreter}", "${program}", "${args}"]
_FUNCTION = "FUNCTION  # it takes a dict, and returns or yields metrics"
_WHERE = "Here, parameters go under `params` or `grid`, and `trials`, `sampler` and `minimize` under `search`."
DEFAULTS = (
    "In place of `defaults`, write `extends: base.yaml` to start from another file. Make each option of a group a "
    "variant, as in `variants: {small: {width: 64}, large: {width: 256}}`, and put values under `params`."
)


def refuse_other_tools(root: Node) -> None:
    """None of the keys that it goes by is one of a sweep file or a cluster file."""
    keys, file = root.mapping(), root.place.source
    has_space = any(_first(root, *spaces) for _, spaces in _SWEEP_FILES.values())
    is_ours = keys.keys() & _OUR_KEYS or (
        keys.keys() & {"trainable", "command"} and not has_space and "program" not in keys
    )
    if own := [key for key in keys if key in _RAY_UP_KEYS]:
        if is_ours:
            raise _stray(root, own[0], "It is a key for `ray up`, which takes a file of its own.")
        raise root.place.error(
            "this is a file for `ray up`, which starts the machines. catsweep takes a second file, say sweeps.yaml, "
            f"that joins them:{_JOINING_FILE}\nStart the cluster with the first, and launch the second on its head:\n"
            f"  ray up {file}\n  ray rsync-up {file} sweeps.yaml sweeps.yaml\n"
            f"  ray exec {file} 'catsweep launch sweeps.yaml'"
        )
    if keys.keys() >= {"apiVersion", "kind"}:
        raise root.place.error(
            "this is a file for `kubectl apply`, which starts the cluster. On its head, launch a second file that "
            f"joins it:{_JOINING_FILE}"
        )
    has_defaults = "defaults" in keys and isinstance(keys["defaults"].value, list)
    for tool, (signs, spaces) in _SWEEP_FILES.items():
        if own := [key for key, node in keys.items() if key in signs or (tool == "W&B" and _is_swept(key, node))]:
            if is_ours:
                raise _stray(root, own[0], f"It is {tool}'s syntax. {_WHERE}")
            parameters = dict(_parameters(space, (), tool)) if (space := _first(root, *spaces)) else {}
            lines = "".join(f"\n  {line}" for line in _rewritten(root, parameters))
            ending = f"\n{DEFAULTS}" if has_defaults else ""
            raise keys[own[0]].place.error(f"this is {tool}'s syntax. In a sweep file here, write:{lines}{ending}")
    if has_defaults:
        raise keys["defaults"].place.error(f"this is Hydra's syntax. {DEFAULTS}")


def _stray(root: Node, key: str, hint: str) -> InputError:
    """Returns the error for another tool's key in one of our files."""
    form = CLUSTER_FILE if "sweeps" in root.value else SWEEP_FILE
    return root.mapping()[key].place.error(f"unknown key. {suggest(key, form.schema['properties'])}\n{hint}")


def _is_swept(key: str, node: Node) -> bool:
    """Whether it is W&B's `parameters`. With plain values, that is more likely a slip for `params`."""
    return key == "parameters" and any(read_mapping(own) or "parameters" in _keys(own) for own in _keys(node).values())


def _keys(node: Node | None) -> dict[str, Node]:
    return node.value if node and isinstance(node.value, dict) else {}


def _first(root: Node, *paths: str) -> Node | None:
    """Returns the value at the first of these dotted paths that has one."""
    for path in paths:
        node: Node | None = root
        for key in path.split("."):
            node = _keys(node).get(key)
        if node:
            return node
    return None


def _scalar(root: Node, *paths: str) -> Any:
    node = _first(root, *paths)
    return node.value if node and node.raw else None


def _parameters(space: Node, outer: tuple[str, ...], tool: str) -> Iterator[tuple[tuple[str, ...], Meaning]]:
    for name, node in _keys(space).items():
        path = (*outer, *name.lstrip("+").split(".")) if tool == "Hydra" else (*outer, name)
        foreign = read_mapping(node) or read_expression(node.raw)
        if tool == "Hydra":
            foreign = foreign or comma_list(node.raw.replace(", ", ","))
        if _keys(node) and not foreign:
            yield from _parameters(node.value["parameters"] if list(node.value) == ["parameters"] else node, path, tool)
        else:
            yield path, foreign.meaning if foreign else Fixed(node.plain())


def _rewritten(root: Node, parameters: dict[tuple[str, ...], Meaning]) -> Iterator[str]:
    """Yields the lines of a sweep file. What the other tool's file doesn't say is in capitals."""
    program = str(_scalar(root, "program") or "")
    if program and ("command" in root.mapping() or os.path.isfile(root.place.folder / program)):
        yield f"command: {_command(root, program, parameters)}"
        yield "# The script appends its metrics, as lines of JSON, to the file named in $CATSWEEP_METRICS."
    else:
        script = program if program.endswith(".py") else "FILE.py"
        yield f"trainable: {_scalar(root, 'trainable') or f'{script}:{_FUNCTION}'}"
    trials, method = _scalar(root, *_TRIALS), _scalar(root, "method")
    in_search = method in ("random", "bayes") or any(isinstance(own, Range) for own in parameters.values())
    in_search |= method != "grid" and trials not in (None, 1)
    sweep: dict[str, Any] = {}
    for path, meaning in parameters.items():
        if isinstance(meaning, Advice):
            yield f"# {'.'.join(path)}: {meaning.text.replace('NAME', path[-1])}"
            continue
        keys, value = setting(path, meaning, in_search)
        if keys[0] == "grid" and keys[1] in sweep.get("grid", {}):  # two keys of one mapping are crossed
            value = [_merged(a, b) for a in sweep["grid"][keys[1]][:100] for b in value[:100]]
        elif keys[0] == "search" and len(path) > 1:  # a dot reaches only into a mapping under `params`
            sweep = _merged(sweep, within(["params", *path[:-1]], {}))
        sweep = _merged(sweep, within(keys, value))
    if in_search:
        goal = "maximize" if "max" in str(_scalar(root, *_GOAL)) else "minimize"
        search = {"space": {"NAME": [1, 2]}} | sweep.pop("search", {})
        search |= {goal: _scalar(root, *_METRIC) or "METRIC", "trials": trials or _USUAL_TRIALS}
        search |= {"sampler": "random"} if method == "random" else {}
        if first := _scalar(root, "early_terminate.min_iter"):
            search["pruner"] = {"min_epochs": first, "factor": _scalar(root, "early_terminate.eta") or 3}
        sweep["search"] = search
    yield from _lines(sweep or {"grid": {"NAME": [1, 2]}}, "")


def _command(root: Node, program: str, parameters: dict[tuple[str, ...], Meaning]) -> str:
    """Returns the command that W&B would run, with a placeholder for each parameter."""
    names = [".".join(path) for path, meaning in parameters.items() if not isinstance(meaning, Advice)]
    options = [f"--{name}={{{name}}}" for name in names]
    macros = {
        "${env}": [],
        "${interpreter}": ["python"],
        "${program}": [shlex.quote(program)],
        "${args_no_hyphens}": [option.removeprefix("--") for option in options],
        "${args_no_boolean_flags}": [f"{{--{name}}}" for name in names],
        "${args_no_equals}": [option.replace("=", " ") for option in options],
    }
    stated = _first(root, "command")
    words = [word.raw for word in stated.value] if stated and isinstance(stated.value, list) else _WANDB_COMMAND
    parts = (macros.get(word, options if word.startswith("${args") else [shlex.quote(word)]) for word in words)
    return " ".join(word for part in parts for word in part)


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}


def _lines(keys: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict) and value and (not indent or key == "space"):
            yield f"{indent}{key}:"
            yield from _lines(value, f"{indent}  ")
        else:
            yield f"{indent}{as_yaml(key)}: {as_yaml(value)}"
