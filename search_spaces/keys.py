"""The keys of sweep files and cluster files. Both a launch's checks and the editor's schema come from here.

A rule that spans several keys, or that needs the trainable, is in the module that uses those keys.

The keys are not a pydantic model, because merged layers must still say where each value came from. They are read after
merging, so a profile may complete a section that its file leaves incomplete.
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


def _directions(form: ValueForm, what: str = "The metric") -> dict[str, ValueForm]:
    return {way: form.about(f"{what} to {way}.") for way in DIRECTIONS}


_NAMES = one_or_more(NAME)
_EPOCHS = whole(1, 10**9)
_PARAMETERS = mapping_of(ANY_NODE)
_BOUNDS = {
    "min": NUMBER.about("The lowest value of the metric that passes."),
    "max": NUMBER.about("The highest value of the metric that passes."),
}
_ONE_METRIC = "name one metric, as in {minimize: val_loss} or {maximize: val_accuracy}"
_METRIC = _directions(NAME.as_node())
_CRITERION = section(_METRIC, advice=_ONE_METRIC)
_BOUND = section(_BOUNDS, advice="write a bound, such as {min: 0.9} or {max: 0.1}")
_GOAL = mapping_of(_BOUND, advice="write the bounds that a seed must meet, such as {accuracy: {min: 0.9}}")
_SEED_COUNT, _SEED = whole(1, FRESH_SEEDS[0]), whole(0, MAX_SEED)
BETTER = choice("direction", "higher", "lower")


def _seeds(node: Node) -> tuple[int, ...]:
    if not isinstance(node.value, list):
        return tuple(range(_SEED_COUNT.read(node)))
    for item in node.items():
        if _SEED.read(item) in FRESH_SEEDS:
            raise item.place.error(
                f"seeds from {FRESH_SEEDS[0]} to {FRESH_SEEDS[-1]} are reserved for confirming searches"
            )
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
    "values": _VALUES.about(
        "The values that the parameter takes.",
        missing="add the axis's `values`, as in {values: [4, 8], when: {variant: TopK}}",
    ),
    "when": _WHEN.about("Limits the axis to the runs with these values, as in {variant: TopK}."),
}
_LONG_AXIS = section(_AXIS_KEYS, keeps_null=("values",))
_AXIS = ValueForm(_axis, {"anyOf": [_LONG_AXIS.schema, {"not": {"type": "object"}, **_VALUES.schema}]})

_TUNE = section(
    {"over": _NAMES.about("The parameters to tune."), **_directions(NAME)},
    advice="name the parameters to tune and the metric to tune them by, as in {over: [lr, width], maximize: val_acc}",
)
TABLE_KEYS = {
    "name": NAME.about("The table's title, by which --table and load_table pick it."),
    "metrics": _NAMES.about("The metrics to show, which by default are all of them."),
    "rows": _NAMES.about("Parameters, or variant, to label the rows."),
    "columns": _NAMES.about("Parameters, or variant, to spread across the columns."),
    "where": _PARAMETERS.about("Shows only the runs with these values, as in {beta: 1e-3}."),
    "baseline": NAME.about("A variant to show differences from, paired by seed."),
    "gap": _NAMES.about("A metric within the training distribution, and the same one beyond it."),
    "checks": mapping_of(_GOAL).about(
        "Counts the seeds that end within bounds, as in {solved: {accuracy: {min: 0.9}}}."
    ),
    "reached": mapping_of(_GOAL).about(
        "Shows the first step or epoch within bounds, which are written as in `checks`."
    ),
    "headings": mapping_of(NAME).about("The headings to print in place of the names of metrics and axes."),
    "per_seed": FLAG.about("Adds each seed's values."),
    "metrics_in": choice("side", "columns", "rows").about("Whether the metrics go across the top or down the side."),
    "plot": choice("plot", "auto", "heatmap", "none").about(
        "With heatmap the report shades this table, and with none it draws no figures for it."
    ),
    "tune": _TUNE.about("Shows each cell's best config, chosen by a metric's mean over the seeds."),
    "mean_over": _NAMES.about("Axes such as folds, which are averaged within each seed."),
    "select": section(_directions(NAME), advice=_ONE_METRIC).about(
        "Takes each run's metrics from its best stored epoch, by this metric."
    ),
    "rank": FLAG.about("Adds each row's mean rank over the columns, and its average."),
    "average": FLAG.about("Adds each row's mean over the columns."),
    "bold": choice("scope", "table", "column", "none").about(
        "Whether bold marks the best mean of the whole table, of each column, or nothing."
    ),
    "two_groups": FLAG.about("With false, seeds that fall into two groups are not marked with †."),
    "scatter": _NAMES.about("Two metrics, for a figure of one against the other with the Pareto front."),
    "default": FLAG.about("Makes it the table that load_table returns when none is named."),
}
_TABLE = section(TABLE_KEYS, keeps_null=TABLE_KEYS)

RANGE_KEYS = {
    "low": NUMBER.about("The lowest value to try."),
    "high": NUMBER.about("The highest value to try."),
    "log": FLAG.about("Samples the range on a log scale.", default=False),
    "step": NUMBER.about("The spacing of the values, starting from `low`."),
}
_CHOICES = one_or_more(ANY_NODE).about("The values to choose from, in place of a range.")
_SEARCHED_WHEN = _WHEN.about("Searches the parameter only in configs with these values, as in {optimizer: sgd}.")
_RANGE = section(RANGE_KEYS | {"choices": _CHOICES, "when": _SEARCHED_WHEN})
_DIMENSION = ValueForm(_dimension, {"anyOf": [_RANGE.schema, {"not": {"type": "object"}}]})
_OVER = choice("summary", "mean", "worst_seed").about("Whether the mean or every seed must pass.", default="mean")
_REQUIREMENT = section(
    _BOUNDS | {"over": _OVER}, advice="write a bound, such as {min: 0.9} or {max: 0.1, over: worst_seed}"
)
_SAY_WHEN = "say when pruning starts, as in {kind: halving, min_epochs: 3, factor: 3}"
_PRUNER_KEYS = {
    "kind": choice("pruner", "halving").about("The pruning method, which is always successive halving."),
    "min_epochs": _EPOCHS.about("The epoch of the first rung.", missing=_SAY_WHEN),
    "factor": whole(2, 100).about("At each rung, the best 1/factor of the configs continue.", default=3),
}
_CONFIRM_KEYS = {
    "top": whole(1, MAX_TRIALS).about("How many of the best configs to train again.", default=1),
    "seeds": whole(1, len(FRESH_SEEDS)).about("How many fresh seeds to train each of them on.", default=5),
}
_SEARCH_KEYS = {
    "space": mapping_of(_DIMENSION, drops_null=True).about(
        "For each parameter, a range such as {low: 1e-4, high: 1e-1, log: true}, or a list of choices."
    ),
    **_directions(one_or_more(NAME.as_node()), "The metric or metrics"),
    "require": mapping_of(_REQUIREMENT, drops_null=True).about("Bounds on metrics, which a config must meet to win."),
    "trials": whole(1, MAX_TRIALS).about(
        "How many configs to try, each on every seed.",
        missing="add `trials`: the number of configs to try, each on every seed",
    ),
    "sampler": choice("sampler", *SAMPLERS).about("The Optuna sampler that proposes configs.", default="tpe"),
    "pruner": section(_PRUNER_KEYS, advice=_SAY_WHEN).about("Prunes the worst configs early, by successive halving."),
    "confirm": section(_CONFIRM_KEYS).about("Trains the best configs again on fresh seeds."),
    "seed": _SEED.about("The sampler's seed.", default=0),
    "batch": whole(1, MAX_TRIALS).about("How many configs are proposed at a time."),
    "repeatable": FLAG.about("Makes the proposals independent of the order in which runs end.", default=False),
}
#: A search's keys, where they are written beside it. A stray `seed` more likely means `seeds`.
UNINDENTED = {key: "this key belongs under `search`. Indent it." for key in _SEARCH_KEYS if key != "seed"}

_STOP_KEYS = _METRIC | {
    "patience": _EPOCHS.about(
        "How many epochs to wait for a better value before stopping.",
        missing="add `patience`: the number of epochs to wait for a better value",
    ),
    "min_delta": NUMBER.about("A change must be larger than this to count as an improvement.", default=0),
    "epochs": _EPOCHS.about("Stops a function after this many evaluations."),
}
_WHOSE = "name the paper under `source`, and list its numbers under `figures`, by variant and metric"
_PUBLISHED_KEYS = {
    "source": NAME.about("Where the numbers were published, such as a paper and its table.", missing=_WHOSE),
    "figures": mapping_of(mapping_of(FIGURE, drops_null=True), drops_null=True).about(
        "The published numbers by variant and metric, as in {Full: {accuracy: 0.95 ± 0.01}}.", missing=_WHOSE
    ),
}
WEIGHTS_OF = section(
    {
        "weights_of": ANY_NODE.about("The earlier sweep whose weights each seed starts from."),
        "variant": NAME.about("The variant of that sweep to take the weights from."),
        "where": _PARAMETERS.about("The parameter values that the earlier config must have."),
        "config_id": NAME.about("The id of the earlier config."),
        **_directions(NAME),
    },
    keeps_null=("weights_of",),
)
_RESOURCE_KEYS = {
    "cpus": device_amount(least=1).about("A whole number of CPU cores, or a fraction of one."),
    "gpus": device_amount(least=0).about("A whole number of GPUs, or a fraction of one."),
    "memory": SIZE.about("The memory to reserve on the node, such as 8GB."),
}

#: What a profile or `--set` may override.
SETTING_KEYS = {
    "trainable": TEXT.as_node().about(
        "A shipped model, FILE.py:NAME or PACKAGE.MODULE:NAME.",
        missing="the key `trainable` is missing. Add it, or a `command`, or name a sweep under `extends`.",
    ),
    "command": one_or_more(NAME.as_node())
    .as_node()
    .about("In place of `trainable`, a program to run, as in python train.py --lr {lr} --seed {seed}."),
    "version": NAME.about("Pins the version of your code, so that stored runs are reused after edits."),
    "seeds": _SEEDS.about("The number of seeds (5 means seeds 0 to 4), or a list of seeds.", default=(0,)),
    "params": _PARAMETERS.about(
        "The parameters of every run, where {file: PATH} is a data file and {weights_of: SWEEP} is earlier weights."
    ),
    "variants": mapping_of(_PARAMETERS).about("Named variants to compare, each with the parameters that it changes."),
    "grid": mapping_of(_AXIS).about("A list of values for each parameter, of which every combination is trained."),
    "search": section(_SEARCH_KEYS).about(
        "An adaptive search, which runs once at each point of the grid if there is one."
    ),
    "stop": section(_STOP_KEYS, advice=_ONE_METRIC, hints={"training_iteration": "write this as `epochs`"}).about(
        "Ends a run after `patience` epochs with no better value, or a function after `epochs` evaluations."
    ),
    "select": _CRITERION.about("Takes a run's metrics and weights from its best epoch, by this metric."),
    "score": one_or_more(TEXT.as_node()).about(
        "FILE.py:NAME of a function (model, data, config), which gives more metrics from each run's stored weights."
    ),
    "tables": ValueForm(_tables, one_or_more(_TABLE).schema).about("The tables to print."),
    "better": mapping_of(BETTER).about("Whether higher or lower is better, for each metric."),
    "published": section(_PUBLISHED_KEYS).about("A paper's results, to show beside yours."),
    "keep": _KEEP.about(
        "Which runs' final weights and training states to store, where `weights` means all weights and no states.",
        default="all",
    ),
    "resources": section(_RESOURCE_KEYS).about("The resources for each pack, or for each run of a function."),
    "timeout": DURATION.about("The longest that a run may take, such as 1h30m."),
    "checkpoint_every": DURATION.about("The time between checkpoints, such as 60s.", default=60.0),
    "speed_ups": FLAG.about("With false, each run trains alone in a plain PyTorch loop.", default=True),
    "isolate": FLAG.about("With false, a function's runs share a process, and may affect each other.", default=True),
}
SETTINGS = section(SETTING_KEYS, hints=UNINDENTED, keeps_null=("trainable", "version", "seeds"))

FILE_KEYS = {
    "name": NAME.as_node().about("The sweep's folder in the storage, which by default is named after the file."),
    "extends": TEXT.as_node().about("A shipped sweep or a sweep file to inherit keys from."),
    "profiles": mapping_of(SETTINGS).about(
        "Named sizes of the sweep, such as quick or paper, each overriding some keys."
    ),
}
SWEEP_FILE = section(FILE_KEYS | SETTING_KEYS, hints=UNINDENTED, keeps_null=FILE_KEYS)

_RAY_KEYS = {
    "address": TEXT.about(
        "Either local to start Ray on this machine, or auto or HOST:PORT to join a cluster.", default="local"
    ),
    "max_cpus": whole(1, MAX_DEVICES).about("The most CPU cores that the launch uses at once, over all nodes."),
    "max_gpus": whole(0, MAX_DEVICES).about("The most GPUs that the launch uses at once, over all nodes."),
    "wait": DURATION.about("How long to wait for nodes, such as 10m.", default=0.0),
}
_CLUSTER_KEYS = {
    "cluster": section(_RAY_KEYS).about("The Ray cluster to run on, and how much of it to use."),
    "storage": NAME.as_node().about("Where results are stored: a folder relative to this file, or an s3:// URI."),
    "profile": NAME.as_node().about("The profile to run each sweep with, such as quick."),
    "tensorboard": NAME.as_node().about("A folder, relative to this file, for TensorBoard's event files."),
    "sweeps": one_or_more(NAME.as_node()).about(
        "The sweeps to launch, as shipped names or as paths relative to this file.",
        missing="the key `sweeps` is missing. List shipped sweeps or sweep files under it.",
    ),
}
CLUSTER_FILE = section(_CLUSTER_KEYS, keeps_null=_CLUSTER_KEYS)
