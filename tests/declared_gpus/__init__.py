"""GPUs that are only declared, for tests of where work goes. The CPU does their training."""

import json
import subprocess
from pathlib import Path

from programs import program

FOLDER = Path(__file__).parent
FULL = "it is full, with 12 MiB free of 16,000. End the programs that use it"
OLD = "its driver supports CUDA 12.4. Update the driver"
#: It counts as a function that trains with torch, and never waits for that import.
SEES = """
    import os
    def train(config):
        if config["seed"] < 0:
            import torch
        return {"gpu": int(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0] or -1), "pid": os.getpid()}
"""


def environment(*problems):
    """Under it, a new Python finds the GPUs with these problems, where None is a fit one. Ray must be told of them."""
    return {"PYTHONPATH": str(FOLDER), "DECLARED_GPUS": json.dumps(problems)}


def driver(folder):
    """Builds a stand-in for the library that counts GPUs, and returns the environment in which it is found."""
    command = [program("cc", "gcc", "clang"), "-shared", "-fPIC", FOLDER / "nvml.c", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(command, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
