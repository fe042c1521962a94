"""The engine on a real GPU. The oracle is a plain loop on the same GPU, whose draws differ from a CPU's."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from own_steps import Averaging
from packs import CATLPN, RENDERER, NotesItsTypes, Toy, around, curve, members, notices, plain_loop, train
from torch import nn

from catsweep.trainables.engine import Mode
from catsweep.trainables.engine.packed import evaluation
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.events import Checkpointed
from catsweep.trainables.limits import Limits
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

pytestmark = pytest.mark.cuda

CUDA = torch.device("cuda", 0)
RUNS = [(0, {}), (1, {"lr": 1e-3}), (2, {"weight_decay": 0.01})]
FLOAT32 = {"precision": "float32", "epochs": 5}


def convolutions():
    """Wide enough for cuDNN to round to TF32, if it is let."""
    return nn.Sequential(
        nn.Linear(3, 32 * 36),
        nn.Unflatten(1, (32, 6, 6)),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.GroupNorm(4, 64),
        nn.Tanh(),
        nn.ConvTranspose2d(64, 32, 2, stride=2),
        nn.AvgPool2d(6),
        nn.Flatten(),
        nn.Linear(128, 1),
    )


Convolving = around(convolutions)
MODELS = pytest.mark.parametrize(
    ("model", "base"), [(Toy, {}), (CatLPN, CATLPN), (Renderer, RENDERER), (Convolving, {"optimizer": "sgd"})]
)


def plain_losses(model, member):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return pytest.approx(plain_loop(model, member, device=CUDA)[0], rel=5e-4)


@MODELS
@pytest.mark.parametrize(("runs", "mode"), [(RUNS[:1], "single eager+graph"), (RUNS, "packed eager+graph")])
def test_a_lone_run_and_a_pack_train_as_a_plain_loop(model, base, runs, mode):
    pack = members(base | FLOAT32, *runs)
    finished, events = train(model, pack, CUDA)
    assert notices(events) == []
    for member in pack:
        run = finished[member.run_id]
        assert (run.provenance["mode"], run.provenance["precision"]) == (mode, "float32")
        assert curve(run) == plain_losses(model, member)


@MODELS
def test_runs_go_on_from_their_checkpoints(model, base):
    pack = members(base | FLOAT32, *RUNS)
    _, events = train(model, pack, CUDA, limits=Limits(pause_at=2))
    saved = {event.run_id: event.dump() for event in events if isinstance(event, Checkpointed)}
    finished, events = train(model, [replace(member, checkpoint=saved[member.run_id]) for member in pack], CUDA)
    assert notices(events) == []
    for member in pack:
        assert curve(finished[member.run_id]) == plain_losses(model, member)


def test_a_models_own_step_trains_in_a_pack_as_it_does_alone():
    pack = members({}, (0, {}), (1, {"lr": 1e-3}), (2, {"penalty": 0.5}))
    packed, alone = train(Averaging, pack, CUDA)[0], train(Averaging, pack, CUDA, limits=Limits(speed_ups=False))[0]
    for run in "012":
        assert packed[run].provenance["mode"] == "packed eager"
        for ours, theirs in zip(packed[run].history, alone[run].history, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-3)


@pytest.mark.parametrize("speed_ups", [True, False])
def test_bfloat16_rounds_the_same_operations_in_a_pack_and_alone(speed_ups):
    pack = members({"precision": "bfloat16", "epochs": 1}, *RUNS)
    finished = train(NotesItsTypes, pack, CUDA, limits=Limits(speed_ups=speed_ups))[0]["0"]
    assert [curve(finished, f"train_{name}") for name in ("product", "softmax", "norm")] == [[2], [4], [4]]
    assert finished.provenance["precision"] == "bfloat16"


@MODELS
def test_members_are_evaluated_together_and_get_their_own_scores(model, base, monkeypatch):
    pack = members(base | FLOAT32 | {"epochs": 1}, *((seed, {}) for seed in range(9)))
    alone, _ = train(model, pack, CUDA, mode=Mode())
    score, one_by_one = evaluation.score, set()
    monkeypatch.setattr(evaluation, "score", lambda *call: one_by_one.add(call[2]) or score(*call))
    together, events = train(model, pack, CUDA, mode=Mode(scores_together=True))
    assert (notices(events), one_by_one) == ([], {8})
    for run in alone:
        expected = pytest.approx(alone[run].history[-1].metrics, rel=1e-3, abs=1e-4, nan_ok=True)
        assert together[run].history[-1].metrics == expected


def test_graphs_that_take_turns_share_their_memory():
    source, totals = torch.ones(2**24, device=CUDA), torch.zeros(2, device=CUDA)
    first = graphs.capture(lambda: totals[0].copy_((source * 2).mean()))
    graphs.release_memory(CUDA)
    before = torch.cuda.memory_reserved()
    second = graphs.capture(lambda: totals[1].copy_((source * 3).mean()))
    graphs.release_memory(CUDA)
    assert torch.cuda.memory_reserved() - before < source.nbytes
    source.fill_(2)
    second(), first()
    assert totals.tolist() == [4, 6]


def test_after_an_invalidated_capture_runs_still_come_out_right_and_the_process_is_marked():
    script = """if True:
        import json, torch
        from packs import Toy, curve, members, notices, train
        from catsweep.trainables.engine.speed import graphs

        try:  # asking whether a stream is idle is forbidden only during a capture
            graphs.capture(lambda: torch.cuda.current_stream().query())
        except RuntimeError:
            finished, events = train(Toy, members({}, (0, {}), (1, {})), torch.device("cuda", 0))
            drawn = torch.rand(1, device="cuda").item()
            print(json.dumps([graphs.has_spoilt_the_process(), curve(finished["0"]), notices(events), drawn]))
    """
    ran = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    is_spoilt, losses, said, drawn = json.loads(ran.stdout)
    assert is_spoilt and 0 <= drawn < 1
    assert losses == plain_losses(Toy, members({}, (0, {}))[0])
    assert said and all("runs without a CUDA graph" in text for text in said)
