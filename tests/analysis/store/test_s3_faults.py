"""A bucket's requests, through a proxy that makes faults."""

import os
import random
import threading
import uuid

import pytest
from s3_proxy import Fault

from catsweep.analysis import StorageError
from catsweep.analysis.store import Attempt, Storage, Unavailable, outages, s3_client

PASSING = ["500", "502", "503", "504", "429", "reset", "lost", "halved"]


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def storage(s3, name):
    storage = Storage(s3.uri(name))
    storage.create()
    s3.requests()
    return storage


def test_retries_never_run_out(s3, storage, name):
    for number in range(140):
        s3.cause(Fault("503", times=1))
        storage.files.write("a", b"%d" % number)
    assert [kind for _, kind in s3.requests()] == ["503", None] * 140
    assert s3.objects(name)["a"] == b"139"


@pytest.mark.slow
def test_under_every_passing_fault_a_bucket_holds_what_a_dict_would(s3, storage, name, hasty):
    rng, files, expected = random.Random(0), storage.files, {}
    s3.cause(*(Fault(kind, share=0.06) for kind in PASSING))
    with storage.outages.outlasted(lambda: None):
        for _ in range(100):
            key, action = f"f/{rng.randrange(4)}", rng.choice(["write", "write", "delete", "read", "list"])
            if action == "write":
                files.write(key, expected.setdefault(key, expected.pop(key, b"") + rng.randbytes(50)))
            elif action == "delete":
                files.delete(key), expected.pop(key, None)
            elif action == "read":
                assert files.each(files.read, [key, "f/0"]) == [expected.get(key), expected.get("f/0")]
            else:
                assert files.sizes("f") == {key: len(content) for key, content in expected.items()}
        storage.outages.settle()
    assert {kind for _, kind in s3.requests()} == {*PASSING, None}
    assert s3.objects(f"{name}/f") == {key.removeprefix("f/"): content for key, content in expected.items()}


def test_an_error_in_plain_text_after_one_in_xml_does_not_crash_a_read(s3, storage, tmp_path, monkeypatch):
    monkeypatch.setattr("catsweep.analysis.store.bucket._PIECE", 4000)
    storage.files.write("a", content := random.Random(0).randbytes(9000))
    for _ in range(10):
        s3.cause(Fault("503", "GET", times=1), Fault("502", "GET", times=1))
        assert storage.files.read("a") == content
        s3.cause(Fault("503", "GET", times=1), Fault("502", "GET", times=1))
        storage.files.download("a", tmp_path / "a")
        assert (tmp_path / "a").read_bytes() == content


def test_changes_in_an_outage_go_on_at_once_and_are_stored_in_order_under_their_names(s3, storage, name, hasty, record):
    with storage.outages.outlasted(lambda: None):
        s3.cause(Fault("lost"))
        storage.add_records([record("a")])
        storage.files.write("second", b"2"), storage.files.write("third", b"3"), storage.files.delete("second")
        assert len(storage.outages.unsent()) == 4 and "third" not in s3.objects(name)
        with storage.outages.unless_away():
            pytest.fail(f"it read {storage.files.read('third')} during the outage")
        s3.restore()
        assert storage.files.read("third") == b"3"
    changes = [line.replace(f"/sweeps/{name}/", "")[:12] for line, kind in s3.requests() if not kind]
    assert [line for line in changes if line.startswith(("PUT", "DELETE"))][:4] == [
        *("PUT _records", "PUT second", "PUT third", "DELETE secon")
    ]
    assert len(s3.objects(f"{name}/_records")) == 1


def test_a_write_that_gets_no_answer_holds_nobody_up(s3, storage, name, hasty):
    with storage.outages.outlasted(lambda: None):
        s3.cause(Fault("silent"))
        storage.files.write("a", b"1")
        assert len(s3.requests()) <= 1 and storage.outages.unsent() == [1]
        s3.restore()
        storage.outages.settle()
    assert s3.objects(name)["a"] == b"1"


def test_a_lasting_error_in_the_queue_is_raised_and_nothing_after_it_is_stored(s3, storage, name, hasty):
    with storage.outages.outlasted(lambda: None):
        s3.cause(Fault("503"))
        storage.files.write("first", b""), storage.files.write("second", b"")
        s3.cause(Fault("denied", "PUT .*first"))
        with pytest.raises(StorageError, match=r"first: .*ACCESS_DENIED"):
            storage.outages.settle()
    assert list(s3.objects(name)) == ["catsweep.json"]


def test_a_wait_lasts_ten_minutes_at_least_and_then_ends_with_its_cause(s3, storage, hasty, monkeypatch):
    assert outages.PATIENCE_SECONDS >= 600
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0.6)
    s3.cause(Fault("503"))
    with storage.outages.outlasted(lambda: None), pytest.raises(Unavailable, match=r"gave up .* list .*SLOW_DOWN"):
        storage.files.names("a")


def test_only_the_calling_thread_waits_so_that_ctrl_c_reaches_it(s3, storage, hasty):
    def interrupt():
        assert threading.current_thread() is threading.main_thread()
        raise KeyboardInterrupt

    s3.cut()
    with storage.outages.outlasted(interrupt), pytest.raises(KeyboardInterrupt):
        storage.files.each(storage.files.read, "abc")


def test_a_large_file_whose_upload_fails_to_begin_is_not_stored_empty(s3, storage, name, hasty):
    storage.files.write("a", b"earlier")
    s3.cause(Fault("503", r"\?uploads"))
    with pytest.raises(Unavailable):
        storage.files.write("a", bytes(11_000_000))
    assert s3.objects(name)["a"] == b"earlier"


@pytest.mark.slow
def test_a_server_that_is_slower_than_a_first_try_allows_is_waited_for(s3, storage, monkeypatch, hasty):
    monkeypatch.setattr(s3_client, "QUICK_SECONDS", 1)
    slow = Storage(storage.root)
    assert slow.exists()
    s3.cause(Fault("slow", "list-type", seconds=2.5))
    assert slow.files.names("none") == []


@pytest.mark.slow
def test_deletes_succeed_where_a_key_takes_one_write_a_second(s3, storage, name, record):
    runs = [Attempt(f"ab{number}", 0) for number in range(20)]
    for run in runs:
        storage.add_records([record(run.run_id)]), storage.checkpoints.add(run, 1, "p", b"")
        storage.add_weights(run, b"", "pt", candidate=True)
    s3.cause(Fault("throttled"))
    storage.compact(), storage.checkpoints.drop(runs), storage.drop_candidates([run.run_id for run in runs])
    storage.files.check_writable()  # it deletes what it has just written
    assert sum(kind == "429" for _, kind in s3.requests()) >= 40
    assert [key.partition("/")[0] for key in sorted(s3.objects(name))] == ["_records", "catsweep.json"]
    assert len(Storage(storage.root).records([run.run_id for run in runs])) == 20


@pytest.mark.parametrize("action", [Storage.exists, Storage.launches, lambda storage: storage.files.write("a", b"")])
def test_an_expired_token_is_named_at_once(s3, storage, action):
    s3.cause(Fault("expired"))
    with pytest.raises(StorageError, match=r"the session token has expired\. .* never renewed") as raised:
        action(storage)
    assert not isinstance(raised.value, Unavailable) and len(s3.requests()) <= 4


def test_a_profile_that_is_renewed_ends_the_wait(s3, name, hasty, monkeypatch, write):
    def profile(token):
        write("credentials", f"[default]\naws_access_key_id=K\naws_secret_access_key=S\naws_session_token={token}")

    def renew():
        if "the session token has expired" in str(storage.outages.cause):
            profile("new")

    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("credentials"))
    profile("old")
    storage = Storage(s3.uri(name))
    storage.create()
    s3.cause(Fault("expired", " old$"))
    with storage.outages.outlasted(renew):
        storage.files.write("a", b"1")
        storage.outages.settle()
    assert s3.objects(name)["a"] == b"1" and "@" not in storage.files.access
