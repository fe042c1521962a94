"""The benchmark's baselines must do the work that catsweep does. They are also a second writing of both models."""

from pathlib import Path

import pytest
import torch
from packs import CATLPN, CPU, RENDERER, curve, members, train

from catsweep.trainables.engine import graphs
from catsweep.trainables.registry import find_trainable

CUDA = pytest.param(
    torch.device("cuda", 0),
    marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")],
)


@pytest.mark.parametrize("device", [CPU, CUDA], ids=str)
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("name", "params", "metric"),
    [("catlpn", CATLPN | {"lambda_closure": 3.0, "lambda_assoc": 0.5}, "test_loss"), ("renderer", RENDERER, "mse_all")],
)
def test_a_baseline_follows_the_packs_losses_and_scores(name, params, metric, graph, device, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from baselines.training import Run

    if device == CPU:
        monkeypatch.setattr(graphs, "capture", lambda run: run)
    model, params = find_trainable(name, Path())[0].load(), params | {"precision": "float32"}
    packed = train(model, members(params, (4, {}), (5, {"lr": 1e-3})), device)[0]["0"]
    singly = list(Run(name, params, 4, device, graph).evaluations(params["epochs"]))
    tolerance = 1e-3 if device == CPU else 1e-2
    for key in ("train_loss", metric):
        assert [evaluation[key] for evaluation in singly] == pytest.approx(curve(packed, key), rel=tolerance)
