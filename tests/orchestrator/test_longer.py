"""Raising `epochs`. The oracle is one long run in a storage of its own."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from lives import assert_same_runs, epochs, model  # noqa: F401
from packs import CATLPN

from catsweep.analysis import load, load_artifacts
from catsweep.orchestrator import launch
from catsweep.orchestrator.plan.devices import Machine

OWN_OPTIMIZERS = """
def build_optimizers(self, numbers):
    first = torch.optim.AdamW(self.net[0].parameters(), lr=numbers["lr"])
    rest = torch.optim.SGD(self.net[1:].parameters(), lr=numbers["lr"], momentum=0.9)
    return [first, rest, torch.optim.lr_scheduler.StepLR(first, 7, 0.5)]
"""
GRID = "trainable: m.py:Model\nseeds: 2\ngrid: {lr: [0.01, 0.03]}\n"


@pytest.fixture(autouse=True)
def one_core(cluster):
    cluster.nodes = [Machine(1)]


@pytest.fixture
def extend(write, epochs, capsys):  # noqa: F811
    """Trains short and then long, beside a long run at once. Gives the epochs of the second launch, and its words."""

    def extend(code, keys="", short=3, long=6, sweep=GRID, storage="a"):
        write("m.py", code)
        write("s.yaml", sweep + keys)
        launch("s.yaml", storage="b", overrides=f"params.epochs={long}")
        launch("s.yaml", storage=storage, overrides=f"params.epochs={short}")
        epochs.clear(), capsys.readouterr()
        assert launch("s.yaml", storage=storage, overrides=f"params.epochs={long}").failed == 0
        assert_same_runs(storage, "b")
        if storage == "a":
            pd.testing.assert_frame_equal(*(pd.read_parquet(f"{s}/s/default/history.parquet") for s in "ab"))
        return sorted({epoch for *_, epoch in epochs}), capsys.readouterr().err

    return extend


@pytest.mark.parametrize("methods", ["", OWN_OPTIMIZERS], ids=["pack", "own optimisers"])
def test_ten_epochs_and_ten_more_equal_twenty(extend, methods):
    trained, said = extend(model(methods=methods), short=10, long=20)
    assert trained == list(range(11, 21))
    assert "continuing 4 runs from stored shorter ones, after epoch 10" in said
    assert load("a", "s")["mode"].str.startswith("packed").all()


def test_it_works_alone_and_on_each_back_end(extend, place):
    assert extend(model(), "speed_ups: false", storage=place.location)[0] == [4, 5, 6]


@pytest.mark.slow
def test_catlpn_goes_on(extend):
    params = {name: value for name, value in CATLPN.items() if name != "epochs"}
    assert extend("", sweep=f"trainable: catlpn\nseeds: 2\nparams: {params}\n", short=2, long=4)[0] == [3, 4]


def test_an_evaluation_that_only_the_end_asked_for_leaves_no_trace(extend):
    code = model(init="self.register_buffer('looks', torch.zeros(()))", evaluate="self.looks += 1")
    assert extend(code, "params: {eval_every: 2}\nselect: {minimize: val_loss}")[0] == [4, 5, 6]


def test_the_selected_epoch_may_be_one_of_the_short_run(extend):
    assert extend(model(), "select: {maximize: val_loss}")[0] == [4, 5, 6]
    assert (load("a", "s")["epoch"] <= 3).any()
    run = load("a", "s").query("epoch <= 3")["run_id"].iloc[0]
    assert load_artifacts("a", run)["outputs"].tolist() == load_artifacts("b", run)["outputs"].tolist()


def test_runs_that_stopped_or_diverged_train_no_more(extend, cluster):
    sweep = "trainable: m.py:Model\nparams: {optimizer: sgd}\ngrid: {lr: [0.01, 1e30]}\n"
    trained, said = extend(model(), "stop: {maximize: val_loss, patience: 1, min_delta: 9}", sweep=sweep)
    assert (trained, cluster.starts) == ([], 2)
    assert load("a", "s")["status"].tolist() == ["done", "diverged"]
    assert "2 runs stopped or diverged" in said


@pytest.mark.parametrize(
    "code",
    [
        model(init="self.config = config; self.twin = [copy.deepcopy(config)]", loss="self.config.batch_size"),
        model(
            config="def schedule(self, epoch):\n    return {'lr': self.lr * min(1, (epoch + 1) / min(2, self.epochs))}"
        ),
    ],
    ids=["keeps its config", "schedule that is the same so far"],
)
def test_what_does_not_depend_on_the_length_goes_on(extend, code):
    assert extend(code)[0] == [4, 5, 6]


COSINE = """
def build_optimizers(self, numbers):
    optimizer = torch.optim.Adam(self.parameters(), lr=numbers["lr"])
    return [optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3 * self.config.epochs)]
"""
LATE = "self.steps += 1\nif self.steps == 5:\n    self.net[0].weight.data.mul_(1 / self.config.epochs)"
CACHED = """
@__import__("functools").cached_property
def total(self):
    return self.epochs
def schedule(self, epoch):
    return {"lr": self.lr * min(1, self.total)}
"""
PRIVATE = "_share: float = 1.0\ndef model_post_init(self, context):\n    self._share = 1 / self.epochs"


@pytest.mark.parametrize(
    ("code", "keys", "reason"),
    [
        (
            model(),
            "params: {lr_schedule: cosine}",
            "the cosine schedule of lr depends on `epochs`, and differs from epoch 2",
        ),
        (model(init="self.config = config", methods=COSINE), "", "the model reads `epochs` (m.py:"),
        (model(init="self.config, self.steps = config, 0", loss=LATE), "", "the model reads `epochs` (m.py:"),
        (model(init="self.net[0].weight.data /= config.model_dump()['epochs']"), "", "the model reads `epochs`"),
        (model(init="self.net[0].weight.data /= vars(config)['epochs']"), "", "the model reads `epochs`"),
        (
            model(config=PRIVATE, init="self.net[0].weight.data *= config._share"),
            "",
            "may compute _share from `epochs`",
        ),
        (model(config="epochs: Annotated[int, Varies] = 1", loss="batch['x'] /= numbers['epochs']"), "", "`numbers`"),
        (model(config=CACHED, evaluate="self.net[0].weight.data /= config.total"), "", "the model reads `epochs`"),
        (model(), "keep: weights", "no state was stored for them, which needs `keep: all`"),
    ],
    ids=["cosine", "scheduler", "once and late", "dump", "vars", "private", "numbers", "cached", "keep"],
)
def test_what_may_depend_on_the_length_starts_again_and_says_why(extend, code, keys, reason):
    trained, said = extend(code, keys)
    assert trained == [1, 2, 3, 4, 5, 6]
    assert "can't continue 4 runs from stored shorter ones" in said and reason in said
    assert "_share" in reason or not Path("a/_states").exists()


def test_a_read_before_a_stop_is_remembered(write, cluster, capsys, epochs):  # noqa: F811
    write("m.py", model(init="self.config, self.steps = config, 0", loss=LATE.replace("== 5", "== 8")))
    write("s.yaml", "trainable: m.py:Model\ncheckpoint_every: 0.001s\nparams: {epochs: 5}")

    def stop(event):
        if len(epochs) >= 4:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("catsweep.orchestrator.worker.training.PROGRESS_SECONDS", 0)
        cluster.spy = stop
        launch("s.yaml")
    cluster.spy = lambda event: None
    launch("s.yaml")
    assert [epoch for *_, epoch in epochs].count(3) == 1
    launch("s.yaml", overrides="params.epochs=7", dry_run=True)
    assert "the model reads `epochs`" in capsys.readouterr().out


def test_the_longest_shorter_run_is_taken_and_a_rerun_takes_none(write, epochs):  # noqa: F811
    write("m.py", model())
    write("s.yaml", "trainable: m.py:Model")
    for length in (2, 4, 5, 3):
        launch("s.yaml", overrides=f"params.epochs={length}")
    assert [epoch for *_, epoch in epochs] == [1, 2, 3, 4, 5, 3]
    epochs.clear()
    launch("s.yaml", overrides="params.epochs=6", rerun=True)
    assert len(epochs) == 6


def test_a_damaged_state_is_not_used(write, capsys):
    write("m.py", model())
    launch(write("s.yaml", "trainable: m.py:Model"), storage="a")
    (state,) = Path("a/_states").iterdir()
    weights = next(Path("a/_weights").iterdir())
    numbers = torch.load(weights)["net.0.weight"].numpy().tobytes()
    assert numbers in state.read_bytes()
    state.write_bytes(state.read_bytes().replace(numbers, bytes(len(numbers))))
    for storage in "ab":
        launch("s.yaml", storage=storage, overrides="params.epochs=6")
    assert "is missing or damaged" in capsys.readouterr().err
    assert_same_runs("a", "b")


def test_keep_best_keeps_the_winners_states(write):
    write("m.py", model())
    launch(write("s.yaml", GRID + "keep: {minimize: val_loss}"))
    states, weights = ({path.stem for path in Path("results", folder).iterdir()} for folder in ("_states", "_weights"))
    assert states == weights and len(states) == 2


def test_a_search_goes_on_with_the_configs_that_it_proposes_again(write, epochs, capsys):  # noqa: F811
    write("m.py", model())
    write("s.yaml", "trainable: m.py:Model\nsearch: {space: {lr: [0.01, 0.02, 0.03]}, minimize: val_loss, trials: 3}")
    for length in (2, 4):
        launch("s.yaml", overrides=f"params.epochs={length}")
    assert len(epochs) == 3 * 4 and "continuing 3 runs" in capsys.readouterr().err


def test_a_function_says_why_it_starts_again(write, capsys):
    write("f.py", "def train(config):\n    return {'loss': 1 / config['epochs']}")
    for length in (2, 4):
        launch(write("s.yaml", f"trainable: f.py:train\nisolate: false\nparams: {{epochs: {length}}}"))
    assert "can't continue 1 run from stored shorter ones: this needs a Packable" in capsys.readouterr().err


def test_a_shared_run_keeps_its_state_if_any_sweep_wants_that(write):
    write("m.py", model())
    for name, keep in (("a", "none"), ("b", "all")):
        write(f"{name}.yaml", f"trainable: m.py:Model\nkeep: {keep}")
    launch(write("c.yaml", "sweeps: [a.yaml, b.yaml]"))
    assert len(list(Path("results/_states").iterdir())) == 1


def test_select_never_compares_the_metrics_of_two_codes(write, capsys):
    write("s.yaml", "trainable: m.py:Model\nversion: one\nselect: {minimize: val_loss}")
    for length, code in ((2, model()), (4, model(evaluate="edited = True"))):
        write("m.py", code)
        launch("s.yaml", overrides=f"params.epochs={length}")
    assert "can't continue 1 run from stored shorter ones: the code has been edited" in capsys.readouterr().err
