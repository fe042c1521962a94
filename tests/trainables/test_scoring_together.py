"""Evaluation in packs, which a GPU uses. Its oracle is the evaluation of each member alone."""

import random

import pytest
import torch
from packs import CATLPN, Toy, members, notices, train

from catsweep.trainables.engine import Mode
from catsweep.trainables.engine.packed import evaluation, together
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.events import Failed
from catsweep.trainables.models.catlpn.model import CatLPN

TOGETHER = Mode(scores_together=True)
PACK = members({"epochs": 2}, (0, {}), (1, {"penalty": 0.25}), (2, {"penalty": 0.5}), (3, {"lr": 0.03}))


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(together, "FEWEST", 2)


def evaluating(function):
    class Model(Toy):
        def evaluate(self, data, config):
            return function(self, self.net(data.train["x"]) - data.train["y"], config)

    return Model


def compared(model, pack, monkeypatch):
    """Returns the members that were evaluated alone, and the notices."""
    expected, _ = train(model, pack, mode=Mode())
    score, one_by_one = evaluation.score, set()
    monkeypatch.setattr(evaluation, "score", lambda *call: one_by_one.add(call[2]) or score(*call))
    found, events = train(model, pack, mode=TOGETHER)
    assert found.keys() == expected.keys()
    for run in expected:
        for ours, theirs in zip(found[run].history, expected[run].history, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4, abs=1e-6, nan_ok=True)
    return one_by_one, notices(events)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"composer": False},
        {"architecture": "attention", "closure_steps": 4},
        {"weighting": "learned", "refine_steps": 2, "longest_chain": 5},
    ],
)
def test_catlpns_members_get_the_scores_that_they_get_alone(changes, monkeypatch):
    runs = [(0, {}), (1, {"beta": 2.0}), (2, {"data_seed": 1}), (3, {"lambda_closure": 9.0}), (4, {"lr": 1e37})]
    pack = members(CATLPN | changes | {"epochs": 2}, *runs, (5, {"data_seed": 1}), (6, {"data_seed": 2}))
    assert compared(CatLPN, pack, monkeypatch) == ({3, 5, 6}, [])  # the last healthy one on each data


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda m, e, c: {"error": e.square().mean(), "all": e[:, 0]}, id="tensors"),
        pytest.param(lambda m, e, c: {"error": e.square().mean().item() / len(e), "n": len(e)}, id="item"),
        pytest.param(lambda m, e, c: {"error": e.mean() + c.penalty, "rate": c.lr * 2}, id="own numbers"),
        pytest.param(lambda m, e, c: {"error": (e + torch.randn_like(e)).mean()}, id="draws"),
    ],
)
def test_an_ordinary_evaluate_is_packed_without_a_promise(function, monkeypatch):
    assert compared(evaluating(function), PACK, monkeypatch) == ({3}, [])


def counts(module, error, config):
    module.calls = getattr(module, "calls", 0) + 1
    return {"error": error.mean(), "calls": module.calls}


def prints_a_file(module, error, config):
    with open("evaluated.txt", "a") as file:
        file.write(".")
    return {"error": error.mean()}


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda m, e, c: {"error": e.numpy().mean()}, id="numpy"),
        pytest.param(lambda m, e, c: {"error": e[e > 0].mean()}, id="mask"),
        pytest.param(lambda m, e, c: {"error": e.mean() if c.penalty > 0.3 else e.max()}, id="branch"),
        pytest.param(lambda m, e, c: {"error": e.mean() + random.random()}, id="Python's generator"),
        counts,
        prints_a_file,
    ],
)
def test_any_other_goes_one_by_one_with_one_notice(function, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    one_by_one, (notice,) = compared(evaluating(function), PACK, monkeypatch)
    assert one_by_one == {0, 1, 2, 3}
    assert notice.startswith("runs of Model are evaluated one by one, because ")
    if function is prints_a_file:  # once for each evaluation of each run, in both trainings
        assert len((tmp_path / "evaluated.txt").read_text()) == 2 * 2 * 4


@pytest.mark.parametrize("penalty", [0.25, 0.0])
def test_an_error_in_one_members_evaluation_is_its_own(penalty):
    model = evaluating(lambda m, e, c: {"error": e[torch.as_tensor(99 * (c.penalty == penalty)).long()].sum()})
    finished, events = train(model, PACK, mode=TOGETHER)
    culprits = {member.run_id for member in PACK if member.params.get("penalty", 0) == penalty}
    assert {event.run_id for event in events if isinstance(event, Failed)} == culprits
    assert finished.keys() == set("0123") - culprits


def test_members_are_evaluated_in_as_many_packs_as_their_memory_needs(monkeypatch):
    class Large(graphs.Peak):
        def __exit__(self, *_):
            self.bytes = 32 * 2**20  # two fill the half of a CPU's room that evaluation gets

    monkeypatch.setattr(graphs, "Peak", Large)
    sizes, evaluate_pack = [], evaluation.evaluate_pack
    monkeypatch.setattr(evaluation, "evaluate_pack", lambda *c: sizes.append(c[2].members.size) or evaluate_pack(*c))
    assert compared(Toy, PACK, monkeypatch) == ({3}, [])
    assert sizes == [2] * 4
