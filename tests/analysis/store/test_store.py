import contextlib
import hashlib
import itertools
import json
import math
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catsweep.analysis import StorageError, load
from catsweep.analysis.exports import history_parts, runs_table
from catsweep.analysis.results import Results
from catsweep.analysis.store import Failure, Storage


@pytest.fixture
def storage(tmp_path):
    storage = Storage(tmp_path / "é #1 %20")
    storage.create()
    return storage


def segments(storage):
    return sorted(storage.files.path("_records").iterdir())


def test_records_come_back_as_written(storage, record):
    written = {"a": record("a", {"β": 0.1, "big": float("inf")}, artifacts="x.npz"), "b": record("b")}
    storage.add_records([*written.values(), record("unwanted")])
    assert Storage(storage.files.path("").as_uri()).records(["a", "b", "absent"]) == written


def test_one_rule_picks_between_records_in_any_order(tmp_path, record):
    rivals = [record("a", attempt="1"), record("a", attempt="3", generation=1), record("a", attempt="2", generation=1)]
    for i, order in enumerate(itertools.permutations(rivals)):
        storage = Storage(tmp_path / str(i))
        storage.create()
        for rival in order:
            storage.add_records([rival])
        assert storage.records(["a"]) == Storage(storage.root).records(["a"]) == {"a": rivals[2]}


def test_compaction_loses_nothing_even_for_a_reader_in_the_middle_of_it(storage, record, monkeypatch):
    written = {str(i): record(str(i)) for i in range(20)}
    for one in written.values():
        storage.add_records([one])
    reader = Storage(storage.root)
    reading = reader.files.reading

    @contextlib.contextmanager
    def interrupted(name):
        with reading(name) as file:
            yield file
        storage.compact()

    monkeypatch.setattr(reader.files, "reading", interrupted)
    assert reader.records(list(written)) == written
    assert len(segments(storage)) == 1


@pytest.mark.slow
def test_readers_and_writers_that_take_turns_see_the_standing_records(storage, record):
    rng, stores, written = random.Random(0), [storage, Storage(storage.root)], []
    for _ in range(120):
        batch = [
            record(str(rng.randrange(150)), {rng.choice("xyz"): rng.random()}, generation=rng.randrange(3))
            for _ in "ab"
        ]
        written += batch
        rng.choice(stores).add_records(batch)
        rng.choice(stores).compact()
        wanted = [str(i) for i in rng.sample(range(150), 3)]
        rivals = {run_id: [r for r in written if r.run_id == run_id] for run_id in wanted}
        expected = {run_id: max(own, key=lambda r: r.generation) for run_id, own in rivals.items() if own}
        assert rng.choice(stores).records(wanted) == expected
        assert len(segments(storage)) <= 16
    assert sum(pq.read_metadata(segment).num_rows for segment in segments(storage)) == len(written)


def test_any_few_records_are_found_in_a_segment_of_several_row_groups(storage, record):
    written = {str(i): record(str(i), {"score": i}) for i in range(5000)}
    storage.add_records(written.values())
    assert pq.read_metadata(segments(storage)[0]).num_row_groups > 2
    rng, reader = random.Random(0), Storage(storage.root)
    for size in (1, 2, 3, 50):
        wanted = rng.sample(list(written), size)
        for store in (reader, Storage(storage.root)):
            assert store.records(wanted) == {name: written[name] for name in wanted}


def test_large_segments_are_not_rewritten(storage, record):
    storage.add_records([record("large", config=random.Random(0).randbytes(2**23).hex())])
    (large,) = segments(storage)
    for i in range(17):
        storage.add_records([record(str(i))])
    storage.compact()
    assert (segments(storage)[0], len(segments(storage))) == (large, 2)


def test_only_a_reader_of_histories_meets_their_damage_and_merging_keeps_them(storage, record):
    written = [record(str(i), {"score": i}) for i in range(20)]
    for one in written:
        storage.add_records([one])
    damaged = segments(storage)[0]
    group = pq.read_metadata(damaged).row_group(0)
    history, content = group.column(group.num_columns - 1), bytearray(damaged.read_bytes())
    content[history.data_page_offset + history.total_compressed_size - 1] ^= 1
    damaged.write_bytes(content)

    brief = Storage(storage.root, histories=False)
    assert (brief.records(["0"])["0"].metrics, brief.damaged) == ({"score": 0}, set())
    brief.compact()
    whole = Storage(storage.root)
    assert (whole.records(["0", "1"]), whole.damaged) == ({"1": written[1]}, {str(damaged)})


def test_a_damaged_segment_is_named_and_kept_while_the_rest_opens(storage, record):
    for i in range(20):
        storage.add_records([record(str(i))])
    damaged = segments(storage)[0]
    damaged.write_bytes(damaged.read_bytes()[:-50])
    storage = Storage(storage.root)
    storage.compact()
    assert sorted(storage.records(["0", "1"])) == ["1"]
    assert storage.damaged == {str(damaged)}
    assert damaged.exists()


def test_a_changed_metric_name_is_damage(storage, record):
    storage.add_records([record("a", {"peculiar": 1})])
    segment = segments(storage)[0]
    segment.write_bytes(segment.read_bytes().replace(b"peculiar", b"pequliar"))
    storage = Storage(storage.root)
    assert (storage.records(["a"]), storage.damaged) == ({}, {str(segment)})


def test_a_later_format_is_refused(storage, record):
    storage.add_records([record("a")])
    segment = segments(storage)[0]
    pq.write_table(pq.ParquetFile(segment).read().replace_schema_metadata({"catsweep.format": "2"}), segment)
    with pytest.raises(StorageError, match=r"format 2.*Upgrade"):
        Storage(storage.root).records(["a"])
    storage.files.path("catsweep.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(StorageError, match=r"format 2.*Upgrade"):
        storage.create()


def test_a_stored_data_file_is_read_only_and_is_mended_if_changed(storage, write):
    source, digest = write("d.txt", "data"), hashlib.sha256(b"data").hexdigest()
    storage.add_data_file(source, digest)
    copy = storage.data_file("d.txt", digest)
    assert copy.stat().st_mode & 0o222 == 0
    copy.chmod(0o644)
    copy.write_text("spoiled")
    storage.add_data_file(source, digest)
    assert copy.read_text() == "data"


def test_exports_open_with_plain_pandas_and_load_gives_the_same(storage, results):
    found = results(
        ("A", {"lr": 0.1, "opt": {"name": "adam"}}, [0.5, "failed"]), ("B", {"lr": 0}, ["diverged", "pending"])
    )
    storage.add_manifest(found.manifest)
    storage.add_records(found.records.values())
    storage.set_failures(found.manifest, [Failure(error="Boom", traceback="", runs=dict.fromkeys(found.errors, ""))])
    storage.export(found.manifest, {"runs": [runs_table(found)], "history": history_parts(found)})

    runs = pd.read_parquet(storage.files.path("a/b/quick/runs.parquet"))
    assert runs.iloc[0].dropna().to_dict() == {
        "run_id": "r0s0",
        "config_id": "c0",
        "variant": "A",
        "seed": 0,
        "profile": "quick",
        "phase": "grid",
        "status": "done",
        "epoch": 2,
        "seconds": 1.5,
        "setup_seconds": 0.5,
        "config": '{"lr":0.1,"opt":{"name":"adam"}}',
        "params_lr": 0.1,
        "params_opt.name": "adam",
        "metrics_score": 0.5,
        "device": "cpu",
    }
    assert runs["status"].tolist() == ["done", "failed", "diverged", "pending"]
    assert runs["error"][1] == "Boom"
    pd.testing.assert_frame_equal(load(storage.root, "a/b"), runs)
    history = pd.read_parquet(storage.files.path("a/b/quick/history.parquet"))
    assert history[["run_id", "epoch"]].values.tolist() == [["r0s0", 1], ["r0s0", 2], ["r1s0", 1], ["r1s0", 2]]
    assert history["metrics_early"][0] == 9
    with pytest.raises(StorageError, match=r"no sweep 'a/c'.*Stored: a/b \(quick\)"):
        load(storage.root, "a/c")


def test_exports_keep_each_number_under_its_name_and_a_nan_apart_from_a_gap(storage, results, record, monkeypatch):
    monkeypatch.setattr("catsweep.analysis.exports.PART_BYTES", 500)
    rng, manifest = random.Random(0), results(*((f"v{i}", {}, ["pending"] * 3) for i in range(10))).manifest
    histories = {
        run_id: [
            (epoch, {name: rng.choice([rng.random(), math.nan]) for name in rng.sample("abcd", rng.randint(0, 4))})
            for epoch in range(1, rng.randint(3, 6))
        ]
        for entry in manifest.entries
        for run_id in entry.run_ids
    }
    storage.add_records(record(run_id, history=history) for run_id, history in reversed(histories.items()))
    found = Results.read(Storage(storage.root), manifest)
    storage.export(manifest, {"runs": [runs_table(found)], "history": history_parts(found)})

    rows = [(run, e, *map(metrics.get, "abcd")) for run, history in histories.items() for e, metrics in history]
    for name, expected in {"history": rows, "runs": [row for row in rows if row[1] == 2]}.items():
        columns = ["run_id", "epoch", *(f"metrics_{metric}" for metric in "abcd")]
        table = pq.read_table(storage.files.path(f"a/b/quick/{name}.parquet"), columns=columns)
        assert repr([tuple(row.values()) for row in table.to_pylist()]) == repr(expected)


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ([1, None], pa.int64(), [1, None]),
        ([0, 0.5], pa.float64(), [0.0, 0.5]),
        ([True, False], pa.bool_(), [True, False]),
        (["off", "1"], pa.string(), ["off", "1"]),
        ([1, 1.0], pa.string(), ["1", "1.0"]),
        ([None, 1, True, "auto"], pa.string(), ["null", "1", "true", '"auto"']),
        ([[1, 2], 2**70], pa.string(), ["[1,2]", str(2**70)]),
    ],
)
def test_a_parameter_column_is_typed_or_else_json(results, values, kind, stored):
    column = runs_table(results(*(("v", {"x": value}, [0.0]) for value in values)))["params_x"]
    assert (column.type, column.to_pylist()) == (kind, stored)
