"""A JSON Schema of sweep and cluster files, for an editor's completion and warnings.

It knows keys and types. What depends on merged layers or on other keys is left to a launch, so it refuses no file
that a launch takes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from .expansion import FRESH_SEEDS, MAX_SEED
from .search.reading import MAX_TRIALS, SAMPLERS
from .tables import DIRECTIONS, PLOTS, SIDES
from .yaml.reading import ANCHOR_HOLDERS

Json = dict[str, Any]


def _typed(*types: str, **keywords: Any) -> Json:
    """`null` fits anywhere, since it takes an inherited value away."""
    return {"type": [*types, "null"], **keywords}


def _about(description: str, schema: Json) -> Json:
    return {"description": description, **schema}


def _keys(**properties: Json) -> Json:
    return _typed("object", properties=properties, additionalProperties=False)


def _each(value: Json) -> Json:
    return _typed("object", additionalProperties=value)


def _choice(*choices: object) -> Json:
    return {"enum": [*choices, None]}


def _whole(least: int, **keywords: Any) -> Json:
    return _typed("integer", minimum=least, **keywords)


def _or_list(item: Json) -> Json:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}


#: A name stays as typed, so to an editor it may look like a number.
_NAME = _typed("string", "number", "boolean")
_NAMES, _NUMBER, _FLAG, _TEXT = _or_list(_NAME), _typed("number"), _typed("boolean"), _typed("string")
_BOUNDS = {"min": _NUMBER, "max": _NUMBER}
_CRITERION = {"minimize": _NAME, "maximize": _NAME}
_GOALS = _each(_each(_keys(**_BOUNDS)))

_TABLE = _keys(
    name=_NAME,
    metrics=_about("The metrics to show. By default, all.", _NAMES),
    rows=_about("Parameters, or variant, to label the rows.", _NAMES),
    columns=_about("Parameters, or variant, to spread across the columns.", _NAMES),
    where=_about("Just the runs with these values, as in {beta: 1e-3}.", _typed("object")),
    baseline=_about("A variant to show differences from, paired by seed.", _NAME),
    gap=_about("A metric within the training distribution, and the same one beyond it.", _NAMES),
    checks=_about("How many seeds end within bounds, as in {solved: {accuracy: {min: 0.9}}}.", _GOALS),
    reached=_about("The first step or epoch within bounds, as in {solved at: {accuracy: {min: 0.99}}}.", _GOALS),
    headings=_about("Other names for metrics and axes.", _each(_NAME)),
    per_seed=_about("Adds each seed's values.", _FLAG),
    metrics_in=_choice(*SIDES),
    plot=_choice(*PLOTS),
)
_RANGE = _keys(low=_NUMBER, high=_NUMBER, log=_FLAG, step=_NUMBER, choices={}, when=_typed("object"))
_SEARCH = _keys(
    space=_about(
        "For each parameter, a range such as {low: 1e-4, high: 1e-1, log: true}, or a list of choices.",
        _each({"anyOf": [_RANGE, {"not": {"type": "object"}}]}),
    ),
    maximize=_NAMES,
    minimize=_NAMES,
    require=_about("Bounds that a winner keeps to.", _each(_keys(**_BOUNDS, over=_choice("mean", "worst_seed")))),
    trials=_about("How many configs to try, each on every seed.", _whole(1, maximum=MAX_TRIALS)),
    sampler=_choice(*SAMPLERS),
    pruner=_about("Successive halving.", _keys(kind=_choice("halving"), min_epochs=_whole(1), factor=_whole(2))),
    confirm=_about("Trains the best configs again on fresh seeds.", _keys(top=_whole(1), seeds=_whole(1))),
    seed=_about("The sampler's seed.", _whole(0)),
    batch=_about("How many configs are proposed at a time.", _whole(1)),
    repeatable=_about("Makes the proposals independent of the order in which runs end.", _FLAG),
)
_SEEDS = [_whole(1, maximum=FRESH_SEEDS[0]), {"type": "array", "items": _whole(0, maximum=MAX_SEED), "minItems": 1}]
_SETTINGS = {
    "trainable": _about("A shipped model, FILE.py:NAME or PACKAGE.MODULE:NAME.", _TEXT),
    "version": _about("Pins the version of your code, so that stored runs are reused after edits.", _NAME),
    "seeds": _about("A count (5 is seeds 0 to 4) or a list.", {"anyOf": _SEEDS}),
    "params": _about("Parameters of every run. {file: PATH} is a data file.", _typed("object")),
    "variants": _about("Named rows, each with the parameters that it changes.", _each(_typed("object"))),
    "grid": _about("A list of values for each axis.", _each({"minItems": 1})),
    "search": _about("An adaptive search, in place of the grid.", _SEARCH),
    "stop": _about(
        "Ends a run after `patience` epochs with no better value, or a function after `epochs` reports.",
        _keys(**_CRITERION, patience=_whole(1), min_delta=_NUMBER, epochs=_whole(1)),
    ),
    "select": _about("The epoch that a run's metrics and weights come from.", _keys(**_CRITERION)),
    "tables": _about("The tables to print.", _or_list(_TABLE)),
    "better": _about("Which way is best, for each metric.", _each(_choice(*DIRECTIONS))),
    "published": _about("A paper's figures, by variant and metric.", _keys(source=_NAME, figures=_each(_each(_NAME)))),
    "keep": _about("Which final weights to store.", {"anyOf": [_choice("all", "best", "none"), _keys(**_CRITERION)]}),
    "resources": _about("What each pack needs.", _keys(cpus=_NUMBER, gpus=_NUMBER, memory=_TEXT)),
    "timeout": _about("The longest that a run may take, such as 1h30m.", _TEXT),
    "checkpoint_every": _about("The time between checkpoints, such as 60s.", _TEXT),
    "speed_ups": _about("With false, each run trains alone in a plain PyTorch loop.", _FLAG),
}
_SETTING_KEYS = {key: {"$ref": f"#/definitions/{key}"} for key in _SETTINGS}
_CLUSTER = _keys(
    cluster=_keys(
        address=_about("local starts Ray here. auto or HOST:PORT joins a cluster.", _TEXT),
        max_cpus=_whole(1),
        max_gpus=_whole(0),
        wait=_about("How long to wait for nodes, such as 10m.", _TEXT),
    ),
    storage=_about("A folder, relative to this file, or an s3:// URI.", _NAME),
    profile=_about("The size to run at.", _NAME),
    sweeps=_about("Shipped sweeps, and paths relative to this file.", _NAMES),
)


def editor_schema(models: Mapping[str, type[BaseModel]], shipped: Mapping[str, str]) -> Json:
    """`models` are the configs of trainables, by name. `shipped` gives the trainable of each shipped sweep."""
    sweep = _keys(
        name=_about("The sweep's folder in the storage. By default, the file's name.", _NAME),
        extends=_about("A shipped sweep or a path, to start from.", _TEXT | {"examples": list(shipped)}),
        profiles=_about("Named sizes, each of which overrides keys.", _each(_keys(**_SETTING_KEYS))),
        **_SETTING_KEYS,
    )
    definitions, sweep["allOf"] = dict(_SETTINGS), []
    for name, model in models.items():
        definitions |= _parameters(name, model)
        own = {"$ref": f"#/definitions/{name}.settings"}
        applies = _trains(name, [shipped_name for shipped_name, trainable in shipped.items() if trainable == name])
        unless_changed = {"if": {"required": ["trainable"]}, "else": own}
        sweep["allOf"].append(
            {"if": applies, "then": {"allOf": [own, {"properties": {"profiles": _each(unless_changed)}}]}}
        )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A catsweep sweep file or cluster file",
        "if": {"anyOf": [{"required": ["sweeps"]}, {"required": ["cluster"]}]},
        "then": _CLUSTER | {"patternProperties": {ANCHOR_HOLDERS: {}}},
        "else": sweep | {"patternProperties": {ANCHOR_HOLDERS: {}}},
        "definitions": definitions,
    }


def _trains(trainable: str, sweeps: Sequence[str]) -> Json:
    named = {"required": ["trainable"], "properties": {"trainable": {"const": trainable}}}
    inherited = {"required": ["extends"], "properties": {"extends": {"enum": sweeps}, "trainable": False}}
    return {"anyOf": [named, inherited]}


def _parameters(name: str, model: type[BaseModel]) -> Json:
    described = model.model_json_schema(ref_template=f"#/definitions/{name}.{{model}}")
    fields = {key: {k: v for k, v in field.items() if k != "title"} for key, field in described["properties"].items()}
    params = {"$ref": f"#/definitions/{name}.params"}
    axes = {key: _or_list({"$ref": f"{params['$ref']}/properties/{key}"}) for key in fields}
    settings = {"params": params, "variants": _each(params), "grid": _keys(**axes)}
    nested = {f"{name}.{key}": part for key, part in described.get("$defs", {}).items()}
    return nested | {f"{name}.params": _keys(**fields), f"{name}.settings": {"properties": settings}}
