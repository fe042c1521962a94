"""What is said of an unfit GPU. PyTorch's and the driver's answers are made up, after those of real machines."""

import types

import pytest
import torch

from catsweep.trainables import gpu_fitness
from catsweep.trainables.borrowing import borrow_device, torch_settings_kept

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]
OLDER_BUILD = "`CATSWEEP_TORCH=cu126 scripts/install`"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def machine(monkeypatch):
    """`start` is CUDA's error as it starts, and `kernel` that of its first kernel."""
    ones = torch.ones(8, 8)

    def machine(built=CUDA_13, driver=13000, capability=(9, 0), free=2**33, start=None, kernel=None, factor=1):
        def unless(error, result):
            if error:
                raise RuntimeError(error)
            return result

        def library(name):
            if driver is None:
                raise OSError(f"{name}: cannot open shared object file")
            return types.SimpleNamespace(cuDriverGetVersion=lambda version: setattr(version.contents, "value", driver))

        stand_ins = {
            "torch.version.cuda": "13.0" if built == CUDA_13 else "12.6",
            "torch.backends.cuda.is_built": lambda: bool(built),
            "torch.cuda.current_device": lambda: unless(start, 0),
            "torch.cuda.get_arch_list": lambda: built,
            "torch.cuda.get_device_capability": lambda device: capability,
            "torch.cuda.get_device_name": lambda device: "Tesla",
            "torch.cuda.mem_get_info": lambda device: (free, 2**34),
            "torch.ones": lambda *_, **__: unless(kernel, factor * ones),
            "ctypes.CDLL": library,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(name, stand_in)

    return machine


def test_a_fit_gpu_has_no_problem(machine):
    machine()
    assert list(gpu_fitness.examine()) == [None]


@pytest.mark.parametrize(
    ("facts", "cause", "cure"),
    [
        ({"built": []}, "is a build without CUDA", "CATSWEEP_TORCH=cu130"),
        ({"driver": 12040, "start": "The NVIDIA driver is too old"}, "supports CUDA 12.4, and torch", OLDER_BUILD),
        ({"driver": None, "start": "Found no NVIDIA driver"}, "libcuda.so.1, can't be loaded", "LD_LIBRARY_PATH"),
        ({"start": "CUDA unknown error"}, "RuntimeError: CUDA unknown error", "nvidia-smi"),
        ({"capability": (7, 0), "kernel": NO_KERNEL}, "compute capability 7.0, and torch", OLDER_BUILD),
        ({"built": CUDA_12, "capability": (12, 0), "kernel": NO_KERNEL}, "8.6, 9.0. Install", "a newer CUDA"),
        ({"capability": (8, 9), "kernel": "CUDA error: out of memory"}, "full or busy", "End the programs"),
        ({"kernel": "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"}, "full or busy", "End the programs"),
        ({"kernel": "CUDA-capable device(s) is/are busy or unavailable"}, "full or busy", "End the programs"),
        ({"free": 100 * 2**20}, "100 MiB free of 16,384", "End the programs"),
        ({"factor": 2}, "computes 2048.0 for a sum that should be 512", "hardware"),
    ],
)
def test_an_unfit_gpu_has_a_cause_and_a_cure(machine, facts, cause, cure):
    machine(**facts)
    problem = gpu_fitness.gpu_problem()
    assert cause in problem and cure in problem


def test_a_gpu_that_torch_cannot_use_is_not_replaced_with_the_cpu(machine):
    machine(driver=12040, start="The NVIDIA driver is too old")
    with torch_settings_kept(), pytest.raises(gpu_fitness.UnfitGpu, match="Update the driver"):
        borrow_device(gpu=True)
