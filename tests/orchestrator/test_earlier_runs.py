"""A launch names the stored runs that the first engine trained wrongly, and no others."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from catsweep.analysis import load
from catsweep.analysis.store import Storage
from catsweep.orchestrator import launch
from catsweep.orchestrator.prepare import earlier_runs
from catsweep.orchestrator.runner.tune_scripts import without_its_own_sweep
from catsweep.trainables.audit import cases
from catsweep.trainables.audit.cases import Case, Verdict, audit
from catsweep.trainables.audit.faults import fault_of
from catsweep.trainables.engine import draws
from catsweep.trainables.registry import find_trainable
from catsweep.trainables.user_code.importer import IMPORTER

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.filterwarnings("ignore:There is a performance drop")]
ROOT = Path(__file__).parents[2]
SINGLE, REPLAYED, GRAPH = "single eager", "packed eager+replay", "packed eager+graph"


def fault(case):
    try:
        return fault_of(case, without_its_own_sweep, seconds=60) or ""
    finally:
        IMPORTER.serve((), {})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/data/first_engine", tmp_path / "my project"))


@pytest.fixture
def audited(monkeypatch):
    """Cases are tried in this process, which saves importing torch. Gives those that were."""
    tried = []
    monkeypatch.setattr(
        earlier_runs, "audit", lambda cases, _: tried.extend(cases) or [Verdict(fault(c)) for c in cases]
    )
    return tried


@pytest.mark.slow
def test_wrong_runs_are_named_until_the_printed_command_has_trained_them_again(project, cli, monkeypatch):
    Path("cluster.yaml").write_text("sweeps: [counter.yaml]")
    arguments = ("launch", "cluster.yaml", "--storage", "storage", "--set", "grid.lr=[0.1]")
    stored = load("storage", "counter")
    first = cli(*arguments).stderr
    assert f"2 stored runs of models:Counter ({', '.join(stored['run_id'])}) wrongly. It replayed" in first
    monkeypatch.setattr(earlier_runs, "audit", None)
    assert cli(*arguments).stderr == first

    command = shlex.split(re.search("to train its runs again: catsweep (.*)", first)[1])
    assert "trained 2 runs" in (again := cli(*command).stderr) and "earlier" not in again
    assert "earlier" not in cli(*arguments).stderr
    runs = load("storage", "counter")
    assert runs["run_id"].equals(stored["run_id"]) and "engine" not in runs
    assert {record.provenance["engine"] for record in Storage("storage").records(set(runs["run_id"])).values()} == {"2"}


@pytest.mark.parametrize("sweep", ["line", "search"])
def test_valid_runs_keep_their_ids_with_no_message(project, audited, cli, sweep):
    stored = load("storage", sweep)
    said = cli("launch", f"{sweep}.yaml", "--storage", "storage").stderr
    assert "nothing to train" in said and "warning" not in said and "the search has changed" not in said and audited
    pd.testing.assert_frame_equal(load("storage", sweep), stored)


def test_runs_that_shared_a_marked_field_of_the_loop_are_named_also_by_a_narrower_sweep(project, audited, cli):
    assert load("storage", "clipped")["metrics_slope"].nunique() == 1
    said = cli("launch", "clipped.yaml", "--storage", "storage", "--set", "grid.clip_norm=[100]", "--dry-run").stderr
    assert re.search(
        "1 stored run of .* wrongly. It trained all the runs of a pack with the first one's clip_norm", said
    )


def test_a_later_sweep_over_a_marked_field_casts_no_doubt_on_earlier_runs(project, audited, cli):
    for _ in range(2):
        said = cli("launch", "line.yaml", "--storage", "storage", "--set", "grid.clip_norm=[1, 100]").stderr
        assert "4 runs wanted" in said and "warning" not in said


def test_runs_are_judged_by_the_code_that_trained_them(project, audited, cli):
    warned = cli("launch", "widened.yaml", "--storage", "storage", "--dry-run")
    assert warned.exit_code == 0 and "stored with this value used Adam" in warned.stderr
    mended = "    def build_optimizers(self, numbers): ...\n\n    def evaluate"
    Path("models.py").write_text(Path("models.py").read_text().replace("    def evaluate", mended))
    said = cli("launch", "widened.yaml", "--storage", "storage", "--dry-run").stderr
    assert "wrongly. It used Adam for the optimizer 'rmsprop'" in said


def test_a_checkpoint_that_may_be_wrong_is_not_resumed(project, audited, cli):
    assert (
        "2 unfinished runs will start again"
        in cli("launch", "stopped.yaml", "--storage", "storage", "--dry-run").stderr
    )
    assert len(list(Path("storage").rglob("*.ckpt"))) == 2
    for storage in ("storage", "fresh"):
        launch("stopped.yaml", storage=storage)
    resumed, fresh = (pd.read_parquet(f"{name}/stopped/default/history.parquet") for name in ("storage", "fresh"))
    pd.testing.assert_frame_equal(resumed.filter(like="metrics"), fresh.filter(like="metrics"))


@pytest.mark.parametrize(("answer", "tries"), [([Verdict(error="OSError")], 2), ([], 1), (OSError("full"), 2)])
def test_an_audit_that_fails_is_only_a_warning(project, cli, monkeypatch, answer, tries):
    calls = []

    def failing(*arguments):
        calls.append(arguments)
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(earlier_runs, "audit", failing)
    for _ in range(2):
        result = cli("launch", "line.yaml", "--storage", "storage")
        assert result.exit_code == 0 and "couldn't be checked" in result.stderr and "--rerun" in result.stderr
    assert len(calls) == tries


MODEL = """
import functools, itertools, os, random, time
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from catsweep.trainables import Data, Packable

SHARED, FROZEN, CLOCK = nn.Linear(3, 3), nn.Linear(3, 3).requires_grad_(False), iter(range(10**6))
ones = functools.lru_cache(torch.ones)

def ticker(n=0):
    def tick():
        nonlocal n
        return (n := n + 1)
    return tick

class Model(Packable):
    def __init__(self, config):
        super().__init__(config)
        self.first, self.a, self.b = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1)
        self.register_buffer("step", torch.zeros(()))
        {built}

    data = staticmethod(lambda config, device: Data(dict(x=torch.randn(16, 3))))

    def loss(self, batch, numbers):
        self.step += 1
        h = self.first(batch["x"])
        {middle}
        return (self.b(h.tanh()) - 1).square().mean()

    def evaluate(self, data, config): ...
"""
A = "h = self.a(h)"
CHECKPOINTED = "h = checkpoint(lambda h: self.a(h).sin(), h, use_reentrant=False)"
HOOK = "self.b.register_full_backward_hook(lambda layer, into, out: (into[0].clamp(-9, 9),))"
LATE = "h = self.a(h) if self.step > {} else h"
STOCK = (
    "self.t = nn.TransformerEncoderLayer(3, 1, 8); self.n = nn.BatchNorm1d(3); self.d = nn.Dropout()",
    "h = self.t(self.d(self.n(h).t()).t() + torch.randn_like(h))",
)


@pytest.fixture
def case(write, tmp_path):
    def case(built, middle, mode, weights=None, **params):
        write("m.py", MODEL.format(built=built, middle=middle))
        return Case(find_trainable("m.py:Model", tmp_path)[0], ({"epochs": 12} | params,), mode, 0, weights)

    return case


@pytest.mark.slow
@pytest.mark.parametrize(
    ("built", "middle", "mode", "expected"),
    [
        ("", CHECKPOINTED, SINGLE, "gradient of first.weight"),
        ("self.kept = [self.a.weight]", "h = self.a(h) + 1e-3 * self.kept[0].sum()", REPLAYED, "gradient of a.weight"),
        ("self.kept = self.a.weight.detach()", "h = self.a(h) @ self.kept", SINGLE, "cached reference"),
        ("", f"self.a.weight.data = self.a.weight.data.renorm(2, 0, 99); {A}", SINGLE, "puts in a.weight"),
        ("self.mean = nn.Parameter(torch.ones(3), False)", "self.mean = nn.Parameter(h[0], False)", REPLAYED, "mean"),
        (HOOK, A, REPLAYED, "backward hook of b"),
        ("", "h.requires_grad and h.register_hook(torch.neg)", REPLAYED, "hook on a tensor"),
        ("", f"self.a.weight.requires_grad = False; {A}", REPLAYED, "doesn't work"),
        ("self.clock = itertools.count()", "h = h * (1 + (next(self.clock) > 1000))", REPLAYED, "replayed"),
        ("self.tick = ticker()", "h = h * (1 + (self.tick() > 1000))", REPLAYED, "replayed"),
        ("self.ramp = (i > 1000 for i in range(10**6))", "h = h * (1 + next(self.ramp))", REPLAYED, "replayed"),
        ("", "h = h * (1 + (next(CLOCK) > 1000))", GRAPH, "replayed"),
        ("self.own = random.Random(0)", "h = h * self.own.random()", REPLAYED, "replayed"),
        ("", "h = h + time.perf_counter() * 100 % 1", REPLAYED, "replayed"),
        ("", "h = h * torch.distributions.Beta(1.0, 1.0).sample()", "single eager+graph", "draw"),
        ("", "h = h.roll(int(torch.randint(10, ())), 0)", "single eager+graph", "draw"),
        ("", LATE.format(8), SINGLE, "Adam counted"),
        ("self.a = SHARED", A, SINGLE, "earlier run's a.weight"),
    ],
)
def test_each_kind_of_mistake_is_found(case, built, middle, mode, expected):
    assert expected in fault(case(built, middle, mode))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("built", "middle", "mode", "params"),
    [
        ("", "", REPLAYED, {}),
        (*STOCK, REPLAYED, {}),
        (*STOCK, GRAPH, {}),
        ("", "h = self.a(h) * ones(3)", REPLAYED, {}),
        ("", "with torch.no_grad(): self.b.weight.clamp_(-0.1, 0.1)", REPLAYED, {}),
        ("self.a = FROZEN", A, REPLAYED, {}),
        ("self.b.register_full_backward_hook(lambda *_: None)", A, REPLAYED, {}),
        (HOOK, A, SINGLE, {}),
        ("", "h = h * next(CLOCK)", SINGLE, {}),
        ("self.own = random.Random()", "h = h * self.own.random()", SINGLE, {}),
        ("", "h = h * torch.distributions.Beta(1.0, 1.0).sample()", SINGLE, {}),
        ("", "h = checkpoint(nn.functional.dropout, h, use_reentrant=False)", SINGLE, {}),
        ("", LATE.format(8), SINGLE, {"optimizer": "sgd"}),
        ("", A, REPLAYED, {"optimizer": "sgd", "lr": 1e30}),
    ],
)
def test_what_the_first_engine_got_right_is_not_named(case, built, middle, mode, params):
    assert fault(case(built, middle, mode, **params)) == ""


@pytest.mark.slow
def test_final_weights_show_a_parameter_that_began_to_train_after_the_steps_tried(case, tmp_path):
    def judged(change):
        model = case("", LATE.format(900), SINGLE).trainable.load()
        with draws.seeded(torch.device("cpu"), "weights", 0):
            weights = dict(model(None).named_parameters())
        torch.save(weights | {"a.bias": weights["a.bias"] + change}, tmp_path / "final.pt")
        return fault(case("", LATE.format(900), SINGLE, (tmp_path / "final.pt").read_bytes(), epochs=1000))

    assert judged(0.0) == "" and "a.bias had no gradient" in judged(0.01)
    assert "no gradient" in fault(case("", LATE.format(900), SINGLE, epochs=1000))


@pytest.mark.parametrize(
    ("schedule", "is_named"),
    [
        ("pass", True),
        ("def schedule(self, epoch): return super().schedule(epoch) | {}", True),
        ("def schedule(self, epoch): return {'lr': self.lr / (1 + epoch)}", False),
    ],
)
def test_an_added_lr_schedule_was_cosine_unless_the_config_had_its_own(write, tmp_path, schedule, is_named):
    config = f"class Own(Model.config_class):\n    lr_schedule: str = 'step'\n    {schedule}\nModel.config_class = Own"
    write("m.py", MODEL.format(built="", middle=A) + config)
    found = fault(Case(find_trainable("m.py:Model", tmp_path)[0], ({},), SINGLE))
    assert found == ("It used cosine for the lr_schedule 'step'" if is_named else "")


@pytest.mark.parametrize("name", ["spirals.py:Spirals", "modular_addition.py:Addition", "starter.py:Model"])
def test_the_examples_and_the_starter_are_not_named(tmp_path, name):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "orchestrator/cli/starter/model.py.in", folder / "starter.py")
    assert fault(Case(find_trainable(name, folder)[0], ({"epochs": 2, "steps_per_epoch": 4},), REPLAYED)) == ""


@pytest.mark.slow
def test_a_model_that_raises_crashes_or_hangs_harms_only_the_audits_process(case, monkeypatch):
    raising, crashing, hanging = (case("", line, SINGLE) for line in ("1 / 0", "os._exit(3)", "time.sleep(99)"))
    errors = [verdict.error for verdict in audit([raising, crashing], without_its_own_sweep)]
    assert errors == ["ZeroDivisionError: division by zero", "its process ended with the status 3"]
    monkeypatch.setattr(cases, "SECONDS", 0.5)
    assert audit([hanging], without_its_own_sweep) == []
