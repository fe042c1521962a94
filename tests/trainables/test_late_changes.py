"""What a launch's own check can't see must still come out as in a plain loop, also across a pause."""

from dataclasses import replace

import pytest
import torch
from idioms.late import BATCH_SIZE, MODELS, Small
from idioms.oracle import plain_run
from idioms.training import Training, assert_same

from catsweep.trainables import Packable
from catsweep.trainables.engine.weights import dump_weights, restore_model
from catsweep.trainables.events import Advanced, Checkpointed, Member

TOLERANCE = 3e-4
MEMBERS = [
    Member(str(i), {"epochs": 4, "batch_size": BATCH_SIZE, "optimizer": "sgd", "lr": lr}, seed)
    for i, (seed, lr) in enumerate([(0, 0.01), (1, 0.02), (1, 0.005)])
]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_a_pack_follows_the_plain_loop_through_pauses_and_into_a_loaded_model(model, device):
    expected = {member.run_id: plain_run(model, member, device) for member in MEMBERS}
    trainings = {"uninterrupted": Training(model, MEMBERS, device)}
    if model.packs:
        trainings["uninterrupted"].assert_packed()
    for before, after in [(True, True), (True, False), (False, True)] if model.checkpoints else []:
        paused = Training(model, MEMBERS, device, pause_at=2, speed_ups=before)
        checkpoints = {event.run_id: event.dump() for event in paused.of(Checkpointed)}
        resumed = Training(
            model, [replace(m, checkpoint=checkpoints[m.run_id]) for m in MEMBERS], device, speed_ups=after
        )
        assert all(event.fraction > 0.5 for event in resumed.of(Advanced)), resumed.notices
        trainings[f"with speed-ups before the pause: {before}, and after it: {after}"] = resumed
    for what, training in trainings.items():
        for member in MEMBERS:
            assert_same(training.outcome(member), expected[member.run_id], TOLERANCE, what)

    member = MEMBERS[1]
    loaded = restore_model(model, member.params, member.seed, trainings["uninterrupted"].finished["1"].weights)
    assert not any(part.training for part in loaded.modules())
    tensors = dict([*loaded.named_parameters(), *loaded.named_buffers()])
    torch.testing.assert_close(tensors, expected["1"].tensors, rtol=TOLERANCE, atol=TOLERANCE, check_device=False)


class Truncated(Small):
    def setup(self):
        self.waiting = 0

    def build_optimizers(self, numbers):
        return torch.optim.SGD(self.parameters(), numbers["lr"])

    loss = Packable.loss

    def train_step(self, batch, numbers, optimizer):
        self.calls, self.waiting = self.calls + 1, self.waiting + (loss := self.error(batch))
        if self.calls % 4 == 0:
            optimizer.zero_grad()
            self.waiting.backward()
            optimizer.step()
            self.waiting = 0
        return loss


def test_a_history_that_a_later_step_differentiates_rules_a_checkpoint_out():
    paused = Training(Truncated, MEMBERS, pause_at=2)
    assert not paused.of(Checkpointed)
    assert "waiting can't be saved. It has an autograd history" in paused.notices[-1]


def test_a_model_that_could_not_be_saved_whole_loads_with_a_warning():
    class Streaming(Small):
        def loss(self, batch, numbers):
            self.stream = (i for i in range(3))
            return self.error(batch)

    weights = Training(Streaming, MEMBERS[:1]).finished["0"].weights
    with pytest.warns(UserWarning, match="stream couldn't be saved"):
        restore_model(Streaming, MEMBERS[0].params, MEMBERS[0].seed, weights)


def test_an_evaluation_whose_writes_to_parameters_are_undone_is_pointed_out():
    class Clamping(Small):
        def evaluate(self, data, config):
            self.first.weight.clamp_(-0.1, 0.1)
            return {}

    assert Training(Small, MEMBERS).notices == []
    assert "changes parameters, and those changes are undone" in Training(Clamping, MEMBERS).notices[0]
    assert Training(Small, MEMBERS).notices == []
    scored_once = [replace(member, params={**member.params, "epochs": 1}) for member in MEMBERS]
    assert "those changes are undone" in Training(Clamping, scored_once).notices[0]


def test_adam_recovers_from_a_nan_that_the_model_rolls_back():
    class RollingBack(Truncated):
        def build_optimizers(self, numbers):
            return torch.optim.Adam(self.parameters(), numbers["lr"])

        def train_step(self, batch, numbers, optimizer):
            self.count += 1
            before = [p.detach().clone() for p in self.parameters()]
            optimizer.zero_grad()
            ((loss := self.error(batch)) * torch.where(self.count == 10, torch.nan, 1.0)).backward()
            optimizer.step()
            for p, old in zip(self.parameters(), before, strict=True):
                p.data.copy_(torch.where(p.isfinite(), p, old))
                optimizer.state[p]["exp_avg"].nan_to_num_(0)
                optimizer.state[p]["exp_avg_sq"].nan_to_num_(1)
            return loss

    pack = Training(RollingBack, MEMBERS)
    pack.assert_packed()
    for member in MEMBERS:
        assert_same(pack.outcome(member), plain_run(RollingBack, member), TOLERANCE, member.run_id)


def test_weights_without_python_state_as_the_first_engine_stored_them_reach_what_eval_mode_derives():
    class Folding(Small):
        def train(self, mode=True):
            self.folded = self.last.weight.data @ self.first.weight.data
            return super().train(mode)

    member = MEMBERS[0]
    tensors = plain_run(Folding, member).tensors
    loaded = restore_model(Folding, member.params, member.seed, dump_weights(tensors))
    assert torch.equal(loaded.folded, tensors["last.weight"] @ tensors["first.weight"])
