"""The keys of sweep files and cluster files. Both a launch's checks and the editor's schema come from here.

A rule that spans several keys, or that needs the trainable, is in the module that uses those keys.
"""

from dataclasses import replace
from typing import Any

from .yaml.forms import ANY_NODE, FLAG, NAME, NUMBER, TEXT, ValueForm, choice, mapping_of, one_or_more, section, whole
from .yaml.nodes import Node
from .yaml.quantities import DURATION, FIGURE, SIZE, device_amount

MAX_SEED = 2**31 - 1
#: Reserved for confirming a search. They are small enough for code such as `seed * 1000 + rank` to stay in 32 bits.
FRESH_SEEDS = range(1_000_000, 1_010_000)
MAX_TRIALS = 10_000
MAX_DEVICES = 1_000_000
SAMPLERS = ("tpe", "random", "qmc", "gp", "nsga2")
DIRECTIONS = ("maximize", "minimize")
VARIANT = "variant"

_NAMES = one_or_more(NAME)
_EPOCHS = whole(1, 10**9)
_PARAMETERS = mapping_of(ANY_NODE)
_BOUNDS = {"min": NUMBER, "max": NUMBER}
_ONE_METRIC = "name one metric, as in {minimize: val_loss} or {maximize: val_accuracy}"
_METRIC = dict.fromkeys(DIRECTIONS, NAME.as_node())
_CRITERION = section(_METRIC, advice=_ONE_METRIC)
_BOUND = section(_BOUNDS, advice="write a bound, such as {min: 0.9} or {max: 0.1}")
_GOAL = mapping_of(_BOUND, advice="write the bounds that a seed must keep to, such as {accuracy: {min: 0.9}}")
_SEED_COUNT, _SEED = whole(1, FRESH_SEEDS[0]), whole(0, MAX_SEED)
BETTER = choice("direction", "higher", "lower")


def _seeds(node: Node) -> tuple[int, ...]:
    if not isinstance(node.value, list):
        return tuple(range(_SEED_COUNT.read(node)))
    for item in node.items():
        if _SEED.read(item) in FRESH_SEEDS:
            raise item.place.error(f"seeds from {FRESH_SEEDS[0]} to {FRESH_SEEDS[-1]} are kept for confirming searches")
    return tuple(dict.fromkeys(node.plain()))


def _keep(node: Node) -> Any:
    if isinstance(node.value, dict):
        return _CRITERION.read(node)
    if node.text() not in _KEEP_WORDS:
        words = ", ".join(_KEEP_WORDS)
        raise node.place.error(f"expected {words}, or a metric as in {{minimize: val_loss}}, not {node.raw!r}")
    return node.text()


def _dimension(node: Node) -> Any:
    """Reads a range, or choices, for which a bare list is short."""
    return _RANGE.read(node if isinstance(node.value, dict) else Node({"choices": node}, node.place))


def _axis(node: Node) -> Any:
    """Reads an axis's values, and where it applies. A bare list is short for one that applies everywhere."""
    is_long = isinstance(node.value, dict) and node.value.keys() & {"values", "when"}
    return _LONG_AXIS.read(node if is_long else Node({"values": node}, node.place))


def _tables(node: Node) -> list[Any]:
    return [_TABLE.read(item) for item in ([node] if isinstance(node.value, dict) else node.items())]


_KEEP_WORDS = ("all", "weights", "best", "none")
_KEEP = ValueForm(_keep, {"anyOf": [choice("word", *_KEEP_WORDS).schema, _CRITERION.schema]})
_SEEDS = ValueForm(_seeds, {"anyOf": [_SEED_COUNT.schema, {"type": "array", "items": _SEED.schema, "minItems": 1}]})

_WHEN = mapping_of(one_or_more(ANY_NODE))
_VALUES = replace(one_or_more(ANY_NODE), schema={"minItems": 1})
_AXIS_KEYS = {
    "values": replace(_VALUES, missing="add the axis's `values`, as in {values: [4, 8], when: {variant: TopK}}"),
    "when": _WHEN.about("Where the axis applies, as in {variant: TopK}."),
}
_LONG_AXIS = section(_AXIS_KEYS, keeps_null=("values",))
_AXIS = ValueForm(_axis, {"anyOf": [_LONG_AXIS.schema, {"not": {"type": "object"}, **_VALUES.schema}]})

_TUNE = section(
    {"over": _NAMES.about("The parameters to choose."), **dict.fromkeys(DIRECTIONS, NAME)},
    advice="write what to choose and by what, as in {over: [lr, width], maximize: val_acc}",
)
TABLE_KEYS = {
    "name": NAME,
    "metrics": _NAMES.about("The metrics to show. By default, all."),
    "rows": _NAMES.about("Parameters, or variant, to label the rows."),
    "columns": _NAMES.about("Parameters, or variant, to spread across the columns."),
    "where": _PARAMETERS.about("Just the runs with these values, as in {beta: 1e-3}."),
    "baseline": NAME.about("A variant to show differences from, paired by seed."),
    "gap": _NAMES.about("A metric within the training distribution, and the same one beyond it."),
    "checks": mapping_of(_GOAL).about("How many seeds end within bounds, as in {solved: {accuracy: {min: 0.9}}}."),
    "reached": mapping_of(_GOAL).about("The first step or epoch within bounds, written as `checks` are."),
    "headings": mapping_of(NAME).about("Other names for metrics and axes."),
    "per_seed": FLAG.about("Adds each seed's values."),
    "metrics_in": choice("side", "columns", "rows"),
    "plot": choice("plot", "auto", "heatmap", "none"),
    "tune": _TUNE.about("Puts each cell at its own best config, by a metric's mean over the seeds."),
    "mean_over": _NAMES.about("Axes such as folds, which are averaged within each seed."),
    "select": section(dict.fromkeys(DIRECTIONS, NAME), advice=_ONE_METRIC).about("The epoch, from stored histories."),
    "rank": FLAG.about("Adds each row's mean rank over the columns, and its average."),
    "average": FLAG.about("Adds each row's mean over the columns."),
    "bold": choice("scope", "table", "column", "none").about("Where each best mean is looked for."),
    "two_groups": FLAG.about("With false, no † marks seeds that fall into two groups."),
    "scatter": _NAMES.about("Two metrics, for a figure of one against the other with the Pareto front."),
    "default": FLAG.about("Makes it the table that load_table gives, in place of the first."),
}
_TABLE = section(TABLE_KEYS, keeps_null=TABLE_KEYS)

RANGE_KEYS = {"low": NUMBER, "high": NUMBER, "log": replace(FLAG, default=False), "step": NUMBER}
_RANGE = section(RANGE_KEYS | {"choices": one_or_more(ANY_NODE), "when": _WHEN})
_DIMENSION = ValueForm(_dimension, {"anyOf": [_RANGE.schema, {"not": {"type": "object"}}]})
_OVER = choice("summary", "mean", "worst_seed").about("Whether the mean or every seed must meet it.", default="mean")
_REQUIREMENT = section(
    _BOUNDS | {"over": _OVER}, advice="write a bound, such as {min: 0.9} or {max: 0.1, over: worst_seed}"
)
_SAY_WHEN = "say when pruning starts, as in {kind: halving, min_epochs: 3, factor: 3}"
_PRUNER_KEYS = {
    "kind": choice("pruner", "halving"),
    "min_epochs": _EPOCHS.about("The epoch of the first rung.", missing=_SAY_WHEN),
    "factor": whole(2, 100).about("One config in so many goes on from each rung.", default=3),
}
_CONFIRM_KEYS = {
    "top": whole(1, MAX_TRIALS).about("How many of the best configs.", default=1),
    "seeds": whole(1, len(FRESH_SEEDS)).about("On how many fresh seeds.", default=5),
}
_SEARCH_KEYS = {
    "space": mapping_of(_DIMENSION, drops_null=True).about(
        "For each parameter, a range such as {low: 1e-4, high: 1e-1, log: true}, or a list of choices."
    ),
    **dict.fromkeys(DIRECTIONS, one_or_more(NAME.as_node())),
    "require": mapping_of(_REQUIREMENT, drops_null=True).about("Bounds that a winner keeps to."),
    "trials": whole(1, MAX_TRIALS).about(
        "How many configs to try, each on every seed.",
        missing="add `trials`: the number of configs to try, each on every seed",
    ),
    "sampler": choice("sampler", *SAMPLERS).about("The Optuna sampler that proposes configs.", default="tpe"),
    "pruner": section(_PRUNER_KEYS, advice=_SAY_WHEN).about("Successive halving."),
    "confirm": section(_CONFIRM_KEYS).about("Trains the best configs again on fresh seeds."),
    "seed": _SEED.about("The sampler's seed.", default=0),
    "batch": whole(1, MAX_TRIALS).about("How many configs are proposed at a time."),
    "repeatable": FLAG.about("Makes the proposals independent of the order in which runs end.", default=False),
}
#: A search's keys, where they are written beside it. A stray `seed` more likely means `seeds`.
UNINDENTED = {key: "this key belongs under `search`. Indent it." for key in _SEARCH_KEYS if key != "seed"}

_STOP_KEYS = _METRIC | {
    "patience": replace(_EPOCHS, missing="add `patience`: the number of epochs to wait for a better value"),
    "min_delta": NUMBER.about("The least improvement that counts.", default=0),
    "epochs": _EPOCHS,
}
_WHOSE = "write whose figures these are under `source`, and them under `figures`, by variant"
_PUBLISHED_KEYS = {
    "source": replace(NAME, missing=_WHOSE),
    "figures": replace(mapping_of(mapping_of(FIGURE, drops_null=True), drops_null=True), missing=_WHOSE),
}
WEIGHTS_OF = section(
    {
        "weights_of": ANY_NODE,
        "variant": NAME,
        "where": _PARAMETERS,
        "config_id": NAME,
        **dict.fromkeys(DIRECTIONS, NAME),
    },
    keeps_null=("weights_of",),
)
_RESOURCE_KEYS = {"cpus": device_amount(least=1), "gpus": device_amount(least=0), "memory": SIZE}

#: What a profile or `--set` may override.
SETTING_KEYS = {
    "trainable": TEXT.as_node().about(
        "A shipped model, FILE.py:NAME or PACKAGE.MODULE:NAME.",
        missing="the key `trainable` is missing. Name one, a `command`, or a sweep that this `extends`.",
    ),
    "command": one_or_more(NAME.as_node())
    .as_node()
    .about("In place of `trainable`, a program to run, as in python train.py --lr {lr} --seed {seed}."),
    "version": NAME.about("Pins the version of your code, so that stored runs are reused after edits."),
    "seeds": _SEEDS.about("A count (5 is seeds 0 to 4) or a list.", default=(0,)),
    "params": _PARAMETERS.about(
        "Parameters of every run. {file: PATH} is a data file, and {weights_of: SWEEP} a seed's weights."
    ),
    "variants": mapping_of(_PARAMETERS).about("Named rows, each with the parameters that it changes."),
    "grid": mapping_of(_AXIS).about("A list of values for each axis."),
    "search": section(_SEARCH_KEYS).about("An adaptive search. Beside a grid, there is one at each of its points."),
    "stop": section(_STOP_KEYS, advice=_ONE_METRIC, hints={"training_iteration": "write this as `epochs`"}).about(
        "Ends a run after `patience` epochs with no better value, or a function after `epochs` evaluations."
    ),
    "select": _CRITERION.about("The epoch that a run's metrics and weights come from."),
    "score": one_or_more(TEXT.as_node()).about(
        "FILE.py:NAME of a function (model, data, config), which gives more metrics from each run's stored weights."
    ),
    "tables": ValueForm(_tables, one_or_more(_TABLE).schema).about("The tables to print."),
    "better": mapping_of(BETTER).about("Which way is best, for each metric."),
    "published": section(_PUBLISHED_KEYS).about("A paper's figures, by variant and metric."),
    "keep": _KEEP.about(
        "Whose final weights and states to store. With `weights`, all weights and no states.", default="all"
    ),
    "resources": section(_RESOURCE_KEYS).about("What each pack needs."),
    "timeout": DURATION.about("The longest that a run may take, such as 1h30m."),
    "checkpoint_every": DURATION.about("The time between checkpoints, such as 60s.", default=60.0),
    "speed_ups": FLAG.about("With false, each run trains alone in a plain PyTorch loop.", default=True),
    "isolate": FLAG.about("With false, a function's runs share a process, and may affect each other.", default=True),
}
SETTINGS = section(SETTING_KEYS, hints=UNINDENTED, keeps_null=("trainable", "version", "seeds"))

FILE_KEYS = {
    "name": NAME.as_node().about("The sweep's folder in the storage. By default, the file's name."),
    "extends": TEXT.as_node().about("A shipped sweep or a path, to start from."),
    "profiles": mapping_of(SETTINGS).about("Named sizes, each of which overrides keys."),
}
SWEEP_FILE = section(FILE_KEYS | SETTING_KEYS, hints=UNINDENTED, keeps_null=FILE_KEYS)

_RAY_KEYS = {
    "address": TEXT.about("local starts Ray here. auto or HOST:PORT joins a cluster.", default="local"),
    "max_cpus": whole(1, MAX_DEVICES),
    "max_gpus": whole(0, MAX_DEVICES),
    "wait": DURATION.about("How long to wait for nodes, such as 10m.", default=0.0),
}
_CLUSTER_KEYS = {
    "cluster": section(_RAY_KEYS),
    "storage": NAME.as_node().about("A folder, relative to this file, or an s3:// URI."),
    "profile": NAME.as_node().about("The size to run at."),
    "tensorboard": NAME.as_node().about("A folder, relative to this file, for each run's curves and parameters."),
    "sweeps": one_or_more(NAME.as_node()).about(
        "Shipped sweeps, and paths relative to this file.",
        missing="the key `sweeps` is missing. List shipped sweeps or sweep files under it.",
    ),
}
CLUSTER_FILE = section(_CLUSTER_KEYS, keeps_null=_CLUSTER_KEYS)
