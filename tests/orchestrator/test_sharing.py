"""A storage in a folder that a group shares. As root the users are real, and elsewhere modes stand in for them."""

import os
import shutil
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from catsweep.analysis import StorageError, load, load_artifacts
from catsweep.analysis.keeping import drop_unwanted_weights
from catsweep.analysis.results import Results
from catsweep.analysis.store import Storage, segments
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")
IS_ROOT = os.geteuid() == 0
ALICE, BOB, GROUP = 60001, 60002, 60000 if IS_ROOT else os.getegid()
FUNCTION = """
    def train(c):
        for epoch in (1, 2):
            yield {"loss": c["x"] / epoch, "epoch": epoch}
        if c["x"] == 0:
            raise ValueError("zero")
"""
#: Other users may not be able to start this Python, so the runs stay in its process.
SWEEP = "trainable: f.py:train\nisolate: false\n"
FILES = {
    "f.py": FUNCTION,
    "d.txt": "data",
    "a.yaml": SWEEP + "grid: {x: [0, 2]}\nparams: {data: {file: d.txt}}",
    "b.yaml": SWEEP + "grid: {x: [4, 6]}",
    "s.yaml": SWEEP + "search: {space: {x: [7, 8, 9]}, minimize: loss, trials: 3, pruner: {min_epochs: 1}}",
}


@contextmanager
def user(uid, umask=0o077):
    groups, before = os.getgroups(), os.umask(umask)
    if IS_ROOT:
        os.setgroups([GROUP]), os.setegid(uid), os.seteuid(uid)
    try:
        yield
    finally:
        os.umask(before)
        if IS_ROOT:
            os.seteuid(0), os.setegid(0), os.setgroups(groups)


@pytest.fixture(scope="module")
def rehearsed():
    return []


@pytest.fixture
def lab(write, monkeypatch, cli, rehearsed):
    """The working folder: a setgid one that other users can reach, with the sweeps in it."""
    for name, text in FILES.items():
        write(name, text)
    if IS_ROOT and not rehearsed:  # other users may not be able to read the libraries, so root imports them
        launch("a.yaml"), launch("s.yaml"), load("results", "a"), cli("report", "results"), cli("status", "results")
        rehearsed.append(cli("best", "results", "--sweep", "s"))
    folder = Path(tempfile.mkdtemp())
    for name in FILES:
        Path(shutil.copy(name, folder)).chmod(0o644)
    os.chown(folder, -1, GROUP), folder.chmod(0o2770)
    monkeypatch.chdir(folder)
    yield folder
    for path in folder.rglob("*"):
        path.chmod(0o700)
    shutil.rmtree(folder)


def modes(folder="results"):
    """Each mode in a storage, and whether it is a data file's."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {(stat.filemode(path.stat().st_mode), path.name == "d.txt") for path in paths}


def lock(path):
    """Makes it unreadable for Bob, as Alice's umask did under an earlier release."""
    path.chmod(0o700 if IS_ROOT else 0)
    return str(path.absolute())


def test_a_run_that_is_killed_leaves_files_that_the_group_can_resume_from(write):
    code = "import os\ndef train(c):\n    open('state', 'w').close()\n    return os.stat('state').st_mode & 0o777"
    write("f.py", code), Path().chmod(0o2770)
    with user(os.geteuid()):
        launch(write("s.yaml", "trainable: f.py:train"))
    assert load("results", "s")["metrics_value"].tolist() == [0o660]


def test_two_users_with_strict_umasks_share_a_storage(lab, cli):
    with user(ALICE):
        launch("a.yaml"), launch("s.yaml")
    with user(BOB):
        assert (launch("a.yaml", overrides="seeds=2").stored, launch("s.yaml", overrides="seeds=2").failed) == (1, 0)
        assert launch("a.yaml", rerun=True).trained == 1
    with user(ALICE):
        shown = [cli("report", "results"), cli("status", "results"), cli("best", "results", "--sweep", "s")]
    assert [(result.exit_code, result.stderr) for result in shown] == [(0, "")] * 3
    assert modes() == {("drwxrws---", False), ("-rw-rw----", False), ("-r--r-----", True)}
    assert {path.stat().st_gid for path in lab.rglob("results/**/*")} == {GROUP}
    assert {"_logs", "_runs", "_files", "_failures", "_searches"} <= set(os.listdir("results"))


@pytest.mark.parametrize(
    ("mode", "umask", "expected"),
    [
        (0o770, 0o077, ["drwx------", "-rw-------", "-r--------"]),
        (0o2700, 0o007, ["drwx--S---", "-rw-------", "-r--------"]),
        (0o2750, 0o002, ["drwxr-sr-x", "-rw-r--r--", "-r--r--r--"]),
    ],
    ids=["not setgid", "private", "the group only reads"],
)
def test_a_group_gets_no_more_than_the_folder_gives_it(lab, mode, umask, expected):
    os.mkdir("own"), os.chown("own", ALICE if IS_ROOT else -1, GROUP), os.chmod("own", mode)
    with user(ALICE, umask):
        launch("a.yaml", storage="own/new/results")
    assert modes("own/new") == set(zip(expected, [False, False, True], strict=True))


def test_sharing_a_folder_reaches_nothing_outside_it(lab):
    with user(ALICE):
        (storage := Storage("results")).create()
        for name in ("secret", "linked", "results/own"):
            Path(name).touch()
        os.symlink(lab / "secret", "results/symbolic"), os.link("linked", "results/hard")
        storage.files.share("results")
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("secret", "linked", "results/own")] == [
        0o600,
        0o600,
        0o660,
    ]


@pytest.mark.parametrize(
    "pattern", ["_records/*", "_manifests/a/default/*", "_manifests/a", "_failures/a/default/*", "catsweep.json"]
)
def test_an_unreadable_file_is_named_and_kept_and_spares_other_sweeps(lab, cli, monkeypatch, pattern):
    with user(ALICE):
        launch("a.yaml")
        (path,) = Path("results").glob(pattern)
        launch("b.yaml")
        expected, locked = cli("report", "results", "--sweep", "b").stdout, lock(path)
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 1)
    with user(BOB):
        assert cli("report", "results", "--sweep", "b").stdout == expected
        for command in (
            ["report"],
            ["status"],
            ["report", "--sweep", "a"],
            ["best", "--sweep", "a", "--minimize=loss"],
        ):
            assert f"permission to read {locked}" in cli(command[0], "results", *command[1:]).stderr
        assert expected in cli("report", "results").stdout
        assert launch("b.yaml", overrides="seeds=3").trained == 4
    path.chmod(0o770)
    assert not os.path.exists("results/_damaged")
    assert load("results", "a")["status"].tolist() == ["failed", "done"] and len(load("results", "b")) == 6


def test_an_earlier_launch_never_stands_in_for_one_that_is_unreadable(lab, cli):
    with user(ALICE):
        launch("b.yaml"), launch("b.yaml", overrides="grid.x=[8]")
        locked = lock(max(Path("results").glob("_manifests/b/default/*")))
    with user(BOB):
        for result in (cli("report", "results"), cli("best", "results", "--minimize", "loss"), cli("launch", "b.yaml")):
            assert (result.exit_code, result.stdout, f"permission to read {locked}" in result.stderr) == (2, "", True)


@pytest.mark.parametrize("pattern", ["_searches/*/decisions/*", "_searches"])
def test_a_search_does_not_go_on_from_a_part_of_its_log(lab, pattern):
    with user(ALICE):
        launch("s.yaml")
        locked = lock(min(Path("results").glob(pattern)))
    with user(BOB), pytest.raises(StorageError, match=f"permission to read {locked}"):
        launch("s.yaml", overrides="seeds=2")


def test_what_an_unreadable_rerun_has_replaced_comes_with_a_warning_and_its_weights_stay(lab, capsys, monkeypatch):
    with user(ALICE):
        launch("b.yaml"), launch("b.yaml", rerun=True)
        run_id = load("results", "b")["run_id"][0]
        Storage("results").files.write(weights := f"_weights/{run_id}.1.x.zip", b"")
        locked = lock(max(Path("results").glob("_records/*")))
    monkeypatch.setattr("catsweep.analysis.store.storage.LEFTOVER_SECONDS", -1)
    with user(BOB):
        for read in (lambda: load("results", "b"), lambda: load_artifacts("results", run_id)):
            with pytest.warns(UserWarning, match=f"permission to read {locked}, so results here may be missing or out"):
                read()
        with pytest.raises(StorageError, match=f"permission to read {locked}"):
            launch("b.yaml", rerun=True)
        launch("b.yaml", overrides="seeds=2")
    assert f"warning: you don't have permission to read {locked}" in capsys.readouterr().err
    assert Path("results", weights).exists()


def test_weights_that_an_unreadable_sweep_may_want_are_kept(lab):
    Path("m.py").write_text("from packs import Toy")
    for name in ("minimize", "maximize"):
        Path(f"{name}.yaml").write_text(f"trainable: m.py:Toy\ngrid: {{penalty: [0, 50]}}\nkeep: {{{name}: error}}")
    Path("both.yaml").write_text("sweeps: [minimize.yaml, maximize.yaml]")
    launch("both.yaml")
    locked = lock(Path("results/_manifests/maximize"))
    with user(BOB):
        storage = Storage("results")
        (remark,) = drop_unwanted_weights(storage, Results.read(storage, storage.manifest("minimize", "default")))
    assert locked in remark and len(os.listdir("results/_weights")) == 2
