"""Models and helpers for the tests of a study's life: longer runs, scores and stages."""

import textwrap

import pytest
import torch

from catsweep.analysis import load
from catsweep.orchestrator import load_model
from catsweep.trainables.engine.epochs import Epochs

HEAD = """
import copy, math
from typing import Annotated
import torch
from torch import nn
from catsweep.trainables import Config, Data, Packable, Varies

class Settings(Config):
    epochs: int = 4
    batch_size: int = 16
    lr: float = 0.02
    width: int = 6
    start: str | None = None
{config}

class Model(Packable):
    config_class = Settings

    def __init__(self, config):
        super().__init__(config)
        width = config.width
        first = nn.Linear(3, width, bias=False)  # a bias would get rounding errors for gradients, which Adam amplifies
        self.net = nn.Sequential(first, nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Linear(width, 1))
{init}
        if config.start:
            self.load_state_dict(torch.load(config.start))

    @staticmethod
    def data(config, device):
        x = torch.randn(60, 3)
        y = x.sum(1, keepdim=True).sin()
        return Data({{"x": x[:40], "y": y[:40]}}, (x[40:], y[40:]))

    def loss(self, batch, numbers):
{loss}
        return (self.net(batch["x"]) - batch["y"]).square().mean()

    def evaluate(self, data, config):
{evaluate}
        x, y = data.held_out
        return {{"val_loss": (self.net(x) - y).square().mean(), "outputs": self.net(x)[:, 0]}}
{methods}
"""


def model(config="", init="", loss="", evaluate="", methods=""):
    """The text of a small model, with more lines in its config, its methods or its class."""
    parts = {"config": (config, 1), "init": (init, 2), "loss": (loss, 2), "evaluate": (evaluate, 2)}
    parts["methods"] = methods, 1
    return HEAD.format(**{n: textwrap.indent(textwrap.dedent(text), "    " * d) for n, (text, d) in parts.items()})


@pytest.fixture
def epochs(monkeypatch):
    """Each epoch that a run trains in this process, as its seed, its parameters but `epochs`, and the epoch."""
    trained, real = [], Epochs._train_epoch

    def counted(loop, epoch):
        for run in (run for run in loop.runs if not run.ended):
            fields = object.__getattribute__(run.config, "__dict__")  # unseen by the watch on `epochs`
            trained.append((run.seed, {**fields, "epochs": None, "start": bool(fields.get("start"))}, epoch))
        return real(loop, epoch)

    monkeypatch.setattr(Epochs, "_train_epoch", counted)
    return trained


def assert_same_runs(one, other, sweep="s"):
    """Two storages have the same ids, metrics and weights, bit for bit."""
    ours, theirs = (load(storage, sweep).filter(regex="^(run_id|status|epoch|metrics_.*)$") for storage in (one, other))
    assert ours.to_csv() == theirs.to_csv()
    for run_id in ours.query("status == 'done'")["run_id"]:
        torch.testing.assert_close(
            load_model(one, run_id).state_dict(), load_model(other, run_id).state_dict(), rtol=0, atol=0
        )
