"""Lets runs train in a caller's process as they would in a new one, and leaves its PyTorch as it was."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from . import gpu_fitness
from .cuda_state import is_cuda_broken

_FLAGS = [
    (torch.backends.cudnn, "enabled", True),
    (torch.backends.cudnn, "allow_tf32", True),
    (torch.backends.cudnn, "benchmark", False),
    (torch.backends.cudnn, "deterministic", False),
    (torch.backends.mkldnn, "enabled", True),
]
#: How to read and write each setting that bears on a run's numbers, and its value in a new worker.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], object], Any]] = [
    (torch.get_num_threads, torch.set_num_threads, 1),
    (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"),
    (torch.is_grad_enabled, torch.set_grad_enabled, True),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0),
    (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal, False),
    (lambda: _default_device(), torch.set_default_device, None),
    (partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu"), False),
    (partial(torch.is_autocast_enabled, "cuda"), partial(torch.set_autocast_enabled, "cuda"), False),
    *((partial(getattr, owner, name), partial(setattr, owner, name), default) for owner, name, default in _FLAGS),
]


def _default_device() -> torch.device | None:
    return None if (device := torch.get_default_device()).type == "cpu" else device


@contextmanager
def borrowed_torch() -> Iterator[None]:
    """Inside, PyTorch has its default settings, fresh generators and one thread. All are put back afterwards."""
    with ExitStack() as undo:
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() and not is_cuda_broken() else []
        undo.enter_context(torch.random.fork_rng(gpus))
        torch.default_generator.seed()
        if gpus:
            torch.cuda.seed()
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch_settings_kept())
        for read, write, default in _SETTINGS:
            _set(read, write, default)
        yield


@contextmanager
def torch_settings_kept() -> Iterator[None]:
    """Afterwards PyTorch's settings are as they were."""
    with ExitStack() as undo:
        for read, write, _ in _SETTINGS:
            with suppress(RuntimeError):  # PyTorch won't tell a precision that was set through its newer interface
                undo.callback(_set, read, write, read())
        yield


def _set(read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
    """Writes only a change, since some of PyTorch's setters import a lot or touch other settings."""
    with suppress(RuntimeError):
        if read() == value:
            return
    write(value)


def borrow_device(gpu: bool) -> torch.device:
    """Returns the GPU if one was allotted, or else the CPU. It raises `UnfitGpu` if torch can't use that GPU.

    It changes only settings that `borrowed_torch` undoes.
    """
    torch.set_num_threads(1)
    if gpu:
        return gpu_fitness.allotted_gpu()
    torch.set_flush_denormal(True)  # Adam's moments of dead units decay into denormals, which are slow
    return torch.device("cpu")


def sees_gpu() -> bool:
    return torch.cuda.is_available()


def choose_gpu(index: int) -> None:
    """Makes this the GPU that "cuda" means, and that `borrow_device` returns."""
    torch.cuda.set_device(index)
