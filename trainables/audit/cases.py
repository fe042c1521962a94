"""What an audit is asked, and the process that answers. This module doesn't import torch."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..trainable import Trainable
from ..user_code.source import Source

SECONDS = 90.0
#: What the user's code is imported inside. It is sent to the audit's process by its name.
Importing = Callable[[Source], AbstractContextManager[object]]


@dataclass(frozen=True)
class Case:
    """Stored runs of one shape, which the first engine trained in one way."""

    #: With the code that they were trained with.
    trainable: Trainable
    #: The parameters of a few, which differ only in `Varies` fields.
    params: tuple[dict[str, Any], ...]
    #: Their column `mode`.
    mode: str
    #: The seed of the first, and its final weights if they were kept.
    seed: int = 0
    weights: bytes | None = None


@dataclass(frozen=True)
class Verdict:
    """With neither a `fault` nor an `error`, the runs are valid."""

    #: What the first engine got wrong, as a sentence with no full stop.
    fault: str = ""
    #: Why the model couldn't be tried.
    error: str = ""


def audit(cases: Sequence[Case], importing: Importing) -> list[Verdict]:
    """The verdicts of as many cases as there is time for.

    The user's code runs in a process of its own and in an empty folder, so that it can't harm the launch.
    """
    with tempfile.TemporaryDirectory(prefix="catsweep-audit-") as scratch:
        asked, answered, folder = (Path(scratch, name) for name in ("cases", "verdicts", "work"))
        asked.write_bytes(pickle.dumps((cases, importing)))
        answered.touch()
        folder.mkdir()
        path = os.pathsep.join(map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))
        ended = None
        with suppress(subprocess.TimeoutExpired):
            ended = subprocess.run(
                [sys.executable, "-m", str(__package__), asked, answered],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
                timeout=SECONDS,
            )
        verdicts = [Verdict(**json.loads(line)) for line in answered.read_text().split("\n")[:-1]]
    if ended is None:
        return verdicts
    crash = Verdict(error=f"its process ended with the status {ended.returncode}")
    return verdicts + [crash] * (len(cases) - len(verdicts))
