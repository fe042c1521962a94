"""Whatever a step is made of, a run ends the same in a pack, alone, after a pause, and in a plain PyTorch loop."""

import functools
from dataclasses import replace

import pytest
import torch
from idioms.composing import CATALOGUE, Recipe, random_recipe
from idioms.oracle import plain_run
from idioms.training import Training, assert_same

from catsweep.trainables.engine import Mode
from catsweep.trainables.events import Advanced, Checkpointed

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated"),
    pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad"),  # reentrant checkpointing, in evaluate
]

SINGLE = [Recipe((idiom,)) for idiom in CATALOGUE]
COMPOSED = [random_recipe(seed) for seed in range(16)]


@functools.lru_cache(1)
def uninterrupted(recipe, device):
    """The model and its pack with the engine as it ships, which the other ways are compared with."""
    model = recipe.model()
    return model, Training(model, recipe.members(), device)


def assert_trains_as_a_plain_loop(recipe, device, model, pack):
    members = recipe.members()
    expected = {member.run_id: plain_run(model, member, device) for member in members}
    last, alone = members[-1], Training(model, members[-1:], device)
    assert_same(alone.outcome(last), expected[last.run_id], recipe.tolerance, "alone, against the plain loop")
    for member in members:
        what = f"{member.run_id} in a pack, against the plain loop"
        assert_same(pack.outcome(member), expected[member.run_id], recipe.tolerance, what)
    if recipe.packs:
        pack.assert_packed()


def assert_pack_alone_and_plain_loop_agree(recipe, device, monkeypatch):
    model, pack = uninterrupted(recipe, device)
    if not recipe.draws:
        assert_trains_as_a_plain_loop(recipe, device, model, pack)
        return
    # Hashed draws are not torch's, so with them a pack can only be held to a run alone.
    last = recipe.members()[-1]
    assert_same(
        pack.outcome(last), Training(model, [last], device).outcome(last), recipe.tolerance, "in a pack, against alone"
    )
    if recipe.packs:
        pack.assert_packed()
    monkeypatch.setattr("catsweep.trainables.engine.habits.HASHED_DRAWS", False)
    model = recipe.model()
    assert_trains_as_a_plain_loop(recipe, device, model, Training(model, recipe.members(), device))


def assert_resumes_exactly(recipe, device, paused):
    model, pack = uninterrupted(recipe, device)
    checkpoints = {event.run_id: event.dump() for event in paused.of(Checkpointed) if event.epoch == 1}
    assert checkpoints.keys() == paused.finished.keys(), paused.notices
    resumed = Training(
        model, [replace(member, checkpoint=checkpoints[member.run_id]) for member in recipe.members()], device
    )
    assert all(event.fraction > 0.5 for event in resumed.of(Advanced)), f"it started again, saying {resumed.notices}"
    # Runs that part ways after the pause took their first epoch in a pack, and the uninterrupted ones took it alone.
    modes = [{event.provenance["mode"].split()[0] for event in part.finished.values()} for part in (paused, pack)]
    # A GPU's sums have no fixed order.
    tolerance = 0 if modes[0] == modes[1] and device.type == "cpu" else recipe.tolerance
    for member in recipe.members():
        what = f"{member.run_id} resumed, against uninterrupted"
        assert_same(resumed.outcome(member), pack.outcome(member), tolerance, what)


def paused_after_one_epoch(recipe, device):
    model, _ = uninterrupted(recipe, device)
    return Training(model, recipe.members(), device, pause_at=1)


@pytest.mark.parametrize("recipe", SINGLE + COMPOSED, ids=str)
def test_a_model_trains_the_same_in_a_pack_alone_after_a_pause_and_in_a_plain_loop(recipe, device, monkeypatch):
    if recipe not in COMPOSED[4:]:
        paused = paused_after_one_epoch(recipe, device)
        if recipe.checkpoints or paused.of(Checkpointed):
            assert_resumes_exactly(recipe, device, paused)
        else:  # its state is hard to save
            assert any("checkpoint" in text for text in paused.notices + uninterrupted(recipe, device)[1].notices)
    assert_pack_alone_and_plain_loop_agree(recipe, device, monkeypatch)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", [recipe for recipe in SINGLE if recipe.packs], ids=str)
def test_compiled_for_a_gpu_an_idiom_trains_as_it_does_uncompiled(recipe):
    cuda = torch.device("cuda", 0)
    model, pack = uninterrupted(recipe, cuda)
    compiled = Training(model, recipe.members(), cuda, Mode(compiler="inductor", graph=True))
    for member in recipe.members():
        assert_same(compiled.outcome(member), pack.outcome(member), recipe.tolerance, member.run_id)
