"""Finds out why a trial's process is gone."""

import re
from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.tune.experiment import Trial

from .messages import JobEnded, Placed
from .on_node import last_words
from .roster import run_on

FETCH_SECONDS = 10.0

_NODE_GONE = re.compile(r"node has died|node was terminated|node died|marked (as )?dead|preempted", re.IGNORECASE)


def explain_loss(trial: Trial, placed: Placed | None, joined: bool) -> JobEnded:
    number, said = trial.config["job"].number, last_words(trial.error_file or "")
    if "OutOfMemoryError" in said or "low on memory" in said:
        return JobEnded(number, "memory", "its process was killed, as its node ran out of memory", said)
    if placed is None:
        return JobEnded(number, "crash", "its process didn't start", said)
    if _NODE_GONE.search(said) or not any(n["NodeID"] == placed.node_id and n["Alive"] for n in ray.nodes()):
        return JobEnded(number, "node", f"its node, {placed.node}, was lost", said)
    words = _fetch(placed) if joined else last_words(placed.fault_file)
    if signal := re.match(r"Fatal Python error: (.*)", words):
        stack = re.search(r"^Current thread.*?(?=^$|\Z)", words, re.MULTILINE | re.DOTALL)
        return JobEnded(number, "crash", f"its process crashed: {signal[1]}", stack[0] if stack else words)
    return JobEnded(number, "crash", "its process died: it exited or was killed, perhaps for lack of memory", said)


def _fetch(placed: Placed) -> str:
    with suppress(RayError):
        return ray.get(run_on(placed.node_id, last_words, placed.fault_file), timeout=FETCH_SECONDS)
    return ""
