"""What this machine has to train on."""

import ctypes
import functools
import os
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from ...search_spaces.cluster import Cluster
from ...trainables.cuda_state import is_cuda_broken, started_cuda
from ..plan.devices import Devices, Machine


def has_cuda(torch_version: str) -> bool:
    return not torch_version.endswith("+cpu")


def this_machine(found: Machine, cluster: Cluster) -> Devices:
    """Corrects Ray's counts: it counts every core, even under taskset or Slurm, and an Apple chip as a GPU."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else found.cpus
    node = Machine(max(1, min(found.cpus, allowed)), 0 if sys.platform == "darwin" else found.gpus, found.memory)
    return Devices((node,), cluster, has_cuda(version("torch")))


def gpu_ids(count: int) -> list[str]:
    """The names that CUDA_VISIBLE_DEVICES would have for this process's first `count` GPUs."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(number) for number in range(count)]
    return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")][:count]


def own_gpu() -> str:
    """The name of the GPU that "cuda" means in this process, or nothing if none is visible."""
    index = cuda.current_device() if (cuda := started_cuda()) and not is_cuda_broken() else 0
    return "".join(gpu_ids(index + 1)[index:])


@functools.cache
def installed_gpus() -> int:
    """The driver's count, which is also Ray's, or without its library that of its files.

    A container may see files that it can't open, and WSL has none.
    """
    count = ctypes.c_uint(len(list(Path("/dev").glob("nvidia[0-9]*"))))
    with suppress(OSError):
        if (driver := ctypes.CDLL("libnvidia-ml.so.1")).nvmlInit_v2() == 0:
            driver.nvmlDeviceGetCount_v2(ctypes.pointer(count))
            driver.nvmlShutdown()
    return count.value


def likely_devices(cluster: Cluster) -> Devices:
    """What Ray would find here, without starting it."""
    gpus = len(gpu_ids(installed_gpus()))
    found = Machine(os.cpu_count() or 1, gpus, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return this_machine(found, Cluster(None, cluster.max_cpus, cluster.max_gpus))
