"""What `status` and `report` show of runs that are still training."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from catsweep.analysis import load
from catsweep.analysis.figures.training import training_charts
from catsweep.analysis.results import Results
from catsweep.analysis.status import make_status, runs_in_training
from catsweep.analysis.store import Storage, StorageError
from catsweep.analysis.store.training_curves import TrainingCurves
from catsweep.orchestrator import launch
from catsweep.orchestrator.driver import heartbeat, loop, publishing
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.worker import training
from catsweep.trainables.events import Advanced

MODEL = """
    from packs import Toy
    class Model(Toy):
        def evaluate(self, data, config):
            return {f"m{i}": self.net[0].weight.sum() + i for i in range(130)}
"""
SWEEP = "trainable: m.py:Model\nparams: {epochs: 4, eval_every: 1}\nresources: {gpus: 0}\n"


@pytest.fixture
def midway(cluster, monkeypatch, write):
    """Launches, and calls a function once the first pack has had three epochs and the storage knows."""
    for module, name in [(loop, "PROGRESS_SECONDS"), (loop, "FLUSH_SECONDS"), (training, "PROGRESS_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0), monkeypatch.setattr(heartbeat, "WAIT_SECONDS", 60)
    monkeypatch.setattr(heartbeat, "CURVES_SHARE", 1e9), monkeypatch.setattr(publishing, "MANIFEST_SHARE", 1e9)
    begin = heartbeat.Reporter.write_curves
    monkeypatch.setattr(
        heartbeat.Reporter, "write_curves", lambda r, own: (begin(r, own), r.writing_curves.exception())
    )
    cluster.nodes[:] = [Machine(1)]
    write("m.py", MODEL)

    def midway(look, **options):
        seen = []
        cluster.spy = lambda e: isinstance(e, Advanced) and e.fraction == 0.75 and not seen and seen.append(look())
        launch("s.yaml", **options)
        return seen[0]

    return midway


def lines_drawn(metric, location="results"):
    """The points of each line in a metric's panel, by its style."""
    storage = Storage(location)
    results = Results.read(storage, storage.manifest("s", "default"))
    (chart,) = training_charts(results, runs_in_training([storage], set()))
    chart.draw(figure := Figure())
    (panel,) = [axes for axes in figure.axes if axes.get_title() == metric]
    return {s: sorted(line.get_xydata().tolist() for line in panel.lines if line.get_ls() == s) for s in ("-", "--")}


def curves(runs, last, metric, location="results"):
    records = Storage(location).records(list(runs)).values()
    return sorted([[epoch, own[metric]] for epoch, own in record.history if epoch <= last] for record in records)


def test_status_has_the_latest_metrics_of_a_large_pack_in_a_few_lines(write, midway, place):
    write("s.yaml", SWEEP + "seeds: 6\ngrid: {lr: [0.01, 0.1]}\ntables: [{metrics: [m77, m5]}]")
    look = lambda: (make_status(place.location).text, make_status(place.location, "s").text)  # noqa: E731
    brief, whole = midway(look, storage=place.location)
    runs = load(place.location, "s")["run_id"].tolist()
    heading, *rows = (line.split() for line in whole.splitlines()[3:])
    assert heading == ["in", "training", "epoch", "train_loss", "m77", "m5", "m0"] and len(rows) == 12
    for i, (run_id, row) in enumerate(zip(runs, rows, strict=True)):
        third = Storage(place.location).records([run_id])[run_id].history.at(3)
        assert row[:5] == [run_id, f"lr={(0.01, 0.1)[i // 6]},", "seed", str(i % 6), "3/4"]
        assert list(map(float, row[5:])) == pytest.approx([third[name] for name in heading[3:]], rel=1e-3)
    assert brief.splitlines()[12:] == ["    and 4 more, which --sweep shows"]
    assert max(map(len, brief.splitlines()[3:])) < 100 and "in training" not in make_status(place.location).text
    assert not [name for name in place.files() if name.startswith("_launches/")]


def test_curves_in_training_are_drawn_apart_and_reach_no_table(write, midway, cli):
    write("s.yaml", SWEEP + "seeds: 1\ngrid: {lr: [0.01, 0.1]}\ntables: [{metrics: [m77]}]")
    launch("s.yaml")
    done, table = (
        load("results", "s")["run_id"],
        pd.read_csv(write("a.csv", cli("report", "results", "--format", "csv").stdout)),
    )
    best = cli("best", "results", "--maximize", "m77").stdout

    def look():
        assert load("results", "s")["metrics_m77"].notna().sum() == 2
        during = pd.read_csv(write("b.csv", cli("report", "results", "--format", "csv").stdout))
        return lines_drawn("m77"), during["mean"].tolist(), cli("best", "results", "--maximize", "m77").stdout

    lines, means, best_during = midway(look, overrides="seeds=2")
    new = set(load("results", "s")["run_id"]) - set(done)
    assert lines == {"-": curves(done, 4, "m77"), "--": curves(new, 3, "m77")} and len(new) == 2
    assert means == table["mean"].tolist() and best != best_during and "m77" in best


@pytest.mark.slow
def test_a_search_with_no_result_yet_has_its_figure_without_torch_or_ray(write, midway):
    write("s.yaml", SWEEP + "seeds: 2\nsearch: {space: {lr: {low: 0.001, high: 0.1}}, minimize: m3, trials: 1}")
    script = "import sys; sys.modules.update(torch=None, ray=None); from catsweep.orchestrator.cli import main; main()"

    def look():
        commands = (["report", "results", "--out", "report"], ["status", "results"])
        said = [
            subprocess.run([sys.executable, "-c", script, *own], capture_output=True, text=True) for own in commands
        ]
        assert [own.returncode for own in said] == [0, 0], said
        return said[1].stdout, lines_drawn("m3")

    status, lines = midway(look)
    runs = load("results", "s").query("phase == 'search'")["run_id"]
    assert lines == {"-": [], "--": curves(runs, 3, "m3")} and "trial=1, lr=0.0" in status
    assert "Still training: 2 runs" in Path("report/index.html").read_text()
    assert len(list(Path("report/figures").glob("*training-curves.p??"))) == 2


def test_a_rerun_shows_as_training_beside_the_result_that_it_will_replace(write, midway):
    write("s.yaml", SWEEP), launch("s.yaml")
    lines = midway(lambda: lines_drawn("m0"), rerun=True)
    assert [len(own) for style in ("-", "--") for own in lines[style]] == [4, 3]


def test_curves_that_cant_be_written_or_read_harm_nothing(write, midway, monkeypatch):
    def refuse(curves, records):
        if not records:
            raise StorageError("refused")
        curves.files.write(curves.name, b"no Parquet")
        raise RuntimeError("broken")

    monkeypatch.setattr(TrainingCurves, "write", refuse)
    write("s.yaml", SWEEP)
    status = midway(lambda: make_status("results"))
    assert (len(status.text.splitlines()), status.warnings) == (3, [])
    assert load("results", "s")["status"].tolist() == ["done"]
