"""One study from its first launch to its cleaning, in which no epoch may be trained twice."""

import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from lives import model

from catsweep.analysis import load, load_table
from catsweep.orchestrator import launch, load_model
from catsweep.orchestrator.plan.devices import Machine

#: The model itself writes down each epoch that it is evaluated after, in whichever process it trains.
COUNTING = """
import os
with open(os.environ["EPOCHS_FILE"], "a") as file:
    print(config.seed, config.lr, bool(config.start), int(self.net[1].num_batches_tracked) // 3, file=file)
"""
MODEL = model(config="seed: Annotated[int, Seed]", evaluate=COUNTING).replace("Varies\n", "Varies, Seed\n", 1)
SCORE = "score: metrics.py:probe"


@pytest.mark.slow
def test_a_study_trains_no_epoch_twice(write, cluster, cli, monkeypatch):
    def step(seeds, length=3, keys="", storage="results", file="s.yaml"):
        """Launches a stage, and returns how many epochs that trained."""
        shared = f"trainable: m.py:Model\nisolate: false\nseeds: {seeds}\n"
        write("pre.yaml", shared + "params: {epochs: 4}")
        start = "start: {weights_of: pre.yaml}"
        write("s.yaml", shared + f"params: {{epochs: {length}, {start}}}\ngrid: {{lr: [0.001, 0.003]}}\n{keys}")
        before = len(epochs())
        assert launch(file, storage=storage).failed == 0
        return len(epochs()) - before

    def epochs():
        return Path("epochs.txt").read_text().splitlines()

    def weights():
        return len(list(Path("results/_weights").iterdir()))

    cluster.nodes = [Machine(1)]
    monkeypatch.setenv("EPOCHS_FILE", str(write("epochs.txt", "")))
    write("m.py", MODEL)
    write("metrics.py", "def probe(model, data, config):\n    return {'norm': model.net[0].weight.norm()}")

    assert step(seeds=2, file="pre.yaml") == 2 * 4  # pretrain
    assert step(seeds=2) == 2 * 2 * 3  # fine-tune
    assert step(seeds=3) == 4 + 2 * 3  # add a seed
    assert step(seeds=3, length=5) == 3 * 2 * 2  # train longer
    assert step(seeds=3, length=5, keys=SCORE) == 0  # add a metric
    assert step(seeds=[3], length=5, keys=SCORE, storage="second") == 4 + 2 * 5
    assert load_table(["results", "second"], "s", metrics="norm")["n"].tolist() == [4, 4]

    shutil.copytree("second", "results", dirs_exist_ok=True)  # merge
    starts = cluster.starts
    assert step(seeds=4, length=5, keys=SCORE) == 0 and cluster.starts == starts

    runs, before = load("results", "s"), weights()
    assert cli("clean", "results", "--yes").exit_code == 0
    assert before - weights() == 3 * 2  # those of the runs of three epochs
    assert load("results", "s").equals(runs)
    norms = [load_model("results", run).net[0].weight.norm().item() for run in runs["run_id"]]
    assert runs["metrics_norm"].tolist() == norms
    assert step(seeds=4, length=5, keys=SCORE) == 0 and cluster.starts == starts
    assert step(seeds=4, length=6) == 4 * 2  # it can still train longer

    assert set(Counter(epochs()).values()) == {1} and len(epochs()) == 4 * 4 + 4 * 2 * 6
    assert step(seeds=4, length=6, storage="at once") == 4 * 4 + 4 * 2 * 6
    ours, theirs = (load(storage, "s").filter(regex="run_id|metrics_") for storage in ("results", "at once"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
