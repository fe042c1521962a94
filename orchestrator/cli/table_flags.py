"""Reads the flags of `catsweep report` that ask for other tables than those launched, and `best --where`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...analysis.report import LaunchChoice, TableRequest
from ...analysis.store import Storage
from ...search_spaces.errors import Place
from ...search_spaces.keys import BETTER, TABLE_KEYS, VARIANT
from ...search_spaces.layers import DEFAULT_PROFILE, Layers, find_sweep, read_layers
from ...search_spaces.tables import read_tables
from ...search_spaces.yaml.nodes import Node, option
from ...search_spaces.yaml.reading import read_text
from ..plan.table_layouts import with_tables_of

_AS_GIVEN = ("baseline", "per_seed", "metrics_in", "plot", "rank", "average", "bold", "two_groups")
_LISTS = ("metrics", "gap", "scatter", "rows", "columns", "mean_over")
#: Each with an example.
_CHOOSERS = {"tune": "over=lr,width --tune maximize=val_acc", "select": "minimize=val_loss"}


def read_table_flags(
    storages: Sequence[Storage], choice: LaunchChoice, file: str | None, flags: Mapping[str, Any]
) -> tuple[LaunchChoice, TableRequest]:
    query = {key: flags[key] for key in _AS_GIVEN if flags[key] is not None}
    query |= {key: _names(f"--{key.replace('_', '-')}", flags[key]) for key in _LISTS if flags[key]}
    query |= {key: _choosing(key, flags[key]) for key in _CHOOSERS if flags[key]}
    if flags["where"]:
        query["where"] = read_where(flags["where"])
    better = {
        metric: BETTER.read(Node(way, place, way))
        for metric, way, place in (_pair("--better", text, "val_loss=lower") for text in flags["better"])
    }
    request = TableRequest(flags["table"], query, better)
    if file is None:
        return choice, request
    named = find_sweep(option("--tables", file))
    if "sweeps" in named.root.mapping():
        raise named.root.place.error("this is a cluster file. Give --tables the file of one sweep.")
    layers = read_layers(named)
    choice = choice if choice.sweeps or choice.combine else replace(choice, sweeps=[_sweep_of(layers, storages)])
    settings = (layers.settings(profile) for profile in (DEFAULT_PROFILE, *layers.profiles()))
    queries = [spec.query for own in settings for spec in read_tables(own)]
    return choice, replace(request, redefine=partial(with_tables_of, layers), queries=queries)


def _sweep_of(layers: Layers, storages: Sequence[Storage]) -> str:
    """Returns the stored sweep of the file's name, or else the one that it extends, or else the only one."""
    stored = list(dict.fromkeys(sweep for storage in storages for sweep, _ in storage.launched()))
    bases = [keys["extends"].text() for keys in reversed(layers.files) if "extends" in keys]
    names = [layers.name.text(), *(name for base in bases for name in (base, Path(base).stem))]
    if found := [name for name in names if name in stored]:
        return found[0]
    if len(stored) == 1:
        return stored[0]
    raise layers.name.place.root().error(
        f"no stored sweep is named {names[0]!r}. Choose the sweep for these tables with --sweep: {', '.join(stored)}."
    )


def _names(option: str, texts: Sequence[str]) -> list[str]:
    if names := [name.strip() for text in texts for name in text.strip("[]").split(",") if name.strip()]:
        return names
    raise Place(option, Path.cwd()).error("is empty. Give at least one name.")


def _choosing(key: str, texts: Sequence[str]) -> dict[str, Any]:
    """Reads `--tune` or `--select`. Each is KEY=VALUE, or a mapping as a sweep file has it."""
    option, found = f"--{key}", dict[str, Any]()
    for text in texts:
        if text.lstrip().startswith("{"):
            found |= TABLE_KEYS[key].read(read_text(text, Place(f"{option} {text}", Path.cwd()))).read_all()
            continue
        name, value, _ = _pair(option, text, _CHOOSERS[key])
        found[name] = [*found.get(name, ()), *_names(option, [value])] if name == "over" else value
    return found


def _pair(option: str, text: str, example: str) -> tuple[str, str, Place]:
    name, _, value = text.partition("=")
    place = Place(f"{option} {text}", Path.cwd())
    if not name.strip() or not value.strip():
        raise place.error(f"write it as in {option} {example}")
    return name.strip(), value.strip(), place


def read_where(conditions: Sequence[str]) -> dict[str, Any]:
    """Reads the `--where` flags.

    Two for one axis match either value. A variant's name is taken as typed, unless it is a list in brackets.
    """
    wanted: dict[str, list[Any]] = {}
    for axis, text, place in (_pair("--where", text, "beta=1e-3") for text in conditions):
        if axis != VARIANT:
            values = [read_text(text, place).plain()]
        elif text.startswith("[") and text.endswith("]"):
            values = [item.text() for item in read_text(text, place).items()]
        else:
            values = [text]
        wanted.setdefault(axis, []).extend(values)
    return {axis: values[0] if len(values) == 1 else values for axis, values in wanted.items()}
