"""The installed command, on real Ray."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from commands import CATSWEEP, alive, catsweep, descendants, wait_until

from catsweep.analysis import load, load_table
from catsweep.orchestrator import load_model
from catsweep.orchestrator.executors.hardware import installed_gpus
from catsweep.orchestrator.executors.tune import versions

pytestmark = [pytest.mark.ray, pytest.mark.slow]
ROOT = Path(__file__).parents[4]
needs_proc = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads /proc")


def imported(result):
    return set(re.findall(r"^import time:.*\| +(\w+)", result.stderr, re.MULTILINE))


def test_the_main_job(write):
    """Its searches are cut down, to keep the suite short. benchmarks/main_job.py runs them whole."""
    cluster = (ROOT / "cluster.yaml").read_text()
    short = "{trials: 2, confirm: {top: 1, seeds: 2}}"
    narrow = "{lambda_closure: {low: 15, high: 25}, lambda_assoc: [0.3], lambda_identity: [0.03]}"
    for name, epochs, search in [
        ("catlpn/beta_search", 6, short),
        ("renderer/support_search", 1, short),
        ("catlpn/lambda_search", 12, f"{{trials: 1, confirm: null, space: {narrow}}}"),
    ]:
        write(
            f"{name}.yaml", f"name: {name}\nextends: {name}\nseeds: 2\nparams: {{epochs: {epochs}}}\nsearch: {search}"
        )
        cluster = cluster.replace(name, f"{name}.yaml")
    write("cluster.yaml", cluster)
    two_cores = '{"CPU": 2}'  # more would leave a run to each
    first = catsweep("launch", "cluster.yaml", RAY_OVERRIDE_RESOURCES=two_cores, PYTHONPROFILEIMPORTTIME="1")
    assert first.returncode == 0, first.stderr
    assert "Ray instance" not in first.stdout + first.stderr
    assert "Ray instance" in (log := next(Path("results/_logs").glob("*.log")).read_text())
    if sys.platform == "linux" and not installed_gpus():  # both workers' runners are forks of one process
        assert len(re.findall(r"^import time:.*\| +torch\.version$", log, re.MULTILINE)) == 1

    catlpn = pd.read_parquet("results/catlpn/ablation/quick/runs.parquet")
    renderer = pd.read_parquet("results/renderer/generalization/quick/runs.parquet")
    for runs in (catlpn, renderer):
        assert set(runs["status"]) == {"done"}
        assert set(runs.groupby("variant").size()) == {5}
    accuracy = catlpn.groupby("variant")["metrics_test_chain_acc_2"].mean()
    assert accuracy["Full"] >= 0.8 and accuracy["No closure"] <= 0.2
    r2 = renderer.groupby("variant")["metrics_r2_all"].mean()
    assert r2["Compositional"] >= 0.7 and r2["Monolithic"] <= 0.3
    assert catlpn["mode"].str.startswith("packed").all()

    summary = [line for line in first.stdout.split("ablation: summary")[1].split("###")[0].split("\n") if "|" in line]
    assert max(map(len, summary)) <= 100 and summary[0].count("|") == 6 and "_" not in summary[0]
    assert "test_closure_2" in set(load_table("results", "catlpn/ablation")["metric"])

    for name in ("catlpn/beta_search", "renderer/support_search"):
        assert "confirm" in set(load("results", name).query("status == 'done'")["phase"])
    weighted = load("results", "catlpn/lambda_search")
    assert set(weighted["params_grid_size"]) == {5}
    assert weighted[["metrics_test_transfer_acc_4", "metrics_test_transfer_acc_4_unseen"]].mean().min() >= 0.95

    second = catsweep("launch", "cluster.yaml", PYTHONPROFILEIMPORTTIME="1")
    report = catsweep("report", "results", PYTHONPROFILEIMPORTTIME="1", PYTHONIOENCODING="ascii")
    assert sorted(second.stdout.split("###")) == sorted(first.stdout.split("###"))
    assert {*map(str.strip, second.stdout.split("###"))} == {*map(str.strip, report.stdout.split("###"))}
    assert "catlpn/ablation: ablation (profile quick)" in report.stdout
    assert "nothing to train" in second.stderr
    best = catsweep("best", "results", "--sweep", "catlpn/lambda_search", PYTHONPROFILEIMPORTTIME="1")
    assert "architecture: attention" in best.stdout
    for result in (second, report, best):
        assert imported(result) & {"pyarrow", "ray", "torch"} == {"pyarrow"}


def test_functions_of_every_kind_and_one_that_kills_its_process(write, tmp_path):
    tuned = """
        import os, pathlib, ray
        from ray.tune import Checkpoint, Tuner, get_context, report
        ray.init()
        shared = ray.put("w")
        def train(config):
            pathlib.Path("made").mkdir()
            pathlib.Path("made/weights").write_text(ray.get(shared))
            print("chatter from", get_context().get_trial_id(), os.environ["HOME"])
            for i in range(9):
                report({"loss": 1 / (i + 1), "done": i == 2}, checkpoint=Checkpoint.from_directory("made"))
        print(Tuner(train).fit().get_best_result())
    """
    crashing = """
        import os
        def train(config):
            os.write(2, f"began {config['seed']}\\n".encode())
            if config["seed"] == 1:
                os._exit(1)
            yield {"score": -1}
            yield {"score": config["seed"]}
    """
    write("a/model.py", tuned), write("a/tuned.yaml", "trainable: model.py:train\nseeds: 2")
    write("b/model.py", crashing), write("b/crashing.yaml", "trainable: model.py:train\nseeds: 20")
    write("cluster.yaml", "sweeps: [a/tuned.yaml, b/crashing.yaml]")
    result = catsweep("launch", "cluster.yaml")
    assert result.returncode == 1, result.stderr

    history = pd.read_parquet("results/tuned/default/history.parquet")
    assert history["metrics_loss"].tolist() == [1, 1 / 2, 1 / 3] * 2
    assert Path(load_model("results", history["run_id"][0]).path, "weights").read_text() == "w"
    runs = load("results", "crashing").set_index("seed")
    assert runs["status"][1] == "failed" and "process died" in runs["error"][1]
    assert runs["metrics_score"].dropna().tolist() == [0, *range(2, 20)]
    assert "chatter" not in result.stdout + result.stderr
    log = next(Path("results/_logs").glob("*.log")).read_text()
    assert re.search(f"chatter from .* {os.environ['HOME']}", log)
    assert sorted(int(seed) for seed in re.findall(r"began (\d+)", log) if seed != "1") == [0, *range(2, 20)]
    assert "began 1\n" in log


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_ray_starts_no_more_processes_than_it_needs(write, tmp_path):
    """Fails if a patch of Ray no longer applies. One worker is slow to start, so that the other is idle meanwhile."""
    spy = f"""
        import gc, os, sys, time
        def note(name):
            with open("{tmp_path}/started", "a") as started:
                started.write(name + "\\n")
        def watch(event, arguments):
            if event == "import" and arguments[0] == "ray":
                assert gc.get_threshold()[0] > 10_000
                note("ray")
            if event == "exec" and arguments[0].co_filename.endswith("default_worker.py"):
                note("worker")
            if event == "pickle.find_class" and sys.argv[0].endswith("default_worker.py") and not seen:
                seen.append(event)
                try:
                    os.mkdir("{tmp_path}/first")
                except FileExistsError:
                    time.sleep(3)
        seen = []
        note(os.path.basename(sys.argv[0]))
        sys.addaudithook(watch)
    """
    write("spy/sitecustomize.py", spy)
    write("f.py", "import gc, os\ndef train(config):\n    return {'pid': os.getpid(), 'gc': gc.get_threshold()[0]}")
    write("s.yaml", "trainable: f.py:train\nseeds: 16\nisolate: false")
    path = os.pathsep.join([str(tmp_path / "spy"), os.environ.get("PYTHONPATH", "")])
    result = catsweep("launch", "s.yaml", PYTHONPATH=path, RAY_OVERRIDE_RESOURCES='{"CPU": 2}')
    assert result.returncode == 0, result.stderr
    started = (tmp_path / "started").read_text().split()
    # Ray starts a spare if it is asked for a worker before its first two are ready. Replacing those would make four.
    assert started.count("worker") in (2, 3) and (tmp_path / "first").exists()
    if sys.platform == "linux" and versions.installed() >= versions.FORKS_WORKERS:
        assert started.count("ray") == 1  # the others are forks
    assert not {"setup_worker.py", "monitor.py", "log_monitor.py", "dashboard.py", "agent.py"} & set(started)
    runs = load("results", "s")
    assert runs["metrics_pid"].nunique() == 2
    usual = subprocess.check_output([sys.executable, "-c", "import gc; print(gc.get_threshold()[0])"])
    assert set(runs["metrics_gc"]) == {int(usual)}


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs Linux and two cores")
def test_each_gpu_that_ray_finds_gets_trials_and_a_trial_without_one_sees_none(write):
    code = """
        import os, time
        def train(config):
            time.sleep(1)
            return {"gpu": int(os.environ["CUDA_VISIBLE_DEVICES"] or -1)}
        def never_called():
            import jax
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 12")
    write("t.yaml", "extends: s.yaml\nseeds: [12]\nresources: {gpus: 0}"), write("c.yaml", "sweeps: [s.yaml, t.yaml]")
    result = catsweep("launch", "c.yaml", RAY_OVERRIDE_RESOURCES='{"GPU": 2}', CUDA_VISIBLE_DEVICES="0,1")
    assert result.returncode == 0, result.stderr
    assert set(load("results", "s")["metrics_gpu"]) == {0, 1}
    assert set(load("results", "t")["metrics_gpu"]) == {-1}


def listening_addresses(pids):
    sockets = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").glob("*")):
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_a_function_gets_as_many_threads_as_cores(write):
    code = "import numpy, threadpoolctl\ndef train(config): return threadpoolctl.threadpool_info()[0]['num_threads']"
    write("f.py", code), write("one.yaml", "trainable: f.py:train")
    write("two.yaml", "extends: one.yaml\nseeds: [1]\nresources: {cpus: 2}")
    assert catsweep("launch", str(write("cluster.yaml", "sweeps: [two.yaml, one.yaml]"))).returncode == 0
    assert [load("results", name)["metrics_value"][0] for name in ("one", "two")] == [1, 2]


@needs_proc
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_ray_listens_on_loopback_only_and_ends_with_its_launch(write, tmp_path, stop, status):
    code = """
        import ctypes, subprocess
        def train(config):
            if config["seed"]:
                subprocess.Popen(["sleep", "600"])
                ctypes.PyDLL(None).sleep(600)  # holds the GIL, and must not hold up the result of the run before
            return 1
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 32")
    # Without this variable, as a user would run it. The scratch home and the other variable stay.
    environment = {k: v for k, v in os.environ.items() if k != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 2}'  # so that runs share a trial
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    command = [CATSWEEP, "launch", "s.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment, preexec_fn=hear_ctrl_c) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("results/_records/*.parquet")))
            family = descendants(process.pid)
            addresses = listening_addresses(family)
            folders = [Path(f"/proc/{pid}/cwd").resolve() for pid in family]
            scratch = next(folder for folder in folders if folder.name.startswith("catsweep-"))
            assert (scratch / ".ray/auth_token").exists()  # or any user of this machine could send it work
            process.send_signal(stop)
            assert process.wait(60) == status
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    loopback = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}
    assert addresses and addresses <= loopback
    wait_until(lambda: not any(map(alive, family)) and not scratch.exists())
    assert load("results", "s")["status"].tolist() == ["done"] + ["pending"] * 31
