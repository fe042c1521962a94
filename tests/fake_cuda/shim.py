"""Compiles and loads shim.cpp. It doesn't import torch, which must come after the shim in a process."""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("shim.cpp")


def built(compiler, cache):
    """The library's path. It is compiled only if the folder `cache` has none for this source and this PyTorch."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    key = f"{torch} {importlib.metadata.version('torch')} {SOURCE.read_text()}"
    library = cache / f"shim-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib"]
        # A CUDA build's own back end must be loaded first, so that the shim's takes its place.
        libraries = ["-Wl,--no-as-needed", "-lc10", "-ltorch_cpu", "-ltorch"]
        subprocess.run([compiler, SOURCE, *flags, *libraries, "-o", unfinished], check=True)
        unfinished.replace(library)
    return library


def install(library):
    """Gives this process the fake GPU, for good."""
    if "torch" in sys.modules:
        raise RuntimeError("torch is already imported, and has seen that there is no GPU")
    shim = ctypes.CDLL(str(library))
    shim.install()
    importlib.import_module("fake_cuda.runtime").install(shim)
