"""The JSON Schema of sweep and cluster files, for an editor's completion and warnings.

It has the keys and types of `keys`, and the parameters of the shipped models. What depends on merged layers or on
other keys is left to a launch.
"""

import copy
from collections.abc import Mapping

from pydantic import BaseModel

from .keys import CLUSTER_FILE, SWEEP_FILE
from .yaml.forms import Json, of_type
from .yaml.reading import ANCHOR_HOLDERS


def editor_schema(models: Mapping[str, type[BaseModel]], shipped: Mapping[str, str]) -> Json:
    """Builds the schema. `models` has each trainable's config, and `shipped` each shipped sweep's trainable."""
    sweep, conditions = copy.deepcopy(SWEEP_FILE.schema), []
    definitions: Json = {}
    sweep["properties"]["extends"]["examples"] = list(shipped)
    for name, model in models.items():
        definitions |= _definitions(name, model)
        conditions.append(_applies(name, [sweep for sweep, trainable in shipped.items() if trainable == name]))
    anchors: Json = {"patternProperties": {ANCHOR_HOLDERS: {}}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A catsweep sweep file or cluster file",
        "if": {"anyOf": [{"required": ["sweeps"]}, {"required": ["cluster"]}]},
        "then": CLUSTER_FILE.schema | anchors,
        "else": sweep | anchors | {"allOf": conditions},
        "definitions": definitions,
    }


def _applies(trainable: str, sweeps: list[str]) -> Json:
    """Applies a model's parameters to the files that name it, or that extend one of its `sweeps`."""
    named = {"required": ["trainable"], "properties": {"trainable": {"const": trainable}}}
    inherited = {
        "required": ["extends"],
        "properties": {"extends": {"enum": sweeps}, "trainable": False, "command": False},
    }
    own = {"$ref": f"#/definitions/{trainable}.settings"}
    replaces = {"anyOf": [{"required": ["trainable"]}, {"required": ["command"]}]}
    profiles = {"additionalProperties": {"if": replaces, "else": own}}
    return {"if": {"anyOf": [named, inherited]}, "then": {"allOf": [own, {"properties": {"profiles": profiles}}]}}


def _axis(value: Json) -> Json:
    listed = {"anyOf": [value, {"type": "array", "items": value}]}
    return {"anyOf": [listed, {"type": "object", "properties": {"values": listed}}]}


def _definitions(name: str, model: type[BaseModel]) -> Json:
    """Describes a model's parameters, and the `params`, `variants` and `grid` that hold them."""
    described = model.model_json_schema(ref_template=f"#/definitions/{name}.{{model}}")
    fields = {key: {k: v for k, v in field.items() if k != "title"} for key, field in described["properties"].items()}
    params = f"#/definitions/{name}.params"
    values = {key: {"$ref": f"{params}/properties/{key}"} for key in fields}
    axes = {key: _axis(value) for key, value in values.items()}
    settings = {
        "params": {"$ref": params},
        "variants": {"additionalProperties": {"$ref": params}},
        "grid": {"properties": axes, "additionalProperties": False},
    }
    return {f"{name}.{key}": part for key, part in described.get("$defs", {}).items()} | {
        f"{name}.params": of_type("object", properties=fields, additionalProperties=False),
        f"{name}.settings": {"properties": settings},
    }
