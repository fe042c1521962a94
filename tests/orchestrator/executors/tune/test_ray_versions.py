"""The tested range of Ray, and what becomes of the private patches on a Ray that has changed."""

import os
import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import ray
from commands import catsweep

from catsweep.analysis import load
from catsweep.orchestrator.executors.tune import ray_patches, versions

ROOT = Path(__file__).parents[4]
CONTROLLER = "ray.tune.execution.tune_controller"
#: What each patch replaces, as (module, dotted name in it).
REPLACED = {
    "skip_side_processes": [
        ("ray._private.node", f"Node.start_{it}") for it in ("monitor", "api_server", "log_monitor")
    ],
    "hasten_raylet": [("ray._private.node", "Node.start_raylet"), ("ray._private.services", "start_ray_process")],
    "use_prestarted_workers": [
        ("ray.tune.execution.class_cache", name) for name in ("DEFAULT_ENV_VARS", "ENV_VARS_TO_PROPAGATE")
    ],
    "keep_idle_actors": [(CONTROLLER, "_ObjectCache")],
    "keep_starting_actors": [(CONTROLLER, "TuneController._maybe_reuse_cached_actor")],
    "survive_memory_kills": [(CONTROLLER, "RayActorManager._actor_task_failed")],
}


def place(module, dotted):
    owner, _, name = dotted.rpartition(".")
    return getattr(import_module(module), owner) if owner else import_module(module), name


def install(patch):
    getattr(ray_patches, patch)(*([[]] if patch == "hasten_raylet" else []))


def current(patch):
    return [getattr(*place(*target), None) for target in REPLACED[patch]]


@pytest.fixture
def restored(monkeypatch):
    """Whatever a patch changes in this process is put back."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for targets in REPLACED.values():
        for owner, name in (place(*target) for target in targets):
            monkeypatch.setattr(owner, name, getattr(owner, name))


@pytest.mark.usefixtures("restored")
@pytest.mark.parametrize("patch", REPLACED)
def test_each_patch_fits_the_installed_ray(patch):
    before = current(patch)
    install(patch)
    assert ray_patches.take_notices() == []
    assert all(now is not then for now, then in zip(current(patch), before, strict=True))


def other_attributes(self, may_keep_one=True):
    self.renamed = {}


@pytest.mark.usefixtures("restored")
@pytest.mark.parametrize(
    ("patch", "module", "name", "replacement"),
    [
        *((patch, *targets[-1], None) for patch, targets in REPLACED.items()),
        ("keep_idle_actors", CONTROLLER, "_ObjectCache.__init__", other_attributes),
        ("keep_idle_actors", CONTROLLER, "_ObjectCache.pop_cached_object", None),
        ("keep_idle_actors", CONTROLLER, "_ObjectCache.cache_object", lambda self, key, obj: False),
        ("keep_idle_actors", CONTROLLER, "_ObjectCache.flush_cached_objects", lambda self, force_all, more: []),
        ("keep_starting_actors", CONTROLLER, "TuneController.__init__", other_attributes),
        ("keep_starting_actors", CONTROLLER, "RayActorManager.is_actor_started", None),
        ("survive_memory_kills", CONTROLLER, "RayActorManager._actor_task_failed", lambda self, task, error, more: 0),
        ("survive_memory_kills", "ray.exceptions", "RayActorError.__init__", lambda self: None),
    ],
)
def test_a_patch_that_no_longer_fits_changes_nothing_and_is_named(patch, module, name, replacement, monkeypatch):
    if replacement:
        monkeypatch.setattr(*place(module, name), replacement)
    else:
        monkeypatch.delattr(*place(module, name))
    before = current(patch)
    install(patch)
    assert all(now is then for now, then in zip(current(patch), before, strict=True))
    assert [patch in notice.text for notice in ray_patches.take_notices()] == [True]


def test_a_private_look_up_that_no_longer_fits_leaves_the_answer_to_ray(monkeypatch):
    monkeypatch.setattr("ray._private.services.get_ray_address_from_environment", lambda address: address)
    monkeypatch.delattr("ray._private.services.find_node_ids")
    assert [ray_patches.find_head(), ray_patches.has_node(), ray_patches.has_node()] == ["auto", True, True]
    assert [notice.text.split()[2] for notice in ray_patches.take_notices()] == ["find_head", "has_node"]


@pytest.mark.parametrize(
    ("version", "warns"),
    [
        ("2.54.1", True),
        ("2.55.0", False),
        ("2.61.9", False),
        ("2.62.0rc1", True),
        ("2.6.0", True),
        ("3.0.0.dev0", True),
    ],
)
def test_only_a_ray_outside_the_range_is_warned_of(version, warns, monkeypatch):
    monkeypatch.setattr(ray, "__version__", version)
    assert [version in notice.text for notice in versions.range_notices()] == ([True] if warns else [])


def test_the_range_is_the_same_everywhere():
    oldest, newest = ("{}.{}".format(*version) for version in (versions.OLDEST, versions.NEWEST))
    assert f"ray[tune]>={oldest}" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert re.search(rf"^ray=={newest}\.", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    for page in ("README.md", "docs/reference/installing.md"):
        assert f"Ray {oldest} to {newest}" in (ROOT / page).read_text(encoding="utf-8")


#: Makes every process see a later Ray, in which an attribute has another name and ray.air.session is gone.
LATER_RAY = """
    import importlib.machinery, re, sys

    EDITS = {
        "ray._version": (r'version = "2', 'version = "9'),
        "ray.tune.utils.object_cache": (r"\\b_cached_objects", "_idle_objects"),
        "ray.air.session": (r"(?s).+", "raise RuntimeError('ray.air.session was imported')"),
    }

    class Edited(importlib.machinery.SourceFileLoader):
        def get_code(self, name):
            return compile(re.sub(*EDITS[name], self.get_source(name)), self.path, "exec")

        @staticmethod
        def find_spec(name, path=None, target=None):
            if name in EDITS:
                spec = importlib.machinery.PathFinder.find_spec(name, path)
                spec.loader = Edited(name, spec.origin)
                return spec

    sys.meta_path.insert(0, Edited)
"""


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.thorough
def test_a_launch_on_a_later_ray_warns_and_trains(write):
    later = write("later/sitecustomize.py", LATER_RAY).parent
    write("f.py", "def train(config):\n    return {'score': 2 * config['x']}")
    write("s.yaml", "trainable: f.py:train\ngrid: {x: [1, 2, 3]}")
    result = catsweep("launch", "s.yaml", PYTHONPATH=str(later))
    assert result.returncode == 0, result.stderr
    assert load("results", "s")["metrics_score"].tolist() == [2, 4, 6]
    assert re.search(r"Ray 9\.\S+ is untested", result.stderr)
    assert re.findall(r"the patch (\w+) doesn't work", result.stderr) == ["keep_idle_actors"]
