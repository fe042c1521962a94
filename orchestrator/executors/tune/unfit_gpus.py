"""Keeps a joined cluster's unfit GPUs from getting work.

A worker tries the GPUs that Ray has given it. So no GPU is tried while another job has it, and a node that joins later
needs no rule of its own.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..gpu_check import GpuCheck

#: If another job takes an unfit GPU first, the next of our workers that is given it asks again.
CATCH_SECONDS = 30.0
RETRY_SECONDS = 1.0


class UnfitGpus(NamedTuple):
    """A worker's only report of a job that it has refused: what is wrong with its GPUs, by their names."""

    node_id: str
    problems: Mapping[str, str]

    @property
    def error(self) -> str:
        return "; ".join(f"it was given the unusable GPU {gpu}: {problem}" for gpu, problem in self.problems.items())


@dataclass(frozen=True)
class Refusal:
    """The end of a job that its worker has refused."""

    number: int
    unfit: UnfitGpus


def try_own_gpus(launch: str) -> UnfitGpus | None:
    """In a worker. A GPU that has passed is marked on its node, since the launch's own packs may fill it later."""
    context = ray.get_runtime_context()
    marks = Path(context.get_temp_dir(), context.get_session_name(), "catsweep", launch, context.get_node_id()[:12])
    marks.mkdir(parents=True, exist_ok=True)
    gpus = [gpu for gpu in map(str, ray.get_gpu_ids()) if not (marks / _file_name(gpu)).exists()]
    problems = GpuCheck(gpus).problems(gpus)
    for gpu in gpus:
        if gpu not in problems:
            (marks / _file_name(gpu)).touch()
    return UnfitGpus(context.get_node_id(), problems) if problems else None


def give_gpus_back() -> None:
    """In a worker, which Ray then ends. Tune would keep a failed trial's GPUs for as long as it has no other trial."""
    if group := ray.util.get_current_placement_group():
        ray.util.remove_placement_group(group)


def _file_name(gpu: str) -> str:
    """The name of a slice of a GPU may hold slashes."""
    return gpu.replace("/", "-")


class _Holder:
    def gpu(self) -> str:
        return str(ray.get_gpu_ids()[0])


class Quarantine:
    """Ray can't be told to skip a GPU, so an idle actor holds each unfit one until the launch ends."""

    def __init__(self) -> None:
        #: By node id and then by GPU. Other threads read it, so it is replaced and never changed.
        self.problems: dict[str, dict[str, str]] = {}
        self.holders: dict[tuple[str, str], Any] = {}
        #: The nodes on which holders are being placed.
        self.catching: set[str] = set()
        self.held_back: list[Refusal] = []
        self.lock = threading.Lock()

    def add(self, unfit: UnfitGpus) -> None:
        node_id = unfit.node_id
        with self.lock:
            self.problems = self.problems | {node_id: {**unfit.problems, **self.problems.get(node_id, {})}}
            if node_id not in self.catching:
                self.catching.add(node_id)
                threading.Thread(target=self._catch_all, args=(node_id,), daemon=True).start()

    def hold_back(self, refusal: Refusal) -> None:
        """Keeps a job's end until its GPU is held, or jobs that share that GPU could take turns and never free it."""
        with self.lock:
            self.held_back.append(refusal)

    def settled(self) -> list[Refusal]:
        """Takes the refusals whose GPUs are held, or couldn't be."""
        with self.lock:
            refusals = [refusal for refusal in self.held_back if refusal.unfit.node_id not in self.catching]
            self.held_back = [refusal for refusal in self.held_back if refusal not in refusals]
        return refusals

    def _loose(self, node_id: str) -> set[str]:
        return {gpu for gpu in self.problems[node_id] if (node_id, gpu) not in self.holders}

    def _catch_all(self, node_id: str) -> None:
        deadline = time.monotonic() + CATCH_SECONDS
        while True:
            with self.lock:
                if not self._loose(node_id) or time.monotonic() >= deadline:
                    self.catching.discard(node_id)
                    return
            with suppress(RayError):  # the node has gone
                self._catch(node_id, deadline)
            time.sleep(RETRY_SECONDS if self._loose(node_id) else 0)

    def _catch(self, node_id: str, deadline: float) -> None:
        """Ray chooses which GPU an actor gets. So this asks for all of the node's, and gives the others back."""
        total = next((int(node["Resources"].get("GPU", 0)) for node in ray.nodes() if node["NodeID"] == node_id), 0)
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        kind: Any = ray.remote(_Holder).options(num_cpus=0, num_gpus=1, scheduling_strategy=there)
        asked = {holder.gpu.remote(): holder for holder in [kind.remote() for _ in range(total)]}
        unanswered = list(asked)
        while unanswered and self._loose(node_id) and time.monotonic() < deadline:
            answers, unanswered = ray.wait(unanswered, timeout=1)
            with suppress(RayError):  # that holder has died
                if answers and (gpu := ray.get(answers[0])) in self._loose(node_id):
                    self.holders[node_id, gpu] = asked.pop(answers[0])
        for holder in asked.values():
            ray.kill(holder)
