"""The shortcuts must leave Optuna's proposals as they are."""

import random

import optuna
import pytest

from catsweep.analysis.ranking import Score
from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.search import sampling
from catsweep.search_spaces.cluster import read_request

SPACE = "x: {low: 0.0, high: 1.0}, n: {low: 1, high: 99, log: true}, kind: [a, b]"


@pytest.mark.parametrize(
    "keys",
    [
        f"space: {{{SPACE}}}, minimize: loss, require: {{size: {{max: 0}}}}",
        f"space: {{{SPACE}, y: {{low: 0.0, high: 1.0, when: {{kind: a}}}}}}, minimize: loss",
        f"space: {{{SPACE}}}, minimize: [loss, size]",
    ],
)
def test_tpe_proposes_what_stock_optuna_does(keys, write, monkeypatch):
    write("f.py", "def train(config): ...")
    sweep = write("s.yaml", f"trainable: f.py:train\nsearch: {{{keys}, trials: 99}}")
    search, rng = read_request(str(sweep), find).sweeps[0].search, random.Random(0)

    def observed(position):
        losses = tuple(rng.random() for _ in search.objectives)
        score = Score(losses, losses, tuple(rng.uniform(-1, 1) for _ in search.require))
        return sampling.Observation(position, *rng.choice([(score,)] * 4 + [(None,), (None, True)]))

    def proposals():
        taken = []
        sampling.Sampler(search, search.regions[0]).propose(seen, len(seen), 6, lambda own: not taken.append(own))
        return taken

    seen = [observed(position) for position, _ in zip(search.regions[0].shuffled(0), range(60), strict=False)]
    ours = proposals()
    monkeypatch.setattr(sampling, "BatchTPESampler", optuna.samplers.TPESampler)
    monkeypatch.setattr(sampling.SettledTrial, "of", lambda trial: trial)
    assert ours == proposals()
    assert len(ours) == 6


def test_a_long_search_shows_tpe_its_best_and_its_latest_configs(write, monkeypatch):
    write("f.py", "def train(config): ...")
    keys = "space: {x: {low: 0, high: 99}}, minimize: loss, require: {size: {max: 0}}, trials: 99"
    search = read_request(str(write("s.yaml", f"trainable: f.py:train\nsearch: {{{keys}}}")), find).sweeps[0].search
    monkeypatch.setattr(sampling, "TPE_SHOWN", 30)
    # The loss grows with x, but the first three miss the requirement.
    seen = [sampling.Observation({"x": x}, Score((x,), (x,), (3 - x,))) for x in range(60)]
    study = sampling.Sampler(search, search.regions[0])._rebuild(seen)
    assert [trial.params["x"] for trial in study.trials] == [*range(3, 28), *range(55, 60)]
