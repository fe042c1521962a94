"""Tries GPUs before they get work: side by side, and each in a process of its own, which takes its context along."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ...trainables.cuda_state import is_cuda_broken, started_cuda
from ..plan.devices import Devices
from .hardware import gpu_ids, own_gpu
from .protocol import TICK_SECONDS
from .side_process import SideProcess

#: It takes seconds, but the first import of torch from a shared disk may take over a minute.
CHECK_SECONDS = 180


class GpuCheck:
    """Starts at once. GPUs are named as in CUDA_VISIBLE_DEVICES."""

    def __init__(self, gpus: Iterable[str]) -> None:
        self.running: dict[str, SideProcess] = {}
        self.verdicts: dict[str, str | None] = {}
        self._start(gpus)

    @classmethod
    def for_this_process(cls, count: int) -> "GpuCheck":
        """Tries here a GPU that this process uses already. Another process might find it taken, or full."""
        check = cls(())
        if started_cuda() and not is_cuda_broken():
            from ...trainables.gpu_fitness import gpu_problem

            check.verdicts[own_gpu()] = gpu_problem()
        check._start(gpu_ids(count))
        return check

    def _start(self, gpus: Iterable[str]) -> None:
        for gpu in gpus:
            if gpu not in self.running and gpu not in self.verdicts:
                task, visible = "catsweep.trainables.gpu_fitness:examine", {"CUDA_VISIBLE_DEVICES": gpu}
                self.running[gpu] = SideProcess(task, seconds=CHECK_SECONDS, environment=visible)

    def problems(self, gpus: list[str], tick: Callable[[], None] = lambda: None) -> dict[str, str]:
        """Returns what is wrong with each unfit one of these, and calls `tick` while it waits."""
        self._start(gpus)
        try:
            for gpu in (gpu for gpu in gpus if gpu in self.running):
                while not self.running[gpu].wait(TICK_SECONDS):
                    tick()
                said, failure = self.running.pop(gpu).result()
                silence = f"its check {failure or 'failed'}. Check that `nvidia-smi` lists it without errors"
                self.verdicts[gpu] = said[0] if said else silence
        finally:
            self.close()
        return {gpu: problem for gpu in gpus if (problem := self.verdicts[gpu])}

    def sift(self, devices: Devices, tick: Callable[[], None] = lambda: None) -> tuple[Devices, list[str]]:
        """Returns this machine's `devices` without its unfit GPUs, and the names of the fit ones."""
        gpus = gpu_ids(devices.nodes[0].gpus)
        problems = self.problems(gpus, tick)
        fit = [gpu for gpu in gpus if gpu not in problems]
        return replace(devices, nodes=(replace(devices.nodes[0], gpus=len(fit)),), unfit_gpus=described(problems)), fit

    def close(self) -> None:
        while self.running:
            self.running.popitem()[1].close()


def described(problems: Mapping[str, str], where: str = "") -> tuple[str, ...]:
    """Returns a sentence for each distinct problem, which names the GPUs that have it."""
    sharing: dict[str, list[str]] = {}
    for gpu, problem in sorted(problems.items()):
        sharing.setdefault(problem, []).append(gpu)
    return tuple(
        f"GPU {gpus[0]}{where} is unusable and will be skipped: {problem}."
        if len(gpus) == 1
        else f"GPUs {', '.join(gpus)}{where} are unusable and will be skipped. For each, {problem}."
        for problem, gpus in sharing.items()
    )
