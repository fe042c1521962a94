import importlib.metadata
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from programs import program

from . import shim


@pytest.fixture(scope="package")
def on_gpu(request, tmp_path_factory):
    """`on_gpu(function, *args)` calls a module's function in a process that has the fake GPU, and gives its result."""
    if sys.platform != "linux" or not importlib.metadata.version("torch").endswith("+cpu"):
        pytest.skip("the fake GPU is tested on Linux, with the CPU build of torch")
    cache = (
        request.config.cache.mkdir("fake_cuda") if hasattr(request.config, "cache") else tmp_path_factory.mktemp("c")
    )
    library = shim.built(program("c++", "g++", "clang++"), cache)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), shim.install, (library,)) as process:
        yield lambda function, *args, **options: process.submit(function, *args, **options).result()
