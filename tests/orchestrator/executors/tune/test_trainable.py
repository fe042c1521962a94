"""`tune_trainable`: in this process with Tune's session faked, and once under a real Tuner."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import declared_gpus
import numpy as np
import pandas as pd
import pytest
import torch
from manual import PAGES, blocks
from packs import CATLPN, CPU, RENDERER, Toy, ToyConfig, members, plain_loop
from pydantic import BaseModel
from ray import tune

from catsweep.orchestrator import launch, load_tune_model, tune_trainable
from catsweep.orchestrator.executors.tune import trainable
from catsweep.trainables.engine import claim_device, draws


@pytest.fixture
def trial(monkeypatch, tmp_path):
    """Runs one trial as Tune would, and returns its reports. It is stopped after the epoch `stop_at`."""

    def run(model, config, checkpoint=None, stop_at=None, gpus=0):
        reports = []

        def report(metrics, checkpoint=None):
            if checkpoint:
                checkpoint = tune.Checkpoint(checkpoint.to_directory(tempfile.mkdtemp(dir=tmp_path)))
            reports.append(SimpleNamespace(metrics=metrics, checkpoint=checkpoint))
            if metrics["done"] or metrics["epoch"] == stop_at:
                sys.exit(0)

        resources = tune.PlacementGroupFactory([{"CPU": 1, "GPU": gpus}])
        context = SimpleNamespace(get_trial_resources=lambda: resources, get_trial_id=lambda: "trial")
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(tune, "report", report)
            patch.setattr(tune, "get_checkpoint", lambda: checkpoint)
            patch.setattr(tune, "get_context", lambda: context)
            train = tune_trainable(model)
            patch.chdir(tempfile.mkdtemp(dir=tmp_path))
            train(config)
        return reports

    monkeypatch.setattr(trainable, "claim_device", lambda gpu: CPU)  # the real one changes the whole process
    return run


def results(reports):
    return [report.metrics for report in reports]


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(("name", "params"), [("catlpn", CATLPN), ("renderer", RENDERER)])
def test_it_reports_each_evaluation_with_the_numbers_of_a_launch(name, params, trial, write):
    params = params | {"epochs": 5, "eval_every": 2}
    launch(write("s.yaml", json.dumps({"trainable": name, "seeds": [3], "params": params})))
    history = pd.read_parquet("results/s/default/history.parquet")
    reports = trial(name, params | {"seed": 3})
    found = pd.DataFrame(results(reports))
    assert found[["epoch", "done", "diverged"]].values.tolist() == [[2, 0, 0], [4, 0, 0], [5, 1, 0]]
    stored = history.filter(regex="^metrics_").rename(columns=lambda column: column.removeprefix("metrics_"))
    assert len(stored.columns) > 10
    found = found.drop(columns=["epoch", "done", "diverged"])
    pd.testing.assert_frame_equal(found, stored, check_like=True, check_exact=True)


def test_each_checkpoint_gives_back_the_model_that_was_scored(trial):
    reports = trial(Toy, {"epochs": 3, "penalty": 0.1})
    losses, metrics = plain_loop(Toy, members({"epochs": 3, "penalty": 0.1}, (0, {}))[0])
    assert [report.metrics["train_loss"] for report in reports] == pytest.approx(losses, rel=1e-5)
    assert reports[-1].metrics["error"] == pytest.approx(metrics["error"].item(), rel=1e-5)

    with draws.seeded(CPU, "data"):
        data = Toy.data(ToyConfig(), CPU)
    for report in reports:
        model = load_tune_model(Toy, report.checkpoint)
        assert model.evaluate(data, None)["error"].item() == report.metrics["error"]
    folder = Path(reports[-1].checkpoint.path)
    np.testing.assert_array_equal(np.load(folder / "artifacts.npz")["head"], model.net[3].weight.detach())
    assert torch.equal(load_tune_model(Toy, folder).net[3].weight, model.net[3].weight)


class Locked(Toy):
    """Training leaves it with something that no checkpoint can hold."""

    def loss(self, batch, numbers):
        self.lock = threading.Lock()
        return super().loss(batch, numbers)


@pytest.mark.parametrize("model", [Toy, Locked])
def test_a_trial_resumes_to_the_results_of_an_uninterrupted_one(model, trial):
    config = {"epochs": 5, "lr_schedule": "cosine", "seed": 2}
    whole, first = trial(model, config), trial(model, config, stop_at=2)
    assert Path(first[-1].checkpoint.path, "state.ckpt").exists() == (model is Toy)
    rest = trial(model, config, first[-1].checkpoint)
    assert results(first + rest) == results(whole) and len(whole) == 5
    assert results(trial(model, config, rest[-1].checkpoint)) == results(whole[-1:])


def test_a_number_that_changes_on_resuming_takes_effect_from_there(trial):
    class Stepped(Toy):
        class config_class(ToyConfig):
            def schedule(self, epoch):
                return {"lr": 0.1, "penalty": 2.0} if epoch >= 2 else {}

    first = trial(Toy, {"epochs": 4}, stop_at=2)
    rest = trial(Toy, {"epochs": 4, "lr": 0.1, "penalty": 2.0}, first[-1].checkpoint)
    assert results(first + rest) == results(trial(Stepped, {"epochs": 4})) != results(trial(Toy, {"epochs": 4}))


class OwnOptimizer(Toy):
    def build_optimizers(self, numbers):
        return torch.optim.SGD(self.parameters(), lr=numbers["lr"])


@pytest.mark.parametrize(
    ("model", "stop_at", "change"),
    [
        (Toy, 1, {"seed": 1}),
        (Toy, 1, {"batch_size": 8}),
        (Toy, 2, {"lr": 0.5}),
        (Locked, 1, {"lr": 0.5}),
        (OwnOptimizer, 1, {"lr": 0.5}),
    ],
)
def test_a_change_that_resuming_could_ignore_is_refused(model, stop_at, change, trial):
    checkpoint = trial(model, {"epochs": 2}, stop_at=stop_at)[-1].checkpoint
    with pytest.raises(ValueError, match="{} is {}, but the checkpoint".format(*next(iter(change.items())))):
        trial(model, {"epochs": 2} | change, checkpoint)


def test_a_stopped_trial_leaves_the_process_as_it_found_it(trial):
    class Counting(Toy):
        steps = 0

        def loss(self, batch, numbers):
            Counting.steps += 1
            return super().loss(batch, numbers) + Counting.steps

    assert results(trial(Counting, {}, stop_at=1)) == results(trial(Counting, {}, stop_at=1))
    assert Counting.steps == 0


def test_a_failed_run_raises_its_error(trial):
    class Broken(Toy):
        def evaluate(self, data, config):
            return {"error": data.train["label"]}

    with pytest.raises(RuntimeError, match=r"(?s)^KeyError: 'label'.*in evaluate"):
        trial(Broken, {})


def test_a_diverged_run_ends_with_nan_for_every_metric(trial):
    class Late(Toy):
        class config_class(ToyConfig):
            def schedule(self, epoch):
                return {"lr": 1e30} if epoch >= 2 else {}

    *healthy, last = trial(Late, {})
    assert len(healthy) == 2 and last.metrics.keys() == healthy[0].metrics.keys() and last.checkpoint is None
    assert (last.metrics["epoch"], last.metrics["diverged"], last.metrics["done"]) == (3, True, True)
    assert all(math.isnan(last.metrics[name]) for name in ("train_loss", "error", "unused"))


def test_a_run_that_diverges_at_once_reports_the_declared_metrics_or_else_fails(trial):
    (only,) = results(trial("catlpn", CATLPN | {"lr": 1e30}))
    assert only["diverged"] and math.isnan(only["val_chain_acc_3"])
    with pytest.raises(FloatingPointError, match="diverged by epoch 1"):
        trial(Toy, {"lr": 1e30})


def test_numpy_scalars_are_the_numbers_that_they_hold(trial):
    plain = {"epochs": 2, "batch_size": 8, "lr": 0.25, "optimizer": "sgd", "seed": 4}
    given = {"epochs": np.int64(2), "batch_size": np.float64(8), "lr": np.float32(0.25), "optimizer": np.str_("sgd")}
    assert results(trial(Toy, given | {"seed": np.uint8(4)})) == results(trial(Toy, plain))


def test_a_folder_is_relative_to_where_the_trainable_was_made(trial, clevr, monkeypatch):
    monkeypatch.chdir(clevr.parent)
    (report,) = trial(
        "clevr", {"folder": clevr.name, "image_size": np.float64(8), "width": 8, "channels": 2, "epochs": 1}
    )
    assert report.metrics["train_scenes"] > 0


class Layer(BaseModel):
    width: int = 4


class Nested(Toy):
    class config_class(ToyConfig):
        layer: Layer = Layer()


@pytest.mark.parametrize(
    ("model", "config", "message"),
    [
        (Nested, {"layer": {"widht": 2}}, "Nested.layer has no parameter 'widht'. Did you mean 'width'?"),
        ("catlpn", {"lamda_closure": 1}, "CatLPN has no parameter 'lamda_closure'. Did you mean 'lambda_closure'?"),
        ("catlpn", {"seeds": 3}, "Did you mean 'seed'?"),
        ("catlpn", {"width": 2.5}, "width: Input should be a valid integer"),
        ("catlpn", {"lr": math.nan}, "lr: Input should be a finite number"),
        ("catlpn", {"lr": tune.uniform(0, 1)}, "lr must be made of numbers"),
        ("catlpn", {"seed": 0.5}, "seed must be a whole number from 0, but found 0.5"),
        ("catlpn", {"refine_lr": 1}, "refine_lr has no effect without refine_steps"),
        ("clevr", {}, "It needs the parameter folder"),
        ("CatLPN", {}, "Did you mean 'catlpn'?"),
        ("net.py:Net", {}, "For a model of your own, pass its class."),
        (torch.nn.Linear, {}, "a subclass of Packable, but found Linear"),
        (Toy(ToyConfig()), {}, "but found an instance of Toy"),
        (Toy.__base__, {}, "must define evaluate"),
    ],
)
def test_a_mistake_is_named(model, config, message, trial):
    with pytest.raises(ValueError, match=re.escape(message)):
        trial(model, config)


def test_loading_names_a_checkpoint_of_something_else(trial, tmp_path):
    checkpoint = trial(Toy, {"epochs": 1})[0].checkpoint
    for wrong, message in ((checkpoint, "of Toy, not of CatLPN"), (tmp_path, "not a checkpoint"), (None, "is None")):
        with pytest.raises(ValueError, match=message):
            load_tune_model("catlpn", wrong)


def test_a_shipped_models_checkpoint_needs_its_version(trial, monkeypatch):
    module, name, _, config = trainable.BUILT_IN["catlpn"]
    monkeypatch.setitem(trainable.BUILT_IN, "catlpn", (module, name, "2", config))
    checkpoint = trial("catlpn", CATLPN | {"epochs": 1})[0].checkpoint
    assert type(load_tune_model("catlpn", checkpoint)).__name__ == "CatLPN"
    run = json.loads((path := Path(checkpoint.path, "run.json")).read_text())
    path.write_text(json.dumps({key: value for key, value in run.items() if key != "version"}))  # as it once was
    with pytest.raises(ValueError, match="from version 1 of CatLPN, and this catsweep has version 2"):
        load_tune_model("catlpn", checkpoint)


@pytest.mark.parametrize("gpus", [0, 0.5])
def test_it_asks_for_the_gpu_only_if_the_trial_has_one(gpus, trial, monkeypatch):
    asked = []
    monkeypatch.setattr(trainable, "claim_device", lambda gpu: asked.append(gpu) or CPU)
    shares = set()
    monkeypatch.setattr("catsweep.trainables.engine.choosing.room_on", lambda _, share: shares.add(share) or 2**30)
    trial(Toy, {"epochs": 1}, gpus=gpus)
    assert (asked, shares) == ([gpus > 0], {gpus or 1})


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_it_trains_there_resumes_and_loads_on_the_cpu(trial, monkeypatch):
    class Placed(Toy):
        def evaluate(self, data, config):
            return super().evaluate(data, config) | {"on_gpu": self.unused.is_cuda}

    monkeypatch.setattr(trainable, "claim_device", claim_device)
    whole = trial(Placed, {"epochs": 4}, gpus=1)
    rest = trial(Placed, {"epochs": 4}, whole[1].checkpoint, gpus=1)
    assert whole[-1].metrics["on_gpu"] == 1
    assert results(rest) == [pytest.approx(result, rel=1e-4) for result in results(whole[2:])]
    assert load_tune_model(Placed, rest[-1].checkpoint).unused.is_cpu


#: Goes around the example of the docs. Its model is defined in the script, and fails once in its third epoch.
SCRIPT = """
import json, os, pathlib, sys
import ray, torch
from catsweep.trainables import Config, Packable

ray.init(num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=100 * 2**20, _temp_dir=sys.argv[1])
FAILED = os.path.abspath("failed")

{example}

class Settings(Config):
    width: int = 4

class Line(Packable):
    config_class = Settings

    def __init__(self, config):
        super().__init__(config)
        self.layer, self.scored = torch.nn.Linear(config.width, 1), 0

    def loss(self, batch, numbers):
        return (self.layer(torch.randn(8, self.layer.in_features, device=self.layer.bias.device)) - 1).square().mean()

    def evaluate(self, data, config):
        self.scored += 1
        if self.scored == 3 and not os.path.exists(FAILED):
            open(FAILED, "w").close()
            raise OSError("just once")
        return dict(bias=self.layer.bias, scored=self.scored)

own = tune.Tuner(
    tune.with_resources(tune_trainable(Line), dict(cpu=1, gpu=1)),
    param_space=dict(epochs=4, steps_per_epoch=3, lr=0.1),
    tune_config=tune.TuneConfig(num_samples=2, reuse_actors=True),
    run_config=tune.RunConfig(failure_config=tune.FailureConfig(max_failures=1)),
).fit()
found = dict(
    errors=[str(error) for error in results.errors + own.errors],
    epochs=[result.metrics["epoch"] for result in results],
    best=[best.config, best.metrics["val_reconstruction"], model.z_id.flatten().tolist()],
    own=[result.metrics_dataframe[["epoch", "scored", "train_loss", "bias"]].values.tolist() for result in own],
    bias=load_tune_model(Line, own[0].checkpoint).layer.bias.item(),
)
pathlib.Path("found.json").write_text(json.dumps(found))
"""


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.thorough
def test_under_a_real_tuner_with_optuna_asha_and_a_failure(trial, write):
    [example] = [text for _, name, text in blocks(PAGES["docs/reference/python.md"]) if name == "study.py"]
    write("study.py", SCRIPT.format(example=example))
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:  # for Ray's sockets
        command, environment = [sys.executable, "study.py", short], os.environ | declared_gpus.environment(None)
        ran = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    found = json.loads(Path("found.json").read_text())
    assert found["errors"] == []
    assert len(found["epochs"]) == 6 and min(found["epochs"]) < max(found["epochs"]) == 4

    config, score, z_id = found["best"]
    last = trial("catlpn", config)[-1]
    assert score == pytest.approx(last.metrics["val_reconstruction"], rel=1e-5)
    assert z_id == pytest.approx(load_tune_model("catlpn", last.checkpoint).z_id.flatten().tolist(), rel=1e-4)

    retried, uninterrupted = found["own"]
    assert "OSError: just once" in ran.stdout + ran.stderr
    assert retried == uninterrupted and [row[:2] for row in retried] == [[1, 1], [2, 2], [3, 3], [4, 4]]
    assert found["bias"] == pytest.approx(retried[-1][-1])
