"""What a launch's own check can't see must still come out as in a plain loop, also across a pause."""

from dataclasses import replace

import pytest
import torch
from idioms.late import BATCH_SIZE, MODELS
from idioms.oracle import plain_run
from idioms.training import Training, assert_same

from catsweep.trainables.engine.weights import restore_model
from catsweep.trainables.events import Advanced, Checkpointed, Member

TOLERANCE = 3e-4
MEMBERS = [
    Member(str(i), {"epochs": 4, "batch_size": BATCH_SIZE, "optimizer": "sgd", "lr": lr}, seed)
    for i, (seed, lr) in enumerate([(0, 0.01), (1, 0.02), (1, 0.005)])
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_a_pack_follows_the_plain_loop_through_pauses_and_into_a_loaded_model(model):
    expected = {member.run_id: plain_run(model, member) for member in MEMBERS}
    trainings = {"uninterrupted": Training(model, MEMBERS)}
    if model.packs:
        trainings["uninterrupted"].assert_packed()
    for before, after in [(True, True), (True, False), (False, True)]:
        paused = Training(model, MEMBERS, pause_at=2, speed_ups=before)
        checkpoints = {event.run_id: event.dump() for event in paused.of(Checkpointed)}
        resumed = Training(model, [replace(m, checkpoint=checkpoints[m.run_id]) for m in MEMBERS], speed_ups=after)
        assert all(event.fraction > 0.5 for event in resumed.of(Advanced)), resumed.notices
        trainings[f"with speed-ups before the pause: {before}, and after it: {after}"] = resumed
    for what, training in trainings.items():
        for member in MEMBERS:
            assert_same(training.outcome(member), expected[member.run_id], TOLERANCE, what)

    member = MEMBERS[1]
    loaded = restore_model(model, member.params, member.seed, trainings["uninterrupted"].finished["1"].weights)
    assert not any(part.training for part in loaded.modules())
    tensors = dict([*loaded.named_parameters(), *loaded.named_buffers()])
    torch.testing.assert_close(tensors, expected["1"].tensors, rtol=TOLERANCE, atol=TOLERANCE)
