"""Models that keep state in evaluate() or outside themselves, or take the random generator into their own hands."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from packs import Apply, Toy, around, curve, members, notices, plain_loop, train
from torch import nn

from catsweep.trainables.events import Checkpointed, Failed

RUNS = members({"epochs": 4}, (0, {"lr": 0.1}), (1, {"lr": 0.0}), (2, {}))
BACKBONE = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm1d(4), nn.Linear(4, 1))


def notes(events):
    return " ".join(notices(events))


def test_the_best_so_far_is_each_runs_own():
    class Model(Toy):
        best = 9e9

        def evaluate(self, data, config):
            error = super().evaluate(data, config)["error"].item()
            self.best = min(self.best, error)
            return {"error": error, "best": self.best}

    finished, events = train(Model, RUNS, checkpoint_seconds=0)
    assert not notes(events) and finished["0"].provenance["mode"].startswith("packed")
    assert [curve(run, "best")[-1] for run in finished.values()] == [min(curve(r, "error")) for r in finished.values()]
    saved = {e.run_id: e.dump() for e in events if isinstance(e, Checkpointed) and e.epoch == 2}
    resumed, _ = train(Model, [replace(member, checkpoint=saved[member.run_id]) for member in RUNS])
    assert [resumed[run].history for run in "012"] == [finished[run].history for run in "012"]


def test_an_array_that_evaluate_counts_in_still_packs():
    class Model(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.calls, self.last = np.zeros(1), 0.0

        def evaluate(self, data, config):
            self.calls += 1
            self.last = config.lr
            return {"calls": self.calls[0]}

    finished, events = train(Model, RUNS)
    assert not notes(events)
    assert [curve(run, "calls") for run in finished.values()] == [[1, 2, 3, 4]] * 3


def test_a_module_built_at_import_starts_the_same_in_every_run_and_is_left_as_it_was():
    before = copy.deepcopy(BACKBONE)
    model, twin = around(lambda: BACKBONE), around(lambda: copy.deepcopy(before))
    for pack in (RUNS, RUNS[1:], RUNS[:1]):
        finished, events = train(model, pack)
        assert not notes(events)
        for member in pack:
            assert curve(finished[member.run_id]) == pytest.approx(plain_loop(twin, member)[0], rel=2e-4)
        torch.testing.assert_close(BACKBONE.state_dict(), before.state_dict(), rtol=0, atol=0)
        assert BACKBONE.training
        assert all(p.grad is None and p.untyped_storage().nbytes() == p.nbytes for p in BACKBONE.parameters())


def test_what_evaluate_writes_to_a_buffer_reaches_the_loss_and_still_packs():
    class Model(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("weight", torch.ones(()))

        def loss(self, batch, numbers):
            return self.weight + 0 * super().loss(batch, numbers)

        def evaluate(self, data, config):
            self.weight = self.weight * (0.5 + config.lr)
            return {}

    finished, events = train(Model, RUNS)
    assert not notes(events)
    for run, factor in zip(finished.values(), (0.6, 0.5, 0.51), strict=True):
        assert curve(run) == pytest.approx([factor**epoch for epoch in range(4)])


def test_a_tensor_that_each_pass_keeps_is_there_for_evaluate():
    def keeping(layer, x):
        layer.kept = layer.inner(x)
        return layer.kept

    model = around(lambda: Apply(keeping, inner=nn.Linear(3, 3)))

    class Reading(model):
        def evaluate(self, data, config):
            return {"kept": self.net.kept.mean()}

    for kind, metric in [(model, "error"), (Reading, "kept")]:
        finished, events = train(kind, RUNS)
        assert not notes(events)
        for member in RUNS:
            run = finished[member.run_id]
            assert run.provenance["mode"].startswith("packed")
            assert curve(run, metric)[-1] == pytest.approx(plain_loop(kind, member)[1][metric].item(), rel=1e-3)


def fixed_projection(_, x):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return x @ torch.randn(3, 3)


def test_a_loss_that_seeds_its_own_draws_gets_those():
    model = around(lambda: Apply(fixed_projection))
    finished, events = train(model, RUNS)
    assert not notes(events)
    assert curve(finished["2"]) == pytest.approx(plain_loop(model, RUNS[2])[0], rel=1e-4)


def test_a_draw_may_need_gradients():
    def penalised(layer, x):
        with torch.enable_grad():
            z = torch.randn(len(x), 3, requires_grad=True)
            return x + torch.autograd.grad(layer.head(z).sum(), z, create_graph=True)[0]

    model = around(lambda: Apply(penalised))
    assert curve(train(model, RUNS)[0]["2"]) == pytest.approx(plain_loop(model, RUNS[2])[0], rel=1e-4)


def test_a_constructor_that_seeds_and_an_optimiser_of_ones_own_are_pointed_out():
    model = around(lambda: torch.manual_seed(1) and nn.Linear(3, 1))
    model.configure_optimizers = None
    said = notes(train(model, RUNS)[1])
    assert "calls torch.manual_seed" in said and "configure_optimizers is never called" in said


def test_a_lazy_layer_is_refused_with_advice():
    errors = {e.error for e in train(around(lambda: nn.LazyLinear(1)), RUNS)[1] if isinstance(e, Failed)}
    assert len(errors) == 1 and "Give it its sizes" in errors.pop()
