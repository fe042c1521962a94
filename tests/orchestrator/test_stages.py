"""`weights_of`. With a rate of 0 a run keeps the parameters that it starts from, which shows where they came from."""

import re
import shutil
from pathlib import Path

import pytest
from lives import epochs, model  # noqa: F401

from catsweep.analysis import load
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.plan.devices import Machine
from catsweep.search_spaces import InputError

PRETRAIN = "trainable: m.py:Model\nseeds: 3\n"
VARIED = PRETRAIN + "variants: {Slow: {lr: 0.001}, Fast: {lr: 0.05}}\n"


@pytest.fixture(autouse=True)
def files(write, cluster):
    cluster.nodes = [Machine(1)]
    write("m.py", model())
    write("pre.yaml", PRETRAIN)


@pytest.fixture
def tune(write):
    def tune(choice="", keys="seeds: [2, 0]"):
        params = f"params: {{lr: 0, epochs: 1, start: {{weights_of: pre.yaml, {choice}}}}}"
        return write("tune.yaml", f"trainable: m.py:Model\n{params}\n{keys}")

    return tune


def weights(sweep, query="seed >= 0", storage="results"):
    runs = load(storage, sweep).query(query)
    return {
        seed: load_model(storage, run).net[0].weight.tolist()
        for seed, run in zip(runs["seed"], runs["run_id"], strict=True)
    }


def test_one_launch_trains_both_and_pairs_the_seeds_in_one_pack(tune, place):
    outcome = launch(tune(), storage=place.location)
    assert (outcome.wanted, outcome.trained) == (5, 5)
    assert weights("tune", storage=place.location) == weights("pre", "seed != 1", place.location)
    assert load(place.location, "tune")["mode"].str.startswith("packed").all()
    assert launch("tune.yaml", storage=place.location).trained == 0


def test_a_cluster_file_may_list_them_in_any_order(tune, write):
    tune()
    launch(write("c.yaml", "sweeps: [tune.yaml, pre.yaml]"), overrides="seeds=[5]")
    assert weights("tune") == weights("pre") and list(weights("pre")) == [5]


def test_new_weights_make_new_runs_and_nothing_else_does(tune, write):
    def ids(**options):
        launch("tune.yaml", **options)
        return set(load("results", "tune")["run_id"])

    tune()
    first = ids()
    write("pre.yaml", "trainable: m.py:Model\nseeds: 4\nname: renamed")
    assert ids() == first < ids(overrides="seeds=4")
    assert ids(rerun=True) == first and not list(
        Path("results/_weights").glob(f"{load('results', 'renamed')['run_id'][0]}.1.*")
    )
    launch("pre.yaml", rerun=True)
    assert not (second := ids()) & first
    write("pre.yaml", PRETRAIN + "params: {lr: 0.05}")
    assert not ids() & (first | second)
    assert weights("tune") == weights("pre", "seed != 1")


@pytest.mark.parametrize(
    ("pretrain", "choice", "variant"),
    [
        ("", "variant: Slow", "Slow"),
        ("", "where: {lr: 0.05}", "Fast"),
        ("", "minimize: train_loss", "Fast"),
        ("", "maximize: train_loss", "Slow"),
        ("keep: {minimize: train_loss}", "", "Fast"),
    ],
)
def test_one_of_several_configs_is_named_or_wins(tune, write, pretrain, choice, variant):
    write("pre.yaml", VARIED + pretrain)
    launch(tune(choice))
    assert load("results", "pre").groupby("variant")["metrics_train_loss"].mean().idxmin() == "Fast"
    assert weights("tune") == weights("pre", f"variant == '{variant}' and seed != 1")


def test_a_search_gives_its_winner(tune, write, capsys):
    write("pre.yaml", PRETRAIN + "search: {space: {lr: [0.001, 0.05]}, minimize: train_loss, trials: 2}")
    assert launch(tune(), dry_run=True).pending == 8
    assert "tune: it can't start yet: the search pre hasn't ended" in capsys.readouterr().err
    launch("tune.yaml")
    assert "tune: it starts from the best config of pre: lr=0.05" in capsys.readouterr().err
    assert weights("tune") == weights("pre", "params_lr == 0.05 and seed != 1")


def test_the_weights_may_be_an_axis_and_a_chain_and_best_launches(write, cli):
    write("pre.yaml", VARIED)
    axis = "[null, {weights_of: pre.yaml, variant: Slow}, {weights_of: pre.yaml, variant: Fast}]"
    write("tune.yaml", f"trainable: m.py:Model\nparams: {{lr: 0}}\ngrid: {{start: {axis}}}")
    start = "{weights_of: tune.yaml, where: {start: pre (Fast)}}"
    result = cli("launch", str(write("last.yaml", f"trainable: m.py:Model\nparams: {{lr: 0, start: {start}}}")))
    assert re.search(r"\| null .*\n\| pre \(Slow\) .*\n\| pre \(Fast\) ", result.stdout)
    assert weights("last") == weights("pre", "variant == 'Fast' and seed == 0")
    write("else/best.yaml", cli("best", "results", "--sweep", "last", "--minimize", "val_loss").stdout)
    assert launch("else/best.yaml", storage="results").trained == 0


def test_the_file_is_a_state_dict_also_with_tied_weights_and_other_state(tune, write):
    init = """
    self.config, self.steps, self.tied = config, 0, self.net[0]
    self.register_buffer("mask", torch.ones(2), persistent=False)
    """
    write("m.py", model(init=init, loss="self.steps += 1"))
    assert launch(tune()).failed == 0
    assert weights("tune") == weights("pre", "seed != 1")
    assert load("results", "tune")["mode"].str.startswith("packed").all()


@pytest.mark.parametrize(
    ("method", "path"), [("loss", "self.config.start"), ("evaluate", "dict(self.config).get('start')")]
)
def test_a_path_that_is_read_late_from_a_kept_config_is_each_seeds_own(tune, write, capsys, method, path):
    late = """
    self.calls += 1
    if self.calls == LAST and PATH:
        self.anchor.copy_(torch.load(PATH)["net.3.bias"])
    """.replace("LAST", "9" if method == "loss" else "3").replace("PATH", path)
    init = "self.config, self.calls = config, 0\nself.register_buffer('anchor', torch.zeros(1))"
    write("m.py", model(init=init, **{method: late}))
    assert launch(tune(), overrides="params.epochs=3").failed == 0
    assert re.search(
        r"start differs among them, and is read after __init__, at line \d+ of m.py", capsys.readouterr().err
    )
    for run in load("results", "tune")["run_id"]:
        module = load_model("results", run)
        assert module.anchor.tolist() == module.net[3].bias.tolist()


def test_data_may_be_made_from_the_weights(tune, write):
    data = "        scale = torch.load(config.start)['net.3.bias'] if config.start else 1\n        y = scale * "
    write(
        "m.py",
        model(evaluate="self.y = data.held_out[1][0]")
        .replace("        y = ", data)
        .replace('"outputs"', '"y": y[0], "o"'),
    )
    launch(tune())
    runs, plain = load("results", "tune"), load("results", "pre")
    biases = [load_model("results", plain["run_id"][seed]).net[3].bias.item() for seed in runs["seed"]]
    assert runs["metrics_y"].tolist() == pytest.approx([bias * plain["metrics_y"][0] for bias in biases])


def test_a_function_gets_a_copy_of_the_folder_that_a_function_left(write, place):
    code = """
    from pathlib import Path
    def train(config):
        total = config["seed"] + 1
        if "start" in config:
            total += 10 * int((file := Path(config["start"], "sub/w.txt")).read_text())
            file.write_text("0")
        Path("sub").mkdir()
        Path("sub/w.txt").write_text(str(total))
        return {"total": total}
    """
    write("f.py", code)
    write("pre.yaml", "trainable: f.py:train\nseeds: 2")
    keys = "seeds: [1]\nparams: {start: {weights_of: pre.yaml}}\ngrid: {x: [1, 2, 3, 4, 5, 6, 7, 8]}"
    launch(write("tune.yaml", f"trainable: f.py:train\n{keys}"), storage=place.location)
    assert load(place.location, "tune")["metrics_total"].tolist() == [22] * 8


def test_a_seed_whose_earlier_run_failed_fails_and_the_others_train(tune, write, capsys, monkeypatch):
    fault = "import os\nassert config.start or config.seed != 2 or 'MENDED' in os.environ"
    write("m.py", model(config="seed: Annotated[int, Seed]", init=fault).replace("Varies\n", "Varies, Seed\n", 1))
    assert launch(tune()).failed == 2
    runs = load("results", "tune")
    assert runs["status"].tolist() == ["failed", "done"]
    assert "tune: 1 run failed: seed 2 of pre failed, and so has no weights" in capsys.readouterr().err
    monkeypatch.setenv("MENDED", "1")
    assert launch("tune.yaml").trained == 2
    assert load("results", "tune")["run_id"].tolist() == runs["run_id"].tolist()


def test_a_dry_run_plans_both_and_a_time_limit_leaves_the_second(tune, capsys, epochs):  # noqa: F811
    assert launch(tune(), dry_run=True).pending == 5
    assert "tune (profile default): 2 runs wanted, 0 stored, 2 to train" in capsys.readouterr().out
    outcome = launch("tune.yaml", time_limit=1e-6)
    assert (outcome.wanted, outcome.pending, outcome.failed, epochs) == (5, 5, 0, [])


def test_keep_best_spares_the_weights_that_a_later_sweep_starts_from(tune, write):
    write("pre.yaml", PRETRAIN + "grid: {lr: [0.001]}\nkeep: {minimize: train_loss}")
    launch(tune())
    before = weights("tune")
    launch("pre.yaml", overrides="grid.lr=[0.001, 0.05]")
    assert weights("tune") == before


def test_check_uses_the_stored_weights(tune, cli):
    assert "without the weights to start from" in cli("check", str(tune()), "--steps", "2").stdout
    launch("pre.yaml")
    result = cli("check", "tune.yaml", "--steps", "2")
    assert result.exit_code == 0 and "without the weights" not in result.stdout


@pytest.mark.parametrize(
    ("pretrain", "choice", "keys", "message"),
    [
        (VARIED, "", "", "tune.yaml:2: params.start: pre has 2 configs to choose from"),
        (VARIED, "variant: Fas", "", "in pre, no run here has variant = Fas. Did you mean 'Fast'?"),
        (VARIED, "where: {lrr: 1}", "", "unknown parameter 'lrr'. Did you mean 'lr'?"),
        (VARIED, "best: true", "", "params.start.best: unknown key"),
        (PRETRAIN, "", "seeds: 5", "the same seed of pre, which lacks 3, 4"),
        (PRETRAIN + "keep: none", "", "", "pre has `keep: none`"),
        (PRETRAIN + "params: {start: {weights_of: tune.yaml}}", "", "", "form a cycle: tune, pre, tune"),
        (PRETRAIN + "name: tune", "", "", "two sweeps are named 'tune'"),
        ("sweeps: [tune.yaml]", "", "", "this is a cluster file"),
        (PRETRAIN, "", "search: {space: {width: [6]}, minimize: val_loss, trials: 1, confirm: {}}", "confirm: null"),
    ],
)
def test_a_mistake_is_found_before_training(tune, write, pretrain, choice, keys, message):
    write("pre.yaml", pretrain)
    with pytest.raises(InputError, match=re.escape(message)):
        launch(tune(choice, keys))
    assert not Path("results").exists()


def test_keep_best_waits_until_the_later_stage_has_said_what_it_takes(tune, write):
    write("pre.yaml", VARIED + "keep: {minimize: train_loss}")
    assert launch(tune("variant: Slow")).failed == 0
    runs = load("results", "pre")
    kept = runs[runs["run_id"].isin([path.name[:16] for path in Path("results/_weights").iterdir()])]
    assert kept[["variant", "seed"]].values.tolist() == [["Slow", 0], ["Slow", 2], *(["Fast", s] for s in range(3))]


def test_the_earlier_sweep_runs_at_the_same_profile(tune, write):
    write("pre.yaml", PRETRAIN + "profiles: {quick: {}, full: {params: {epochs: 5}}}")
    assert launch(tune(), profile="full", dry_run=True).wanted == 5
    launch(tune(keys="profiles: {full: {}}"))
    assert set(load("results", "pre")["profile"]) == {"full"}


def test_an_earlier_sweep_with_nothing_to_train_keeps_its_launch_with_set(tune):
    launch("pre.yaml")
    launch("pre.yaml", overrides="params.epochs=5")
    launch(tune())
    assert set(load("results", "pre")["params_epochs"]) == {5}


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_after_a_merge_runs_that_started_from_other_weights_train_again(tune, write, is_repeatable, monkeypatch):
    write("m.py", model(init="self.net[0].weight.data += float(__import__('os').environ['NOISE'])"))
    for noise, file, storage in (("0" if is_repeatable else "1", "pre.yaml", "results"), ("0", tune(), "other")):
        monkeypatch.setenv("NOISE", noise)
        launch(file, storage=storage)
    shutil.copytree("other", "results", dirs_exist_ok=True)
    assert [launch("tune.yaml").trained for _ in range(2)] == [0 if is_repeatable else 2, 0]
    assert weights("tune") == weights("pre", "seed != 1")


def test_a_path_that_the_model_keeps_is_valid_when_it_trains_longer(tune, write):
    write("m.py", model(init="self.path = config.start", evaluate="assert not self.path or torch.load(self.path)"))
    for length in (1, 2):
        assert launch(tune(keys=""), overrides=f"params.epochs={length}").failed == 0
