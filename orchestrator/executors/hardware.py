"""What this machine has to train on."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

from ...search_spaces.cluster import Cluster
from ..plan.devices import Devices, Machine


def has_cuda(torch_version: str) -> bool:
    return not torch_version.endswith("+cpu")


def this_machine(found: Machine, cluster: Cluster) -> Devices:
    """Corrects Ray's counts: it counts every core, even under taskset or Slurm, and an Apple chip as a GPU."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else found.cpus
    node = Machine(max(1, min(found.cpus, allowed)), 0 if sys.platform == "darwin" else found.gpus, found.memory)
    return Devices((node,), cluster, has_cuda(version("torch")))


def likely_devices(cluster: Cluster) -> Devices:
    """What Ray would find here, without starting it."""
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, len([name for name in visible.split(",") if name.strip() not in ("", "-1")]))
    found = Machine(os.cpu_count() or 1, gpus, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return this_machine(found, Cluster(None, cluster.max_cpus, cluster.max_gpus))
