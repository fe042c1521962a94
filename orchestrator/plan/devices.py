"""What a cluster has, what a pack needs, and how many fit."""

import math
import sys
from collections import Counter
from dataclasses import dataclass, replace

from ...analysis.text import count
from ...search_spaces.cluster import Cluster
from ...search_spaces.sweep import Sweep
from ...search_spaces.yaml.quantities import LEAST_SHARE
from ...trainables.command.command import Command
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable

#: The libraries beside torch that take a GPU unasked.
_OTHER_GPU_LIBRARIES = ("jax", "tensorflow", "keras")


def _amounts(cpus: float, gpus: float, memory: float = 0) -> str:
    parts = count(cpus, "CPU core"), gpus and count(gpus, "GPU"), memory and f"{memory / 1e9:,.1f} GB of memory"
    return " and ".join(part for part in parts if part)


@dataclass(frozen=True)
class Needs:
    """What one pack needs, all on one node. `memory` is in bytes."""

    cpus: float = 1
    gpus: float = 0
    memory: int = 0

    def __str__(self) -> str:
        return _amounts(self.cpus, self.gpus, self.memory)

    def times_in(self, cpus: float, gpus: float, memory: float = math.inf) -> int:
        shares = [has / need for has, need in ((cpus, self.cpus), (gpus, self.gpus), (memory, self.memory)) if need]
        return max(0, int(min(*shares, 2**31) + 1e-6))


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpus: int = 0
    memory: float = math.inf

    def fits(self, needs: Needs) -> int:
        """How many such packs it holds. A share of a GPU or a core can't come from two of them."""
        cpus, gpus = (
            has * need * int(1 / need + 1e-6) if 0 < need < 1 else has
            for has, need in ((self.cpus, needs.cpus), (self.gpus, needs.gpus))
        )
        return needs.times_in(cpus, gpus, self.memory)


@dataclass(frozen=True)
class Devices:
    """The nodes that can train, within the caps of `cluster`."""

    nodes: tuple[Machine, ...]
    cluster: Cluster = Cluster()  # noqa: RUF009
    torch_has_cuda: bool = True
    #: How many jobs the executor can run at once, whatever they need.
    most_jobs: int = sys.maxsize
    #: What is wrong with the GPUs that `nodes` don't count, in sentences.
    unfit_gpus: tuple[str, ...] = ()

    @property
    def cpus(self) -> int:
        return int(min(sum(node.cpus for node in self.nodes), self._caps()[0]))

    @property
    def gpus(self) -> int:
        return int(min(sum(node.gpus for node in self.nodes), self._caps()[1]))

    def _caps(self) -> list[float]:
        return [math.inf if cap is None else cap for cap in (self.cluster.max_cpus, self.cluster.max_gpus)]

    def __str__(self) -> str:
        nodes = f" in {count(len(self.nodes), 'node')}" if self.cluster.address else ""
        unusable = ", whose torch can't use a GPU" if self.gpus and not self.torch_has_cuda else ""
        return _amounts(self.cpus, self.gpus) + nodes + unusable

    def allows(self, needs: Needs) -> int:
        """How many such packs the caps allow at once."""
        return needs.times_in(*self._caps())

    def fits(self, needs: Needs) -> int:
        """How many can train at once now."""
        return min(sum(node.fits(needs) for node in self.nodes), self.allows(needs), self.most_jobs)

    def _aims_for_cap(self, needs: Needs) -> bool:
        return bool(self.cluster.wait and (self.cluster.max_gpus if needs.gpus else self.cluster.max_cpus))

    def slots(self, needs: Needs) -> int:
        """How many to plan for: those that fit, or as many as an autoscaler may bring.

        With `wait`, packs are sized for the cap, so a cap that the cluster can't grow to makes them too small.
        """
        return max(1, self.allows(needs) if self._aims_for_cap(needs) else self.fits(needs))

    def free(self, needs: Needs, taken: Counter[Needs]) -> int:
        """How many more to plan for, beside the jobs that have `taken` their needs."""
        room = min(self.slots(needs) - taken[needs], self.most_jobs - taken.total())
        if self.fits(needs):
            totals = self._caps() if self._aims_for_cap(needs) else (self.cpus, self.gpus)
            room = min(room, _times_beside(needs, taken, *totals))
        return max(0, room)

    def admits(self, needs: Needs, taken: Counter[Needs]) -> bool:
        """Whether to start one more. Those that can't be placed yet are what makes an autoscaler add nodes."""
        if not self.cluster.wait:
            return self.fits(needs) > 0 and self.free(needs, taken) > 0
        return taken[needs] < 2 * self.slots(needs) and _times_beside(needs, taken, *self._caps()) > 0

    def lacks_fit_gpus(self, needs: Needs) -> bool:
        """Whether no such pack can train, now that some GPUs have been left out."""
        return bool(needs.gpus and self.unfit_gpus and self.allows(needs) and not self.fits(needs))

    def shortage(self, needs: Needs) -> str:
        """What is wanted and what is available, where none fits."""
        if not self.lacks_fit_gpus(needs):
            return self._shortage(needs)
        on_the_cpu = "To train on the CPU, write `resources: {gpus: 0}`"
        return "\n".join([f"{self._shortage(needs)}.", *self.unfit_gpus, on_the_cpu])

    def _shortage(self, needs: Needs) -> str:
        if not self.allows(needs):
            caps = {"max_cpus": self.cluster.max_cpus, "max_gpus": self.cluster.max_gpus}
            stated = " and ".join(f"{key}: {cap}" for key, cap in caps.items() if cap is not None)
            return f"a run needs {needs}, and the cluster file has {stated}"
        kinds = dict.fromkeys(_amounts(n.cpus, n.gpus, n.memory if needs.memory else 0) for n in self.nodes)
        if not self.cluster.address:
            return f"a run needs {needs}, and this machine has {', '.join(kinds)}"
        available = f"its nodes have {'; '.join(kinds)}" if kinds else "none of its nodes offers a CPU core"
        return f"a run needs {needs} on one node of the cluster, and {available}"


def _times_beside(needs: Needs, taken: Counter[Needs], cpus: float, gpus: float) -> int:
    cpus -= sum(other.cpus * number for other, number in taken.items())
    return needs.times_in(cpus, gpus - sum(other.gpus * number for other, number in taken.items()))


def _trains_with(trainable: Trainable, *libraries: str) -> bool:
    """Whether the code imports one of these. A command's program does so in a process of its own."""
    if isinstance(trainable, Command):
        return not trainable.libraries.isdisjoint(libraries)
    return trainable.imports(*libraries)


def relies_on_torch(trainable: Trainable) -> bool:
    """Whether it would reach a GPU through catsweep's own torch, which a check of that GPU therefore speaks for."""
    if isinstance(trainable, Scorer) and trainable.model:
        return True
    if isinstance(trainable, Command) and not trainable.runs_own_python:
        return False
    is_on_torch = _trains_with(trainable, "torch") and not _trains_with(trainable, *_OTHER_GPU_LIBRARIES)
    return trainable.packable or is_on_torch


def wants_gpus_checked(sweep: Sweep[Trainable], devices: Devices) -> bool:
    """Whether it would train on a GPU through torch, if this machine turns out to have one."""
    with_gpu = replace(devices, nodes=(Machine(1, 1),))
    return with_gpu.gpus > 0 and needs_of(sweep, with_gpu).gpus > 0 and relies_on_torch(sweep.trainable)


def needs_of(sweep: Sweep[Trainable], devices: Devices) -> Needs:
    """What the sweep states, or else a GPU if it can use one, and a core, or less where GPUs outnumber cores.

    Unfit GPUs count here, so that a sweep which was meant for them doesn't move to the CPU unasked.
    """
    trainable, stated = sweep.trainable, sweep.running.resources
    on_torch = devices.torch_has_cuda and (trainable.packable or _trains_with(trainable, "torch"))
    has_gpus = devices.gpus > 0 or bool(devices.unfit_gpus)
    uses_gpu = has_gpus and (on_torch or _trains_with(trainable, *_OTHER_GPU_LIBRARIES))
    gpus = int(uses_gpu) if stated.gpus is None else stated.gpus
    shares = [node.cpus * gpus / node.gpus for node in devices.nodes if node.gpus and gpus]
    parts = math.ceil(1 / min([1.0, *shares]) - 1e-6)
    return Needs(stated.cpus or max(LEAST_SHARE, math.floor(100 / parts) / 100), gpus, stated.memory)
