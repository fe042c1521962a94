"""Runs the parts of `catsweep doctor` side by side, each in a process of its own."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ...search_spaces import InputError
from ...trainables.checkup.diagnosis import Diagnosis
from ..executors.hardware import gpu_ids, installed_gpus
from ..executors.protocol import LaunchError
from ..executors.side_process import SideProcess

#: For a part that hangs. A sound one takes well under a minute.
PART_SECONDS = 180

_MODES = "catsweep.trainables.checkup.modes"
_WITHOUT_RAY = "`catsweep launch --no-ray` trains without Ray"


def examine_machine() -> Iterator[tuple[str, list[Diagnosis]]]:
    """Yields each part's name and diagnoses."""
    with ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="catsweep-", ignore_cleanup_errors=True)))

        def start(task: str, *arguments: str, gpu: str = "") -> SideProcess:
            # Kernels from an earlier compilation would hide a compiler that has gone.
            caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"], str(scratch / "compiled"))
            settings = caches | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "CUDA_VISIBLE_DEVICES": gpu}
            process = SideProcess(task, *arguments, seconds=PART_SECONDS, environment=settings)
            undo.callback(process.close)
            return process

        gpus = {f"GPU {gpu}": start(f"{_MODES}:on_the_gpu", gpu=gpu) for gpu in gpu_ids(installed_gpus())}
        parts = {"CPU": start(f"{_MODES}:on_the_cpu"), "Ray": start(f"{__name__}:on_ray", str(scratch))} | gpus
        for name, process in parts.items():
            said, failure = process.result()
            diagnoses = [Diagnosis(*diagnosis) for diagnosis in said]
            if failure:
                diagnoses.append(Diagnosis("the rest" if said else "all", "failed", f"its process {failure}"))
            yield name, diagnoses
        if not gpus:
            yield "GPU", [Diagnosis("device", "skipped", "no NVIDIA GPU is visible, so launches here train on the CPU")]


def on_ray(scratch: str) -> Iterator[Diagnosis]:
    """Launches one run of a function on a local Ray."""
    from ..api import launch

    if not find_spec("ray"):
        yield Diagnosis("launch", "failed", f"Ray isn't installed. Install `ray[tune]`; {_WITHOUT_RAY}")
        return
    Path(scratch, "nothing.py").write_text("def train(config):\n    return 0\n")
    (sweep := Path(scratch, "nothing.yaml")).write_text("trainable: nothing.py:train\n")
    try:
        outcome = launch(sweep, storage=Path(scratch, "results"), time_limit=PART_SECONDS - 30)
        problem = None if outcome.trained else "the test run didn't finish"
    except (InputError, LaunchError) as error:
        problem = str(error).partition(". ")[0]  # the rest names a log that is about to go
    if problem:
        log = "".join(path.read_text(errors="replace") for path in Path(scratch, "results", "_logs").glob("*.log"))
        yield Diagnosis("launch", "failed", ". ".join([problem, *log.strip().splitlines()[-1:], _WITHOUT_RAY]))
    else:
        yield Diagnosis("launch", "ok", f"Ray {version('ray')} starts on this machine and completes a test run")
