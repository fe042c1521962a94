"""Finds out why a trial's process is gone."""

import time

import ray
from ray.exceptions import RayError
from ray.tune.experiment import Trial

from ...worker.messages import Trouble, fatal_error
from ..protocol import Placed
from .nodes import run_on
from .on_node import last_words

FETCH_SECONDS = 8.0
#: Ray takes up to a minute to call a node dead. Until then, one that has not answered isn't asked again.
SILENT_SECONDS = 60.0


class Crashes:
    def __init__(self, joined: bool) -> None:
        self.joined = joined
        self.silent_since: dict[str, float] = {}

    def explain(self, trial: Trial, placed: Placed | None) -> Trouble:
        said = last_words(trial.error_file or "")
        if "running low on memory" in said:
            gist = "\n".join(said.splitlines()[1:3])
            return Trouble("memory", "its node ran out of memory, and Ray killed its process", gist)
        if placed is None:
            return Trouble("crash", "its process didn't start", said)
        words = self._fetch(placed) if self.joined else last_words(placed.fault_file)
        if words is None:
            return Trouble("mishap", f"its node, {placed.node}, was lost", said)
        died = Trouble("crash", "its process died: it exited or was killed, perhaps for lack of memory", said)
        return fatal_error(words) or died

    def _fetch(self, placed: Placed) -> str | None:
        """The last words of the process, or None if its node doesn't answer."""
        if time.monotonic() - self.silent_since.get(placed.node_id, -SILENT_SECONDS) < SILENT_SECONDS:
            return None
        try:
            return ray.get(run_on(placed.node_id, last_words, placed.fault_file), timeout=FETCH_SECONDS)
        except RayError:
            self.silent_since[placed.node_id] = time.monotonic()
            return None
