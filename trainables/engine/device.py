"""Sets up a process that does nothing but train."""

import ctypes
import functools
import gc
import importlib
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from ..borrowing import borrow_device

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_NO_MEMORY = "can't allocate memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED"


def claim_device(gpu: bool) -> torch.device:
    """Returns the device of `borrow_device`, and also tunes the process in ways that can't be undone."""
    _set_libraries_aside()
    device = borrow_device(gpu)
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default malloc returns a step's activations to the kernel, and the next step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TOP_PAD, 64 << 20)  # or it would unmap the heaps of a thread, such as the one Tune trains in
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    return device


@functools.cache
def _set_libraries_aside() -> None:
    """Garbage is collected after each pack, and going through all of PyTorch's objects takes a fifth of a second."""
    gc.disable()
    importlib.import_module("torch._dynamo")  # torch.optim would import it
    gc.freeze()
    gc.enable()


def is_out_of_memory(error: Exception) -> bool:
    """Whether it says that memory ran out. Only PyTorch's own allocator for a GPU raises a special class for that."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in _NO_MEMORY)


@contextmanager
def float32_convolutions(device: torch.device) -> Iterator[None]:
    """Keeps cuDNN from rounding float32 to ten bits, which it would do for some sizes of a pack and not for others."""
    if device.type != "cuda":
        yield
        return
    # PyTorch has an old switch and two new ones, and refuses to read the old one while they disagree with it.
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@contextmanager
def cpu_settings(threads: int, onednn: bool) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with _products_in_onednn() if onednn and onednn_keeps_float32() else nullcontext():
            yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def onednn_keeps_float32() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN's products are twice as fast.

    PyTorch sends float32 products to oneDNN only if they may be rounded to bfloat16. oneDNN takes up that offer only
    on processors with matrix units, and those must not get it.
    """
    features = torch.cpu.get_capabilities()
    if not features.get("avx512_bf16") or features.get("amx_bf16"):
        return False
    # Sums of these are exact in float32, and bfloat16 would round each to 1.
    factor = torch.full((2, 256, 256), 1 + 2**-10, dtype=torch.float32)
    with _products_in_onednn():
        products = factor @ torch.ones_like(factor), factor[0] @ torch.ones_like(factor[0])
    return all(bool((product == 256.25).all()) for product in products)


@contextmanager
def _products_in_onednn() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before
