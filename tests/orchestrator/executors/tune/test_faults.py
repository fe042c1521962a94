"""Each fault, on real Ray processes on this machine. test_cluster.py has those that need several nodes.

The death of a joined cluster's head is tested only together with a SIGTERM, and a lost storage only without Ray.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from commands import alive, catsweep, descendants, popen_without_init, running, wait_until
from packs import Toy, curve, members, train

from catsweep.analysis import load
from catsweep.analysis.report import LaunchChoice, TableRequest, make_report, open_storages
from catsweep.analysis.status import make_status
from catsweep.orchestrator import load_model

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
TESTS = Path(__file__).parents[3]
COUNTED = """
    import os, time
    def train(config):
        with open(os.environ["STAGE"] + "/calls", "a") as calls:
            calls.write(f"{config['seed']}\\n")
        if config.get("alone"):
            os.mkdir("in use")
        while config["seed"] >= config.get("held_from", 99) and os.path.exists(os.environ["STAGE"] + "/hold"):
            time.sleep(0.05)
        time.sleep(config.get("nap", 0))
        if config.get("alone"):
            os.rmdir("in use")
        with open("own", "w") as own:
            own.write("." * config.get("bytes", 1))
        return {"square": config["seed"] ** 2}
"""


@pytest.fixture(autouse=True)
def stage(write, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGE", str(tmp_path))
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
    for name in ("packs.py", "troubled.py"):
        shutil.copy(TESTS / name, tmp_path)
    write("counted.py", COUNTED), write("seen", ""), write("calls", "")


def seen():
    """(name, epoch, process id) for each evaluation so far."""
    return [(name, int(epoch), int(pid)) for name, epoch, pid, _ in map(str.split, Path("seen").open())]


def reached(epoch):
    return {name for name, at, _ in seen() if at >= epoch}


def stored_ids(storage="results"):
    return [
        name for path in Path(storage).glob("_records/*.parquet") for name in pq.read_table(path)["run_id"].to_pylist()
    ]


def curves(sweep, storage="results"):
    runs = load(storage, sweep)[["run_id", "params_name"]]
    history = pd.read_parquet(f"{storage}/{sweep}/default/history.parquet").merge(runs)
    return history.groupby("params_name")["metrics_train_loss"].agg(list).to_dict()


def undisturbed(names, epochs):
    """The losses of these runs as one pack. Each name is its penalty."""
    finished = train(Toy, members({"epochs": epochs}, *((0, {"penalty": float(name)}) for name in names)))[0]
    return {name: curve(finished[str(i)]) for i, name in enumerate(names)}


def write_packs(write, names, **params):
    variants = {f"v{name}": {"name": name, "penalty": float(name)} for name in names}
    write("packs.yaml", f"trainable: troubled.py:Troubled\nparams: {params}\nvariants: {variants}")


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_kills_of_the_launch_and_of_a_worker_lose_nothing_and_leave_packs_exact(write):
    names, rng = list("012345"), random.Random(0)
    write_packs(write, names, epochs=40, nap=0.01)
    write("quick.yaml", "trainable: counted.py:train\nseeds: 8")
    write("cluster.yaml", "sweeps: [quick.yaml, packs.yaml]")
    command, everyone = ("launch", "cluster.yaml", "--set", "checkpoint_every=0.001s"), set()

    def kill(process):
        everyone.update(descendants(process.pid))
        process.kill()

    with running(*command) as process:  # while Ray starts
        process.until(lambda: "starting Ray" in process.said())
        time.sleep(1)
        kill(process)
    for first, held in [(3, 14), (16, 28)]:
        write("hold", str(held))
        with running(*command) as process:
            process.until(lambda: len(reached(first)) == len(names) and len(stored_ids()) == 8)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
            kill(process)
    assert "was last heard from" in make_status("results", "packs").text
    wait_until(lambda: not any(map(alive, everyone)))  # or their runs could be the ones to reach the hold
    write("hold", "34")
    with running(*command) as process:
        process.until(lambda: len(reached(34)) == 2)
        os.kill(seen()[-1][2], signal.SIGKILL)
        Path("hold").unlink()
        assert process.wait() == 0, process.said()
    assert "6 of them from checkpoints" in process.said() and "a pack is tried again" in process.said()

    assert curves("packs") == undisturbed(names[:3], 40) | undisturbed(names[3:], 40)
    assert sorted(Path("calls").read_text().split()) == list("01234567")
    assert set(Counter(stored_ids()).values()) == {1} and len(stored_ids()) == 14
    assert sum(epoch == 1 for _, epoch, _ in seen()) == len(names)
    assert not list(Path("results/_checkpoints").glob("*/*.ckpt"))
    wait_until(lambda: not any(map(alive, everyone)))


def test_ctrl_c_and_sigterm_save_the_state_and_damage_and_a_move_cost_only_their_own(write, tmp_path):
    """One core, so one pack. No checkpoint is ever due by time."""
    names = list("012")
    write_packs(write, names, epochs=24, nap=0.1)
    write("quick.yaml", "trainable: counted.py:train\nseeds: 3")
    write("cluster.yaml", "cluster: {max_cpus: 1}\nsweeps: [quick.yaml, packs.yaml]")
    for number, status, epoch in [(signal.SIGINT, 130, 2), (signal.SIGTERM, 143, 8)]:
        with running("launch", "cluster.yaml", "--set", "checkpoint_every=1h") as process:
            process.until(lambda: reached(epoch))  # noqa: B023
            family = descendants(process.pid)
            process.send_signal(number)
            assert process.wait() == status
        assert "run the same command again to resume" in process.said() and "Traceback" not in process.said()
        assert not any(map(alive, family))
        saved = [int(path.name.split(".")[3]) for path in Path("results/_checkpoints").glob("*/*.ckpt")]
        assert saved == [seen()[-1][1]] * 3
        assert "stopped; launch again" in make_status("results", "packs").text
    assert len(set(seen())) == len({evaluation[:2] for evaluation in seen()})  # no epoch was trained twice

    shutil.move("results", moved := tmp_path / "else where")
    assert "3 done" in catsweep("status", str(moved)).stdout
    damaged = [min(moved.glob("_checkpoints/*/*.ckpt")), *moved.glob("_records/*.parquet")]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:200])
    result = catsweep("launch", "cluster.yaml", "--storage", str(moved))
    assert result.returncode == 0, result.stderr
    for path in damaged:
        assert f"{path} is damaged" in result.stderr and not path.exists()
        assert (moved / "_damaged" / path.relative_to(moved)).stat().st_size == 200
    assert len(Path("calls").read_text().split()) == 6
    assert sum(epoch == 1 for _, epoch, _ in seen()) == 4
    expected = undisturbed(names, 24)
    assert curves("packs", moved) == {name: pytest.approx(expected[name], rel=1e-3) for name in names}
    assert "damaged" not in catsweep("report", str(moved)).stderr


def test_a_run_that_raises_crashes_or_hangs_fails_alone_with_its_cause_and_is_tried_again(write):
    sweep = "trainable: troubled.py:Troubled\nparams: {epochs: 3}\ngrid: {name: [a, raises, b, crashes]}"
    write("breaking.yaml", sweep)
    write("hanging.yaml", "extends: breaking.yaml\ngrid: {name: [c, hangs, d]}\ntimeout: 12s")
    write("cluster.yaml", "sweeps: [breaking.yaml, hanging.yaml]")
    result = catsweep("launch", "cluster.yaml")
    assert result.returncode == 1, result.stderr
    runs = pd.concat([load("results", "breaking"), load("results", "hanging")]).set_index("params_name")
    assert runs["error"].dropna().to_dict() == {
        "raises": "ArithmeticError: this one is unlucky",
        "crashes": "its process crashed: Segmentation fault",
        "hangs": "it ran for longer than its `timeout` of 12 s",
    }
    assert set(runs["status"][list("abcd")]) == {"done"}
    status = catsweep("status", "results").stdout
    for line in ('raise ArithmeticError("this one is unlucky")', "in string_at", "time.sleep(3600)", 'name="crashes"'):
        assert line in status
    assert "threading.py" not in status

    write("mended", "")
    result = catsweep("launch", "cluster.yaml")
    assert (result.returncode, "trained 3 runs" in result.stderr) == (0, True)


def test_a_function_that_hangs_with_the_interpreter_locked_is_ended_with_its_children(write):
    code = """
        import ctypes, os, subprocess
        def train(config):
            if config["seed"] == 1:
                open(os.environ["STAGE"] + "/child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
                ctypes.PyDLL(None).sleep(600)
            return 1
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 24\ntimeout: 4s")
    assert catsweep("launch", "s.yaml").returncode == 1
    assert load("results", "s")["status"].tolist() == ["done", "failed"] + ["done"] * 22
    wait_until(lambda: not alive(int(Path("child").read_text())))


def test_a_pack_without_memory_enough_is_split_and_later_packs_are_not(write):
    for kind, size in [("allocator", 4), ("kernel", 4), ("later", 5)]:
        write(f"{kind}.yaml", f"trainable: troubled.py:Hungry\ngrid: {{name: {[f'{kind}{i}' for i in range(size)]}}}")
    write("cluster.yaml", "cluster: {max_cpus: 1}\nsweeps: [allocator.yaml, kernel.yaml, later.yaml]")
    result = catsweep("launch", "cluster.yaml")
    assert result.returncode == 0, result.stderr
    assert "a pack was split" in result.stderr and "a pack is split in half" in result.stderr

    def together(kind):
        """A pack evaluates each of its members before any has a second epoch."""
        epochs = [epoch for name, epoch, _ in seen() if name.startswith(kind)]
        return epochs.index(2)

    assert [together(kind) for kind in ("allocator", "kernel", "later")] == [2, 2, 5]


@pytest.mark.thorough
def test_a_launch_outlives_rays_own_killing_for_memory(write):
    """To this Ray the node is always short of memory, and it looks every few seconds."""
    write("hold", ""), write("s.yaml", "trainable: counted.py:train\nparams: {held_from: 0}")
    settings = {"RAY_memory_usage_threshold": "0.001", "RAY_memory_monitor_refresh_ms": "8000"}
    result = catsweep("launch", "s.yaml", RAY_OVERRIDE_RESOURCES='{"CPU": 1}', **settings)
    assert result.returncode == 1
    errors, log = load("results", "s")["error"].tolist(), next(Path("results/_logs").glob("*.log")).read_text()
    assert errors == ["its node ran out of memory, and Ray killed its process"], result.stderr + log[-4000:]
    assert "Caught unexpected exception" not in log  # which would be Tune's end, and Ray's restart


@pytest.mark.thorough
def test_a_local_ray_that_fails_to_start_and_then_dies_is_started_again(write, monkeypatch):
    spy = """
        import os, sys
        if "tune.experiment" in " ".join(sys.orig_argv) and not os.path.exists(os.environ["STAGE"] + "/failed"):
            os.mkdir(os.environ["STAGE"] + "/failed")
            os._exit(1)
    """
    write("spy/sitecustomize.py", spy)
    monkeypatch.setenv("PYTHONPATH", str(Path("spy").absolute()), prepend=os.pathsep)
    write("hold", ""), write("s.yaml", "trainable: counted.py:train\nseeds: 12\nparams: {held_from: 2}")
    with running("launch", "s.yaml", popen=popen_without_init) as process:
        process.until(lambda: len(stored_ids()) == 2)
        family = descendants(process.pid) - {process.pid}
        os.kill(next(pid for pid in family if Path(f"/proc/{pid}/comm").read_text() == "raylet\n"), signal.SIGKILL)
        process.until(lambda: not any(map(alive, family)))
        Path("hold").unlink()
        assert process.wait() == 0, process.said()
    assert "is being restarted" in process.said() and "changed" not in process.said()
    assert load("results", "s")["metrics_square"].tolist() == [seed**2 for seed in range(12)]
    assert Counter(Path("calls").read_text().split())["0"] == 1


@pytest.mark.parametrize(
    ("resources", "wanted"), [("{gpus: 1}", "1 CPU core and 1 GPU"), ("{memory: 9TB}", "9,000.0 GB of memory")]
)
def test_resources_that_the_machine_lacks_are_refused(write, resources, wanted):
    write("s.yaml", f"trainable: counted.py:train\nresources: {resources}")
    result = catsweep("launch", "s.yaml", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 2
    assert "error: s.yaml:2: resources: a run needs" in result.stderr
    assert wanted in result.stderr and "and this machine has" in result.stderr
    assert not Path("calls").read_text()


def test_a_full_disk_ends_the_launch_with_its_results_whole(write, tmp_path):
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=2m tmpfs disk && echo mounted && exec cat"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", mount], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs to mount a small disk")
        disk = Path(f"/proc/{holder.pid}/root{tmp_path}/disk")
        write("hold", ""), write("s.yaml", "trainable: counted.py:train\nseeds: 16\nparams: {held_from: 2}")
        with running("launch", "s.yaml", "--storage", f"{disk}/results") as process:
            process.until(lambda: len(stored_ids(disk / "results")) == 2)
            while process.poll() is None:  # a heartbeat that is replaced frees its own room
                subprocess.run(["sh", "-c", f"cat /dev/zero >> {disk}/filler"], capture_output=True)
        assert process.returncode == 1
        assert "No space left on device" in process.said() and "Traceback" not in process.said()
        assert load(disk / "results", "s")["status"].tolist() == ["done"] * 2 + ["pending"] * 14
        (disk / "filler").unlink(), Path("hold").unlink()
        assert catsweep("launch", "s.yaml", "--storage", f"{disk}/results").returncode == 0
        assert load(disk / "results", "s")["metrics_square"].tolist() == [seed**2 for seed in range(16)]


@pytest.mark.thorough
def test_two_launches_on_one_storage_both_end_right_while_others_read(write):
    """A run fails if another is using its folder. One that comes after the other has ended may find its files."""
    params = "params: {held_from: 0, nap: 0.1, alone: true}"
    write("hold", ""), write("s.yaml", f"trainable: counted.py:train\nseeds: 40\n{params}")
    write("f.py", "import time\ndef train(c):\n    time.sleep(0.05)\n    return {'loss': (c['x'] - 1) ** 2}")
    write(
        "t.yaml",
        "trainable: f.py:train\nseeds: 2\nsearch: {space: {x: {low: 0.0, high: 2.0}}, minimize: loss, trials: 9}",
    )
    write("cluster.yaml", "sweeps: [s.yaml, t.yaml]")
    counts = []
    with running("launch", "cluster.yaml") as first:
        first.until(lambda: len(Path("calls").read_text().split()) == 2)
        with running("launch", "cluster.yaml") as second:
            second.until(lambda: len(Path("calls").read_text().split()) == 4)
            wait_until(lambda: make_status("results", "s").text.count("2 in training") == 2)
            assert "s (profile default): running" in catsweep("status", "results").stdout
            Path("hold").unlink()
            while first.poll() is None or second.poll() is None:
                assert (
                    make_status("results").warnings
                    == make_report(open_storages(["results"]), LaunchChoice(), TableRequest()).warnings
                    == []
                )
                counts.append((load("results", "s")["status"] == "done").sum())
                for export in Path("results").glob("*/default/*.parquet"):
                    pq.read_table(export)
    assert (first.returncode, second.returncode) == (0, 0), first.said() + second.said()
    assert "another launch" in second.said()
    assert counts == sorted(counts) and len(set(counts)) > 1
    assert pd.read_parquet("results/s/default/runs.parquet")["metrics_square"].tolist() == [s**2 for s in range(40)]
    searched = load("results", "t")
    assert len(searched) == 18 and searched["metrics_loss"].tolist() == ((searched["params_x"] - 1) ** 2).tolist()
    assert make_status("results").text.count(": ended\n") == 2


@pytest.mark.parametrize("place", [pytest.param("folder", marks=pytest.mark.thorough), "s3"], indirect=True)
def test_a_tune_function_goes_on_from_its_own_checkpoint_after_a_kill(write, place):
    code = """
        import os, pathlib, tempfile, time
        from ray import tune
        def train(config):
            total, start, stage = 0, 0, pathlib.Path(os.environ["STAGE"])
            if checkpoint := tune.get_checkpoint():
                with checkpoint.as_directory() as folder:
                    start, total = map(int, pathlib.Path(folder, "deep/state").read_text().split())
            for step in range(start + 1, 7):
                print(step, file=open(stage / "calls", "a"), flush=True)
                while step == 4 and (stage / "hold").exists():
                    time.sleep(0.05)
                total += step
                with tempfile.TemporaryDirectory() as folder:
                    os.mkdir(f"{folder}/deep")
                    pathlib.Path(folder, "deep/state").write_text(f"{step} {total}")
                    metrics = {"total": total, "miss": abs(step - 2)}
                    tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
    """
    write("f.py", code), write("hold", ""), write("s.yaml", "trainable: f.py:train\nselect: {minimize: miss}")
    with running("launch", "s.yaml", "--storage", place.location) as process:
        process.until(lambda: "4" in Path("calls").read_text())
        family = descendants(process.pid)
    wait_until(lambda: not any(map(alive, family)))
    Path("hold").unlink()
    assert catsweep("launch", "s.yaml", "--storage", place.location).returncode == 0
    assert Path("calls").read_text().split() == list("1234456")
    write("history.parquet", place.files()["s/default/history.parquet"])
    history = pd.read_parquet("history.parquet")
    assert history[["epoch", "metrics_total"]].values.tolist() == [[n, n * (n + 1) / 2] for n in range(1, 7)]
    assert Path(load_model(place.location, history["run_id"][0]).path, "deep/state").read_text() == "2 3"
    assert not [name for name in place.files() if name.startswith("_checkpoints/")]
