"""`catsweep status`, and what a launch leaves in the storage while it runs."""

import io
import re
import socket

import pyarrow.parquet as pq
import pytest

from catsweep.analysis import load
from catsweep.analysis.status import make_status
from catsweep.analysis.store import Heartbeat, Pace, Storage
from catsweep.orchestrator import api, launch
from catsweep.orchestrator.driver import heartbeat, loop, publishing
from catsweep.trainables.events import Began

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def eager(monkeypatch):
    for module, name in [(loop, "PROGRESS_SECONDS"), (loop, "FLUSH_SECONDS"), (heartbeat, "BEAT_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(publishing, "MANIFEST_SHARE", 1e9)


@pytest.mark.slow
def test_counts_time_left_and_tracebacks_show_while_a_launch_runs(write, cluster, eager, place, cli):
    write("f.py", "def train(config):\n    return {'loss': 1 / config['x'] if config['x'] < 3 else float('nan')}")
    write("s.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [1, 0, 3, 2]}")
    seen = []
    cluster.spy = lambda message: isinstance(message, Began) and seen.append(make_status(place.location).text)
    launch("s.yaml", storage=place.location)
    during = seen[6].splitlines()
    assert during[:2] == ["s (profile default): running", "  8 runs: 2 done, 2 diverged, 2 failed, 2 pending"]
    assert re.match(r"  75%, 6 of 8 runs, about \d+ s left; 0 in training on 2 CPU cores; launched on", during[2])
    first, second = load(place.location, "s").query("status == 'failed'")["run_id"]
    assert during[3:7] == [
        "  2 runs failed: ZeroDivisionError: division by zero",
        f"    {first}: x=0, seed 0, on {socket.gethostname()}",
        f"    {second}: x=0, seed 1, on {socket.gethostname()}",
        "    | Traceback (most recent call last):",
    ]
    assert "1 / config['x']" in seen[6]
    after = cli("status", place.location)
    assert (after.exit_code, "ended with failures" in after.stdout, "2 runs failed" in after.stdout) == (0, True, True)
    assert not [name for name in place.files() if name.startswith("_launches/")]


def test_many_failures_are_cut_short_unless_the_sweep_is_named_and_stay_text(write, cli):
    write("f.py", "def train(config):\n    raise ValueError(f'\\x1b[2J\\udc80 {config[\"x\"]}')")
    launch(write("s.yaml", f"trainable: f.py:train\nseeds: 7\ngrid: {{x: {[*range(8)]}}}"))
    brief, whole = cli("status", "results").stdout, cli("status", "results", "--sweep", "s").stdout
    assert (brief.count(", seed "), whole.count(", seed ")) == (25, 56)
    assert "3 other errors" in brief and r"ValueError: \x1b[2J\udc80 7" in whole and "\x1b" not in whole


@pytest.mark.parametrize(
    ("host", "pid", "age", "state"),
    [
        ("far", 2**22 + 1, 5, "running"),
        ("far", 1, 600, "its launch on far was last heard from"),
        (socket.gethostname(), 2**22 + 1, 5, "was last heard from"),
    ],
    ids=["heard", "silent", "gone"],
)
def test_a_killed_launch_is_told_from_a_running_one(write, monkeypatch, host, pid, age, state):
    write("f.py", "def train(config): return 1")
    launch(write("s.yaml", "trainable: f.py:train"), time_limit=1e-9)
    assert "stopped; launch again" in make_status("results").text
    storage, pace = Storage("results"), Pace(sweep="s", profile="default", text="", training=0)
    name = storage.manifest("s", "default").launch
    storage.beat(Heartbeat(launch=name, host=host, pid=pid, time=1000 - age, devices="", sweeps=[pace]))
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1000)
        patch.setattr("catsweep.analysis.status.WATCH_SECONDS", 0.05)
        assert state in make_status("results").text
    assert launch("s.yaml").trained == 1


def test_credentials_reach_no_result_log_or_message(write, s3, cli, eager, monkeypatch):
    """Not even if a trainable raises with them, or prints them a few letters at a time."""
    secrets = [s3.environment["AWS_SECRET_ACCESS_KEY"], "the/one+in-the-uri", "a-token-of-the-cluster"]
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets[2])
    write("f.py", "import os\ndef train(config):\n    raise ValueError(os.environ['SPILT'])")
    monkeypatch.setenv("SPILT", " ".join(secrets))
    printed = io.BytesIO(f"{secrets[0]}\n".encode())
    monkeypatch.setattr(api.TuneExecutor, "output", lambda cluster: printed.read(9))
    write("s.yaml", "trainable: f.py:train\nseeds: 4")
    uri = s3.uri("secrets").replace("s3://", f"s3://name:{secrets[1]}@")
    results = [cli("launch", "s.yaml", "--storage", uri), cli("status", uri), cli("report", uri)]
    stored = s3.objects("secrets")
    texts = [result.output for result in results] + [content.decode("latin-1") for content in stored.values()]
    texts.append(str(pq.read_table(io.BytesIO(stored["s/default/runs.parquet"])).to_pydict()))
    assert not [secret for secret in secrets for text in texts if secret in text]
    assert "ValueError: *** *** ***" in results[1].stdout
    assert any(b"***\n" in content for name, content in stored.items() if name.startswith("_logs/"))
