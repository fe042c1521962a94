"""`--no-ray`: launches that train in their own process. The other tests' `cluster` is built on the same executor."""

import logging
import multiprocessing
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
    write("f.py", code), write("s.yaml", f"trainable: f.py:train\nisolate: false\nsearch: {search}")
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
        "cudnn": (torch.backends.cudnn.enabled, torch.get_deterministic_debug_mode()),
        "logging": (list(logging.getLogger().handlers), multiprocessing.get_start_method(allow_none=True)),
        "denormals": sys.float_info.min / 2,
        "generators": (random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()),
    }


@pytest.mark.slow
def test_the_callers_settings_reach_no_run_and_the_runs_settings_no_caller(write):
    code = """
        import logging, multiprocessing, os, random, numpy, torch
        logging.basicConfig(), multiprocessing.set_start_method("spawn", force=True)
        def train(config):
            torch.backends.cudnn.enabled = False
            torch.set_deterministic_debug_mode("warn")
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


@pytest.mark.slow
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
    sweep = write("s.yaml", "trainable: f.py:train\nisolate: false\ntimeout: 0.1s")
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


def test_each_launch_gives_a_function_that_ignores_its_seed_new_draws(write):
    code = """
        import random, numpy, torch
        def train(config):
            return {"a": random.random(), "b": numpy.random.rand(), "c": torch.rand((), dtype=torch.float64)}
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train")
    for seeds in (2, 4):
        launch("s.yaml", no_ray=True, overrides=f"seeds={seeds}")
    assert load("results", "s")[["metrics_a", "metrics_b", "metrics_c"]].nunique().tolist() == [4, 4, 4]


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["", "signal.signal(signal.SIGINT, lambda *_: None)"], ids=["plain", "own handler"])
@pytest.mark.parametrize("gives", ["yield", "return"])
def test_nothing_that_a_function_gives_after_ctrl_c_is_stored(write, tmp_path, gives, handler):
    code = f"""
        import os, signal
        def train(config):
            {handler}
            if not os.path.exists("{tmp_path}/began"):
                open("{tmp_path}/began", "w").close()
                signal.raise_signal(signal.SIGINT)
                {gives} {{"epoch": 1, "loss": 0}}
            {gives} {{"epoch": 2, "loss": 5}}
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nisolate: false\nselect: {minimize: loss}")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch("s.yaml", no_ray=True)
    finally:
        signal.signal(signal.SIGINT, before)
    assert launch("s.yaml", no_ray=True).trained == 1
    assert load("results", "s")["metrics_loss"].tolist() == [5]


def test_a_functions_pool_ends_and_does_not_stop_the_launch(write):
    code = """
        import multiprocessing, signal
        def is_ended_by_sigterm(_):
            is_blocked = signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and not is_blocked
        def train(config):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return sum(pool.map(is_ended_by_sigterm, range(3)))
    """
    write("f.py", code)
    launch(write("s.yaml", "trainable: f.py:train\nseeds: 4\ntimeout: 60s"), no_ray=True)
    assert load("results", "s")["metrics_value"].tolist() == [3] * 4


def test_launches_in_two_threads_take_turns(write, tmp_path):
    code = """
        import random, time
        def train(config):
            random.seed(config["seed"])
            time.sleep(0.1)
            return random.random()
    """
    write("f.py", code)
    sweep = write("s.yaml", "trainable: f.py:train\nseeds: 3").absolute()
    options = [{"no_ray": True, "storage": tmp_path / name} for name in "ab"]
    threads = [threading.Thread(target=launch, args=[sweep], kwargs=own) for own in options]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    for name in "ab":
        assert load(name, "s")["metrics_value"].tolist() == [random.Random(seed).random() for seed in range(3)]


def test_a_model_that_exits_fails_its_own_run_alone(write):
    code = """
        import sys
        from packs import Toy
        class Model(Toy):
            def evaluate(self, data, config):
                return sys.exit(0) if config.penalty else {}
    """
    write("m.py", code), write("s.yaml", "trainable: m.py:Model\ngrid: {penalty: [0, 1]}\nparams: {epochs: 1}")
    launch("s.yaml", no_ray=True)
    runs = load("results", "s")
    assert runs["status"].tolist() == ["done", "failed"] and "sys.exit(0)" in runs["error"][1]


def test_a_tune_function_finds_its_trial_and_the_session_of_ray_air(write):
    code = """
        import os, ray
        from ray import tune
        def train(config):
            context = tune.get_context()
            open(os.path.join(context.get_trial_dir(), context.get_trial_name()), "w").close()
            ray.air.session.report({"value": 1})
    """
    write("f.py", code)
    launch(write("s.yaml", "trainable: f.py:train"), no_ray=True)
    (run,) = load("results", "s").itertuples()
    assert run.status == "done" and Path(f"results/_runs/{run.run_id}.0/{run.run_id}").exists()


def test_a_module_may_choose_how_processes_start(write):
    code = "import multiprocessing\nmultiprocessing.set_start_method('spawn')\ndef train(config): return 1"
    write("f.py", code), write("s.yaml", "trainable: f.py:train")
    assert catsweep("launch", "s.yaml", "--no-ray").returncode == 0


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
