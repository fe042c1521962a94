"""Chooses the device for a command that trains in this process, as a launch here would."""

import os
from dataclasses import replace

from ...search_spaces.cluster import Cluster
from ...search_spaces.sweep import Sweep
from ...trainables.command.command import Command
from ...trainables.trainable import Trainable
from ..driver.waiting import refuse_lacking
from ..executors.gpu_check import GpuCheck
from ..executors.hardware import gpu_ids, likely_devices, own_gpu
from ..plan.devices import Devices, Needs, needs_of, wants_gpus_checked
from .common import warn


def usable_devices(sweep: Sweep[Trainable], cluster: Cluster) -> tuple[Devices, Needs]:
    """Returns this machine's devices, and what a run takes of them. It raises if that is a GPU, and none is fit.

    On a machine with no GPU, such as a laptop, a sweep that states `gpus` for its cluster takes none.
    """
    devices = likely_devices(cluster)
    needs, count = needs_of(sweep, devices), devices.nodes[0].gpus
    if count and wants_gpus_checked(sweep, devices):
        devices, fit = GpuCheck.for_this_process(count).sift(devices)
        if not fit:
            refuse_lacking(sweep, needs, devices)
        warn(devices.unfit_gpus)
        if devices.unfit_gpus and isinstance(sweep.trainable, Command):
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(fit)
        elif own_gpu() not in fit:  # the user's import may have made CUDA read that variable already
            _choose_gpu(gpu_ids(count).index(fit[0]))
    elif needs.gpus and sweep.trainable.packable and not _sees_gpu():
        warn(["the sweep asks for a GPU and this machine has none, so this trains on the CPU"])
        needs = replace(needs, gpus=0)
    return devices, needs


def _choose_gpu(index: int) -> None:
    from ...trainables.borrowing import choose_gpu  # it imports torch, which a function may have no use for

    choose_gpu(index)


def _sees_gpu() -> bool:
    from ...trainables.borrowing import sees_gpu

    return sees_gpu()
