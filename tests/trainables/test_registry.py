import importlib
import pickle
import sys
from pathlib import Path

import pytest

from catsweep.trainables.registry import find_trainable

NET = "from packs import Toy, ToyConfig\nclass Net(Toy): ...\n"
MODEL = """
    from parts.scale import factor
    def train(config):
        import late
        return {"value": factor * late.offset, "file": __file__}
"""


@pytest.fixture
def project(write, tmp_path):
    write("model.py", MODEL)
    write("parts/scale.py", "from . import base\nfactor = 2 * base.unit")
    write("parts/base.py", "unit = 1")
    write("late.py", "offset = 5")
    return lambda folder=tmp_path: find_trainable("model.py:train", folder)[0]


@pytest.mark.parametrize(
    ("file", "text", "changes"),
    [
        ("parts/base.py", "# the unit\n\nunit = (  1  )  # one\r\n", False),
        ("parts/base.py", "\ufeffunit = 1", False),
        ("parts/base.py", '"""The unit."""\nunit = 1', False),
        ("unrelated.py", "x = 1", False),
        ("parts/base.py", "unit = 1.0", True),
        ("parts/base.py", "unit = True", True),
        ("late.py", "offset = 6", True),
    ],
)
def test_the_version_follows_the_code_and_its_local_imports(project, write, file, text, changes):
    before = project().version
    write(file, text)
    assert (project().version != before) == changes


def test_the_version_is_the_same_in_any_folder_and_any_python(write, tmp_path):
    write("a/b/model.py", 'def train(config, *, k=None):\n    return {f"x{config!r:>{k}}": 0, "": -1e-3}\n')
    trainable, config = find_trainable("a/b/model.py:train", tmp_path)
    assert (trainable.name, trainable.version, config) == ("model:train", "a1d94f20d831ba45", None)


def test_workers_import_the_code_as_it_was_and_two_snapshots_stay_apart(project, write, tmp_path):
    first = pickle.loads(pickle.dumps(project()))
    write("late.py", "offset = 50")
    write("parts/base.py", "unit = 10")
    second = project()
    assert first.load()({}) == {"value": 10, "file": str(tmp_path / "model.py")}
    assert second.load()({})["value"] == 1000


def test_a_file_in_a_package_may_import_from_the_sweeps_folder(write, tmp_path):
    write("proj/job.py", "from proj.deep.sizes import K\ndef train(config): return K")
    versions = set()
    for k in (1, 2):
        write("proj/deep/sizes/__init__.py", f"K = {k}")
        trainable, _ = find_trainable("proj/job.py:train", tmp_path)
        assert trainable.load()({}) == k
        versions.add(trainable.version)
    assert len(versions) == 2


def test_a_module_imported_by_name_is_the_one_beside_the_trainable(write, tmp_path):
    for folder in "ab":
        write(f"{folder}/job.py", f"import importlib\ndef train({folder}): return importlib.import_module('plug').name")
        write(f"{folder}/plug.py", f"name = {folder!r}")
        assert find_trainable(f"{folder}/job.py:train", tmp_path)[0].load()({}) == folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "from on_path import K",
        "import sys; sys.path.insert(0, '../lib')\nfrom shared import K",
        "import os, sys; sys.path.append(os.path.dirname(__file__) + '/../lib')\nfrom shared import K",
        "import importlib\nK = importlib.import_module('plug').K",
        "name = 'unnamed'\nK = __import__(name).K",
        "from starred import *\nK = a.K",
        "from importlib import import_module\nname = 'a'\nK = import_module(f'nets.{name}').K",
    ],
)
def test_own_code_counts_however_it_is_reached_and_a_later_edit_does_not_arrive(write, tmp_path, monkeypatch, code):
    write("job/m.py", f"{code}\ndef train(config): return K")
    found = []
    for k in (1, 2, 3):
        for file in (
            "path/on_path.py",
            "lib/shared.py",
            "job/plug.py",
            "job/unnamed.py",
            "job/nets/a.py",
            "job/starred/a.py",
        ):
            write(file, f"K = {k}")
        write("job/starred/__init__.py", "__all__ = ['a']")
        monkeypatch.syspath_prepend(tmp_path / "path")
        found.append(find_trainable("m.py:train", tmp_path / "job")[0])
    assert len({trainable.version for trainable in found}) == 3
    assert [trainable.load()({}) for trainable in found] == [1, 2, 3]


@pytest.mark.parametrize(
    "name",
    [
        '".a", __name__',
        'f".{n}", __package__',
        'f"{__name__}.{n}"',
        '"nets.{}".format(n)',
        '"nets.%s" % n',
        '"nets." + n + ""',
    ],
)
def test_a_package_that_imports_its_parts_by_name_counts_whole(write, tmp_path, name):
    write("nets/__init__.py", f"import importlib\ndef get(n): return importlib.import_module({name})")
    write("nets/a/__init__.py", "K = 1")
    write("m.py", "import nets\ntry: from ... import x\nexcept ImportError: pass\ndef train(c): return nets.get('a').K")
    trainable = find_trainable("m.py:train", tmp_path)[0]
    write("nets/a/__init__.py", "K = 2")
    assert find_trainable("m.py:train", tmp_path)[0].version != trainable.version
    assert trainable.load()({}) == 1


def test_a_clone_of_catsweep_beside_the_sweep_is_none_of_the_users_code(write, tmp_path):
    (tmp_path / "catsweep").symlink_to(Path(__file__).parents[2])
    write("m.py", "from packs import Toy")
    trainable = find_trainable("m.py:Toy", tmp_path)[0]
    assert trainable.packable and sorted(trainable.source.modules) == ["m", "packs"]


def test_finding_a_trainable_leaves_the_callers_module_alone(write, tmp_path, monkeypatch):
    write("mine_too.py", "def train(config): ...")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("mine_too")
    find_trainable("mine_too.py:train", tmp_path)
    assert sys.modules["mine_too"] is module
    write("mine_too.py", "edited = True")
    assert importlib.reload(module).edited


def test_an_installed_package_is_versioned_by_its_own_modules_alone(write, tmp_path, monkeypatch):
    write("site/mine/__init__.py", "")
    write("site/mine/job.py", "import theirs\ndef train(config): return {'a': theirs.a}")
    write("site/theirs.py", "a = 1"), write("site/theirs-1.0.dist-info/METADATA", "")
    monkeypatch.syspath_prepend(tmp_path / "site")
    trainable, _ = find_trainable("mine.job:train", tmp_path)
    assert sorted(trainable.source.modules) == ["mine", "mine.job"]
    assert trainable.load()({}) == {"a": 1}


@pytest.mark.parametrize(
    ("reference", "code", "message"),
    [
        ("catlnp", "", "Did you mean catlpn"),
        ("m.py", "", "FILE.py:NAME"),
        ("other.py:train", "", "there is no file"),
        ("no.such:train", "", "there is no module no.such"),
        ("m.py:trian", "def train(config): ...", "It defines: train"),
        ("m.py:train", "def train(:", r"SyntaxError.*line 1"),
        ("m.py:train", "\n".join(["x = 1", "import not_installed"]), "at line 2 of m.py: ModuleNotFoundError"),
        ("m.py:train", "def train(): ...", "one argument"),
        ("m.py:train", "def train(config, data): ...", "functools.partial"),
        ("m.py:train", "import sys\nsys.exit(2)", "line 2 of m.py: SystemExit: 2. Put .* under `if __name__"),
        ("m.py:train", "train = 3", "one argument"),
        ("m.py:Net", "class Net: ...", "subclass of catsweep.trainables.Packable"),
        ("m.py:Net", "from catsweep.trainables import Packable\nclass Net(Packable): ...", "either loss or train_step"),
        ("m.py:train", "from .parts import K", "as in PACKAGE.m:NAME"),
        ("m.py:Net", f"{NET}class C(ToyConfig): seed: int = 1\nNet.config_class = C", "has a field `seed`"),
        ("m.py:Net", f"{NET}Net.data = lambda self, config, device: 0", "@staticmethod"),
        ("random.py:train", "", "would hide the module random"),
        ("random:train", "", "would hide the module random"),
        ("json.tool:train", "", "json.tool has no 'train'. It defines: main"),
        ("asyncio.runners:run", "", "Write a file with `from asyncio.runners import run`, and name it"),
    ],
)
def test_what_is_no_trainable_is_refused_with_the_reason(write, tmp_path, reference, code, message):
    write("random.py" if reference.startswith("random") else "m.py", code)
    with pytest.raises(ValueError, match=message):
        find_trainable(reference, tmp_path)
