"""What a launch makes of a user's config: its marks, its added choices, and the methods that its model has."""

import hashlib
import json
import textwrap
from dataclasses import replace

import pytest

from catsweep.analysis import load
from catsweep.orchestrator import api, launch, load_model
from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.plan.devices import Machine
from catsweep.search_spaces import InputError
from catsweep.search_spaces.cluster import read_request
from catsweep.trainables.config import neutral_marks

pytestmark = pytest.mark.usefixtures("cluster")

MODEL = """
import enum, pathlib
from typing import Annotated, Literal
import pydantic, torch
from catsweep.trainables import *

class Colour(enum.Enum):
    RED = 1

class Inner(pydantic.BaseModel):
    size: tuple[int, int] = (1, 2)
    rate: float = 1

class Settings(Config):
    epochs: int = 2
{fields}

class Base(Packable):
    config_class = Settings

    def __init__(self, config):
        super().__init__(config)
        self.w = torch.nn.Parameter(torch.zeros(()))

    def evaluate(self, data, config):
        return dict(w=self.w)

class Model(Base):
{methods}
"""
DATA = "data = staticmethod(lambda config, device: Data({'x': torch.ones(4)}))\n"
LOSS = "def loss(self, batch, numbers): return (self.w - 1).square()\n"
STEP = "def train_step(self, batch, numbers, optimizers): ...\n"


@pytest.fixture
def sweep(write):
    """Writes a model with these fields and methods, and a sweep of it."""

    def sweep(fields="", keys="", methods=DATA + LOSS):
        parts = {"fields": fields, "methods": methods}
        write("m.py", MODEL.format(**{name: textwrap.indent(text, "    ") for name, text in parts.items()}))
        return str(write("s.yaml", f"trainable: m.py:Model\nversion: 1\n{keys}"))

    return sweep


def points(file):
    return read_request(file, find).sweeps[0].points


def ids(file):
    return [point.config_id for point in points(file)]


@pytest.mark.parametrize("field", ["seed: Annotated[int, Seed]", "draw: Annotated[pydantic.NonNegativeInt, Seed] = 7"])
def test_a_seed_field_is_no_parameter(sweep, cli, field):
    before = points(sweep())
    assert points(sweep(field)) == before
    name = field.partition(":")[0]
    listed = cli("list", "s.yaml").stdout
    assert f"The field {name} holds each run's seed" in listed and f"\n  {name} " not in listed


@pytest.mark.parametrize("name", ["seed", "draw"])
@pytest.mark.parametrize(
    "keys", ["params: {NAME: 1}", "grid: {NAME: [1, 2]}", "search: {space: {NAME: {low: 1, high: 5}}, minimize: w}"]
)
def test_a_sweep_cannot_set_a_seed_field(sweep, name, keys):
    with pytest.raises(InputError, match=r"s.yaml.*3.*not a parameter. Write `seeds: 3`"):
        points(sweep(f"{name}: Annotated[int, Seed]", keys.replace("NAME", name)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("s: Annotated[float, Seed]", r"write s: Annotated\[int, Seed\]"),
        ("s: Annotated[int, Seed()] = 0", r"write s: Annotated\[int, Seed\]"),
        ("s: Annotated[int, Seed] | None = None", r"write s: Annotated\[int, Seed\]"),
        ("class Part(pydantic.BaseModel):\n    s: Annotated[int, Seed] = 0\npart: Part = Part()", "config itself"),
        ("seed: int = 0", r"write `seed: Annotated\[int, Seed\]`"),
        ("s: Annotated[pydantic.PositiveInt, Seed]", "must take any seed from 0"),
        ("s: Annotated[int, Seed]\nt: int = pydantic.Field(default_factory=lambda d: d['s'] + 1)", "t of .* computed"),
    ],
)
def test_a_seed_field_that_would_not_follow_the_seed_is_refused(sweep, fields, message):
    with pytest.raises(InputError, match=message):
        points(sweep(fields))


def test_a_search_with_a_seed_field_trains_and_its_winner_launches(sweep, cli, write):
    keys = "seeds: 2\nsearch: {space: {lr: [0.1, 0.2]}, maximize: w, trials: 2}"
    launch(sweep("seed: Annotated[int, Seed]", keys))
    runs = load("results", "s")
    assert set(runs["status"]) == {"done"} and "params_seed" not in runs
    assert load_model("results", runs["run_id"][0]).w.item() == runs["metrics_w"][0]
    assert launch(write("best.yaml", cli("best", "results").stdout), storage="results").trained == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "neutral", "same", "other"),
    [
        ("tuple[int, int]", "(1, 2)", "[1, 2]", "[2, 1]"),
        ("tuple[float, ...]", "(1, 2)", "[1.0, 2]", "[1]"),
        ("list[int]", "(1, 2)", "[1, 2]", "[2, 1]"),
        ("list[tuple[int, str]]", "[(1, 'a')]", "[[1, a]]", "[[1, b]]"),
        ("frozenset[str]", "frozenset('cab')", "[b, c, a]", "[a]"),
        ("dict[str, tuple[int]]", "{'a': (1,)}", "{a: [1]}", "{a: [2]}"),
        ("Colour | None", "Colour.RED", "1", "null"),
        ("pathlib.Path", "pathlib.Path('a/b')", "a/b", "a"),
        ("Inner", "Inner()", "{rate: 1.0}", "{rate: 2}"),
        ("Inner", "{}", "{size: [1, 2]}", "{rate: 2}"),
        ("float", "1", "1.0", "2"),
        ("int", "1.0", "1", "2"),
    ],
)
def test_a_neutral_value_of_any_type_keeps_the_ids(sweep, kind, neutral, same, other):
    before = ids(sweep())
    field = f"added: Annotated[{kind}, Neutral({neutral})] = {neutral}"
    assert ids(sweep(field)) == before
    after = ids(sweep(field, f"grid: {{added: [{same}, {other}]}}"))
    assert after[:1] == before != after[1:] and len(after) == 2


PAIR = "pair: Annotated[tuple[int, int], Neutral((1, 2))] = (1, 2)\n"


def launch_with_pairs_counted(file, monkeypatch):
    """As the release that compared a run's parameters with the marks as they are written."""

    def find_as_before(reference, folder, **_):
        trainable, schema = find(reference, folder)
        return trainable, replace(schema, neutral=neutral_marks(schema.model), once_counted=frozenset())

    with monkeypatch.context() as patch:
        patch.setattr(api, "find", find_as_before)
        return launch(file)


def test_runs_whose_ids_count_a_neutral_tuple_keep_them(sweep, monkeypatch):
    launch(sweep(keys="grid: {lr: [0.1]}"))
    before_the_field = load("results", "s")["run_id"].tolist()
    launch_with_pairs_counted(sweep(PAIR, "grid: {lr: [0.2]}"), monkeypatch)
    stored = load("results", "s")
    left_out = ("steps_per_epoch", "sgd_momentum", "adam_beta1", "adam_beta2")
    params = {name: value for name, value in json.loads(stored["config"][0]).items() if name not in left_out}
    text = json.dumps({"params": params, "trainable": "m:Model", "version": "1"}, sort_keys=True, separators=(",", ":"))
    assert '"pair":[1,2]' in text and stored["config_id"][0] == hashlib.sha256(text.encode()).hexdigest()[:16]

    for fields, trained in ((PAIR, 1), (PAIR + PAIR.replace("pair", "later"), 0)):
        assert launch(sweep(fields, "grid: {lr: [0.1, 0.2, 0.3]}")).trained == trained
        assert load("results", "s")["run_id"].tolist()[:2] == [*before_the_field, stored["run_id"][0]]


def test_a_search_whose_ids_count_a_neutral_tuple_goes_on_with_its_log(sweep, monkeypatch, tmp_path):
    keys = "search: {space: {lr: {low: 0.01, high: 0.1}}, maximize: w, pruner: {min_epochs: 1, factor: 2}, trials: 4}"
    launch_with_pairs_counted(sweep(PAIR, keys), monkeypatch)
    stored = load("results", "s")[["run_id", "status"]]
    assert "pruned" in set(stored["status"])
    assert launch("s.yaml").trained == 0
    assert load("results", "s")[["run_id", "status"]].equals(stored)
    launch("s.yaml", overrides="search.trials=6")
    assert set(stored["run_id"]) < set(load("results", "s")["run_id"])
    assert len(list(tmp_path.glob("results/_searches/*"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("clip_norm: Annotated[float, Varies] = 1", [0.001, 100]),
        ("epochs: Annotated[int, Varies] = 1", [1, 2]),
        ("batch_size: Annotated[int, SelectsData] = 1", [1, 2]),
        ("adam_beta1: Annotated[float, Varies] = 0.9", [0.1, 0.5]),
        ("optimizer: Annotated[Literal['adam', 'sgd'], SelectsData] = 'adam'", ["adam", "sgd"]),
    ],
)
def test_runs_that_differ_in_a_field_of_the_loop_never_share_a_pack(sweep, cluster, field, values):
    name, cluster.nodes = field.partition(":")[0], [Machine(1)]
    launch(sweep(field, f"grid: {{{name}: {values}, lr: [0.1, 0.2]}}"))
    assert sorted([run.point.params[name] for run in job.runs] for job in cluster.jobs) == [[v, v] for v in values]


def warnings_of(file):
    return read_request(str(file), find).sweeps[0].warnings


WIDENED = """
optimizer: Literal["adam", "rmsprop"] = "adam"
lr_schedule: Literal["constant", "step"] = "constant"
precision: str = "auto"
"""
ADDED = {"optimizer": "rmsprop", "lr_schedule": "step", "precision": "float16"}


@pytest.mark.parametrize("name", ADDED)
@pytest.mark.parametrize(
    "keys", ["params: {%s: %s}", "grid: {%s: [%s]}", "search: {space: {%s: [%s]}, maximize: w, trials: 1}"]
)
def test_an_added_choice_that_nothing_seems_to_read_gets_a_warning(sweep, name, keys):
    unrelated = "def other(self, **options): return dict(self.named_parameters(), **options), 'optimizer'"
    assert warnings_of(sweep(WIDENED)) == ()
    (warning,) = warnings_of(sweep(WIDENED, keys % (name, ADDED[name]), DATA + LOSS + unrelated))
    assert f"doesn't know the {name} '{ADDED[name]}'" in warning


def test_an_added_choice_gets_a_warning_as_a_default_too(sweep):
    (warning,) = warnings_of(sweep("optimizer: str = 'lion'", methods=DATA + LOSS + STEP))
    assert "doesn't know the optimizer 'lion'" in warning and "Choose from adam, adamw, sgd" in warning


def test_the_warning_stays_with_the_table_and_an_unknown_optimizer_fails_its_run(sweep, cli):
    result = cli("launch", str(sweep(WIDENED, "variants: {A: {lr_schedule: step}, B: {optimizer: rmsprop}}")))
    assert result.exit_code == 1 and "doesn't know the lr_schedule 'step'" in result.stderr
    assert load("results", "s")["status"].tolist() == ["done", "failed"]
    assert "Warning: catsweep doesn't know the lr_schedule 'step'" in cli("report", "results").stdout


@pytest.mark.parametrize(
    ("name", "fields", "methods"),
    [
        ("optimizer", "", LOSS + "def build_optimizers(self, numbers): ..."),
        ("optimizer", "", STEP),
        ("lr_schedule", "def schedule(self, epoch): return {}", LOSS),
        ("precision", "", LOSS + "def look(self, c): return c.precision"),
        ("precision", "", LOSS + "def look(self, c): return getattr(c, 'precision')"),
        ("precision", "", LOSS + "def look(self, c): return [getattr(c, name) for name in self.names]"),
        ("precision", "", LOSS + "def look(self, c): return self.build(**c.model_dump())"),
        ("precision", "", LOSS + "def look(self, c): return self.build(**vars(c))"),
    ],
)
def test_an_added_choice_that_the_model_may_read_is_taken(sweep, name, fields, methods):
    file = sweep(WIDENED + fields, f"params: {{{name}: {ADDED[name]}}}", DATA + methods)
    assert points(file)[0].params[name] == ADDED[name] and warnings_of(file) == ()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (DATA, "Model must define either loss or train_step"),
        (DATA + "def train_step(self, batch): ...", r"must take \(self, batch, numbers, optimizers\)"),
        (LOSS, "no `data` needs steps_per_epoch"),
    ],
)
def test_a_model_that_lacks_a_part_is_refused(sweep, methods, message):
    with pytest.raises(InputError, match=message):
        points(sweep(methods=methods))


def test_a_model_with_its_own_step_and_no_data_is_taken(sweep):
    assert len(points(sweep(keys="grid: {steps_per_epoch: [2, 3]}", methods=STEP))) == 2
    assert points(sweep(methods=DATA + LOSS + "def train_step(self): ..."))


@pytest.mark.parametrize(
    "keys",
    [
        "tables: {metrics: [w, NAME], headings: {NAME: KL}}",
        "tables: {checks: {low: {NAME: {max: 1}}}}",
        "better: {NAME: lower}",
        "select: {minimize: NAME}",
        "search: {space: {lr: [0.1]}, maximize: w, trials: 1, require: {NAME: {max: 1}}}",
        "published: {source: A, figures: {default: {w - NAME: 1}}}",
    ],
)
def test_a_logged_term_need_not_be_among_the_declared_metrics(sweep, keys):
    declared = "metrics = {'w': 'higher'}"
    assert launch(sweep(declared, keys.replace("NAME", "train_kl")), dry_run=True)
    with pytest.raises(InputError, match="unknown"):
        launch(sweep(declared, keys.replace("NAME", "val_kl")), dry_run=True)


def test_without_speed_ups_each_run_is_a_job_and_keeps_its_id(sweep, cluster):
    launch(sweep(keys="seeds: 4\nspeed_ups: false"))
    assert [(len(job.runs), job.limits.speed_ups) for job in cluster.jobs] == [(1, False)] * 4
    assert launch("s.yaml", overrides="speed_ups=true").trained == 0
    cluster.jobs.clear()
    launch("s.yaml", overrides="speed_ups=null", rerun=True)
    assert [(len(job.runs), job.limits.speed_ups) for job in cluster.jobs] == [(2, True)] * 2
    with pytest.raises(InputError, match="expected true or false"):
        launch("s.yaml", overrides="speed_ups=off")


def test_a_dry_run_promises_no_pack_of_a_users_model(sweep, cli):
    lines = cli("launch", sweep(keys="seeds: 4"), "--dry-run").stdout.splitlines()
    assert lines[0].endswith("4 to train, in 2 groups") and lines[1] == "  group 1: 2 runs (default ×2)"
    assert "if the model allows it" in lines[3]


def test_a_seed_field_holds_each_runs_seed_in_training_and_in_a_loaded_model(sweep):
    methods = """
def __init__(self, config):
    super().__init__(config)
    self.register_buffer("built", torch.tensor(float(config.seed)))
data = staticmethod(lambda config, device: Data({'x': torch.full((4,), float(config.seed))}))
def loss(self, batch, numbers): return 0 * self.w + batch["x"].mean()
def evaluate(self, data, config): return dict(built=self.built, evaluated=config.seed)
"""
    launch(sweep("seed: Annotated[int, Seed]", "seeds: [3, 5, 8, 9]", methods))
    runs = load("results", "s")
    for metric in ("built", "train_loss", "evaluated"):
        assert runs[f"metrics_{metric}"].tolist() == [3, 5, 8, 9]
    assert load_model("results", runs["run_id"][1]).built == 5
