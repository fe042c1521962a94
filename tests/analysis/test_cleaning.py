"""`clean` on storages that are written by hand. Each test says which files must go, and compares all of the rest."""

import hashlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from catsweep.analysis.cleaning import plan_cleaning
from catsweep.analysis.cleaning_text import describe_cleaning, size_text
from catsweep.analysis.results import Results, find_manifests
from catsweep.analysis.store import (
    Attempt,
    Code,
    Decisions,
    Entry,
    Failure,
    Goal,
    Heartbeat,
    History,
    Manifest,
    Proposal,
    Record,
    SearchState,
    Storage,
    StorageError,
    StudyState,
)
from catsweep.analysis.store.bucket import BucketFiles
from catsweep.analysis.store.files import Files
from catsweep.analysis.store.records import write_segment
from catsweep.analysis.store.scores import SCORE, score_id
from catsweep.analysis.store.storage import state_name

LOG = "5ea4c4" + "0" * 10
DAY = 24 * 3600


def rid(name):
    return hashlib.sha256(name.encode()).hexdigest()[:16]


class Shelf:
    """Fills a storage as launches would. Runs are called by short names, and each is its own config."""

    def __init__(self, location):
        self.location, self.storage = str(location), Storage(location)
        self.storage.create()

    def put(self, name, content=b"x"):
        self.storage.files.write(name, content)
        return name

    def launch(self, sweep, runs="", profile="default", ended=True, search=None, config=None, **fields):
        """`search` says whether it has decided."""
        entries = [
            Entry(variant="v", config_id=run, config=config or {}, seeds=[0], run_ids=[rid(run)])
            for run in runs.split()
        ]
        if search is not None:
            studies = [StudyState(variant="v", log=LOG, decided=search, exhausted=False)]
            fields["search"] = SearchState(
                parameters=[], goal=Goal(objectives=[]), trials=9, sampler="tpe", confirm_top=0, studies=studies
            )
        names = {
            "launch": self.storage.new_name(),
            "sweep": sweep,
            "profile": profile,
            "trainable": "t",
            "version": "1",
        }
        manifest = Manifest(**names | fields, code="1", entries=entries, tables=[], better={})
        self.storage.add_manifest(manifest)
        if ended:
            self.put(f"{sweep}/{profile}/runs.parquet")
        return manifest

    def record(self, run, generation=0, run_id=None, files=True, **changes):
        attempt = Attempt(run_id or rid(run), generation)
        history = History.of([(1, {"loss": float(generation)})])
        fields = "t", "1", "{}", 0, "done", 1, 1.0, 0.0, history.at(1), history, {"engine": "2"}
        cited = [None, None]
        if files:
            cited = (
                self.storage.add_artifacts(attempt, b"a" * 20),
                self.storage.add_weights(attempt, b"w" * 1000, "pt", 0),
            )
        return Record(attempt.run_id, generation, self.storage.new_name(), run, *fields, *cited)._replace(**changes)

    def finish(self, run, generation=0, **changes):
        self.storage.add_records([record := self.record(run, generation, **changes)])
        return record

    def score(self, key, record):
        return self.finish("score", run_id=score_id(key, record), trainable=f"{SCORE}probe")

    def checkpoint(self, run, generation=0, epoch=1):
        return self.storage.checkpoints.add(Attempt(rid(run), generation), epoch, "pack", b"c").name

    def folder(self, run, generation=0, suffix=""):
        name = f"_runs/{rid(run)}.{generation}{suffix}"
        return {self.put(f"{name}/model"), self.put(f"{name}/deep/step"), self.put(f"{name}.history")}

    def log(self, manifest):
        return self.put(f"_logs/{manifest.launch}.log")

    def beat(self, launch, host="elsewhere", pid=1):
        self.storage.beat(Heartbeat(launch=launch, host=host, pid=pid, time=0, devices="", sweeps=[]))
        return f"_launches/{launch}.json"

    def propose(self, *runs):
        self.storage.add_decisions(LOG, Decisions(proposals=[Proposal(config_id=run, position={}) for run in runs]))

    def data(self, name):
        sha256 = hashlib.sha256(name.encode()).hexdigest()
        return self.put(f"_files/{sha256}/{name}"), {"data": [{"file": f"in/{name}", "sha256": sha256}]}

    def code(self, name):
        self.storage.add_code(rid(name), Code(modules={}))
        return f"_code/{rid(name)}.json"

    def names(self):
        found = (os.path.join(folder, name) for folder, _, names in os.walk(self.location) for name in names)
        return {os.path.relpath(path, self.location) for path in found}

    def age(self, seconds=2 * DAY):
        for name in self.names():
            path = os.path.join(self.location, name)
            os.utime(path, (0, os.lstat(path).st_mtime - seconds), follow_symlinks=False)

    def clean(self, sweep=None):
        """Returns the files that went, but for segments."""
        before = self.names()
        clean(self.location, sweep)
        return {name for name in before - self.names() if not name.startswith("_records/")}

    def stored(self, runs):
        records = Storage(self.location).records([rid(run) for run in runs.split()])
        return " ".join(run for run in runs.split() if rid(run) in records)


def clean(location, sweep=None):
    plan_cleaning(location, sweep, to_remove=True).carry_out()


def listing(location, sweep=None):
    return describe_cleaning(plan_cleaning(location, sweep), removes=False)


def files_of(*records):
    return {name for record in records for name in (record.weights, record.artifacts)}


def files_of_launch(manifest):
    sweep = f"{manifest.sweep}/{manifest.profile}"
    return {f"_manifests/{sweep}/{manifest.launch}.json", f"{sweep}/runs.parquet"}


@pytest.fixture(autouse=True)
def no_flushing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path / "results")


@pytest.fixture
def long_ago(monkeypatch):
    """No launch is recent. A bucket's files can't be dated back."""
    for name in ("activity.STARTING", "activity.SILENT", "activity.QUIET", "cleaning.SILENT"):
        monkeypatch.setattr(f"catsweep.analysis.{name}_SECONDS", -DAY)


def test_it_removes_what_no_latest_launch_needs_and_keeps_the_records(shelf):
    (old_data, old_config), (_, config) = shelf.data("old.csv"), shelf.data("new.csv")
    old_code, _ = shelf.code("old"), shelf.code("new")
    first = shelf.launch("a", "dropped again", config=old_config)
    dropped = shelf.finish("dropped", config=json.dumps(old_config), provenance={"engine": "2", "code": rid("old")})
    replaced = shelf.finish("again")
    gone = {old_data, old_code, shelf.log(first), shelf.put(f"_logs/{first.launch}.worker/1.log")}
    gone |= files_of(dropped, replaced) | {shelf.put(state_name(record.weights)) for record in (dropped, replaced)}
    gone |= shelf.folder("dropped") | shelf.folder("again") | shelf.folder("again", 1, f".{shelf.storage.new_name()}")

    trained = shelf.launch("a", "again quick", rerun={rid("again"): 1})
    shelf.log(trained), shelf.folder("again", 1), shelf.finish("quick"), shelf.folder("quick", suffix=f".{LOG}")
    shelf.put(state_name(shelf.finish("again", 1, provenance={"engine": "2", "code": rid("new")}).weights))
    idle = shelf.launch("a", "again")
    gone |= {shelf.log(idle), shelf.beat(idle.launch), shelf.put(f"_launches/{idle.launch}.curves")}
    shelf.launch("a", "quick", profile="quick")
    shelf.log(shelf.launch("a", "again unfinished", config=config))
    shelf.checkpoint("unfinished"), shelf.checkpoint("unfinished", epoch=2), shelf.folder("unfinished")
    gone |= {shelf.checkpoint("again", 1), shelf.checkpoint("nobody"), shelf.put(f"_weights/.{'0' * 32}.partial")}
    gone |= files_of(shelf.record("unfinished")) | {shelf.put(f"a/default/.{'1' * 32}.partial")}
    shelf.age()

    before, text = shelf.names(), listing(shelf.location)
    assert shelf.names() == before
    rows = [line.split() for line in text.splitlines()]
    assert ["weights", "3", "3.0", "kB"] in rows and ["run", "folders", "3", "9", "B"] in rows
    assert ["logs", "2", "3", "B"] in rows
    assert rows[-4][2:] == size_text(sum(Path(shelf.location, name).stat().st_size for name in gone)).split()
    assert "1 finished run that no sweep's latest launch uses would lose its weights" in text
    assert "1 finished run would lose its folder" in text and "Add --yes" in text
    assert shelf.clean() == gone
    assert shelf.names() == before - gone
    assert listing(shelf.location) == f"There is nothing to remove in {shelf.location}.\n"


def test_sizes_are_rounded_within_their_unit():
    assert list(map(size_text, [0, 999, 1000, 999_960, 1.44e9, 2e15])) == [
        *("0 B", "999 B", "1.0 kB", "1.0 MB", "1.4 GB", "2,000.0 TB")
    ]


@pytest.mark.parametrize("sweep", [None, "a"])
def test_it_touches_nothing_of_the_users_and_follows_no_link(shelf, tmp_path, sweep):
    data, config = shelf.data("d.csv")
    shelf.launch("a", "old", config=config), shelf.finish("old"), shelf.launch("a")
    folders = (
        "",
        "_weights/",
        "_runs/",
        "_runs/mine/",
        "_logs/",
        "_records/",
        "_launches/",
        "_checkpoints/ab/",
        "_code/",
    )
    folders += "_manifests/a/default/", "_failures/a/default/", "a/default/", "a/default/report/", f"{data[:-5]}"
    notes = {shelf.put(f"{folder}notes.txt") for folder in folders}
    notes |= {shelf.put("a/report/runs.parquet"), shelf.put(f"_weights/{rid('old')}.0.mine.pt")}
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").write_text("mine" * 10_000)
    shelf.folder("old")
    folder = Path(shelf.location, f"_runs/{rid('old')}.0")
    for name, target in {"folder": outside, "file": outside / "precious", "loop": folder, "broken": "nowhere"}.items():
        (folder / name).symlink_to(target)
    (folder / "deep").chmod(0o555)
    (link := folder.with_suffix(".1")).symlink_to(outside)
    shelf.age()

    assert "40." not in listing(shelf.location, sweep).partition("\n")[2]
    assert data in shelf.clean(sweep)
    assert notes <= shelf.names() and link.is_symlink() and (outside / "precious").exists()
    assert sorted(os.listdir(folder.parent)) == sorted([link.name, "mine", "notes.txt"])


def test_a_folder_with_a_suffix_stays_if_the_run_ended_in_it(shelf):
    shelf.launch("a", "r"), shelf.folder("r"), shelf.finish("r")
    earlier = shelf.folder("r", suffix=f".{shelf.storage.new_name()}")
    shelf.age()
    shelf.folder("r", suffix=f".{shelf.storage.new_name()}")
    assert shelf.clean() == earlier


def test_a_shorter_run_stays_until_the_longer_one_has_ended(shelf):
    shelf.launch("a", "short")
    short = shelf.finish("short")
    state = shelf.put(state_name(short.weights))
    shelf.launch("a", "long", continued={rid("long"): rid("short")})
    shelf.launch("b", "long", continued={rid("long"): rid("short")})
    shelf.age()
    assert shelf.clean() == set()
    assert not shelf.clean("a") & {state, *files_of(short)} and shelf.stored("short") == "short"
    shelf.finish("long")
    assert shelf.clean() == {state, *files_of(short)}
    shelf.clean("b")
    assert shelf.names() == {"catsweep.json"}


def test_scores_follow_their_keys_and_the_standing_records(shelf):
    shelf.launch("a", "r", scores={"probe": "k1"})
    replaced, standing = shelf.finish("r"), shelf.finish("r", 1)
    shelf.launch("a", "r", scores={"probe": "k2"})
    shelf.launch("b", "r", scores={"probe": "k3", "unmade": "k4"})
    outdated = shelf.score("k1", standing), shelf.score("k2", replaced)
    own, theirs = shelf.score("k2", standing), shelf.score("k3", standing)
    shelf.put(f"_runs/{theirs.run_id}.0/file"), shelf.put(f"_runs/{score_id('k4', standing)}.0/file")
    shelf.age()
    assert "No finished run would lose its weights" in listing(shelf.location)
    assert shelf.clean() == files_of(replaced, *outdated)
    assert {name for name in shelf.clean("a") if name.startswith(("_a", "_w", "_r"))} == files_of(own)
    ids = [record.run_id for record in (*outdated, own, theirs, standing)]
    assert Storage(shelf.location).records(ids).keys() == {theirs.run_id, standing.run_id}
    shelf.clean("b")
    assert shelf.names() == {"catsweep.json"}


def test_what_a_later_stage_starts_from_outlives_a_rerun_and_its_own_sweep(shelf):
    shelf.launch("base", "root")
    root = shelf.finish("root")
    shelf.launch("base")
    shelf.launch("pre", "model script", starts_from=[root.weights])
    model = shelf.finish("model", provenance={"engine": "2", "weights_of": json.dumps({"start": root.weights})})
    shelf.finish("script", files=False)
    folder = shelf.folder("script")
    shelf.launch("pre", "model script")
    shelf.finish("model", 1)
    shelf.launch("fine", "tuned", starts_from=[model.weights, f"_runs/{rid('script')}.0"])
    shelf.age()
    assert shelf.clean() == {root.artifacts, model.artifacts}

    shelf.clean("base"), shelf.clean("pre")
    assert {model.weights, *folder} <= shelf.names()
    # Without its record, the script would be trained again in that very folder.
    assert shelf.stored("root model script") == "script"
    shelf.clean("fine")
    assert shelf.names() == {"catsweep.json"}


def test_a_stopped_search_keeps_what_its_log_has_proposed_and_its_manifest_lacks(shelf):
    shelf.launch("s", "earlier unrelated", search=True)
    unrelated = shelf.finish("unrelated")
    shelf.launch("s", "named", search=False)
    shelf.propose("named", "ended", "paused", "training", "earlier")
    shelf.finish("ended"), shelf.storage.add_paused(LOG, 2, [shelf.record("paused"), rung := shelf.record("ended")])
    for run in ("paused", "training", "earlier"):
        shelf.checkpoint(run), shelf.folder(run, suffix=f".{LOG}")
    other = shelf.launch("other", "theirs")
    theirs = shelf.checkpoint("theirs")
    shelf.age()
    assert shelf.clean() == files_of(unrelated, rung)
    assert shelf.clean("other") == {theirs, *files_of_launch(other)}
    shelf.clean("s")
    assert shelf.names() == {"catsweep.json"}
    assert [name for name in os.listdir(shelf.location) if not name.startswith("_")] == ["catsweep.json"]


def test_the_first_engines_runs_keep_the_code_and_data_that_a_launch_checks_them_with(shelf):
    _, config = shelf.data("d.csv")
    shelf.code("c"), shelf.launch("a", "r", config=config)
    record = shelf.finish("r", config=json.dumps(config), provenance={"mode": "packed eager", "code": rid("c")})
    shelf.launch("a"), shelf.age()
    assert shelf.clean() == files_of(record)


def test_a_sweep_goes_with_all_its_profiles_and_leaves_its_neighbours(shelf):
    launches = [shelf.launch("a", "own shared once"), shelf.launch("a", "own"), shelf.launch("a", "small", profile="b")]
    own = [shelf.record("own"), shelf.record("own", 1), shelf.record("small"), shelf.record("once")]
    shelf.storage.set_failures(launches[1], [Failure(error="e", traceback="t", runs={})])
    gone = {shelf.log(launches[0]), f"_failures/a/default/{launches[1].launch}.json", *shelf.folder("own", 1)}
    gone |= files_of(*own).union(*map(files_of_launch, launches))
    shelf.launch("a/b", "once shared left")
    shelf.storage.add_records([*own, shared := shelf.record("shared"), shelf.record("left")])
    shelf.launch("a/b", "shared"), shelf.age()

    text = listing(shelf.location, "a")
    assert "2 finished runs would be removed" in text and "2 more runs, whose results stay" in text
    assert "1 finished run that no sweep's latest launch uses would lose its weights" in text
    assert shelf.clean("a") == gone
    assert Storage(shelf.location).launched() == [("a/b", "default")]
    assert shelf.stored("own small once shared left") == "once shared left"
    kept = Storage(shelf.location).records([shared.run_id])[shared.run_id]
    assert [(epoch, dict(metrics)) for epoch, metrics in kept.history] == [(1, {"loss": 0.0})]
    with pytest.raises(StorageError, match=r"no sweep 'a' is in .*'a/b'|Choose from: a/b"):
        shelf.clean("a")


@pytest.mark.parametrize("sign", ["heartbeat", "silent", "suspended", "garbled", "starting", "logging"])
def test_a_running_launch_keeps_all_it_may_need_even_once_superseded(shelf, sign):
    shelf.launch("a", "unrelated")
    unrelated = shelf.finish("unrelated", trainable="other")
    shelf.finish("adoptable"), shelf.finish("rerun"), shelf.age()
    running = shelf.launch("a", "rerun training", search=False, scores={"p": "k"}, ended=False)
    shelf.checkpoint("training"), shelf.checkpoint("proposed"), shelf.folder("proposed", suffix=f".{LOG}")
    uncited = shelf.record("training"), shelf.record("proposed"), shelf.record("rerun", 1), shelf.record("score")
    shelf.folder("training", suffix=f".{shelf.storage.new_name()}"), shelf.put(f"_weights/.{'0' * 32}.partial")
    shelf.launch("a"), shelf.launch("b")
    if sign != "starting":
        shelf.log(running), shelf.put(f"_launches/{running.launch}.curves")
    if sign not in ("starting", "logging"):
        beat = shelf.beat(running.launch, *((socket.gethostname(), os.getpid()) if sign == "suspended" else ()))
        if sign == "garbled":
            shelf.put(beat, b"{")
    shelf.age({"silent": 1800, "suspended": 7200, "starting": 300}.get(sign, 0))

    assert f"The launch {running.launch} " in listing(shelf.location)
    assert "no sweep can be removed" in listing(shelf.location, "b")
    for sweep in "ab":
        with pytest.raises(StorageError, match="only while no launch uses the storage"):
            shelf.clean(sweep)
    assert shelf.clean() == files_of(unrelated)
    shelf.age()
    assert shelf.clean() > files_of(*uncited)


def test_a_launch_with_only_a_heartbeat_may_want_any_finished_run(shelf):
    shelf.launch("a", "r"), shelf.finish("r"), shelf.launch("a"), shelf.age()
    shelf.beat(shelf.storage.new_name())
    assert shelf.clean() == set()


def test_a_launch_whose_process_here_has_ended_counts_for_a_minute(shelf):
    (process := subprocess.Popen([sys.executable, "-S", "-c", ""])).wait()
    shelf.beat(shelf.launch("a", "r", ended=False).launch, socket.gethostname(), process.pid)
    uncited = shelf.record("r")
    assert shelf.clean() == set()
    shelf.age(120)
    assert shelf.clean() == files_of(uncited)
    shelf.clean("a")
    assert shelf.names() == {"catsweep.json"}


def test_a_fast_clock_here_does_not_make_a_launch_seem_dead(shelf, monkeypatch):
    shelf.beat(shelf.launch("a", "r", ended=False).launch), shelf.record("r")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * DAY)
    assert shelf.clean() == set()


def test_it_stops_when_a_launch_begins_after_its_listing(shelf):
    shelf.launch("a", "r"), shelf.finish("r"), shelf.launch("a"), shelf.age()
    cleaning = plan_cleaning(shelf.location, to_remove=True)
    shelf.launch("a", "r", ended=False)
    before = shelf.names()
    with pytest.raises(StorageError, match="has just begun"):
        cleaning.carry_out()
    assert cleaning.removal.items and shelf.names() == before


@pytest.mark.parametrize("sweep", [None, "a"])
@pytest.mark.parametrize("fault", ["damaged", "unreadable", "set aside"])
@pytest.mark.parametrize("folder", ["_manifests/s", "_records", f"_searches/{LOG}/decisions", f"_searches/{LOG}/rungs"])
def test_it_refuses_when_it_cannot_tell_what_is_needed(shelf, monkeypatch, folder, fault, sweep):
    shelf.launch("a", "r"), shelf.finish("r"), shelf.launch("a"), shelf.launch("s", "r", search=False)
    shelf.propose("r"), shelf.storage.add_paused(LOG, 1, [shelf.record("p")]), shelf.age()
    name = next(name for name in shelf.names() if name.startswith(folder))
    if fault == "unreadable":  # permissions don't bind root
        system = shelf.storage.files.system

        class Refusing(type(system)):
            def open_input_file(self, path):
                if path.endswith(name):
                    raise PermissionError(13, "denied")
                return system.open_input_file(path)

        monkeypatch.setattr("pyarrow.fs.LocalFileSystem", Refusing)
    elif fault == "set aside" and folder == "_manifests/s":
        shelf.storage.files.set_aside(name)
    else:
        shelf.put(name, b"" if fault == "damaged" else Path(shelf.location, name).read_bytes()[:-9])
    before = shelf.names()
    with pytest.raises(StorageError, match=name):
        shelf.clean(sweep)
    assert shelf.names() == before


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """Lets so many writes, renames and deletes through, and no more. It gives a list that holds the ones refused."""
    counter, refused = itertools.count(), []

    def guarded(real):
        def call(*arguments, **options):
            if next(counter) >= changes:
                refused.append(arguments)
                raise Killed
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [
            (Files, "write"),
            (Files, "delete"),
            (BucketFiles, "delete"),
            (os, "rename"),
            (os, "rmdir"),
        ]:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        patch.setattr("catsweep.analysis.store.segments.write_segment", guarded(write_segment))
        patch.setattr(shutil, "rmtree", guarded_rmtree(guarded(os.unlink)))
        patch.setattr(BucketFiles, "each", Files.each)
        with suppress(Killed):
            yield refused


def guarded_rmtree(unlink, rmtree=shutil.rmtree):
    def call(path):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "unlink", unlink)
            rmtree(path)

    return call


def fill_for_a_kill(shelf):
    """The sweep `a` has dropped the unfinished run `open` and rerun `own`, and shares a segment with `b`."""
    shelf.launch("a", "own open")
    shelf.storage.add_records([shelf.record("own", files=False), shelf.record("kept", artifacts=None)])
    shelf.launch("a", "own", search=True, scores={"p": "k"})
    own = shelf.finish("own", 1, artifacts=None)
    shelf.finish("score", run_id=score_id("k", own), trainable=SCORE, files=False)
    shelf.propose("own"), shelf.launch("b", "kept")
    shelf.checkpoint("open"), shelf.checkpoint("open", epoch=2), shelf.folder("open")
    return score_id("k", own)


def assert_whole(location, sweep):
    storage = Storage(location)
    results = {manifest.sweep: Results.read(storage, manifest) for manifest in find_manifests(storage, None, None)}
    kept = results["b"].records[rid("kept")]
    assert dict(kept.metrics) == {"loss": 0.0} and storage.weights(kept) == b"w" * 1000
    own = storage.records([rid("own")]).get(rid("own"))
    assert (own.generation, storage.weights(own)) == (1, b"w" * 1000) if own else sweep == "a"
    assert results["a"].manifest.search if "a" in results else sweep == "a"
    saved = [own[-1].epoch for own in storage.checkpoints.listed().values()]
    assert saved in ([], [2])
    return saved


def assert_folder_is_whole_or_gone(location, has_checkpoint):
    with Storage(location).run_folder(Attempt(rid("open"), 0), None, None) as folder:
        found = sorted(path.name for path in folder.path.rglob("*"))
        assert (found, folder.journal.exists()) == (["deep", "model", "step"], True) or not (found or has_checkpoint)


def contents(location, files, score):
    """Segments get new names when they are rewritten, so their records stand for them."""
    records = Storage(location).records([rid("own"), rid("kept"), score])
    return {name for name in files if not name.startswith(("_records/", "_runs/.lock"))}, set(records)


@pytest.mark.parametrize("sweep", [None, "a"])
def test_a_kill_at_any_point_in_a_folder_leaves_it_whole_and_a_second_try_finishes(shelf, tmp_path, sweep):
    score = fill_for_a_kill(shelf)
    shelf.age()
    if sweep:  # it must not take the sweep, without its exports, for one that is starting
        shelf.age(-2 * DAY), shelf.log(shelf.launch("a", "own", search=True, scores={"p": "k"}))
        shelf.storage.set_failures(
            shelf.storage.manifest("a", "default", shelf.storage.launches()["a", "default"][0]), []
        )
    ends = []
    for changes in itertools.count():
        copy = Shelf(shutil.copytree(shelf.location, tmp_path / str(changes)))
        with killed_after(changes) as refused:
            clean(copy.location, sweep)
        used = shutil.copytree(copy.location, tmp_path / f"used{changes}")
        assert_folder_is_whole_or_gone(used, assert_whole(copy.location, sweep))
        if sweep is None or any(name.startswith("_manifests/a/") for name in copy.names()):
            copy.clean(sweep)
        ends.append(contents(copy.location, {name for name in copy.names() if "_launches/." not in name}, score))
        if not refused:
            break
    assert len(ends) > 10 and all(end == ends[-1] for end in ends)
    assert ends[-1][1] == ({rid("kept")} if sweep else {rid("kept"), rid("own"), score})
    assert not [name for name in ends[-1][0] if rid("open") in name or (sweep and "a/default" in name)]


@pytest.mark.slow
@pytest.mark.usefixtures("long_ago")
@pytest.mark.parametrize("place", ["s3"], indirect=True)
@pytest.mark.parametrize("sweep", [None, "a"])
def test_a_kill_after_every_step_on_s3_leaves_it_whole(place, sweep, monkeypatch):
    """Each try goes on from the last, and is killed after the first change that brings it further."""
    score = fill_for_a_kill(Shelf(place.location))
    files, tries, steps = Storage(place.location).files, 0, []
    write, delete = Files.write, BucketFiles.delete

    def dying(real):
        def call(self, name, *content):
            real(self, name, *content)
            if name not in steps and not name.startswith("_launches/"):
                steps.append(name)
                raise Killed

        return call

    while sweep is None or any(files.walk("_manifests/a")):
        tries += 1
        with monkeypatch.context() as patch:
            patch.setattr(Files, "write", dying(write)), patch.setattr(BucketFiles, "delete", dying(delete))
            patch.setattr(BucketFiles, "each", Files.each)
            try:
                clean(place.location, sweep)
                break
            except Killed:
                pass
        has_checkpoint = assert_whole(place.location, sweep)
        left = [file.name for file in files.walk(f"_runs/{rid('open')}.0")]
        assert len(left) == 2 or not has_checkpoint
        assert len(left) != 1 or left[0].endswith("removing")
    names, records = contents(place.location, place.files(), score)
    assert tries > 5 and records == ({rid("kept")} if sweep else {rid("kept"), rid("own"), score})
    assert not [name for name in names if rid("open") in name or (sweep and "a/default" in name)]


@pytest.mark.usefixtures("long_ago")
@pytest.mark.parametrize("place", ["s3"], indirect=True)
@pytest.mark.parametrize("changes", range(5))
def test_no_run_resumes_from_a_half_removed_folder_on_s3(place, changes):
    Shelf(place.location).folder("open")
    cleaning = plan_cleaning(place.location)
    with killed_after(changes):
        cleaning.carry_out()
    assert_folder_is_whole_or_gone(place.location, has_checkpoint=changes == 0)
    assert not [name for name in place.files() if name.endswith("removing")]
