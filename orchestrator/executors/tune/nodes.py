"""The nodes of a joined cluster. Each is checked before it counts, also when it joins later."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....analysis.store import outages
from ....trainables.events import Notice
from ...plan.devices import Devices, Machine
from ..gpu_check import described
from ..hardware import has_cuda
from . import on_node
from .ray_process import Setup
from .unfit_gpus import Quarantine, Refusal

Change = Devices | Notice | Refusal

POLL_SECONDS = 1.0
#: A check starts a process there, and may hang on a shared disk that has gone.
CHECK_SECONDS = 90.0

ray.cloudpickle.register_pickle_by_value(on_node)


def run_on(node_id: str, function: Callable[..., Any], *arguments: object) -> "ray.ObjectRef[Any]":
    task: Any = ray.remote(function)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return task.options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


class Nodes:
    """Nodes with no CPU core to give, as a head often is, never train, and are not checked."""

    def __init__(self, setup: Setup) -> None:
        self.cluster = setup.cluster
        self.check = on_node.installed(), setup.storage, setup.launch
        self.alive: dict[str, dict[str, Any]] = {}
        self.checking: dict[str, tuple[ray.ObjectRef[Any], float]] = {}
        #: By node id: the version of torch on each that has passed, and what is wrong with each other.
        self.fit: dict[str, str] = {}
        self.unfit: dict[str, str] = {}
        #: The nodes that couldn't reach the storage at their last check, just before the launch's node could.
        self.suspects: set[str] = set()
        self.quarantine = Quarantine()
        self.began_at = time.monotonic()

    def check_all(self) -> None:
        self._look()
        while self.checking:
            time.sleep(0.1)
            self._look()

    def changes(self) -> Iterator[Change]:
        """Yields each change of the cluster, for ever. A refusal comes after the devices that lack its GPU."""
        before = self.devices()
        while True:
            named = set(self.unfit)
            time.sleep(POLL_SECONDS)
            self._look()
            yield from (Notice(f"{problem}, so it is not used") for n, problem in self.unfit.items() if n not in named)
            refusals = self.quarantine.settled()
            if (devices := self.devices()) != before:
                before = devices
                yield devices
                yield from self.notices()
            yield from refusals

    def devices(self) -> Devices:
        nodes, builds = [], []
        unfit_gpus: list[str] = []
        for name in (name for name in self.fit if name in self.alive):
            has, problems = self.alive[name]["Resources"], self.quarantine.problems.get(name, {})
            nodes.append(Machine(int(has["CPU"]), int(has.get("GPU", 0)) - len(problems), has.get("memory", 0)))
            builds += [self.fit[name]] if nodes[-1].gpus else []
            unfit_gpus += described(problems, f" of {self._title(name)}")
        return Devices(tuple(nodes), self.cluster, all(map(has_cuda, builds)), unfit_gpus=tuple(unfit_gpus))

    def _title(self, name: str) -> str:
        return f"node {self.alive[name]['NodeManagerHostname']} ({self.alive[name]['NodeManagerAddress']})"

    def notices(self) -> list[Notice]:
        versions = sorted({torch.partition("+")[0] for torch in self.fit.values()})
        return (
            [Notice(f"the nodes have different versions of torch: {', '.join(versions)}")] if len(versions) > 1 else []
        )

    def _look(self) -> None:
        self.alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")}
        self.checking = {name: check for name, check in self.checking.items() if name in self.alive}
        for name in self.alive.keys() - self.fit.keys() - self.unfit.keys() - self.checking.keys():
            self.checking[name] = run_on(name, on_node.inspect, *self.check), time.monotonic()
        for name, (answer, since) in list(self.checking.items()):
            problem: str | None = f"didn't answer a check of its catsweep and its storage in {CHECK_SECONDS:.0f} s"
            if ray.wait([answer], timeout=0)[0]:
                try:
                    problem, torch = ray.get(answer)
                except RayTaskError as error:
                    problem = f"failed a check of its catsweep and its storage: {error.cause!r}"
                except RayError:  # the node has gone, or the check's process has
                    if time.monotonic() - since < CHECK_SECONDS:
                        self.checking[name] = run_on(name, on_node.inspect, *self.check), since
                        continue
            elif time.monotonic() - since < CHECK_SECONDS:
                continue
            del self.checking[name]
            if problem and problem.startswith(on_node.AWAY) and self._may_be_an_outage(name):
                continue
            if problem:
                self.unfit[name] = f"{self._title(name)} {problem}"
            else:
                self.fit[name] = torch

    def _may_be_an_outage(self, name: str) -> bool:
        """Whether to check a node again that got no answer from the storage. It may not be that node's fault."""
        is_away = False
        with suppress(RayError):
            here = ray.get_runtime_context().get_node_id()
            is_away = ray.get(run_on(here, on_node.is_away, *self.check[1:]), timeout=CHECK_SECONDS)
        if is_away:
            self.suspects.clear()
            return bool(self.fit) or time.monotonic() - self.began_at < outages.PATIENCE_SECONDS
        is_first = name not in self.suspects
        self.suspects.add(name)
        return is_first
