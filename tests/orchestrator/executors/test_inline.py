"""`--no-ray`: launches that train in their own process. The other tests' `cluster` is built on the same executor."""

import os
import random
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import catsweep, running
from packs import Toy, curve, members, train
from threadpoolctl import threadpool_info, threadpool_limits

from catsweep.analysis import load
from catsweep.analysis.status import make_status
from catsweep.orchestrator import launch


def losses():
    history = pd.read_parquet("results/s/default/history.parquet")
    return history.groupby("run_id", sort=False)["metrics_train_loss"].agg(list).tolist()


@pytest.mark.slow
def test_the_command_trains_in_its_own_process_and_imports_no_ray(write):
    write("broken/ray.py", "raise SystemExit('Ray was imported')")
    code = """
        import os
        def train(config):
            print("chatter")
            for epoch in range(4):
                yield {"loss": config["x"], "parent": os.getppid()}
    """
    search = "{space: {x: {low: 0.0, high: 1.0}}, minimize: loss, trials: 6, pruner: {min_epochs: 2}}"
    write("f.py", code), write("s.yaml", f"trainable: f.py:train\nsearch: {search}")
    result = catsweep("launch", "s.yaml", "--no-ray", PYTHONPATH=str(Path("broken").absolute()))
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("### s") and "chatter" not in result.stdout and "chatter" in result.stderr
    runs = load("results", "s")
    assert runs.groupby(["status", "epoch"]).size().to_dict() == {("done", 4): 2, ("pruned", 2): 4}
    assert set(runs["metrics_parent"]) == {os.getpid()}


def test_a_tune_function_runs_and_ray_is_neither_started_nor_left_changed(write):
    ray = pytest.importorskip("ray")
    tune = pytest.importorskip("ray.tune")
    code = """
        import ray
        from ray.tune import report
        ray.init()
        shared = ray.put(7)
        def train(config):
            report({"value": ray.get(shared), "started": ray.is_initialized()})
    """
    before = tune.report, ray.get
    write("f.py", code)
    launch(write("s.yaml", "trainable: f.py:train"), no_ray=True)
    assert load("results", "s")[["metrics_value", "metrics_started"]].values.tolist() == [[7, 0]]
    assert (tune.report, ray.get) == before


def state_of_the_process():
    return {
        "folder": os.getcwd(),
        "environment": dict(os.environ),
        "path": list(sys.path),
        "user's module": sys.modules.get("f"),
        "streams": (sys.stdout, sys.stderr),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGURG)],
        "threads": set(threading.enumerate()),
        "pools": [pool["num_threads"] for pool in threadpool_info()],
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        "denormals": sys.float_info.min / 2,
        "generators": (random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()),
    }


@pytest.mark.slow
def test_the_callers_settings_reach_no_run_and_the_runs_settings_no_caller(write):
    code = """
        import os, random, numpy, torch
        def train(config):
            threads = torch.get_num_threads()
            os.chdir("/"), os.environ.update(LEFT="behind"), torch.set_num_threads(5)
            random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
            return threads
    """
    write("f.py", code), write("t.yaml", "trainable: f.py:train")
    write("m.py", "from packs import Toy"), write("s.yaml", "trainable: m.py:Toy\nseeds: 2\nresources: {gpus: 0}")
    write("cluster.yaml", "sweeps: [s.yaml, t.yaml]")
    plain = train(Toy, members({}, (0, {}), (1, {})))[0]
    launch("cluster.yaml", no_ray=True, storage="libraries loaded")
    threads = torch.get_num_threads()
    try:
        with torch.no_grad(), threadpool_limits(2):
            torch.set_default_dtype(torch.float64), torch.set_num_threads(3)
            before = state_of_the_process()
            launch("cluster.yaml", no_ray=True)
            assert state_of_the_process() == before
    finally:
        torch.set_default_dtype(torch.float32), torch.set_num_threads(threads)
    assert losses() == list(map(curve, plain.values()))
    assert load("results", "t")["metrics_value"].tolist() == [1]


def test_a_run_that_hangs_fails_at_its_timeout_with_its_stack_and_the_others_finish(write):
    write("f.py", "import time\ndef train(config):\n    time.sleep(3600 * (config['seed'] == 1))\n    return 1")
    assert launch(write("s.yaml", "trainable: f.py:train\nseeds: 12\ntimeout: 1s"), no_ray=True).failed == 1
    assert load("results", "s")["status"].tolist() == ["done", "failed"] + ["done"] * 10
    status = make_status("results").text
    assert "longer than its `timeout` of 1 s" in status and "time.sleep(3600" in status


@pytest.mark.slow
def test_a_pack_that_is_interrupted_in_a_step_is_cut_and_leaves_the_others_numbers_right(write):
    code = """
        import time
        from packs import Toy
        class Model(Toy):
            def loss(self, batch, numbers):
                if self.net[1].num_batches_tracked > 7 and (numbers["penalty"] > 5).any():
                    time.sleep(3600)
                return super().loss(batch, numbers)
    """
    write("m.py", code), write("s.yaml", "trainable: m.py:Model\ngrid: {penalty: [9, 1]}\nresources: {gpus: 0}")
    plain = train(Toy, members({}, (0, {"penalty": 1})))[0]
    assert launch("s.yaml", no_ray=True, overrides="timeout=4s").failed == 1
    assert losses() == [pytest.approx(curve(plain["0"]), rel=1e-3)]


def test_outside_the_main_thread_a_timeout_waits_for_a_report_and_says_so(write, capsys):
    write("f.py", "import time\ndef train(config):\n    while True:\n        time.sleep(0.05)\n        yield 1")
    sweep = write("s.yaml", "trainable: f.py:train\ntimeout: 0.1s")
    (thread := threading.Thread(target=launch, args=[sweep], kwargs={"no_ray": True})).start()
    thread.join()
    assert "`timeout`" in load("results", "s")["error"][0]
    assert "only at its next epoch or report" in capsys.readouterr().err


@pytest.mark.slow
def test_results_are_stored_while_a_run_goes_on_and_ctrl_c_keeps_no_run_whose_program_it_ended(write, tmp_path):
    code = f"""
        import os, subprocess
        def train(config):
            if config["seed"] == 2 and not os.path.exists("{tmp_path}/began"):
                subprocess.run("touch {tmp_path}/began && exec sleep 600", shell=True)
                return -1
            return config["seed"]
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 4")
    with running("launch", "s.yaml", "--no-ray", start_new_session=True) as process:
        process.until(lambda: Path("began").exists() and "2 done" in make_status("results").text)
        process.until(lambda: "1 in training" in make_status("results").text)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait() == 130
    assert "again to resume" in process.said() and "Traceback" not in process.said()
    assert launch("s.yaml", no_ray=True).trained == 2
    assert load("results", "s")["metrics_value"].tolist() == [0, 1, 2, 3]


def test_a_clusters_address_is_said_to_be_unused_and_what_the_machine_lacks_is_refused(write, cli):
    write("f.py", "def train(config): return 1"), write("s.yaml", "trainable: f.py:train")
    write("cluster.yaml", "cluster: {address: auto, wait: 1h}\nsweeps: [s.yaml]")
    lacking = cli("launch", "cluster.yaml", "--no-ray", "--set", "resources.memory=900TB")
    assert (lacking.exit_code, "and this machine has" in lacking.stderr) == (2, True)
    result = cli("launch", "cluster.yaml", "--no-ray")
    assert (result.exit_code, "not on the cluster (auto)" in result.stderr) == (0, True)


def test_a_dry_run_plans_for_one_pack_at_a_time(write, cli):
    write("m.py", "from packs import Toy"), write("s.yaml", "trainable: m.py:Toy\nseeds: 8")
    assert "8 to train, in 1 group\n" in cli("launch", "s.yaml", "--no-ray", "--dry-run").stdout


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_pack_takes_the_gpu(write):
    write("m.py", "from packs import Toy")
    launch(write("s.yaml", "trainable: m.py:Toy\nseeds: 2"), no_ray=True)
    runs = load("results", "s")
    assert set(runs["status"]) == {"done"} and "cpu" not in set(runs["device"])
