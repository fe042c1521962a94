"""Sets up a process that does nothing but train."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def claim_device(gpu: bool) -> torch.device:
    """The GPU, if one was allotted and torch can use it. Otherwise one CPU core."""
    torch.set_num_threads(1)
    if gpu and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    torch.set_flush_denormal(True)  # Adam's moments of dead units decay into denormals, which are slow
    if platform.libc_ver()[0] == "glibc":
        # By default malloc returns a step's activations to the kernel, and the next step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    return torch.device("cpu")
