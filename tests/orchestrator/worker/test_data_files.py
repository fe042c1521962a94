"""What a run does to a `{file: ...}` reaches no other run, and leaves the stored copy as it is."""

import os
import tempfile
from pathlib import Path

import pytest

from catsweep.analysis import StorageError, load
from catsweep.analysis.store import Storage
from catsweep.orchestrator import launch
from catsweep.orchestrator.worker import data_files
from catsweep.search_spaces.identity import DataFile

pytestmark = pytest.mark.usefixtures("cluster")
CHANGES = {
    "a memory map": "m = mmap.mmap(os.open(path, os.O_RDWR), 1); m[0] += 1",
    "a write": "open(path, 'w').write('2')",
    "another file": "open(path + '.new', 'w').write('2'); os.replace(path + '.new', path)",
    "removal": "os.remove(path)",
}


@pytest.mark.parametrize("scratch", [None, "/dev/shm"])
@pytest.mark.parametrize("change", CHANGES)
def test_each_run_of_a_function_finds_the_file_as_it_was(write, capsys, monkeypatch, change, scratch):
    if scratch and os.path.isdir(scratch):
        monkeypatch.setattr(tempfile, "tempdir", scratch)
    code = f"""
        import mmap, os
        def train(config):
            os.chmod(path := config["data"], 0o644)
            seen = int(open(path).read())
            {CHANGES[change]}
            return seen
    """
    write("f.py", code), write("d.txt", "1")
    launch(write("s.yaml", "trainable: f.py:train\nseeds: 20\nparams: {data: {file: d.txt}}"))
    assert load("results", "s")["metrics_value"].tolist() == [1] * 20
    assert [path.read_text() for path in Path("results/_files").glob("*/*")] == ["1"]
    assert capsys.readouterr().err.count("a run has changed its copy of d.txt") == 1


def test_a_pack_that_changes_its_file_keeps_none_of_its_runs(write):
    code = """
        import os
        from packs import Toy, ToyConfig
        class Settings(ToyConfig):
            path: str
        class Model(Toy):
            config_class = Settings
            def evaluate(self, data, config):
                os.chmod(config.path, 0o644)
                with open(config.path, "r+") as file:
                    return {"seen": len(file.read()) + file.write("x")}
    """
    write("m.py", code), write("d.txt", "1")
    launch(write("s.yaml", "trainable: m.py:Model\nseeds: 2\nparams: {path: {file: d.txt}, epochs: 1}"), no_ray=True)
    assert ["the model has changed d.txt" in error for error in load("results", "s")["error"]] == [True, True]


@pytest.mark.parametrize("is_large", [False, True])
def test_a_stored_copy_that_has_changed_is_given_to_no_run(write, tmp_path, monkeypatch, is_large):
    source = write("d.txt", "1")
    file = DataFile("d.txt", source, data_files.sha256_of(source))
    (storage := Storage("results")).create()
    storage.add_data_file(source, file.sha256)
    (stored := storage.data_file("d.txt", file.sha256)).chmod(0o644)
    if is_large:
        monkeypatch.setattr(data_files, "LARGEST_COPIED", 0), monkeypatch.setattr(os, "access", lambda *_: False)
    with (
        data_files.DataFiles(storage, tmp_path) as files,
        pytest.raises(StorageError, match="modified since it was stored"),
    ):
        assert not is_large or files.path(file) == str(stored)
        stored.write_text("22")
        files.path(file), files.changed()
    assert not list(tmp_path.glob("data*"))
