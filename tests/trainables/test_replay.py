"""A recorded step on a CPU must be the eager one, bit for bit, or not be used."""

import importlib
import itertools
import random
import time

import numpy as np
import pytest
import torch
from packs import CATLPN, RENDERER, Apply, Toy, around, curve, members, notices, plain_loop, train

from catsweep.trainables.engine import Mode
from catsweep.trainables.engine.recorded import program
from catsweep.trainables.engine.recorder import Recorder
from catsweep.trainables.engine.state.code import OwnCode
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

RUNS = [(0, {}), (1, {"lr": 1e-3}), (2, {"weight_decay": 0.01})]
CALLS = 0
STATE = {"calls": 0}


def assert_as_eager(model, base, mode, options=None):
    pack = members(base | {"epochs": 3}, *RUNS)
    eager, (default, events) = train(model, pack, mode=Mode())[0], train(model, pack, **(options or {}))
    assert not notices(events)
    for run in "012":
        assert default[run].provenance["mode"] == mode
        np.testing.assert_equal([e.metrics for e in default[run].history], [e.metrics for e in eager[run].history])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "base"),
    [
        (CatLPN, CATLPN),
        (CatLPN, CATLPN | {"architecture": "attention", "closure_steps": 4, "closure_gradient": "stop"}),
        (Renderer, RENDERER | {"image_size": 32}),  # with the kernel in C++
        (Renderer, RENDERER | {"model": "rgba"}),
        (Toy, {"clip_norm": 0.5, "optimizer": "adamw", "lr_schedule": "cosine"}),
    ],
)
def test_a_replayed_pack_has_the_eager_ones_numbers_exactly(model, base):
    assert_as_eager(model, base, "packed eager+replay", options={"mode": Mode(replay=True)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).T[1:, ::2].flip(0) * 2,
        lambda x: torch.tensor([1.0, 2, 3, 4]).add_(x[0]) * x,
        lambda x: (x @ x[0]).unsqueeze_(1).t_().mul_(3) + x.sum(1),
        lambda x: torch.cat([part.sort(1).values for part in (x * 2).split(1)][::-1]),
        lambda x: (x * 1).index_put_((torch.arange(2),), x[2]).flatten()[torch.arange(5) * 2],
        lambda x: torch.empty(3, 4).copy_(x).to(torch.float64).cumsum(0).float(),
        lambda x: x.new_zeros(0).sum() + torch.nn.functional.batch_norm(x, x[0].abs(), x[1].abs()),
    ],
)
@pytest.mark.parametrize("compiler", [None, "aot_eager"])
def test_a_recording_follows_its_inputs_memory(function, compiler):
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    result = function(x).clone()
    with Recorder() as recording:
        result.copy_(function(x))
    assert not recording.gave_up
    replay = program.compiled(recording, compiler) if compiler else program.replay(recording)
    for seed in (1, 2):
        x.normal_(generator=torch.Generator().manual_seed(seed))
        replay()
        assert torch.equal(result, function(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x[x > 0],
        lambda x: x * sum(x.tolist()),
        lambda x: torch.from_numpy(np.sin(x.numpy())),
        lambda x: (x + 1).view(torch.int32) % 7,
        lambda x: torch.fft.fft(x).conj().real,
        lambda x: torch.mul(x, 2, out=torch.empty(3)),
        lambda x: torch.mul(x, 2, out=torch.empty(0)) + x.clone().resize_(1),
    ],
)
def test_what_a_replay_would_freeze_or_misread_is_not_recorded(function):
    """The function's input is the same for all members, and another at each step."""

    def layer(m, x):
        return x * function(m.buffer.add_(0.7).sin()).sum()

    assert_as_eager(around(lambda: Apply(layer, buffer=torch.arange(3.0))), {}, "packed eager")


def iterating(scales):
    return Apply(lambda m, x: x * next(m.scales) if m.training else x, scales=scales)


def enclosing():
    calls = 0

    def layer(m, x):
        nonlocal calls
        calls += m.training
        return x * (1 + (calls > 7))

    return Apply(layer)


UNSTEADY = {
    "an iterator": lambda: iterating(iter([1.0] * 7 + [2.0] * 99)),
    "a counter in a closure": enclosing,
    "a print": lambda: Apply(lambda m, x: print("step") or x),
    "the clock": lambda: Apply(lambda m, x: x * (time.time() > 0)),
    "Python's generator": lambda: Apply(lambda m, x: x * (random.random() < 2)),
}


@pytest.mark.parametrize("name", UNSTEADY)
def test_a_step_that_may_differ_next_time_keeps_its_python(name):
    model, pack = around(UNSTEADY[name]), members({"epochs": 4}, (0, {}), (0, {"lr": 0.03}))
    finished, _ = train(model, pack)
    assert finished["1"].provenance["mode"] == "packed eager"
    assert curve(finished["1"]) == pytest.approx(plain_loop(model, pack[1])[0], rel=1e-4)


def test_a_library_that_another_environment_lends_is_not_the_models_own_code(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "lent_library.py").write_text("")
    (tmp_path / "own_helpers.py").write_text("")
    monkeypatch.syspath_prepend(folder), monkeypatch.syspath_prepend(tmp_path)
    names = [importlib.import_module(name).__name__ for name in ("lent_library", "own_helpers")]
    assert [OwnCode(Toy).has(name) for name in names] == [False, True]


def test_a_model_may_promise_that_its_step_is_static():
    model = around(lambda: iterating(2.0 for _ in itertools.count()))
    promising = type("Promising", (model,), {"static_step": True})
    pack = members({}, *RUNS)
    careful, promised = train(model, pack)[0]["1"], train(promising, pack)[0]["1"]
    assert (careful.provenance["mode"], promised.provenance["mode"]) == ("packed eager", "packed eager+replay")
    assert curve(promised) == pytest.approx(curve(careful), rel=1e-5)


@pytest.mark.parametrize("place", ["CALLS", "STATE", "Annealing.calls"])
def test_each_run_has_its_own_count_of_calls_outside_the_model(place):
    class Annealing(Toy):
        calls = 0

        def loss(self, batch, numbers):
            global CALLS
            CALLS += place == "CALLS"
            STATE["calls"] += place == "STATE"
            Annealing.calls += place == "Annealing.calls"
            return {"loss": super().loss(batch, numbers), "calls": CALLS + STATE["calls"] + Annealing.calls}

    finished, _ = train(Annealing, members({"batch_size": 20}, *RUNS))
    assert {result.provenance["mode"] for result in finished.values()} == {"packed eager"}
    assert [curve(run, "train_calls") for run in finished.values()] == [[1.5, 3.5, 5.5, 7.5, 9.5, 11.5]] * 3
    assert (CALLS, STATE["calls"], Annealing.calls) == (0, 0, 0)
