"""Launches with everything real but Ray."""

import shutil
import threading
import time

import pandas as pd
import pytest
from commands import catsweep
from packs import CATLPN

from catsweep.analysis import load, load_artifacts
from catsweep.analysis.store.checkpoints import Checkpoints
from catsweep.analysis.store.folder import FolderFiles
from catsweep.orchestrator import Outcome, launch
from catsweep.orchestrator.driver import loop
from catsweep.orchestrator.driver.work import GridWork
from catsweep.orchestrator.plan.devices import Machine
from catsweep.orchestrator.worker.messages import Completed
from catsweep.trainables.events import Advanced

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(autouse=True)
def sweep(write):
    write("f.py", "def train(config):\n    return {'score': config['x'] * 10 + config['seed']}")
    write("s.yaml", "trainable: f.py:train\nseeds: 3\ngrid: {x: [1, 2]}")


def trained(cluster):
    runs = sorted((run.point.params["x"], run.seed) for job in cluster.jobs for run in job.runs)
    cluster.jobs.clear()
    return runs


def test_tables_go_to_standard_output_and_all_else_to_standard_error(cli, write):
    write("f.py", "print('importing')\ndef train(config):\n    return {'score': config['x'] * 10 + config['seed']}")
    cli("launch", "s.yaml")
    result = cli("launch", "s.yaml")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[:6] == [
        "### s: results (profile default)",
        "",
        "| x   |   n |      score |",
        "| --- | --: | ---------: |",
        "| 1   |   3 | 11.0 ± 2.5 |",
        "| 2   |   3 | 21.0 ± 2.5 |",
    ]
    assert "6 runs wanted, 6 stored, 0 to train" in result.stderr
    assert cli("report", "results").stdout == result.stdout[:-1]


def test_launching_again_trains_only_what_is_missing(cluster, tmp_path, capsys):
    assert launch("s.yaml") == Outcome(str(tmp_path / "results"), wanted=6, stored=0, trained=6, failed=0)
    trained(cluster)
    assert launch("s.yaml").trained == 0
    assert cluster.starts == 1
    launch("s.yaml", overrides=["seeds=4", "grid.x=[2, 3]"])
    assert trained(cluster) == [(2, 3), (3, 0), (3, 1), (3, 2), (3, 3)]
    assert "no longer list 3 runs" in capsys.readouterr().err
    assert pd.read_parquet("results/s/default/runs.parquet")["metrics_score"].tolist() == [
        20,
        21,
        22,
        23,
        30,
        31,
        32,
        33,
    ]


def test_sweeps_and_variants_share_runs_and_each_keeps_its_rows(cluster, write):
    write("t.yaml", "trainable: f.py:train\nvariants: {a/b: {x: 2}, same: {x: 2}, new: {x: 5}}")
    write("cluster.yaml", "sweeps: [s.yaml, t.yaml]")
    assert launch("cluster.yaml").wanted == len(trained(cluster)) == 7
    assert load("results", "t")[["variant", "metrics_score"]].values.tolist() == [
        ["a/b", 20],
        ["same", 20],
        ["new", 50],
    ]
    assert len(pd.read_parquet("results/t/default/history.parquet")) == 2


def test_a_launch_reads_each_stored_segment_once_and_none_of_its_own(write, monkeypatch, tmp_path):
    launch("s.yaml")
    stored, reads, reading = sorted(tmp_path.glob("results/_records/*")), [], FolderFiles.reading
    monkeypatch.setattr(
        FolderFiles, "reading", lambda files, name: reads.append(files.path(name)) or reading(files, name)
    )
    write("t.yaml", "extends: s.yaml\nseeds: 4")
    write("cluster.yaml", "sweeps: [s.yaml, t.yaml]")
    assert launch("cluster.yaml").trained == 2
    assert [path for path in reads if path.parent.name == "_records"] == stored


def test_progress_counts_the_runs_that_any_sweep_has_ended(write, monkeypatch):
    write("f.py", "def train(config): return 1 / config['seed']")
    write("t.yaml", "extends: s.yaml\ngrid: {x: [2, 3]}")
    write("cluster.yaml", "sweeps: [s.yaml, t.yaml]")
    checks, progress = [], GridWork.progress

    def checked(work):
        ended = work.manifest.run_ids() & {*work.ledger.records, *work.ledger.failed}
        checks.append((len(ended), progress(work).done))
        return progress(work)

    monkeypatch.setattr(GridWork, "progress", checked)
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    launch("cluster.yaml")
    assert set(checks) == {(n, n) for n in range(7)}


def test_a_moved_storage_still_serves(cluster):
    launch("s.yaml")
    shutil.move("results", "elsewhere")
    assert launch("s.yaml", storage="elsewhere").stored == 6


def test_a_dry_run_shows_the_plan_and_changes_nothing(cli, cluster, tmp_path):
    assert "6 runs wanted, 0 stored, 6 to train" in cli("launch", "s.yaml", "--dry-run").stdout
    assert not (tmp_path / "results").exists()
    launch("s.yaml")
    before = sorted(tmp_path.rglob("*"))
    assert cli("launch", "s.yaml", "--dry-run", "--set", "seeds=4").stdout.splitlines()[:3] == [
        "s (profile default): 8 runs wanted, 6 stored, 2 to train, in 2 packs",
        "  pack 1: 1 run (default ×1)",
        "  pack 2: 1 run (default ×1)",
    ]
    assert (sorted(tmp_path.rglob("*")), cluster.starts) == (before, 1)


def test_a_rerun_replaces_the_results_and_gets_a_fresh_folder(write, monkeypatch):
    code = """
        import os
        def train(config):
            found = len(os.listdir())
            open("kept", "w").close()
            return {"found": found, "mood": float(os.environ["MOOD"])}
    """
    write("f.py", code)
    for mood, rerun, expected in [("1", False, 1), ("2", False, 1), ("3", True, 3), ("4", False, 3)]:
        monkeypatch.setenv("MOOD", mood)
        launch("s.yaml", rerun=rerun)
        assert load("results", "s")[["metrics_found", "metrics_mood"]].values.tolist() == [[0, expected]] * 6


def test_a_failed_run_is_shown_and_tried_again_in_the_same_folder(cli, cluster, write, tmp_path):
    code = """
        import os
        def train(config):
            if config["x"] == 2 and not os.path.exists("tried"):
                open("tried", "w").close()
                raise OSError("not yet")
            return {"loss": float("nan") if config["seed"] == 2 else 1}
    """
    write("f.py", code)
    result = cli("launch", "s.yaml")
    assert result.exit_code == 1
    assert "0 (3 failed)" in result.stdout and "2 (1 diverged)" in result.stdout
    assert "(s, x=2, seed 1) failed: OSError: not yet" in result.stderr
    assert load("results", "s")["error"].tolist()[3:] == ["OSError: not yet"] * 3
    assert 'raise OSError("not yet")' in next(tmp_path.glob("results/_logs/*")).read_text()
    trained(cluster)
    assert cli("launch", "s.yaml").exit_code == 0
    assert trained(cluster) == [(2, 0), (2, 1), (2, 2)]
    assert load("results", "s")["status"].tolist() == ["done", "done", "diverged"] * 2


def test_a_failure_gives_way_to_a_later_result_and_a_failed_rerun_hides_the_earlier_one(write, monkeypatch):
    write("f.py", "import os\ndef train(config): return 1 / int(os.environ['DIVISOR'])")
    write("t.yaml", "extends: s.yaml")
    for divisor, file, rerun, status in [
        ("0", "s", False, "failed"),
        ("1", "t", False, "done"),
        ("0", "s", True, "failed"),
    ]:
        monkeypatch.setenv("DIVISOR", divisor)
        launch(f"{file}.yaml", rerun=rerun)
        runs = load("results", "s")
        assert (set(runs["status"]), set(runs["error"].notna())) == ({status}, {status == "failed"})


@pytest.mark.parametrize(("pin", "again", "message"), [("", 6, "has changed since"), ("version: 1.0", 0, "is pinned")])
def test_edited_code_trains_again_unless_its_version_is_pinned(write, capsys, pin, again, message):
    write("s.yaml", f"trainable: f.py:train\nseeds: 6\n{pin}")
    write("f.py", "def train(config): return 1")
    launch("s.yaml")
    write("f.py", "def train(config): return 2")
    assert launch("s.yaml").trained == again
    assert message in capsys.readouterr().err
    launch("s.yaml")
    assert (message in capsys.readouterr().err) == bool(pin)


def test_a_half_done_rerun_shows_in_the_table_and_can_be_finished(cli, write, monkeypatch):
    write("f.py", "import os\ndef train(config): return 1 / (int(os.environ['N']) - config['seed'])")
    monkeypatch.setenv("N", "9")
    launch("s.yaml")
    monkeypatch.setenv("N", "0")
    assert launch("s.yaml", rerun=True).failed == 2
    plain = cli("launch", "s.yaml")
    assert "2 runs left; add --rerun" in plain.stderr and "didn't finish" in plain.stdout
    monkeypatch.setenv("N", "9")
    assert launch("s.yaml", rerun=True).trained == 2
    assert "didn't finish" not in cli("report", "results").stdout
    assert launch("s.yaml", rerun=True).trained == 6


def test_a_table_names_the_set_options_beside_its_profile(cli):
    launch("s.yaml", overrides="seeds=2")
    assert "(profile default, with seeds=2)" in cli("report", "results").stdout
    assert ",seeds=2," in cli("report", "results", "--format", "csv").stdout


def test_a_data_file_reaches_runs_as_it_was_at_launch(cluster, write):
    write("f.py", "def train(config): return {'value': int(open(config['data']).read())}")
    write("s.yaml", "trainable: f.py:train\nseeds: 2\nparams: {data: {file: d.txt}}")
    write("d.txt", "5")
    cluster.spy = lambda message: write("d.txt", "6")
    launch("s.yaml")
    assert load("results", "s")[["params_data.file", "metrics_value"]].values.tolist() == [["d.txt", 5]] * 2
    launch("s.yaml")
    assert load("results", "s")["metrics_value"].tolist() == [6, 6]


def test_ctrl_c_keeps_the_finished_runs(cli, cluster):
    seen = []

    def interrupt(message):
        seen.append(message)
        if sum(isinstance(m, Completed) for m in seen) == 3:
            raise KeyboardInterrupt

    cluster.spy = interrupt
    result = cli("launch", "s.yaml")
    assert (result.exit_code, "again to resume" in result.stderr) == (130, True)
    assert pd.read_parquet("results/s/default/runs.parquet")["status"].tolist() == ["done"] * 2 + ["pending"] * 4
    cluster.spy = lambda message: None
    assert launch("s.yaml").trained == 4


@pytest.mark.slow
def test_a_pack_goes_on_from_its_checkpoints_to_the_undisturbed_result(cluster, write, monkeypatch, tmp_path, capsys):
    write("m.py", "from packs import Toy")
    write("s.yaml", "trainable: m.py:Toy\nseeds: 2\ngrid: {penalty: [0, 1]}\ncheckpoint_every: 0.000001s")
    launch("s.yaml", storage="undisturbed")

    def interrupt(message):
        if isinstance(message, Advanced):
            raise KeyboardInterrupt

    cluster.spy = interrupt
    with pytest.raises(KeyboardInterrupt):
        launch("s.yaml")
    cluster.spy = lambda message: None
    launch("s.yaml")
    assert "4 to train, 2 of them from checkpoints" in capsys.readouterr().err
    histories = [pd.read_parquet(f"{storage}/s/default/history.parquet") for storage in ("undisturbed", "results")]
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    assert not list(tmp_path.glob("results/_checkpoints/*/*"))
    assert load_artifacts("results", histories[0]["run_id"][0])["head"].shape == (1, 8)


def test_runs_of_a_damaged_segment_are_named_and_trained_again(cli, tmp_path):
    launch("s.yaml")
    for segment in tmp_path.glob("results/_records/*"):
        segment.write_bytes(segment.read_bytes()[:100])
    assert "is damaged" in cli("report", "results").stderr
    assert launch("s.yaml").trained == 6


def test_a_script_that_launches_itself_is_stopped(cli, write):
    write("f.py", "from catsweep.orchestrator import launch\ndef train(config): ...\nlaunch('s.yaml')")
    result = cli("launch", "s.yaml")
    assert (result.exit_code, '__name__ == "__main__"' in result.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("launch gone.yaml", "neither a file nor a shipped sweep"),
        ("launch .", "neither a file nor a shipped sweep"),
        ("launch s.yaml --storage f.py", "is a file"),
        ("launch s.yaml --storage gs://bucket/x", "not gs://"),
        ("launch s.yaml --storage s3://", "s3://BUCKET/FOLDER"),
        ("status nowhere", "is not a catsweep storage"),
        ("report nowhere", "is not a catsweep storage"),
        ("report f.py", "is a file"),
        ("report results --sweep x", "Stored: s (default)"),
        ("report results --out f.py", "can't write"),
    ],
)
def test_bad_arguments_get_a_message_and_status_2(cli, arguments, message):
    launch("s.yaml")
    result = cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("cpus", "seeds", "cores"), [(8, 3, [2, 2, 2]), (8, 1, [8]), (2, 5, [1, 1])])
def test_packs_share_the_cores_that_no_other_pack_will_need(cluster, write, cpus, seeds, cores):
    cluster.nodes = [Machine(cpus)]
    write("s.yaml", f"trainable: catlpn\nseeds: {seeds}\nparams: {CATLPN | {'epochs': 1}}")
    launch("s.yaml")
    assert [job.cores for job in cluster.jobs] == cores
    runs = pd.read_parquet("results/s/default/runs.parquet")
    assert runs["setup_seconds"].between(0, runs["seconds"], inclusive="neither").all()


def test_training_goes_on_while_a_checkpoint_is_written_and_a_runs_end_waits_for_it(cluster, write, monkeypatch):
    add, order, advanced = Checkpoints.add, [], threading.Event()

    def slowly(*arguments):
        assert advanced.wait(60)
        time.sleep(0.2)
        saved = add(*arguments)
        order.append("written")
        return saved

    def spy(message):
        order.append(type(message).__name__)
        if isinstance(message, Advanced):
            advanced.set()

    monkeypatch.setattr(Checkpoints, "add", slowly)
    cluster.spy = spy
    write("s.yaml", f"trainable: catlpn\nseeds: 1\nparams: {CATLPN | {'epochs': 2}}\ncheckpoint_every: 0.000001s")
    launch("s.yaml")
    assert order[:5] == ["Placed", "Began", "Advanced", "written", "Completed"]


def test_a_bad_file_gets_its_line_and_key_status_2_and_no_traceback(write, tmp_path):
    write("s.yaml", "extends: catlpn/ablation\nparams:\n  bta: 0.1")
    result = catsweep("launch", "s.yaml")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "error: s.yaml:3: params.bta: catlpn has no such parameter. Did you mean 'beta'?\n"
    assert not (tmp_path / "results").exists()
