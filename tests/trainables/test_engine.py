import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from packs import ATTRIBUTES, CATLPN, RENDERER, TAUGHT, Toy, curve, members, plain_loop, train
from torch import nn

from catsweep.trainables import Data
from catsweep.trainables.engine.alone import Alone
from catsweep.trainables.engine.packed.pack import Pack
from catsweep.trainables.events import Checkpointed, Failed, Notice
from catsweep.trainables.models.attributes.model import Attributes
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

CATLPN_RUNS = [(0, {}), (1, {"lambda_closure": 0, "lr": 1e-3}), (0, {"beta": 2, "warmup_epochs": 7, "data_seed": 1})]
RENDERER_RUNS = [(0, {}), (1, {"support": "diagonal", "lr": 1e-3}), (2, {"weight_decay": 0, "lr_final": 1e-3})]
TOY_RUNS = [(0, {}), (1, {"penalty": 0.5, "weight_decay": 0.3}), (2, {"slope": -2.0, "lr": 3e-2})]


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "base", "runs", "metric"),
    [
        (CatLPN, CATLPN, CATLPN_RUNS, "test_loss"),
        (CatLPN, CATLPN | {"composer": False, "kl_reduction": "sum"}, CATLPN_RUNS, "val_kl"),
        (CatLPN, CATLPN | {"batch_size": 2, "epochs": 1}, CATLPN_RUNS, "test_loss"),  # two blocks of noise
        (Renderer, RENDERER, RENDERER_RUNS, "mse_id"),
        (Renderer, RENDERER | {"model": "monolithic"}, RENDERER_RUNS, "mse_id"),
        (Renderer, RENDERER | {"model": "rgba"}, RENDERER_RUNS, "mse_all"),
        (CatLPN, TAUGHT, [*CATLPN_RUNS, (3, {"two_step_share": 0.9})], "weight_closure"),
        (Renderer, RENDERER | {"sprites": 3, "epochs": 4}, RENDERER_RUNS, "mse_all"),
        (Attributes, ATTRIBUTES, [(0, {}), (1, {"support": "orthogonal", "lr": 1e-3})], "mse_rotation"),
        (Toy, {}, TOY_RUNS, "error"),
        (Toy, {}, TOY_RUNS[1:2], "error"),
        (Toy, {"optimizer": "adamw"}, TOY_RUNS, "unused"),
        (Toy, {"optimizer": "sgd", "lr_schedule": "cosine"}, TOY_RUNS, "error"),
        (Toy, {"optimizer": "sgd", "clip_norm": 0.5}, TOY_RUNS, "error"),
        (Toy, {"optimizer": "sgd", "sgd_momentum": 0.9}, [*TOY_RUNS, (0, {"sgd_momentum": 0.5})], "error"),
        (Toy, {"optimizer": "adamw", "adam_beta1": 0.5, "adam_beta2": 0.9, "clip_norm": 0.5}, TOY_RUNS, "error"),
        (Toy, {"steps_per_epoch": 2}, TOY_RUNS, "error"),  # a pass over the data is three steps
        (Toy, {"steps_per_epoch": 7, "lr_schedule": "cosine"}, TOY_RUNS, "error"),
        (CatLPN, CATLPN | {"batch_size": 2, "epochs": 3, "steps_per_epoch": 17}, CATLPN_RUNS, "test_loss"),
    ],
)
def test_each_member_follows_a_plain_torch_optim_loop(model, base, runs, metric):
    pack = members(base, *runs)
    finished, _ = train(model, pack)
    for member in pack:
        losses, scores = plain_loop(model, member)
        result = finished[member.run_id]
        assert result.provenance["mode"] == ("packed eager+replay" if len(pack) > 1 else "single eager")
        assert curve(result) == pytest.approx(losses, rel=2e-4)
        assert curve(result, metric)[-1] == pytest.approx(scores[metric].item(), rel=1e-3)


@pytest.mark.slow
def test_a_run_depends_on_its_seed_and_not_on_its_place():
    first, _ = train(CatLPN, members(CATLPN, (5, {}), (6, {}), (5, {})))
    second, _ = train(CatLPN, members(CATLPN, (9, {"lr": 0.1}), (5, {})))
    assert curve(first["0"]) == pytest.approx(curve(first["2"]), rel=1e-6)
    assert curve(first["0"]) == pytest.approx(curve(second["1"]), rel=1e-5)
    assert curve(first["0"]) != pytest.approx(curve(first["1"]), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "base"), [(CatLPN, CATLPN), (Renderer, RENDERER), (Toy, {"clip_norm": 1.0})])
def test_a_member_that_turns_nan_changes_nothing_for_its_neighbours(model, base):
    calm, _ = train(model, members(base, (0, {}), (1, {}), (2, {})))
    upset, _ = train(model, members(base, (0, {}), (1, {"lr": 1e37}), (2, {})))
    assert [upset[run].status for run in "012"] == ["done", "diverged", "done"]
    assert upset["1"].history[-1].epoch == 1
    for run in "02":
        np.testing.assert_equal([e.metrics for e in upset[run].history], [e.metrics for e in calm[run].history])


def resumed_from(pack, events, epochs):
    states = {(event.run_id, event.epoch): event.dump() for event in of_type(events, Checkpointed)}
    return [replace(m, checkpoint=states.get((m.run_id, epoch))) for m, epoch in zip(pack, epochs, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "base", "runs"), [(CatLPN, CATLPN, CATLPN_RUNS), (Renderer, RENDERER, RENDERER_RUNS), (Toy, {}, TOY_RUNS)]
)
def test_resuming_the_same_pack_is_exact(model, base, runs):
    pack = members(base, *runs)
    whole, events = train(model, pack, checkpoint_seconds=0)
    resumed, later = train(model, resumed_from(pack, events, [3, 3, 3]), checkpoint_seconds=0)
    assert min(event.epoch for event in of_type(later, Checkpointed)) == 4
    for run in whole:
        np.testing.assert_equal([vars(e) for e in resumed[run].history], [vars(e) for e in whole[run].history])


def test_epochs_of_so_many_steps_report_the_step_and_resume_in_the_middle_of_a_pass():
    pack = members({"steps_per_epoch": 4, "eval_every": 2}, *TOY_RUNS)
    whole, events = train(Toy, pack, checkpoint_seconds=0)
    assert curve(whole["0"], "step") == [8, 16, 24]
    assert train(Toy, resumed_from(pack, events, [1, 1, 1]))[0]["1"].history == whole["1"].history


def test_checkpoints_can_be_packed_anew_even_from_different_epochs():
    pack = members({}, *TOY_RUNS)
    whole, events = train(Toy, pack, checkpoint_seconds=0)
    resumed, _ = train(Toy, resumed_from(pack, events, [2, 0, 2])[::-1])
    for run in "012":
        assert curve(resumed[run], "error") == pytest.approx(curve(whole[run], "error"), rel=1e-4)


def test_a_damaged_checkpoint_is_named_and_the_run_starts_again():
    pack = members({}, (0, {}))
    whole, events = train(Toy, pack, checkpoint_seconds=0)
    resumed, later = train(Toy, [replace(pack[0], checkpoint=of_type(events, Checkpointed)[0].dump()[:200])])
    assert "checkpoint can't be read" in of_type(later, Notice)[0].text
    assert resumed["0"].history == whole["0"].history


def test_a_pack_that_runs_out_of_memory_is_split_and_goes_on_from_its_checkpoint(monkeypatch):
    pack = members({}, *TOY_RUNS, (3, {}), (4, {}))
    whole, _ = train(Toy, pack)
    sizes = []

    def scarce(take_step):
        def step(way, inputs):
            sizes.append(way.size)
            if way.size > 2 and len(sizes) > 7:  # in the third epoch
                raise torch.OutOfMemoryError("CUDA out of memory")
            take_step(way, inputs)

        return step

    monkeypatch.setattr(
        "catsweep.trainables.engine.training.checked_plan", lambda choice: choice.plan
    )  # it takes steps too
    for way in (Pack, Alone):
        monkeypatch.setattr(way, "take_step", scarce(way.take_step))
    split, events = train(Toy, pack, checkpoint_seconds=0)
    assert "OutOfMemoryError" in of_type(events, Notice)[0].text
    assert sizes.count(1) == 4 * 3  # four epochs of three steps were left
    for run in whole:
        assert curve(split[run]) == pytest.approx(curve(whole[run]), rel=1e-4)


@pytest.mark.parametrize("where", ["data", "evaluate"])
def test_a_member_that_raises_fails_alone(where):
    class Touchy(Toy):
        @staticmethod
        def data(config, device):
            if where == "data" and config.slope < 0:
                raise ValueError("no negative slopes")
            return Toy.data(config, device)

        def evaluate(self, data, config):
            if config.slope < 0:
                raise ValueError("no negative slopes")
            return super().evaluate(data, config)

    finished, events = train(Touchy, members({}, *TOY_RUNS))
    assert sorted(finished) == ["0", "1"]
    assert [(f.run_id, f.error) for f in of_type(events, Failed)] == [("2", "ValueError: no negative slopes")]


def test_draws_from_pytorchs_generator_pack_and_follow_the_seed():
    class Dropping(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.net[2] = nn.AlphaDropout(0.5)

    finished, events = train(Dropping, members({}, (0, {}), (1, {}), (0, {})))
    assert not of_type(events, Notice)
    assert {result.provenance["mode"] for result in finished.values()} == {"packed eager+replay"}
    alone, _ = train(Dropping, members({}, (1, {})))
    assert curve(finished["1"]) == pytest.approx(curve(alone["0"]), rel=1e-4)
    assert curve(finished["0"]) == curve(finished["2"]) != curve(finished["1"])


def test_a_model_that_keeps_a_varying_number_is_refused_rather_than_trained_with_its_neighbours():
    class Keeping(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.penalty = config.penalty

    finished, events = train(Keeping, members({}, *TOY_RUNS))
    assert not finished
    assert all("penalty may differ inside a pack" in failed.error for failed in of_type(events, Failed))
    assert len(of_type(events, Failed)) == 3


def test_members_that_share_data_share_its_memory():
    built = []

    class Counting(Toy):
        @staticmethod
        def data(config, device):
            built.append(config.slope)
            return Toy.data(config, device)

        def evaluate(self, data, config):
            return {"address": data.train["y"].data_ptr()}

    finished, _ = train(Counting, members({"epochs": 1}, *TOY_RUNS))
    addresses = [curve(finished[run], "address") for run in "012"]
    assert built == [1.0, -2.0]
    assert addresses[0] == addresses[1] != addresses[2]


def test_data_of_unequal_lengths_are_refused():
    class Uneven(Toy):
        @staticmethod
        def data(config, device):
            return Data({"x": torch.ones(4, 3), "y": torch.ones(5, 1)})

    _, events = train(Uneven, members({}, (0, {})))
    assert "must all have the same length" in of_type(events, Failed)[0].error


def test_an_evaluation_may_use_gradients_and_return_arrays_without_touching_training():
    class Probing(Toy):
        def evaluate(self, data, config):
            with torch.enable_grad():
                x = data.train["x"].clone().requires_grad_()
                self.net(x).sum().backward()
            self.net[3].weight.zero_()
            return {"slopes": x.grad, "note": "text"}

    pack = members({"eval_every": 4}, *TOY_RUNS)
    plain, _ = train(Toy, pack)
    probed, events = train(Probing, pack)
    assert [evaluation.epoch for evaluation in probed["1"].history] == [4, 6]
    assert curve(probed["1"]) == curve(plain["1"])
    assert np.load(io.BytesIO(probed["1"].artifacts))["slopes"].shape == (40, 3)
    assert any("'note'" in notice.text for notice in of_type(events, Notice))


def test_training_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    train(Toy, members({}, (0, {})))
    assert torch.equal(torch.get_rng_state(), before)
