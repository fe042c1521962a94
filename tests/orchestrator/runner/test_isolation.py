"""No run of a function reaches the next. The oracle is the same file, run by a new Python for each run."""

import gzip
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from commands import alive, catsweep, running, wait_until
from packs import Toy, curve, members, train

from catsweep.analysis import load
from catsweep.analysis.status import make_status
from catsweep.orchestrator import launch
from catsweep.orchestrator.runner import forking
from catsweep.orchestrator.worker import runner_process

pytestmark = pytest.mark.usefixtures("cluster")
SEEDS = 3

#: Modules that a fork can copy whole.
FORKED = {
    "a model at module level": """
        WEIGHTS = {"w": 0.0}
        def train(config):
            for _ in range(3):
                WEIGHTS["w"] += 0.1 * (1 + config["seed"]) * (1 - WEIGHTS["w"])
            return (1 - WEIGHTS["w"]) ** 2
    """,
    "a library's settings and the environment": """
        import decimal, math, os, sys
        os.environ["AT_IMPORT"] = "5"
        def train(config):
            seen = decimal.getcontext().prec + math.pi + len(os.environ.get("LEFT", "")) + int(os.environ["AT_IMPORT"])
            decimal.getcontext().prec, math.pi, os.environ["LEFT"], os.environ["AT_IMPORT"] = 3, 3, "behind", "0"
            return seen
    """,
    "a closed stdout": """
        import sys
        def train(config):
            print("heard")
            sys.stdout = open("log", "w")
            sys.stdout.close()
            return 1
    """,
    "leaked files and threads": """
        import os, resource, threading, time
        resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
        def train(config):
            threads = threading.active_count()
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            return threads + len([os.open(os.devnull, os.O_RDONLY) for _ in range(20)])
    """,
    "a file that is being read": """
        ROWS = open("rows.txt", "rb", buffering=0)
        ROWS.readline()
        def train(config):
            return int(ROWS.readline())
    """,
    "generators that the import seeds": """
        import numpy
        from random import random, seed
        seed(3), numpy.random.seed(4), random()
        own = numpy.random.default_rng(5)
        def train(config):
            return random() + numpy.random.rand() + own.random()
    """,
    "seeding functions that are known by their identity": """
        import numpy, pickle, random
        KNOWN = [random.seed, numpy.random.seed, numpy.random.default_rng]
        def train(config):
            sent = pickle.loads(pickle.dumps(KNOWN[1:]))
            return sent == KNOWN[1:] and KNOWN == [random.seed, numpy.random.seed, numpy.random.default_rng]
    """,
    "what the import leaves for the exit": """
        import atexit, os
        open(FLAG := os.path.abspath("flag"), "w").close()
        atexit.register(lambda: os.path.exists(FLAG) and os.remove(FLAG))
        def train(config):
            return os.path.exists(FLAG)
    """,
    "what scripts do": """
        import argparse, logging, multiprocessing, signal, sys
        def train(config):
            multiprocessing.set_start_method("spawn" if config["seed"] == 1 else "fork")
            signal.signal(signal.SIGUSR1, lambda *_: None), signal.signal(signal.SIGALRM, signal.SIG_IGN)
            logging.basicConfig(level=10 + config["seed"])
            argparse.ArgumentParser().parse_args()
            with multiprocessing.Pool(2) as pool:
                yield logging.getLogger().level + sum(pool.map(abs, [-1, -2]))
            sys.exit(0)
    """,
}
#: Modules whose import leaves something that a fork would lose or share, by what the launch says of them.
REIMPORTED = {
    "leaves threads running": """
        from concurrent.futures import ThreadPoolExecutor
        POOL, CALLS = ThreadPoolExecutor(1), []
        POOL.submit(int).result()
        def train(config):
            POOL.submit(CALLS.append, 1).result(20)
            return len(CALLS)
    """,
    "starts processes": """
        import subprocess
        ECHO = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        def train(config):
            return int(ECHO.communicate(b"7")[0])
    """,
    "maps shared memory": """
        import mmap
        COUNT = mmap.mmap(-1, 1)
        def train(config):
            COUNT[0] += 1
            return COUNT[0]
    """,
    "open for reading and writing": """
        import tempfile
        SEEN = tempfile.TemporaryFile()
        def train(config):
            SEEN.write(b"x"), SEEN.flush()
            return SEEN.seek(0, 2)
    """,
    "a socket or a pipe": """
        import os
        READER, WRITER = os.pipe()
        os.write(WRITER, b"123")
        def train(config):
            return int(os.read(READER, 1))
    """,
    "gives f.FOLDER another value": """
        import os, tempfile
        FOLDER = tempfile.TemporaryDirectory()
        def train(config):
            open(f"{FOLDER.name}/{config['seed']}", "w").close()
            return len(os.listdir(FOLDER.name))
    """,
    "uses the GPU": """
        import sys, types
        cuda, CALLS = types.SimpleNamespace(is_initialized=lambda: True), []
        sys.modules.setdefault("torch", types.SimpleNamespace(__version__="0", cuda=cuda))
        def train(config):
            CALLS.append(1)
            return len(CALLS)
    """,
}
AS_A_SCRIPT = """
import inspect, json, sys, f
seed, sys.argv = int(sys.argv[1]), ["f.py"]
result = f.train({"seed": seed})
result = next(result) if inspect.isgenerator(result) else result
json.dump(result, open("result", "w"))
"""


def as_scripts():
    results = []
    for seed in range(SEEDS):
        subprocess.run([sys.executable, "-c", AS_A_SCRIPT, str(seed)], capture_output=True, timeout=100)
        results.append(json.loads(Path("result").read_text()))
        Path("result").unlink()
    return results


def launched(write, code, keys="", seeds=SEEDS):
    write("f.py", code), write("s.yaml", f"trainable: f.py:train\nseeds: {seeds}\n{keys}")
    launch("s.yaml")
    return load("results", "s")


def imports():
    return len(Path("imports").read_text())


COUNTED = "open('imports', 'a').write('x')\n"


@pytest.mark.skipif(not forking.IS_SAFE, reason="needs forks")
@pytest.mark.parametrize("kind", FORKED)
def test_each_run_is_what_a_new_python_gives_and_the_import_is_not_repeated(kind, write, monkeypatch):
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)  # the launch imports the module here, too
    write("rows.txt", "1\n2\n3\n4\n5\n")
    runs, counted = launched(write, COUNTED + textwrap.dedent(FORKED[kind])), imports()
    assert runs["metrics_value"].tolist() == as_scripts()
    assert counted == 2  # the launch's check, and the runner


@pytest.mark.skipif(not forking.IS_SAFE, reason="needs forks")
@pytest.mark.parametrize("obstacle", REIMPORTED)
def test_an_import_that_a_fork_cannot_copy_is_repeated_for_each_run(obstacle, write, capsys):
    assert launched(write, REIMPORTED[obstacle])["metrics_value"].tolist() == as_scripts()
    assert capsys.readouterr().err.count(obstacle) == 1


def test_where_forks_are_unsafe_each_run_gets_a_new_python(write, monkeypatch, capsys):
    write("site/sitecustomize.py", "from catsweep.orchestrator.runner import forking\nforking.IS_SAFE = False")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    runs, counted = launched(write, COUNTED + textwrap.dedent(FORKED["a model at module level"])), imports()
    assert (runs["metrics_value"].tolist(), counted) == (as_scripts(), 1 + SEEDS)
    assert "note:" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("at_import", "value", "imports_again"),
    [
        ("random.seed(None)", "random.random()", False),
        ("s = legacy.get_state(); legacy.seed(0); legacy.rand(); legacy.set_state(s); del s", "legacy.rand()", False),
        ("import drawing_library", "random.random()", False),
        ("drawn = complex(random.random()); import drawing_library", "drawn.real", True),
        ("own = legacy.default_rng()", "own.random()", True),
        ("drawn = legacy.default_rng().random(2)", "drawn[0]", True),
        ("import drawing_library as own; env = own.Env(legacy.RandomState())", "env.generator.rand()", True),
        ("import drawing_library as own; env = own.Env(legacy.RandomState(0))", "legacy.rand()", False),
        ("own = random.Random()", "own.random()", True),
        ("drawn = legacy.rand(2); legacy.seed(0)", "drawn[0]", True),
        ("settings = {'start': [time.time()]}", "settings['start'][0]", True),
    ],
)
def test_what_differs_at_each_start_of_a_script_differs_in_each_run(
    write, capsys, monkeypatch, at_import, value, imports_again
):
    library = """
        import numpy, random
        IDS = random.random(), numpy.random.default_rng().random()
        class Env:
            def __init__(self, generator):
                self.generator = generator
    """
    write("site-packages/drawing_library.py", library)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    code = f"import numpy.random as legacy, random, time\n{at_import}\ndef train(config):\n    return {value}"
    assert launched(write, code)["metrics_value"].nunique() == SEEDS
    assert ("repeated for each run" in capsys.readouterr().err) == imports_again


@pytest.mark.slow
def test_pytorchs_settings_weights_and_seed_are_those_of_the_import(write):
    import torch

    code = """
        import torch
        torch.manual_seed(2**63)
        MODEL = torch.nn.Linear(2, 1)
        def train(config):
            optimizer = torch.optim.SGD(MODEL.parameters(), lr=0.1)
            MODEL(torch.randn(4, 2)).square().mean().backward()
            optimizer.step()
            torch.set_default_dtype(torch.float64)
            return MODEL.weight.sum()
    """
    with torch.random.fork_rng([]):
        runs = launched(write, code)
        exec(textwrap.dedent(code).replace("torch.set_default_dtype", ""), names := {})
        assert runs["metrics_value"].tolist() == [names["train"]({}).item()] * SEEDS


def test_without_isolation_runs_share_their_process_and_keep_their_ids(write):
    code = "CALLS = []\ndef train(config):\n    CALLS.append(1)\n    return len(CALLS)"
    assert launched(write, code, "isolate: false")["metrics_value"].tolist() == [1, 2, 3]
    assert launch("s.yaml", overrides="isolate=true").trained == 0


def test_what_one_module_sets_reaches_no_other_sweep_even_without_isolation(write):
    write("a.py", "import math, os\nos.environ['A'] = 'a'\ndef train(config):\n    math.e = 3\n    return 1")
    write("b.py", "import math, os\ndef train(config):\n    return math.e + len(os.environ.get('A', ''))")
    for name in "ab":
        write(f"{name}.yaml", f"trainable: {name}.py:train\nisolate: false")
    launch(write("cluster.yaml", "sweeps: [a.yaml, b.yaml]"))
    assert load("results", "b")["metrics_value"].tolist() == [pytest.approx(2.718281828)]


def test_a_run_ends_as_a_script_does_and_its_programs_end_with_it(write, tmp_path):
    code = f"""
        import atexit, gzip, multiprocessing, subprocess, threading
        LOG = open("{tmp_path}/log", "a")
        def train(config):
            global ZIPPED
            (ZIPPED := gzip.open("{tmp_path}/zipped", "at")).write("z")
            atexit.register(LOG.write, "at exit ")
            threading.Timer(0.1, LOG.write, [f"{{config['seed']}} "]).start()
            queue = (context := multiprocessing.get_context("fork")).Queue()
            context.Process(target=lambda: [queue.get() for _ in range(5)]).start()
            for _ in range(5):
                queue.put(bytes(200_000))
            return subprocess.Popen(["sleep", "600"]).pid
    """
    runs = launched(write, code, seeds=2)
    assert Path("log").read_text() == "0 at exit 1 at exit " and gzip.decompress(Path("zipped").read_bytes()) == b"zz"
    wait_until(lambda: not any(alive(int(pid)) for pid in runs["metrics_value"]))


def test_a_thread_that_never_ends_is_ended_and_its_run_stands(write, monkeypatch, capsys):
    monkeypatch.setattr(runner_process, "LINGER_SECONDS", 0)
    code = "import threading\ndef train(config):\n    threading.Timer(600, print).start()\n    return 1"
    assert launched(write, code, seeds=2)["metrics_value"].tolist() == [1, 1]
    assert "left threads or processes" in capsys.readouterr().err


@pytest.mark.slow
def test_joblibs_processes_work_and_leave_nothing(write, monkeypatch, tmp_path):
    monkeypatch.setenv("JOBLIB_TEMP_FOLDER", str(tmp_path / "joblib"))
    code = "import joblib\ndef train(config):\n    return sum(joblib.Parallel(2)([(abs, [-6], {})]))"
    assert launched(write, code, seeds=2)["metrics_value"].tolist() == [6, 6]
    assert not list(tmp_path.glob("joblib/*"))


def test_an_alarm_that_raises_within_a_report_leaves_the_next_run_alone(write, capsys):
    code = """
        import signal
        from catsweep.orchestrator.runner.current_call import CURRENT
        from catsweep.trainables.outputs import Outputs
        def train(config):
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0), signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                while True:
                    CURRENT[0].listener.report(Outputs({"step": 1.0}))  # as tune.report does, with no Ray to import
            except ZeroDivisionError:
                return config["seed"]
    """
    assert launched(write, code, seeds=8)["metrics_value"].tolist() == [*range(8)]
    assert "tried again" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("death", "said"),
    [
        ("os._exit(0)", "its process died: it exited with status 0"),
        ("os.kill(os.getpid(), 9)", "perhaps for lack of memory"),
        ("ctypes.string_at(0)", "its process crashed: Segmentation fault"),
        ("multiprocessing.get_context('fork').Pool(1), os._exit(3)", "status 3"),
    ],
)
@pytest.mark.parametrize("keys", ["", "timeout: 1h"])
def test_a_run_that_kills_its_process_fails_alone(write, death, said, keys):
    code = f"""
        import ctypes, multiprocessing, os, resource
        def train(config):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if config["seed"] == 1:
                {death}
            return 1
    """
    write("f.py", code)
    launch(write("s.yaml", f"trainable: f.py:train\nseeds: 3\n{keys}"), time_limit="1h" if keys else None)
    runs = load("results", "s")
    assert runs["status"].tolist() == ["done", "failed", "done"] and said in runs["error"][1]
    assert ("in train" in make_status("results").text) == ("crashed" in said)


@pytest.mark.slow
def test_a_launch_that_is_killed_takes_along_its_run_and_that_ones_programs(write, tmp_path):
    code = f"""
        import os, subprocess
        def train(config):
            program = subprocess.Popen(["sleep", "600"])
            print(os.getppid(), os.getpid(), program.pid, file=open("{tmp_path}/pids", "w"), flush=True)
            sum(range(10**18))  # holds the GIL
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train"), write("pids", "")
    with running("launch", "s.yaml", "--no-ray") as process:
        process.until(lambda: Path("pids").read_text().endswith("\n"))
    wait_until(lambda: not any(alive(int(pid)) for pid in Path("pids").read_text().split()))


@pytest.mark.slow
def test_a_thread_or_a_library_reports_to_its_own_run_alone(write, monkeypatch):
    write("site-packages/library.py", "from ray.tune import report")
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    code = """
        import library, threading, time
        def chatter(seed):
            while True:
                time.sleep(0.01)
                library.report({"seed": seed})
        def train(config):
            library.report({"seed": config["seed"]})
            threading.Thread(target=chatter, args=[config["seed"]]).start()
            time.sleep(0.05)
    """
    assert launched(write, code)["status"].tolist() == ["done"] * SEEDS
    history = pd.read_parquet("results/s/default/history.parquet")
    assert history["metrics_seed"].tolist() == history["seed"].tolist()


@pytest.mark.ray
@pytest.mark.slow
def test_on_ray_no_code_reaches_another_and_scripts_work(write):
    write("packs.py", (Path(__file__).parents[2] / "packs.py").read_text())
    double = """
        import signal, torch
        from packs import Toy
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        torch.set_default_dtype(torch.float64)
    """
    remote = """
        import ray
        @ray.remote(num_cpus=0)
        def twice(x):
            return 2 * x
        def train(config):
            return ray.get(twice.remote(ray.put(4)))
    """
    write("double.py", double), write("single.py", "from packs import Toy"), write("remote.py", remote)
    write("f.py", textwrap.dedent(FORKED["what scripts do"]))
    for name in ("double", "single"):
        write(f"{name}.yaml", f"trainable: {name}.py:Toy\nseeds: 2")
    write("s.yaml", f"trainable: f.py:train\nseeds: {SEEDS}"), write("remote.yaml", "trainable: remote.py:train")
    write("cluster.yaml", "cluster: {max_cpus: 1}\nsweeps: [double.yaml, single.yaml, s.yaml, remote.yaml]")
    result = catsweep("launch", "cluster.yaml")
    assert result.returncode == 0, result.stderr
    double, single = load("results", "double"), load("results", "single")
    assert (set(double["precision"]), set(single["precision"])) == ({"float64"}, {"float32"})
    plain = train(Toy, members({}, (0, {}), (1, {})))[0]
    assert single["metrics_train_loss"].tolist() == [curve(run)[-1] for run in plain.values()]
    assert load("results", "s")["metrics_value"].tolist() == as_scripts()
    assert load("results", "remote")["metrics_value"].tolist() == [8]
