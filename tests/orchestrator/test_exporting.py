"""A launch with nothing to train keeps exports that are up to date. The oracle is an export made from nothing."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from catsweep.analysis.store.records import Segment
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")
EXPORTS = [Path("results/s/default", f"{name}.parquet") for name in ("runs", "history")]
FUNCTION = """
    import time
    def train(config):
        yield {"loss": config["x"], "time": time.time()}
        yield {"loss": config["x"] + 1, "time": time.time()}
"""
SWEEP = (
    "trainable: f.py:train\nisolate: false\nseeds: 2\nparams: {data: {file: a.txt}}\nvariants: {A: {x: 1}, B: {x: 2}}"
)


@pytest.fixture(autouse=True)
def launched(write, cluster):
    write("f.py", FUNCTION), write("s.yaml", SWEEP), write("a.txt", "same"), write("b.txt", "same")
    launch("s.yaml")


def test_an_unchanged_launch_writes_no_export_and_reads_no_history(monkeypatch, capsys):
    written, real, asked = [path.stat().st_ino for path in EXPORTS], Segment.records, set()
    monkeypatch.setattr(Segment, "records", lambda *own: asked.add(own[-1]) or real(*own))
    launch("s.yaml")
    assert ([path.stat().st_ino for path in EXPORTS], asked) == (written, {False})
    capsys.readouterr()
    launch("s.yaml", overrides="tables=[{metrics: loss, select: {minimize: loss}}]")
    assert "**1 ± 0**" in capsys.readouterr().out


def rerun_by_another_sweep():
    Path("t.yaml").write_text(SWEEP)
    launch("t.yaml", rerun=True)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda: Path("s.yaml").write_text(SWEEP.replace("A:", "C:")), id="a variant's name"),
        pytest.param(lambda: Path("s.yaml").write_text(SWEEP.replace("a.txt", "b.txt")), id="a file's name"),
        pytest.param(lambda: Path("s.yaml").write_text(SWEEP.replace("seeds: 2", "seeds: 1")), id="fewer seeds"),
        pytest.param(lambda: EXPORTS[1].unlink(), id="removed"),
        pytest.param(lambda: EXPORTS[1].write_bytes(EXPORTS[1].read_bytes()[:-9]), id="cut short"),
        pytest.param(lambda: pq.write_table(pq.read_table(EXPORTS[0])[:1], EXPORTS[0]), id="edited"),
        rerun_by_another_sweep,
    ],
)
def test_exports_that_are_out_of_date_are_written_again(change):
    change()
    assert launch("s.yaml").trained == 0
    kept = [pd.read_parquet(path) for path in EXPORTS]
    shutil.rmtree("results/s")
    launch("s.yaml")
    for table, path in zip(kept, EXPORTS, strict=True):
        pd.testing.assert_frame_equal(table, pd.read_parquet(path))
    assert len(kept[1]) == 2 * len(kept[0])
