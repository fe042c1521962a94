"""Launches whose S3 server has trouble, which a proxy makes. A second thread directs each scene."""

import io
import os
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from commands import running, wait_until
from s3_proxy import Fault

from catsweep.analysis import load
from catsweep.analysis.store import outages, s3_client
from catsweep.orchestrator import launch
from catsweep.orchestrator.driver import heartbeat, loop, outage_watch, scheduler
from catsweep.orchestrator.driver.recovery import Recovery
from catsweep.orchestrator.executors.protocol import LaunchError

pytestmark = pytest.mark.slow

#: Each call adds its seed to `calls`, and then waits for as long as there is a file `hold` and its seed.
FUNCTION = """
    import pathlib, time
    def train(config):
        stage, seed = pathlib.Path({stage!r}), config["seed"]
        with (stage / "calls").open("a") as calls:
            print(seed, file=calls)
        while (stage / f"hold{{seed}}").exists():
            time.sleep(0.02)
        arrays = {{}}
        if config.get("files"):
            import numpy
            arrays["a"] = numpy.full(2, seed)
            pathlib.Path("own").write_text(str(seed))
        for epoch in range(1, 5):
            yield {{"loss": config.get("x", 0) ** 2 + seed / epoch}} | arrays
"""


class Scene:
    def __init__(self, s3, capfd):
        self.s3, self.capfd, self.name, self.text = s3, capfd, uuid.uuid4().hex, ""
        self.uri, self.folder, self.is_over = s3.uri(self.name), Path.cwd(), False

    def play(self, direct, sweep="s.yaml", hold=(), **options):
        """Launches, while `direct` runs."""

        def directed():
            try:
                direct()
            except BaseException:
                self.s3.restore(), self.release(*hold)
                raise

        for seed in hold:
            (self.folder / f"hold{seed}").touch()
        with ThreadPoolExecutor(1) as pool:
            directing = pool.submit(directed)
            try:
                return launch(sweep, storage=self.uri, **{"no_ray": True} | options)
            finally:
                self.is_over = True
                directing.result()

    def until(self, condition):
        wait_until(lambda: condition() or self.is_over, self.said)
        assert condition(), self.said()

    def release(self, *seeds):
        for seed in seeds:
            (self.folder / f"hold{seed}").unlink(missing_ok=True)

    def said(self):
        self.text += self.capfd.readouterr().err
        return self.text

    def calls(self):
        return [int(line) for line in path.read_text().split()] if (path := self.folder / "calls").exists() else []

    def stored(self, folder):
        return self.s3.objects(f"{self.name}/{folder}")

    def recorded_seeds(self):
        """Reads every segment with pandas alone."""
        return sorted(
            seed for part in self.stored("_records").values() for seed in pd.read_parquet(io.BytesIO(part)).seed
        )


@pytest.fixture
def scene(s3, write, hasty, capfd, monkeypatch):
    monkeypatch.setattr("catsweep.orchestrator.driver.progress.LOGGER.propagate", False)
    for module, name in [(loop, "PROGRESS_SECONDS"), (loop, "FLUSH_SECONDS"), (heartbeat, "BEAT_SECONDS")]:
        monkeypatch.setattr(module, name, 0.2)
    write("f.py", FUNCTION.format(stage=str(Path.cwd())))
    write("s.yaml", "trainable: f.py:train\nseeds: 4")
    return Scene(s3, capfd)


def test_jobs_are_handed_out_during_an_outage_and_each_run_is_stored_once(scene, write):
    def direct():
        scene.until(lambda: scene.calls() == [0])
        scene.s3.cause(Fault("lost"))
        scene.release(0)
        scene.until(lambda: len(scene.calls()) == 6 and "the storage is unreachable" in scene.said())
        scene.s3.restore()

    write("t.yaml", "trainable: f.py:train\nseeds: 2\nparams: {x: 1}"), write("c.yaml", "sweeps: [s.yaml, t.yaml]")
    outcome = scene.play(direct, "c.yaml", hold=[0])
    assert (outcome.trained, outcome.failed, outcome.pending) == (6, 0, 0)
    assert scene.calls() == [0, 1, 2, 3, 0, 1] and scene.recorded_seeds() == [0, 0, 1, 1, 2, 3]
    assert pd.read_parquet(io.BytesIO(scene.stored("t/default")["runs.parquet"])).metrics_loss.tolist() == [1, 1.25]
    assert "the storage is back" in scene.said() and not scene.stored("_launches")


def test_short_runs_go_on_while_records_wait_for_their_files_and_no_timeout_counts_that(scene, write, monkeypatch):
    def direct():
        scene.until(lambda: scene.calls() == [0])
        scene.s3.cause(Fault("503", "_artifacts|_runs"))
        before = outages.DELAY.seconds()
        scene.release(0)
        scene.until(lambda: outages.DELAY.seconds() > before + 3)
        assert scene.calls() == [0, 1] and not scene.stored("_records")
        scene.s3.restore()

    monkeypatch.setattr(scheduler, "LAST_WORD_SECONDS", 0)
    write("s.yaml", "trainable: f.py:train\nseeds: 8\nparams: {files: true}\ntimeout: 2s")  # in jobs of two
    assert scene.play(direct, hold=[0]).trained == 8
    assert scene.calls() == scene.recorded_seeds() == [*range(8)] and len(scene.stored("_artifacts")) == 8
    assert sorted(int(text) for name, text in scene.stored("_runs").items() if name.endswith("/own")) == [*range(8)]


def test_a_run_that_may_have_a_folder_waits_for_it(scene, write):
    write("f.py", "import os\ndef train(c):\n    return len(os.listdir())")
    write("s.yaml", "trainable: f.py:train\nseeds: 2")
    launch("s.yaml", storage="local", no_ray=True)
    scene.s3.put(scene.name, f"_runs/{load('local', 's').run_id[1]}.0/state", b"")
    scene.s3.cause(Fault("503", r"prefix=.*_runs/\w"))

    def direct():
        scene.until(lambda: scene.recorded_seeds() == [0])
        scene.s3.restore()

    scene.play(direct)
    assert load(scene.uri, "s").metrics_value.tolist() == [0, 1]


def test_no_run_acts_on_a_decision_that_is_not_stored(scene, write):
    def direct():
        scene.until(lambda: "the storage is unreachable" in scene.said())
        assert not scene.calls()
        scene.s3.restore()

    search = "space: {x: {low: -1.0, high: 1.0}}, minimize: loss, trials: 4, repeatable: true"
    write("s.yaml", f"trainable: f.py:train\nseeds: 1\nsearch: {{{search}, pruner: {{min_epochs: 2, factor: 2}}}}")
    scene.s3.cause(Fault("lost", "PUT .*/decisions/"))
    scene.play(direct)
    launch("s.yaml", storage="local", no_ray=True)
    columns = ["run_id", "status", "epoch", "metrics_loss"]
    pd.testing.assert_frame_equal(load(scene.uri, "s")[columns], load("local", "s")[columns])
    assert sum("/decisions/" in name for name in scene.stored("_searches")) == len(
        list(Path("local").glob("_searches/*/decisions/*"))
    )


def test_a_run_that_crashes_again_during_an_outage_is_not_failed_for_its_unknown_checkpoints():
    for epochs, parts in [({"a": 3}, 0), (None, 1)]:
        recovery = Recovery()
        assert recovery.parts(["a"], "crash", {"a": 3}, divisible=True) == 1
        assert recovery.parts(["a"], "crash", epochs, divisible=True) == parts


def test_a_node_that_joins_during_an_outage_is_used_after_it_and_one_that_is_cut_off_alone_is_not(scene, monkeypatch):
    """Ray is made up: a task runs here and now, and the nodes named in `cut_off` get no answer from S3."""
    from catsweep.orchestrator.executors.tune import nodes

    def run_on(node, function, *arguments):
        scene.s3.cause(*([Fault("reset")] if node in cut_off else []))
        answer = function(*arguments)
        os.environ.pop("CATSWEEP_FIT_FOR", None)
        return answer

    listed = [
        {"NodeID": n, "Alive": True, "Resources": {"CPU": 1}, "NodeManagerHostname": n, "NodeManagerAddress": n}
        for n in "ab"
    ]
    here = SimpleNamespace(get_node_id=lambda: "head")
    made_up = {"nodes": lambda: listed, "get_runtime_context": lambda: here, "get": lambda answer, **_: answer}
    monkeypatch.setattr(nodes, "ray", SimpleNamespace(**made_up, wait=lambda answers, **_: (answers, [])))
    monkeypatch.setattr(nodes, "run_on", run_on), monkeypatch.setattr(outages, "BRIEF_SECONDS", 0)
    scene.s3.put(scene.name, "catsweep.json", b'{"format": 1}'), scene.s3.put(scene.name, "_launches/l.json", b"{}")
    checked = nodes.Nodes(SimpleNamespace(cluster=None, storage=scene.uri, launch="l"))
    cut_off = {"head", "a", "b"}
    for _ in range(3):
        checked._look()
    assert not checked.fit and not checked.unfit
    cut_off = {"b"}
    checked._look(), checked._look()
    assert list(checked.fit) == ["a"] and "node b (b) can't reach the storage" in checked.unfit["b"]


@pytest.mark.parametrize("fault", ["503", "denied"])
def test_a_heartbeat_or_a_log_never_ends_a_launch(scene, write, fault, monkeypatch):
    def direct():
        seen = []
        scene.until(lambda: seen.extend(scene.s3.requests()) or sum("PUT" in s and "_logs" in s for s, _ in seen) > 2)
        scene.release(1)

    monkeypatch.setattr(heartbeat, "BUCKET_LOG_SECONDS", 0)
    monkeypatch.setattr("catsweep.orchestrator.executors.inline.InlineExecutor.output", lambda self: b"a line\n")
    scene.s3.cause(Fault(fault, r"PUT .*/(_launches/\w|_logs)"))
    assert scene.play(direct, hold=[1]).trained == 4
    assert scene.said().count("can't write its heartbeat") == (fault == "denied")


@pytest.mark.parametrize(
    ("fault", "cause"), [("denied", "ACCESS_DENIED"), ("full", "507"), ("expired", "session token has expired")]
)
def test_a_lasting_error_ends_the_launch_though_it_has_nothing_to_store(scene, fault, cause):
    def direct():
        scene.until(lambda: scene.recorded_seeds() == [0])
        scene.s3.cause(Fault(fault))

    with pytest.raises(LaunchError, match=cause):
        scene.play(direct, hold=[1])


def test_a_launch_gives_up_once_a_finished_run_has_waited_too_long_and_the_next_resumes(scene, monkeypatch):
    def direct():
        scene.until(lambda: scene.recorded_seeds() == [0])
        scene.s3.cut()
        scene.until(
            lambda: "still unreachable after 2 s, with 0 finished runs" in scene.said() or "3 s" in scene.said()
        )
        scene.release(1)

    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(outage_watch, "REMINDER_SECONDS", 0.5)
    with pytest.raises(LaunchError, match=r"gave up waiting.*\n2 finished runs could not be stored"):
        scene.play(direct, hold=[1, 3])
    scene.s3.restore(), scene.release(3)
    assert launch("s.yaml", storage=scene.uri, no_ray=True).trained == 3


def test_ctrl_c_during_an_outage_ends_the_launch_and_says_what_is_not_stored(scene, monkeypatch):
    def direct():
        scene.until(lambda: scene.calls() == [0])
        scene.s3.cut()
        scene.release(0)
        scene.until(lambda: len(scene.calls()) == 4 and "the storage is unreachable" in scene.said())
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(outage_watch, "STOP_SECONDS", 0.2), monkeypatch.setattr(loop, "STOP_SECONDS", 0.2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        scene.play(direct, hold=[0, 3])
    signal.signal(signal.SIGINT, before)
    assert "3 finished runs could not be stored" in scene.said() and "Finished runs are stored" not in scene.said()


@pytest.mark.parametrize("command", ["launch s.yaml --storage", "status", "report", "best"])
def test_every_command_gives_up_a_server_that_is_away_at_its_start(scene, cli, command, monkeypatch):
    monkeypatch.setattr(s3_client, "QUICK_SECONDS", 1)
    scene.s3.requests()
    scene.s3.cause(Fault("silent"))
    result = cli(*command.split(), scene.uri)
    assert result.exit_code and f"can't read s3://sweeps/{scene.name}" in result.output and "no answer" in result.output
    assert len(scene.s3.requests()) == 1


def test_a_pack_trains_on_and_keeps_only_its_latest_checkpoint_for_the_end_of_an_outage(scene, write, monkeypatch):
    def has_seen(epoch):
        return lambda: f"\n {epoch} " in (scene.folder / "seen").read_text()

    def direct():
        scene.until(has_seen(3))
        scene.s3.cause(Fault("503"))
        scene.release("")
        scene.until(has_seen(12))
        scene.s3.requests(), scene.s3.restore()

    for name in ("packs.py", "troubled.py"):
        write(name, (Path(__file__).parents[2] / name).read_text())
    write("s.yaml", "trainable: troubled.py:Troubled\nseeds: 1\nparams: {epochs: 12}\ncheckpoint_every: 0.001s")
    write("seen", ""), write("hold", "3")
    monkeypatch.setenv("STAGE", str(scene.folder))
    scene.play(direct)
    assert sum(line.startswith("PUT") and ".ckpt" in line and not kind for line, kind in scene.s3.requests()) <= 3
    assert not scene.stored("_checkpoints") and len(scene.stored("_weights")) == 1
    launch("s.yaml", storage="local", no_ray=True)
    assert load(scene.uri, "s").metrics_train_loss.tolist() == load("local", "s").metrics_train_loss.tolist()


@pytest.mark.ray
def test_on_ray_a_worker_that_alone_waits_for_the_storage_is_not_killed_for_its_time(scene, write):
    write("s.yaml", "trainable: f.py:train\nseeds: 1\nparams: {files: true}\ntimeout: 3s")
    scene.s3.cause(Fault("503", "_artifacts"))
    with running("launch", "s.yaml", "--storage", scene.uri) as process:
        process.until(scene.calls)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(6)
        scene.s3.restore()
        assert process.wait() == 0, process.said()
    assert scene.calls() == scene.recorded_seeds() == [0] and len(scene.stored("_artifacts")) == 1
