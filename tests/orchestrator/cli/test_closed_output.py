"""Commands whose reader has gone, or whose terminal has hung up."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import CATSWEEP, wait_until

from catsweep.analysis import load
from catsweep.orchestrator import launch
from catsweep.trainables.events import Advanced

IN_PROCESS = ["isolate=false", "params.programs=false"]
#: It waits until the test has closed its end, and then writes in every way.
CHATTY = """
    import os, subprocess, sys, time
    def train(config):
        open(os.environ["STAGE"] + "/began", "w").close()
        while not os.path.exists(os.environ["STAGE"] + "/closed"):
            time.sleep(0.02)
        if config["programs"]:
            subprocess.run("echo out && echo error >&2", shell=True, check=True)
        print("." * 100_000, flush=True)
        sys.stderr.buffer.write(b"bytes"), sys.stderr.flush()
        return {"value": config["seed"]}
"""


@pytest.fixture
def sweeps(write, tmp_path, monkeypatch):
    """Two sweeps, so that the first one's table is printed while the second has yet to train."""
    monkeypatch.setenv("STAGE", str(tmp_path))
    write("f.py", CHATTY), write("cluster.yaml", "cluster: {max_cpus: 1}\nsweeps: [a.yaml, b.yaml]")
    for name, seeds in (("a", "[0, 1]"), ("b", "[2, 3]")):
        write(f"{name}.yaml", f"trainable: f.py:train\nseeds: {seeds}\nparams: {{programs: true}}")


def values():
    return [value for name in "ab" for value in load("results", name)["metrics_value"]]


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("connect", "options"),
    [
        pytest.param(os.pipe, [], marks=pytest.mark.ray, id="a pipe, with Ray"),
        pytest.param(os.pipe, ["--no-ray", "--set", "isolate=false"], id="a pipe, in the launch's process"),
        pytest.param(pty.openpty, ["--no-ray"], id="a terminal"),
    ],
)
def test_training_finishes_after_its_reader_has_gone(sweeps, write, connect, options):
    ours, theirs = connect()
    with subprocess.Popen([CATSWEEP, "launch", "cluster.yaml", *options], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        wait_until(lambda: Path("began").exists() or process.poll() is not None)
        heard = os.read(ours, 4096)
        os.close(ours), write("closed", "")
    assert (process.returncode, b"2 runs wanted" in heard, values()) == (0, True, [0, 1, 2, 3])


@pytest.mark.slow
def test_a_script_trains_with_one_stream_closed_and_the_other_unread(sweeps, write, closed_pipe):
    write("closed", "")
    script = f"from catsweep.orchestrator import launch; launch('cluster.yaml', no_ray=True, overrides={IN_PROCESS})"
    ended = subprocess.run([sys.executable, "-c", script], stdout=closed_pipe, preexec_fn=lambda: os.close(2))
    assert (ended.returncode, values()) == (0, [0, 1, 2, 3])


def test_other_commands_end_quietly_with_their_own_status_but_a_full_disk_is_an_error(sweeps, write, closed_pipe):
    write("closed", ""), launch("a.yaml", no_ray=True, overrides=IN_PROCESS)
    for arguments in (["--help"], ["report", "results"]):
        ended = subprocess.run([CATSWEEP, *arguments], stdout=closed_pipe, stderr=subprocess.PIPE)
        assert (ended.returncode, ended.stderr) == (0, b"")
    assert subprocess.run([CATSWEEP, "report"], stderr=closed_pipe).returncode == 2
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            ended = subprocess.run([CATSWEEP, "--help"], stdout=full, stderr=subprocess.PIPE)
        assert ended.returncode and b"No space left" in ended.stderr


@pytest.mark.parametrize(("handler", "status"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 0)], ids=["plain", "nohup"])
def test_a_hang_up_saves_as_sigterm_does_unless_it_is_ignored(write, cluster, cli, handler, status):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nparams: {epochs: 4}\ncheckpoint_every: 1h")
    signal.signal(signal.SIGHUP, handler)

    def hang_up(event):
        if isinstance(event, Advanced):
            assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL  # which would end the tests
            signal.raise_signal(signal.SIGHUP), signal.raise_signal(signal.SIGHUP)  # the terminal's, and the shell's

    cluster.spy = hang_up
    result = cli("launch", "s.yaml")
    saved = list(Path("results").glob("_checkpoints/*/*.ckpt"))
    assert (result.exit_code, len(saved), "again to resume" in result.stderr) == (status, bool(status), bool(status))
    assert load("results", "s")["status"].tolist() == ["pending" if status else "done"]
