"""The contract of a storage, which a folder and a bucket on a real S3 server both keep."""

import hashlib
import json
import threading
from urllib.parse import quote

import pytest

from catsweep.analysis import StorageError, load
from catsweep.analysis.store import Attempt, Decisions, Heartbeat, Proposal, Storage, resume_points

RUN = Attempt("abc", 0)


@pytest.fixture
def storage(place):
    storage = Storage(place.location)
    assert not storage.exists() and not place.files()
    storage.create()
    return storage


def test_files_are_written_listed_replaced_and_removed_under_their_own_names(storage, place):
    files, names = storage.files, ["a/b c/β+%20#?.gz", "a/empty", "ab/x"]
    for name, content in zip(names, [b"first", b"", b"x" * 11_000_000], strict=True):
        files.write(name, content)
    files.write(names[0], b"second")
    assert {name: len(content) for name, content in place.files().items() if "/" in name} == dict(
        zip(names, [6, 0, 11_000_000], strict=True)
    )
    assert (files.names("a"), files.names("none")) == (names[:2], [])
    assert [files.read(name) for name in (*names[:2], "a/none")] == [b"second", b"", None]
    files.delete(names[0]), files.delete(names[0])
    assert files.sizes("a") == {"a/empty": 0}


def test_a_write_that_breaks_off_leaves_the_file_as_it_was(storage, place):
    storage.files.write("a/b", b"whole")
    with pytest.raises(KeyboardInterrupt), storage.files.writing("a/b") as file:
        file.write(b"ha")
        raise KeyboardInterrupt
    assert {name: content for name, content in place.files().items() if "/" in name} == {"a/b": b"whole"}


def test_a_reader_never_sees_part_of_a_document_that_is_being_replaced(storage):
    def beat(size):
        storage.beat(Heartbeat(launch="x", host="h" * size, pid=size, time=0, devices="", sweeps=()))

    beat(1)
    writer = threading.Thread(target=lambda: [beat(1 + i * 7919 % 5000) for i in range(60)])
    writer.start()
    reader = Storage(storage.root)
    while writer.is_alive():
        (heard,) = reader.heartbeats()
        assert len(heard.host) == heard.pid
    assert not reader.damaged


@pytest.mark.slow
def test_two_writers_that_merge_segments_lose_no_record(storage, record, place):
    def write(prefix):
        own = Storage(storage.root)
        for i in range(20):
            own.add_records([record(f"{prefix}{i}", {"i": i})])
            own.compact()

    writers = [threading.Thread(target=write, args=prefix) for prefix in "ab"]
    [writer.start() for writer in writers], [writer.join() for writer in writers]
    found = storage.records([f"{prefix}{i}" for prefix in "ab" for i in range(20)])
    assert sorted(r.metrics["i"] for r in found.values()) == sorted([*range(20)] * 2)
    assert not storage.damaged and len(place.files()) < 20


def test_damaged_files_are_named_and_set_aside_whole(storage, place, record, results):
    found = results(("v", {}, [1.0]))
    storage.add_records(found.records.values()), storage.add_manifest(found.manifest)
    storage.add_decisions("log", Decisions(proposals=[Proposal(config_id="c", position={})]))
    before = set(place.files())
    storage.add_records([record("lost")]), storage.add_manifest(results(("w", {}, [1.0])).manifest)
    storage.add_decisions("log", Decisions())
    halves = {name: content[: len(content) // 2] for name, content in place.files().items() if name not in before}
    for name, content in halves.items():
        place.put(name, content)

    with pytest.warns(UserWarning, match="is damaged"):
        assert load(place.location, "a/b")[["variant", "metrics_score"]].values.tolist() == [["v", 1.0]]
    reader = Storage(place.location)
    assert (reader.records(["lost"]), len(reader.decisions("log"))) == ({}, 1)
    assert reader.manifest("a/b", "quick") == found.manifest
    assert set(reader.set_aside_damaged()) == set(map(reader.files.where, halves))
    assert {n: c for n, c in place.files().items() if n not in before} == {
        f"_damaged/{n}": c for n, c in halves.items()
    }


def test_checkpoints_are_by_attempt_and_a_changed_bit_sets_one_aside(storage, place):
    checkpoints, rerun = storage.checkpoints, Attempt("abc", 1)
    nine, ten = checkpoints.add(RUN, 9, "p", b"nine"), checkpoints.add(RUN, 10, "p", b"ten")
    other = checkpoints.add(rerun, 1, "p", b"one")
    assert checkpoints.listed() == {RUN: [nine, ten], rerun: [other]}
    assert checkpoints.read(ten) == b"ten"
    place.put(ten.name, b"tin")
    with pytest.raises(ValueError, match="is damaged, and was moved to"):
        checkpoints.read(ten)
    checkpoints.drop([rerun])
    assert (checkpoints.listed(), checkpoints.read(other)) == ({RUN: [nine]}, None)


def test_a_pack_that_was_killed_in_mid_writing_resumes_at_one_epoch(storage):
    a, b, alone = (Attempt(name, 0) for name in "abc")
    for attempt, epoch, pack in [(a, 4, "p"), (b, 4, "p"), (alone, 4, "q"), (a, 8, "p"), (alone, 8, "q")]:
        storage.checkpoints.add(attempt, epoch, pack, b"")

    def epochs():
        return [saved.epoch for _, saved in sorted(resume_points(storage.checkpoints.listed()).items(), key=str)]

    assert epochs() == [4, 4, 8]
    storage.checkpoints.add(b, 8, "p", b"")
    assert epochs() == [8, 8, 8]


def test_a_data_file_comes_back_read_only_under_its_name_unless_it_changed_meanwhile(storage, place, write):
    digest = hashlib.sha256(b"data").hexdigest()
    with pytest.raises(StorageError, match="changed while"):
        storage.add_data_file(write("d é.txt", "edited"), digest)
    assert list(place.files()) == ["catsweep.json"]
    storage.add_data_file(write("d é.txt", "data"), digest)
    copy = Storage(place.location).data_file("in/d é.txt", digest)
    assert (copy.name, copy.read_text(), copy.stat().st_mode & 0o222) == ("d é.txt", "data", 0)


def test_a_run_folder_outlives_its_process_and_moves_when_its_search_releases_it(storage, place):
    with pytest.raises(KeyboardInterrupt), storage.run_folder(RUN, "log", None) as folder:
        (folder.path / "sub").mkdir()
        (folder.path / "sub/.state").write_text("1"), (folder.path / "old").write_text("")
        folder.sync_after(0)
        raise KeyboardInterrupt
    with Storage(place.location).run_folder(RUN, "log", None) as folder:
        assert (folder.path / "sub/.state").read_text() == "1"
        (folder.path / "old").unlink()
        folder.release(final=True)
    assert {n: c for n, c in place.files().items() if n.startswith("_runs/abc")} == {"_runs/abc.0/sub/.state": b"1"}


def test_a_later_format_is_refused_and_a_storage_that_has_gone_is_not_made_anew(storage, place):
    place.put("catsweep.json", json.dumps({"format": 2}).encode())
    with pytest.raises(StorageError, match=r"has format 2, and this catsweep reads format 1\. Upgrade"):
        Storage(place.location).create()
    storage.files.delete("catsweep.json")
    with pytest.raises(StorageError, match="is gone"):
        storage.beat(Heartbeat(launch="x", host="", pid=1, time=0, devices="", sweeps=()))
    assert not place.files()


def test_only_old_leftovers_are_tidied_away(storage, place, record, monkeypatch):
    cited, _, unknown = (storage.add_weights(Attempt(name, 0), b"", "pt", False) for name in "aab")
    place.put("_records/.x.partial", b"")
    before = set(place.files())
    storage.tidy({"a": record("a", weights=cited)})
    assert set(place.files()) == before
    monkeypatch.setattr("catsweep.analysis.store.storage.LEFTOVER_SECONDS", -1)
    storage.tidy({"a": record("a", weights=cited)})
    assert set(place.files()) == {"catsweep.json", cited, unknown}


@pytest.mark.parametrize("spelling", [str, lambda secret: quote(secret, safe="")])
def test_credentials_in_a_uri_reach_workers_and_no_message(s3_server, spelling):
    secret = "very/secret+key="
    storage = Storage(s3_server.uri("x").replace("s3://sweeps", f"s3://KEYNAME:{spelling(secret)}@no-bucket"))
    assert storage.root == f"s3://no-bucket/x?endpoint_override={s3_server.endpoint}"
    assert Storage(storage.files.access).files.secrets == ("KEYNAME", secret)
    with pytest.raises(StorageError, match=r"can't write s3://no-bucket/x/catsweep.json.*bucket") as raised:
        storage.create()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://b/x?endpoint=http://127.0.0.1:1", "no option 'endpoint'"),
        ("s3://127.0.0.1:9000/bucket", "s3://BUCKET/FOLDER"),
        ("s3://key:hidden@", "s3://BUCKET/FOLDER"),
        ("ftp://key:hidden@host/x", "not ftp://"),
    ],
)
def test_a_uri_that_cannot_work_is_refused_without_an_echo(uri, message):
    with pytest.raises(StorageError, match=message) as raised:
        Storage(uri)
    assert "hidden" not in str(raised.value)
