"""`catsweep logs`: each run's own lines, however it was trained and however it ended."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from commands import CATSWEEP, catsweep, running

from catsweep.analysis import load
from catsweep.analysis.logs import for_terminal, read_output
from catsweep.analysis.store import Storage, run_logs
from catsweep.orchestrator import launch
from catsweep.orchestrator.driver import heartbeat, loop
from catsweep.orchestrator.worker import news

TALKER = """
    import ctypes, os, subprocess, sys, time
    def train(config):
        seed = config["seed"]
        print("out", seed)
        print("error é", seed, file=sys.stderr)
        subprocess.run(f"echo child {seed}; echo its error {seed} >&2", shell=True)
        os.write(1, b"bytes \\xff %d\\n" % seed)
        print("no newline", seed, end="")
        if seed == config["raises"]:
            raise ValueError("spoilt")
        if seed == config["crashes"]:
            ctypes.string_at(0)
        time.sleep(3600 * (seed == config["hangs"]))
        return 1
"""
CALM = {"raises": -1, "crashes": -1, "hangs": -1}


def said(seed):
    return f"out {seed}\nerror é {seed}\nchild {seed}\nits error {seed}\nbytes \ufffd {seed}\nno newline {seed}\n"


def talker(write, keys, **params):
    write("f.py", TALKER)
    return write("s.yaml", f"trainable: f.py:train\nparams: {CALM | params}\n{keys}")


def ids(storage="results"):
    return load(storage, "s")["run_id"].tolist()


def text_of(run_id, storage="results"):
    return "".join(own.text for own in read_output(storage, run_id).launches)


@pytest.mark.parametrize("isolate", ["true", "false"])
def test_each_run_has_just_its_own_lines_and_the_terminal_has_all(write, cli, capfd, isolate):
    launch(talker(write, f"seeds: 3\nisolate: {isolate}", raises=1), no_ray=True)
    shown = capfd.readouterr()
    assert all(shown.err.count(line) == 1 for seed in range(3) for line in said(seed).splitlines())
    assert "child" not in shown.out
    first, failed, last = (cli("logs", "results", run_id[:10]) for run_id in ids())
    assert (first.stdout, last.stdout) == (said(0), said(2))
    assert f"run {ids()[2]} (s, seed 2) in launch" in last.stderr
    assert failed.stdout.startswith(said(1) + "[catsweep: the run failed: ValueError: spoilt]\nTraceback")
    assert 'raise ValueError("spoilt")' in failed.stdout


@pytest.mark.slow
@pytest.mark.ray
def test_on_ray_workers_side_by_side_keep_their_lines_apart_through_a_crash_and_a_timeout(write):
    talker(write, "seeds: 8\ntimeout: 3s", crashes=2, hangs=5)
    result = catsweep("launch", "s.yaml", "--tensorboard", "board")
    assert result.returncode == 1, result.stderr
    texts = list(map(text_of, ids()))
    assert [texts[seed] for seed in (0, 1, 3, 4, 6, 7)] == list(map(said, (0, 1, 3, 4, 6, 7)))
    assert texts[2].startswith(said(2)) and "Segmentation fault" in texts[2]
    assert texts[5].startswith(said(5)) and "`timeout`" in texts[5] and "time.sleep(3600" in texts[5]
    assert [set(re.findall(r"child (\d)", texts[seed])) for seed in (2, 5)] == [{"2"}, {"5"}]
    (log,) = Path("results/_logs").glob("*.log")
    assert all(line in log.read_text() for seed in range(8) for line in said(seed).splitlines()[2:4])
    assert len(list(Path("board").rglob("*tfevents*"))) == 6


@pytest.mark.slow
def test_a_run_is_read_while_it_trains_after_a_kill_and_over_its_launches(write, cli, tmp_path):
    code = f"""
        import os, time
        def train(config):
            again = os.path.exists("{tmp_path}/again")
            print("second" if again else "first")
            yield {{"loss": 0.125}}
            time.sleep(0 if again else 3600)
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train")
    with running("launch", "s.yaml", "--no-ray") as process:
        process.until(lambda: Path("results/_launches").exists() and "0.125" in cli("status", "results").stdout)
        (run_id,) = ids()
        process.until(lambda: text_of(run_id) == "first\n")
    assert list(Path("results/_launches").glob("*.curves"))
    assert "in training" not in (status := cli("status", "results").stdout) and "last heard from" in status
    assert "and 0 figures" in cli("report", "results", "--out", "report").stderr
    write("again", ""), launch("s.yaml", no_ray=True)
    result = cli("logs", "results", run_id)
    assert (result.stdout, result.stderr.count("in launch")) == ("first\nsecond\n", 2)


def test_a_pack_shares_its_lines_and_the_launchs_own_messages_stay_out(write, cluster, monkeypatch, capfd):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(
        "catsweep.orchestrator.driver.progress.Display.show", lambda self, _: self.say("tick", again=True)
    )
    code = """
        import time
        from packs import Toy
        class Model(Toy):
            def evaluate(self, data, config):
                print("scored", config.epochs, config.penalty)
                time.sleep(0.15)
                return {}
    """
    cluster.pick = lambda jobs: cluster.turns.pop() % len(jobs)  # the two packs take turns in one process
    cluster.turns = list(range(1000))
    write("m.py", code), write("s.yaml", "trainable: m.py:Model\ngrid: {epochs: [1, 2], penalty: [0, 1]}")
    launch("s.yaml", overrides="params.eval_every=2")
    expected = [f"scored {epochs} 0.0\nscored {epochs} 1.0\n" for epochs in (1, 1, 2, 2)]
    assert list(map(text_of, ids())) == expected and "tick" in capfd.readouterr().err
    assert read_output("results", ids()[0]).launches[0].heading.endswith("in a pack of 2")


def test_what_a_score_prints_is_in_the_log_of_the_run_that_it_scores_and_it_has_no_curves(write):
    write("m.py", "from packs import Toy")
    write(
        "probe.py",
        "def probe(model, data, config):\n    print('probed', config.lr)\n    return {'p': 1 / (config.lr - 1)}",
    )
    write("s.yaml", "trainable: m.py:Toy\nparams: {epochs: 1}\ngrid: {lr: [0.5, 1]}\nscore: probe.py:probe")
    launch("s.yaml", no_ray=True, tensorboard="board")
    scored, failed = map(text_of, ids())
    assert scored == "probed 0.5\n" and failed.startswith("probed 1.0\n[catsweep: a score of the run failed: Zero")
    assert sorted(folder.name[-16:] for folder in Path("board").glob("*/*/*")) == sorted(ids())


@pytest.mark.slow
def test_on_a_terminal_lines_come_whole_above_the_progress_bar_which_stays_out_of_the_logs(write):
    code = """
        import sys, time
        def train(config):
            time.sleep(0.8)
            print("seed", config["seed"], "speaks", file=sys.stderr)
            return 1
    """
    write("f.py", code), write("cluster.yaml", "sweeps: [t.yaml, s.yaml]")
    for name, seed in {"t": 0, "s": 1}.items():
        write(f"{name}.yaml", f"trainable: f.py:train\nisolate: false\nseeds: [{seed}]")
    (ours, theirs), shown = pty.openpty(), b""
    command, environment = [CATSWEEP, "launch", "cluster.yaml", "--no-ray"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), suppress(OSError):
        os.close(theirs)
        while text := os.read(ours, 4096):
            shown += text
    os.close(ours)
    assert all(b"\x1b[2Kseed %d speaks\r\n" % seed in shown for seed in (0, 1)), shown
    assert text_of(*ids()) == "seed 1 speaks\n"


def test_credentials_are_blotted_out_even_if_they_come_in_pieces(write, place, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token := "a-token-of-the-cluster")
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0), monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0)
    monkeypatch.setattr(run_logs, "PART_BYTES", 1)
    code = """
        import os
        def train(config):
            for piece in ("one\\n", os.environ["RAY_AUTH_TOKEN"][:9], os.environ["RAY_AUTH_TOKEN"][9:], "\\nthree"):
                print(piece, end="")
                yield 1
    """
    write("f.py", code)
    launch(write("s.yaml", "trainable: f.py:train\nisolate: false"), no_ray=True, storage=place.location)
    assert text_of(*ids(place.location), place.location) == "one\n***\nthree\n"
    logs = [content for name, content in place.files().items() if name.startswith("_logs/")]
    assert len(logs) > 1 and not any(token[:9].encode() in content for content in logs)


def test_what_is_missing_is_explained(write, cli):
    write("f.py", "def train(config): return 1")
    launch(write("s.yaml", "trainable: f.py:train\nseeds: 17\nisolate: false"), no_ray=True)
    starts = [run_id[0] for run_id in ids()]
    unknown, shared = cli("logs", "results", "zz"), cli("logs", "results", max(starts, key=starts.count))
    assert (unknown.exit_code, "no run whose id starts with 'zz'" in unknown.stderr) == (2, True)
    assert (shared.exit_code, "Give more of the id" in shared.stderr, "seed" in shared.stderr) == (2, True, True)
    silent = cli("logs", "results", ids()[0])
    assert (silent.exit_code, silent.stdout, silent.stderr.endswith("printed nothing\n")) == (0, "", True)
    shutil.rmtree("results/_logs")
    assert "has no log here" in cli("logs", "results", ids()[0]).stderr


def test_an_old_storage_shows_a_traceback_and_points_to_the_launchs_log(write, cli):
    storage = Storage(shutil.copytree(Path(__file__).parents[2] / "data/format1/storage", "old"))
    (failure,) = storage.failures(manifest := storage.manifest("plain/grid", "default"))
    write(log := f"old/_logs/{manifest.launch}.log", "all runs' lines")
    result = cli("logs", "old", next(iter(failure.runs)))
    assert result.exit_code == 0 and failure.traceback.strip() in result.stdout and log in result.stderr


def test_a_damaged_part_is_named_and_text_that_looks_like_a_heading_stays_text(write, cli):
    write("f.py", "def train(config):\n    print('== runs abc: 3 bytes\\n\\x1b[2J\\x1b[31mred')\n    return 1")
    launch(write("s.yaml", "trainable: f.py:train\nisolate: false"), no_ray=True)
    assert (text := cli("logs", "results", *ids()).stdout) == "== runs abc: 3 bytes\n\x1b[2J\x1b[31mred\n"
    assert for_terminal(text).endswith("\n\\x1b[2J\x1b[31mred\n") and cli("logs", "results", "abc").exit_code == 2
    (part,) = Path("results/_logs").glob("*.runs.*")
    os.truncate(part, part.stat().st_size - 4)
    output = read_output("results", *ids())
    assert output.launches[0].text.endswith("31mr") and f"{part.name} is damaged" in output.warnings[0]


def test_text_that_nobody_fetches_is_cut_at_a_line_and_says_so(monkeypatch):
    monkeypatch.setattr(news, "MOST_UNSENT", 8)
    outbox = news.Outbox()
    for text in (b"one\nsecr", b"et\n", b"more\n"):
        outbox.add_text(("a",), text)
    assert outbox.take().printed == [
        (("a",), b"one\n[catsweep: about 8 bytes were printed too fast and were dropped]\n")
    ]
    assert outbox.take() is None


@pytest.mark.slow
def test_in_the_launchs_process_a_library_can_neither_hang_on_its_output_nor_lose_its_last_words(write):
    """The caller's own stream leads back to the tapped descriptor, too."""
    code = """
        import ctypes
        def train(config):
            print("from Python")
            holding_the_gil = ctypes.PyDLL(None)
            holding_the_gil.write(2, b"." * 2_000_000 + b"last words", 2_000_010)
            holding_the_gil.abort()
    """
    script = """
        import sys
        from catsweep.orchestrator import launch
        class Wrapper:
            write, flush = sys.__stderr__.write, sys.__stderr__.flush
        sys.stderr = Wrapper()
        launch("s.yaml", no_ray=True)
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nisolate: false")
    ended = subprocess.run([sys.executable, write("script.py", script)], capture_output=True, text=True, timeout=300)
    assert ended.returncode == -signal.SIGABRT and ended.stderr.count("from Python") == 1
    assert ended.stderr.endswith("." * 2_000_000 + "last words")
