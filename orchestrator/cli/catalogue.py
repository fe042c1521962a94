"""Describes the shipped sweeps, and a trainable's parameters and metrics."""

import itertools
import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from ...analysis.text import numbered, printable
from ...search_spaces.layers import DEFAULT_PROFILE, Layers, find_sweep, read_layers, shipped_names
from ...search_spaces.reference import read_reference
from ...search_spaces.schema import Schema
from ...search_spaces.sweep import find_named
from ...search_spaces.yaml.nodes import Node, option
from ...trainables.command.command import Command
from ...trainables.command.template import METRICS
from ...trainables.config import Better, Config, Seed, free_fields, marked
from ...trainables.registry import BUILT_IN
from ...trainables.trainable import Trainable
from ..lookup import find
from ..plan.packing import config_of

WIDTH = 110
SERIES = 4
_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_TYPES = {"string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}


def describe(name: str | None) -> str:
    """Describes a trainable or a sweep's trainable. Without a `name`, it describes all that is shipped."""
    blocks = [_described(*_found(own)) for own in (BUILT_IN if name is None else [name])]
    if name is None:
        blocks.insert(0, _shipped())
    return "\n".join("".join(f"{printable(line).rstrip()}\n" for line in block) for block in blocks)


def _found(name: str) -> tuple[Trainable, Schema]:
    """Returns a trainable and its schema, or a sweep's at its first profile."""
    reference = option("", name)
    if name.endswith(".py"):
        raise reference.place.error(f"name the class or the function too, as in {name}:NAME")
    if name.endswith((".yaml", ".yml")) or ("/" in name and ":" not in name):
        reference = _trainable_in(_layers(reference))
    return find_named(reference, find)


def shipped_trainables() -> dict[str, str]:
    """Returns the trainable of each shipped sweep."""
    return {name: _trainable_in(_layers(option("", name))).text() for name in shipped_names()}


def _layers(reference: Node) -> Layers:
    file = find_sweep(reference)
    if "sweeps" in file.root.mapping():
        raise file.root.place.error("this is a cluster file. Name one of its sweeps.")
    return read_layers(file)


def _trainable_in(layers: Layers) -> Node:
    return read_reference(layers.settings([*layers.profiles(), DEFAULT_PROFILE][0]))


def _shipped() -> Iterator[str]:
    yield "Shipped sweeps, for `catsweep launch NAME` or `extends: NAME`:"
    for name in shipped_names():
        reference = option("", name)
        lines = find_sweep(reference).path.read_text(encoding="utf-8").splitlines()
        about = " ".join(line.lstrip("# ") for line in itertools.takewhile(lambda line: line.startswith("#"), lines))
        yield f"  {name} (profiles {', '.join(_layers(reference).profiles())})"
        yield from _wrapped(about, 6)


def _described(trainable: Trainable, schema: Schema) -> Iterator[str]:
    return _command(trainable) if isinstance(trainable, Command) else _trainable(schema)


def _command(command: Command) -> Iterator[str]:
    yield "The sweep runs a command, and fills its placeholders with the parameters and the seed:"
    yield f"  {command.template.text()}"
    yield f"Its metrics are the lines of JSON that it appends to the file named in ${METRICS}."
    if labels := command.script.digests():
        yield "These files count toward its runs' ids:"
        yield from _wrapped(", ".join(labels), 2)


def _trainable(schema: Schema) -> Iterator[str]:
    if schema.model is None:
        yield f"{schema.name} is a function. It gets a sweep's parameters as they are typed, and `seed`."
        yield "Its metrics are whatever it returns, yields or reports."
        return
    yield f"The parameters of {schema.name}. Runs may share a pack if they differ only in those marked *."
    rows = [("name", "default", "takes", ""), *_parameters(config_of(schema))]
    for line, (*_, description) in zip(_columns([row[:-1] for row in rows]), rows, strict=True):
        yield line
        yield from _wrapped(description, 6)
    for name in schema.seed_fields:
        yield f"  The field {name} holds each run's seed, from the sweep's `seeds`."
    yield f"The metrics of {schema.name}:"
    for way in get_args(Better):
        if names := [name for name, better in schema.metrics.items() if better == way]:
            yield f"  {way} is better:"
            yield from _metrics(names)
    if not schema.metrics:
        yield "  train_loss, and whatever evaluate() returns, which `catsweep check SWEEP` shows."
    if schema.logs_terms:
        yield "  Each term NAME that a step returns beside its loss becomes train_NAME."


def _metrics(names: list[str]) -> Iterator[str]:
    """Lists metrics. Those that differ just in a number are named once."""
    numbers: dict[str, list[int]] = {}
    for pattern, number in filter(None, map(numbered, names)):
        numbers.setdefault(pattern, []).append(number)
    series: dict[tuple[int, ...], list[str]] = {}
    for pattern, own in numbers.items():
        if len(own) >= SERIES:
            series.setdefault(tuple(own), []).append(pattern)
    alone = [name for name in names if not (found := numbered(name)) or len(numbers[found[0]]) < SERIES]
    yield from _wrapped(", ".join(alone), 4)
    for values, patterns in series.items():
        yield f"    for K = {', '.join(map(str, values))}:"
        yield from _wrapped(", ".join(patterns), 6)


def _parameters(config: type[Config]) -> Iterator[tuple[str, ...]]:
    """Yields a row for each parameter, the model's own first."""
    described, free = config.model_json_schema(), free_fields(config)
    fields = {name: field for name, field in described["properties"].items() if name not in marked(config, Seed)}
    for name, field in sorted(fields.items(), key=lambda item: item[0] in Config.model_fields):
        default = "required" if name in described.get("required", ()) else "computed"
        if "default" in field:
            default = json.dumps(field["default"], ensure_ascii=False).strip('"')
        takes = _takes(field, described.get("$defs", {}))
        yield f"{name} *" if name in free else name, default, takes, " ".join(field.get("description", "").split())


def _takes(field: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in field:
        return _takes(definitions[field["$ref"].rpartition("/")[2]], definitions)
    if options := field.get("anyOf") or field.get("oneOf"):
        return " or ".join(_takes(option, definitions) for option in options)
    if "enum" in field or "const" in field:
        return ", ".join(json.dumps(value).strip('"') for value in field.get("enum") or [field["const"]])
    bounds = " and ".join(f"{sign} {field[key]:g}" for key, sign in _SIGNS.items() if key in field)
    kind = field.get("type", "anything")
    return f"{_TYPES.get(kind, kind)} {bounds}".strip()


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)) for row in rows)


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)
