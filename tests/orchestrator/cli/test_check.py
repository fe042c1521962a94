import re
import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("cluster")

MODEL = """
import itertools
import torch
from torch import nn
from catsweep.trainables import Config, Data, Packable
class Settings(Config):
    width: int = 4
    path: str = ""
class Model(Packable):
    config_class = Settings
    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(3, config.width), nn.Dropout(0.5), nn.Tanh(), nn.Linear(config.width, 3))
        calls = itertools.count()
        self.count = lambda: next(calls)
    @staticmethod
    def data(config, device):
        size = int(open(config.path).read()) if config.path else 100
        return Data({"x": torch.randn(size, 3)})
    def evaluate(self, data, config):
        return {"error": self.net(data.train["x"]).abs().mean()}
    def loss(self, batch, numbers):
        y = self.net(batch["x"])
"""


@pytest.fixture
def check(write, cli, monkeypatch):
    monkeypatch.setattr("catsweep.trainables.engine.checking.ROUND_SECONDS", 0)
    write("c.yaml", "cluster: {max_cpus: 1}\nsweeps: [s.yaml]")

    def check(loss="return (y - batch['x']).square().mean()", keys="seeds: 2", *options):
        write("m.py", MODEL + textwrap.indent(loss, " " * 8)), write("s.yaml", f"trainable: m.py:Model\n{keys}")
        return cli("check", "c.yaml", *options)

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", ["{}", "{optimizer: sgd, sgd_momentum: 0.9, clip_norm: 0.1, lr_schedule: cosine}", "{optimizer: adamw}"]
)
def test_a_sound_model_agrees_and_nothing_is_stored(check, params, tmp_path):
    result = check(keys=f"seeds: 2\nparams: {params}\ngrid: {{lr: [0.01, 0.1], weight_decay: [0, 1]}}")
    assert result.exit_code == 0
    assert "A pack of 8 on one CPU core" in result.stdout and "evaluate() returns error." in result.stdout
    assert float(re.search(r"agree within (\S+) .* over 20 steps", result.stdout)[1]) < 1e-5
    ratio, packed, alone = map(float, re.search(r"Speed-up (.*)×.* (\S+) ms .* (\S+) ms", result.stdout).groups())
    assert (ratio - 0.05) * (packed - 0.005) - 0.005 <= alone <= (ratio + 0.05) * (packed + 0.005) + 0.005  # as rounded
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.yaml", "m.py", "s.yaml"]


@pytest.mark.slow
def test_a_false_promise_of_a_static_step_is_caught(check, cli, write):
    loss = "return (y - batch['x']).square().mean() * (1 + (self.count() > 6))"
    result = check(loss, "seeds: 2\nparams: {batch_size: 1}")
    assert (
        result.exit_code == 0 and "The step runs in Python every time, because it changes count.calls" in result.stdout
    )
    write("other.py", "from m import *\nModel.static_step = True")
    result = cli("check", "c.yaml", "--set", "trainable=other.py:Model")
    assert result.exit_code == 1
    assert "DISAGREES with a plain PyTorch loop: in the run (seed 0), the loss at step 8 comes out" in result.stdout


def test_unstable_or_diverging_training_is_no_disagreement(check):
    loss = "return (300 * y).sin().mean() + y.square().mean()"
    result = check(loss, "seeds: 2\ngrid: {lr: [1e-7, 0.1, 1e12]}", "--steps", "15")
    assert result.exit_code == 0 and re.search(r"unstable in the run \(lr=0.1", result.stdout)
    assert "lr=1e-07" not in result.stdout.partition("unstable")[2]


@pytest.mark.parametrize(
    ("loss", "why", "advice"),
    [
        (
            "return y.mean() if y[0, 0] > y[1, 0] else y.sum()",
            "Python code reads a value that differs among them",
            "replace the `if`",
        ),
        (
            "return y[y > 0].mean()",
            "a tensor's shape differs among them, as it may after x[mask] or nonzero()",
            "use torch.where",
        ),
    ],
)
def test_what_trains_alone_gets_one_line(check, loss, why, advice):
    result = check(loss)
    assert result.exit_code == 0 and "Speed-up" not in result.stdout
    assert (
        f"  Note: runs of Model train alone, because {why}, at line 23 of m.py. To pack them, {advice}" in result.stdout
    )


@pytest.mark.parametrize(
    "key", ["tune: {over: lr, minimize: errors}", "select: {minimize: errors}", "scatter: [error, errors]"]
)
def test_a_misspelt_metric_in_any_key_of_a_table_is_found(check, key):
    result = check("return y.mean()", f"grid: {{lr: [0.1, 0.01]}}\ntables: [{{{key}}}]", "--steps", "1")
    assert (
        result.exit_code == 1 and "metric errors, which the model doesn't report. Did you mean 'error'" in result.stdout
    )


def test_what_the_model_prints_shows_once_and_apart(check):
    result = check("print('hello')\nreturn y.mean()")
    assert (result.stderr, "hello" in result.stdout) == ("hello\n", False)


def test_the_models_own_error_is_shown_at_its_line(check):
    result = check("return batch['y']")
    assert result.exit_code == 1
    assert "fails: KeyError: 'y'" in result.stdout and 'm.py", line 23' in result.stdout
    assert "engine" not in result.stdout


def test_a_data_file_arrives_and_a_relative_path_fails_as_in_a_launch(check, write):
    write("n.txt", "10")
    assert "over 10 steps" in check(keys="seeds: 2\nparams: {path: {file: n.txt}}").stdout
    assert "FileNotFoundError" in check(keys="params: {path: n.txt}").stdout


@pytest.mark.slow
def test_each_shape_is_checked_up_to_a_limit_and_a_lone_run_gets_a_partner(check):
    shown = check(keys="grid: {width: [1, 2, 3, 4, 5, 6]}").stdout
    assert re.findall(r"A pack of 2 .*width=(\d)", shown) == ["1", "2", "3", "4"]
    assert "the check added a second seed" in shown and re.search("Not checked: 2 more shapes.*width=5", shown)


def test_a_function_has_nothing_to_compare_and_a_bad_file_gets_status_2(cli, write):
    write("f.py", "def train(config): ..."), write("s.yaml", "trainable: f.py:train")
    result = cli("check", "s.yaml")
    assert result.exit_code == 0 and "is a function" in result.stdout
    result = cli("check", "catlpn/ablation", "--set", "params.epoch=1")
    assert result.exit_code == 2 and "Did you mean 'epochs'" in result.stderr


@pytest.mark.parametrize(
    ("loss", "advice"),
    [
        ("return y.mean(), y", "as one tensor, or a dict with it under 'loss', not tuple"),
        ("y.mean().backward()\nreturn y.mean()", "Just return the loss"),
        ("return self.net(y.double()).mean()", "with .float()"),
        ("return y.mean() * numbers['width']", "marked Annotated[float, Varies]"),
        ("return y.mean() * self.config.width", "Add `self.config = config`"),
    ],
)
def test_a_beginners_mistake_gets_advice(check, loss, advice):
    result = check(loss)
    assert result.exit_code == 1 and advice in result.stdout


def test_a_metric_that_the_sweep_names_must_be_there(check):
    result = check(keys="tables: [{metrics: [train_loss, eror]}]")
    assert (
        result.exit_code == 1 and "metric eror, which the model doesn't report. Did you mean 'error'?" in result.stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "advice"),
    [
        ("lambda c, d: Data({'x': np.ones((9, 3), 'f')})", "losses agree"),
        ("lambda c, d: Data({'x': np.random.default_rng().random((9, 3), 'f')})", "different data at each call"),
        ("lambda c, d: Data(torch.utils.data.TensorDataset(torch.ones(9, 3)))", "must be a dict of whole tensors"),
    ],
)
def test_what_data_may_give(check, cli, write, more, advice):
    check()
    write("other.py", f"from m import *\nimport numpy as np\nModel.data = staticmethod({more})")
    assert advice in cli("check", "c.yaml", "--set", "trainable=other.py:Model").stdout
