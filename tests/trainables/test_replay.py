"""A recorded step on a CPU must be the eager one, bit for bit, or not be used."""

import numpy as np
import pytest
import torch
from packs import CATLPN, RENDERER, Toy, curve, members, train

from catsweep.trainables.engine import Mode
from catsweep.trainables.engine.replay import record
from catsweep.trainables.events import Notice
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.doubling import has_kernel
from catsweep.trainables.models.renderer.model import Renderer

RUNS = [(0, {}), (1, {"lr": 1e-3}), (2, {"weight_decay": 0.01})]
CALLS = 0
STATE = {"calls": 0}


def assert_as_eager(model, base, mode):
    pack = members(base | {"epochs": 3}, *RUNS)
    eager, (default, events) = train(model, pack, mode=Mode())[0], train(model, pack)
    assert not any(isinstance(event, Notice) for event in events)
    for run in "012":
        assert default[run].provenance["mode"] == mode
        np.testing.assert_equal([e.metrics for e in default[run].history], [e.metrics for e in eager[run].history])


@pytest.mark.parametrize(
    ("model", "base"),
    [
        (CatLPN, CATLPN),
        (CatLPN, CATLPN | {"architecture": "attention", "closure_steps": 4, "closure_gradient": "stop"}),
        (Renderer, RENDERER),
        (Renderer, RENDERER | {"model": "rgba"}),
        (Toy, {"clip_norm": 0.5, "optimizer": "adamw", "lr_schedule": "cosine"}),
    ],
)
def test_a_replayed_pack_has_the_eager_ones_numbers_exactly(model, base):
    assert_as_eager(model, base, "packed eager+replay")


def test_a_function_that_leaves_pytorch_is_not_replayed():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda x: torch.from_numpy(2 * x.detach().numpy()))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, grad: 2 * grad)
        vmap = staticmethod(lambda info, dims, x: (Doubled.apply(x), dims[0]))

    class Leaving(Toy):
        def loss(self, batch, numbers):
            return super().loss(batch | {"x": Doubled.apply(batch["x"])}, numbers)

    assert_as_eager(Leaving, {}, "packed eager")
    mode = "packed eager" if has_kernel(torch.ones(1)) else "packed eager+replay"
    assert_as_eager(Renderer, RENDERER | {"image_size": 32}, mode)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).T[1:, ::2].flip(0) * 2,
        lambda x: torch.tensor([1.0, 2, 3, 4]).add_(x[0]) * x,
        lambda x: (x @ x[0]).unsqueeze_(1).t_().mul_(3) + x.sum(1),
        lambda x: torch.cat([part.sort(1).values for part in (x * 2).split(1)][::-1]),
        lambda x: (x * 1).index_put_((torch.arange(2),), x[2]).flatten()[torch.arange(5) * 2],
        lambda x: torch.mul(x, 2, out=torch.empty(3, 4)).to(torch.float64).cumsum(0).float(),
        lambda x: x.new_zeros(0).sum() + torch.nn.functional.batch_norm(x, x[0].abs(), x[1].abs()),
    ],
)
def test_a_recording_follows_its_inputs_memory(function):
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    result = function(x).clone()
    replay = record(lambda: result.copy_(function(x)))
    for seed in (1, 2):
        x.normal_(generator=torch.Generator().manual_seed(seed))
        replay()
        assert torch.equal(result, function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x[x > 0],
        lambda x: x * sum(x.tolist()),
        lambda x: torch.from_numpy(np.sin(x.numpy())),
        lambda x: (x + 1).view(torch.int32) + 1,
        lambda x: torch.fft.fft(x).conj().real,
        lambda x: x.to_sparse() * 2,
        lambda x: torch.mul(x, 2, out=torch.empty(0)) + x.clone().resize_(1),
    ],
)
def test_what_a_replay_would_freeze_or_misread_is_not_recorded(function):
    assert record(lambda: function(torch.ones(3))) is None


@pytest.mark.parametrize("place", ["CALLS", "STATE", "Annealing.calls"])
def test_a_loss_that_counts_its_calls_outside_the_model_trains_singly_and_eagerly(place):
    class Annealing(Toy):
        calls = 0

        def loss(self, batch, numbers):
            global CALLS
            CALLS += place == "CALLS"
            STATE["calls"] += place == "STATE"
            Annealing.calls += place == "Annealing.calls"
            return super().loss(batch, numbers)

    finished, events = train(Annealing, members({}, *RUNS))
    assert {result.provenance["mode"] for result in finished.values()} == {"single eager"}
    assert all(place in event.text for event in events if isinstance(event, Notice))
    assert curve(finished["0"]) == pytest.approx(curve(train(Toy, members({}, *RUNS))[0]["0"]), rel=1e-4)
