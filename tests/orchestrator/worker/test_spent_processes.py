"""A process in which CUDA is broken, or a capture was invalidated, gets no further work. Models here only pretend."""

import os

import pandas as pd
import pytest
import torch
from packs import Toy, curve, members, train

from catsweep.analysis import load
from catsweep.orchestrator import launch
from catsweep.trainables.engine.speed import graphs

BREAKS = """
    def break_cuda(cuda):
        def synchronize(device=None):
            raise RuntimeError("CUDA error: device-side assert triggered")
        cuda.is_initialized, cuda.synchronize = lambda: True, synchronize
"""


@pytest.fixture(autouse=True)
def mended_afterwards(monkeypatch):
    """With `no_ray`, the first run breaks the tests' own process."""
    for name in ("is_initialized", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, getattr(torch.cuda, name))
    monkeypatch.setattr(graphs, "_invalidated", [])


@pytest.mark.slow
def test_an_assert_in_one_members_evaluate_fails_only_that_run(write, capsys):
    code = f"""
    import os, torch
    from packs import Toy
    {BREAKS}
    class Model(Toy):
        def evaluate(self, data, config):
            if config.penalty == 1:
                break_cuda(torch.cuda)
                torch.cuda.synchronize()
            return {{"pid": os.getpid()}}
    """
    plain = train(Toy, members({}, (0, {"penalty": 0}), (0, {"penalty": 2})))[0]
    write("m.py", code), write("s.yaml", "trainable: m.py:Model\ngrid: {penalty: [0, 1, 2]}\nresources: {gpus: 0}")
    assert launch("s.yaml", no_ray=True).failed == 1
    runs, history = load("results", "s"), pd.read_parquet("results/s/default/history.parquet")
    assert runs["status"].tolist() == ["done", "failed", "done"]
    assert "device-side assert" in runs["error"][1] and os.getpid() not in set(runs["metrics_pid"])
    losses = history.groupby("run_id", sort=False)["metrics_train_loss"].agg(list).tolist()
    assert losses == [pytest.approx(curve(run), rel=1e-4) for run in plain.values()]
    assert "tried again" not in capsys.readouterr().err


@pytest.mark.slow
def test_after_an_invalidated_capture_a_pack_keeps_its_results_and_the_next_gets_a_new_process(write, capsys):
    code = """
        import os
        from catsweep.trainables.engine.speed import graphs
        from packs import Toy
        class Model(Toy):
            def evaluate(self, data, config):
                if config.batch_size < 10:
                    graphs._invalidated.append((None, "a pretence"))
                return {"pid": os.getpid()}
    """
    sweep = "trainable: m.py:Model\ngrid: {batch_size: [8, 9, 10, 11]}\nparams: {epochs: 1}\nresources: {gpus: 0}"
    write("m.py", code)
    assert launch(write("s.yaml", sweep), no_ray=True).trained == 4
    own, spoilt, sound, last = load("results", "s")["metrics_pid"]
    assert own == os.getpid() and len({own, spoilt, sound}) == 3 and last == sound
    assert "tried again" not in capsys.readouterr().err


def test_a_function_that_shares_its_process_and_breaks_cuda_takes_no_other_run_along(write):
    code = f"""
    import os, sys, types
    {BREAKS}
    def train(config):
        if config["seed"] < 2:
            stand_in = types.SimpleNamespace(__version__="0", cuda=types.SimpleNamespace())
            break_cuda(sys.modules.setdefault("torch", stand_in).cuda)
        if config["seed"] == 0:
            raise RuntimeError("CUDA error")
        return {{"pid": os.getpid()}}
    """
    write("f.py", code)
    assert launch(write("s.yaml", "trainable: f.py:train\nisolate: false\nseeds: 4"), no_ray=True).failed == 1
    broken, sound, last = load("results", "s")["metrics_pid"][1:]
    assert len({os.getpid(), broken, sound}) == 3 and last == sound
