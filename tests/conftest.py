import gc
import os
import textwrap
import uuid
from functools import partial
from types import SimpleNamespace

import pytest
from made_clevr import make_clevr
from s3_server import S3Server

# As in a worker, and before torch is imported. Tests that run side by side would else wait on each other's threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    import torch

    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
    # The longest go first, or one worker would still be at them when the others have ended.
    items.sort(key=lambda item: not item.get_closest_marker("ray"))


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def device(request):
    import torch

    return torch.device(request.param)


@pytest.fixture(autouse=True, scope="session")
def quiet_ray(tmp_path_factory):
    """Whatever starts Ray, it contacts nothing outside and leaves the real home alone."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.delenv("XDG_CACHE_HOME", raising=False)
        patch.setenv("RAY_worker_niceness", "0")  # or the tests that run beside it would starve its workers
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        for name in [name for name in os.environ if name.startswith("AWS_") or name == "RAY_ADDRESS"]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def short_collections():
    """The engine collects garbage after each pack, which would walk all that the suite has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A real S3 server on loopback, and its credentials in the environment."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    yield s3_server
    s3_server.restore()


@pytest.fixture
def hasty(monkeypatch):
    """Shortens the waits for an S3 server that has trouble."""
    monkeypatch.setattr("catsweep.analysis.store.outages.BRIEF_SECONDS", 0.3)
    monkeypatch.setattr("catsweep.analysis.store.outages.PAUSE_SECONDS", 0.05)


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """Where to store, on each back end. `files` and `put` reach it without catsweep."""
    if request.param == "s3":
        server, name = request.getfixturevalue("s3"), f"é {uuid.uuid4().hex}"
        files, put = partial(server.objects, name), partial(server.put, name)
        return SimpleNamespace(location=server.uri(name), files=files, put=put)
    root = tmp_path / "é results"

    def files():
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def put(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).write_bytes(content)

    return SimpleNamespace(location=str(root), files=files, put=put)


@pytest.fixture(scope="session")
def clevr(tmp_path_factory):
    """Not to be changed."""
    make_clevr(folder := tmp_path_factory.mktemp("é data") / "CLEVR_v1.0")
    return folder


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Takes the branches that are meant for a GPU, such as Adam's unfused arithmetic."""
    monkeypatch.setattr("torch.Tensor.is_cpu", property(lambda tensor: False))


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into the test's working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    return write
