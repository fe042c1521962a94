"""Models that were written on a laptop, on the fake GPU."""

from unittest import mock

import pytest
import torch
from packs import NotesItsTypes, Toy, curve, members, plain_loop
from torch import nn

from catsweep.trainables import Data, EachEpoch
from catsweep.trainables.engine.packed import general
from catsweep.trainables.engine.speed.mode import Mode
from catsweep.trainables.limits import Limits

from . import runtime
from .training import trained

pytestmark = pytest.mark.fake_cuda

GRAPH = Mode(graph=True, scores_together=True)
PACK = members({"epochs": 3, "batch_size": 8, "eval_every": 1}, (0, {}), (1, {"lr": 3e-3}))


class Forgetful(Toy):
    """Never names a device."""

    def __init__(self, config):
        super().__init__(config)
        self.basis = torch.randn(3, 3)
        self.parts = {"shifts": [torch.randn(3)], "column": self.basis[:, 0]}

    @staticmethod
    def data(config, device):
        x = torch.randn(60, 3)
        y = x.sum(1, keepdim=True)
        return Data({"x": x[:40], "y": y[:40].numpy()}, {"test": (x[40:], y[40:])})

    def error(self, x, y):
        return (self.net(x @ self.basis + self.parts["shifts"][0] * self.parts["column"]) - y).square().mean()

    def loss(self, batch, numbers):
        return self.error(batch["x"], torch.as_tensor(batch["y"]))

    def evaluate(self, data, config):
        return {"error": self.error(*data.held_out["test"])}


class MixesDevices(Toy):
    def loss(self, batch, numbers):
        return super().loss(batch | {"x": batch["x"] * torch.ones(3)}, numbers)


class Waits(Toy):
    """PyTorch copies the 0 from the host, and blocks."""

    def loss(self, batch, numbers):
        weights = torch.ones(3, device=batch["x"].device)
        weights[torch.arange(1, device=weights.device)] = 0
        return super().loss(batch | {"x": batch["x"] * weights}, numbers)


class CountsOnTheHost(Toy):
    def __init__(self, config):
        super().__init__(config)
        self.steps = 0

    def loss(self, batch, numbers):
        self.steps += 1
        return super().loss(batch, numbers) * self.steps


class DrawsOnTheHost(Toy):
    def loss(self, batch, numbers):
        return super().loss(batch, numbers) * torch.distributions.Beta(2.0, 2.0).sample()


class Drops(Toy):
    def __init__(self, config):
        super().__init__(config)
        self.net[2] = nn.Sequential(nn.Tanh(), nn.Dropout(0.3))


class OwnStep(Toy):
    """Its Adam keeps the count of steps on the CPU."""

    loss = Toy.__base__.loss

    def build_optimizers(self, numbers):
        return torch.optim.Adam(self.parameters(), numbers["lr"])

    def train_step(self, batch, numbers, optimizer):
        optimizer.zero_grad()
        (loss := Toy.loss(self, batch, numbers)).backward()
        optimizer.step()
        return loss


def assert_alike(training, expected, mode):
    assert training.failed == {}
    for run, finished in expected.finished.items():
        assert training.finished[run].provenance["mode"] == mode
        for metric in ("train_loss", "error"):
            assert curve(training.finished[run], metric) == pytest.approx(curve(finished, metric), rel=1e-3)


def alone(model):
    return trained(model, PACK, limits=Limits(speed_ups=False))


def test_plain_attributes_and_held_out_data_are_moved(on_gpu):
    expected = alone(Forgetful)
    assert_alike(on_gpu(alone, Forgetful), expected, "single eager")
    assert_alike(on_gpu(trained, Forgetful, PACK, mode=GRAPH), expected, "packed eager+graph")


def test_a_step_that_mixes_devices_fails_with_pytorchs_message(on_gpu):
    failed = on_gpu(trained, MixesDevices, PACK, mode=GRAPH).failed
    assert ["same device" in failed[run] for run in "01"] == [True, True]


@pytest.mark.parametrize(
    ("model", "mode", "reason"),
    [
        (Waits, "packed eager+replay", "synchronizing CUDA operation"),
        (CountsOnTheHost, "packed eager", "it changes"),
        (DrawsOnTheHost, "packed eager+replay", "the step draws"),
    ],
)
def test_a_step_that_a_graph_would_break_goes_on_without_one(on_gpu, model, mode, reason):
    training = on_gpu(trained, model, PACK, mode=GRAPH)
    assert_alike(training, on_gpu(alone, model), mode)
    (notice,) = training.notices
    assert "runs without a CUDA graph" in notice and reason in notice


@pytest.mark.parametrize("model", [Drops, OwnStep])
def test_dropout_and_a_models_own_step_go_in_a_graph(on_gpu, model):
    assert_alike(on_gpu(trained, model, PACK, mode=GRAPH), alone(model), "packed eager+graph")


def test_a_lone_run_goes_in_a_graph(on_gpu):
    finished = on_gpu(trained, Toy, PACK[:1], mode=GRAPH).finished["0"]
    assert finished.provenance["mode"] == "single eager+graph"
    assert curve(finished) == pytest.approx(plain_loop(Toy, PACK[0])[0], rel=1e-3)


@pytest.mark.parametrize("model", [Forgetful, Drops, OwnStep])
def test_resuming_on_the_gpu_is_exact(on_gpu, model):
    whole = on_gpu(trained, model, PACK, mode=GRAPH)
    resumed = on_gpu(trained, model, whole.resumed(PACK), mode=GRAPH)
    assert resumed.checkpoints == {}, "the first epoch was trained again"
    assert [resumed.finished[run].history for run in "01"] == [whole.finished[run].history for run in "01"]


@pytest.mark.parametrize("mode", [Mode(), GRAPH], ids=str)
@pytest.mark.parametrize(("model", "waits_at_each_step"), [(Drops, False), (Waits, True)])
def test_the_engine_never_waits_between_steps(on_gpu, model, waits_at_each_step, mode):
    def waits(steps):
        pack = members({"epochs": 1, "batch_size": 8, "steps_per_epoch": steps}, (0, {}), (1, {}))
        return on_gpu(trained, model, pack, mode=mode).waits

    waits(1)  # a process checks a model against the plain loop only once
    assert (waits(16) > waits(8)) == waits_at_each_step


class Reads(Toy):
    """Its layers have kernels of their own on a GPU."""

    def __init__(self, config):
        super().__init__(config)
        self.lstm, self.gru = nn.LSTM(1, 4, batch_first=True), nn.GRU(4, 3, batch_first=True)
        self.bare = nn.ModuleList([nn.GRUCell(3, 3, bias=False), nn.LSTMCell(3, 3, bias=False)])
        self.norm, self.attention = nn.RMSNorm([3, 4]), nn.MultiheadAttention(4, 2, batch_first=True)

    def loss(self, batch, numbers):
        tokens = self.norm(self.lstm(batch["x"][..., None])[0])
        last = self.gru(tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0])[1][0]
        cell = self.bare[1](self.bare[0](nn.functional.rms_norm(last, [3])))[1]
        return super().loss(batch | {"x": batch["x"] + cell}, numbers)


def with_the_looped_operations(model, pack):
    with mock.patch.object(general, "_Call", wraps=general._Call) as call:
        training = trained(model, pack, mode=GRAPH)
    return training, {str(made.args[1]) for made in call.call_args_list}


def test_a_gpus_own_kernels_serve_the_whole_pack_at_once(on_gpu):
    pack = members({"epochs": 3, "batch_size": 8, "optimizer": "sgd", "lr": 0.1}, (0, {}), (1, {"lr": 0.05}))
    training, looped = on_gpu(with_the_looped_operations, Reads, pack)
    assert (training.failed, training.notices) == ({}, [])
    assert [name for name in looped if "fused" in name or "attention" in name] == []
    for member in pack:
        assert training.finished[member.run_id].provenance["mode"] == "packed eager+graph"
        assert curve(training.finished[member.run_id]) == pytest.approx(plain_loop(Reads, member)[0], rel=1e-4)


class DropsBetweenLayers(Toy):
    def __init__(self, config):
        super().__init__(config)
        self.gru = nn.GRU(3, 3, num_layers=2, dropout=0.001)

    def loss(self, batch, numbers):
        return super().loss(batch | {"x": self.gru(batch["x"])[0]}, numbers)


def test_runs_whose_dropout_cudnn_would_draw_train_alone_however_slight_it_is(on_gpu):
    training = on_gpu(trained, DropsBetweenLayers, PACK, mode=GRAPH)
    assert_alike(training, on_gpu(alone, DropsBetweenLayers), "single eager")
    assert any("train alone, because cuDNN draws the dropout" in notice for notice in training.notices)


class Wide(Toy):
    """A step takes about 25 MB."""

    class config_class(Toy.config_class):
        def pack_limit(self, gpu):
            return 1000

    def __init__(self, config):
        super().__init__(config)
        self.unused = nn.Parameter(torch.ones(1_500_000))


def test_a_pack_fits_its_share_of_the_memory_whatever_its_own_limit(on_gpu):
    pack = members({"epochs": 1}, *((seed, {}) for seed in range(4)))
    for share, sizes in [(1, [4]), (120e6 / runtime.H100.total_memory, [2, 2])]:
        training = on_gpu(trained, Wide, pack, mode=Mode(), gpu_share=share)
        assert (training.packs[-len(sizes) :], len(training.finished)) == (sizes, 4)


@pytest.mark.parametrize("speed_ups", [True, False])
@pytest.mark.parametrize(("precision", "product"), [("auto", 4), ("bfloat16", 2)])
def test_a_runs_precision_is_the_same_in_a_pack_and_alone(on_gpu, precision, product, speed_ups):
    pack = members({"epochs": 1, "precision": precision}, (0, {}), (1, {}))
    finished = on_gpu(trained, NotesItsTypes, pack, limits=Limits(speed_ups=speed_ups)).finished["0"]
    assert [curve(finished, f"train_{name}") for name in ("product", "softmax", "norm")] == [[product], [4], [4]]
    assert finished.provenance["precision"] == {4: "float32", 2: "bfloat16"}[product]


class Annealed(Toy):
    def build_optimizers(self, numbers):
        optimizer = torch.optim.SGD(self.parameters(), lr=30 * numbers["lr"])
        return [optimizer, EachEpoch(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.1))]


def test_a_rate_that_changes_between_epochs_gets_a_new_graph_and_no_compiler(on_gpu):
    graphed = on_gpu(trained, Annealed, PACK, mode=Mode(compiler="inductor", graph=True))
    alone = on_gpu(trained, Annealed, PACK, limits=Limits(speed_ups=False))
    assert graphed.failed == {} and len(graphed.finished) == len(PACK)
    for run_id, finished in graphed.finished.items():
        assert finished.provenance["mode"] == "packed eager+graph"
        assert curve(finished) == pytest.approx(curve(alone.finished[run_id]), rel=1e-4)
