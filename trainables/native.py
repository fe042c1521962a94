"""Compiles a kernel written in C++ for this processor, and keeps it for later launches."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

from .cache import cache_folder
from .events import Notice, pending_notices
from .outputs import summary

# Not -ffast-math, which would let a NaN vanish.
FLAGS = ("-O3", "-march=native", "-fno-trapping-math", "-std=c++17", "-shared", "-fPIC")


@functools.cache
def compiled(source: Path, *flags: str) -> ctypes.CDLL | None:
    """Loads the library built from `source`. If it can't be built, leaves a notice and returns None."""
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, *flags]
    # Unlike machines may share a home folder.
    texts = [path.read_bytes() for path in (source, *sorted(source.parent.glob("*.h")))]
    key = repr([texts, command, sorted(torch.cpu.get_capabilities().items())])
    library = cache_folder() / f"{source.stem}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    try:
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                subprocess.run([*command, source, "-o", built := Path(scratch, library.name)], check=True)
                built.replace(library)
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.CalledProcessError) as error:
        advice = "It needs a C++ compiler (`c++`, or the one that CXX names) and a writable cache folder"
        text = f"{source.name} can't be compiled, so steps are slower. {advice}: {summary(error)}"
        pending_notices.append(Notice(text))
        return None
