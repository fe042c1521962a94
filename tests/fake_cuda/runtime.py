"""The part of `torch.cuda` that the engine and PyTorch itself call, for the fake GPU."""

import ctypes
import functools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from . import kernels
from .graph import Graph

H100 = SimpleNamespace(
    name="Fake H100",
    gcnArchName="Fake H100",
    major=9,
    minor=0,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
    warp_size=32,
)
_shim = None


@functools.cache
def wait_count():
    """How often the host has waited for the device."""
    return ctypes.c_int64.in_dll(_shim, "wait_count")


@functools.cache
def _waiting_is_forbidden():
    return ctypes.c_bool.in_dll(_shim, "waiting_is_forbidden")


def _set_sync_debug_mode(mode):
    _waiting_is_forbidden().value = mode in ("error", 2)


def _synchronize(device=None):
    wait_count().value += 1
    if _waiting_is_forbidden().value:
        raise RuntimeError("called a synchronizing CUDA operation: torch.cuda.synchronize")


class _Stream:
    """All work is done at once, so there is nothing to order."""

    def __init__(self, device=None):
        self.device = torch.device("cuda", 0)

    def wait_stream(self, other):
        pass


@contextmanager
def _capturing(graph):
    graph.capture_begin()
    try:
        yield
    finally:
        graph.capture_end()


def _is_capturing():
    return any(isinstance(mode, Graph) for mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack())


def _new_storage(kind, *args, device=None, **options):
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(kind, *args, **options, **({"device": device} if device else {}))
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return torch.empty(args or 0, dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(storage, size):
    if not (storage.is_cuda and storage.resizable()):
        return torch._C.StorageBase.resize_(storage, size)
    _shim.resize(ctypes.c_void_p(storage._cdata), ctypes.c_size_t(size))
    return storage


def install(shim):
    global _shim
    _shim = shim
    kernels.install()
    wait_count(), _waiting_is_forbidden()  # or the engine would see these calls into ctypes as a model's own
    stand_ins = {
        "_initialized": True,
        "default_generators": (torch.Generator("cuda"),),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda device: None,
        "_exchange_device": lambda index: 0,
        "_maybe_exchange_device": lambda index: 0,
        "get_device_properties": lambda device=None: H100,
        "is_bf16_supported": lambda including_emulation=True: True,
        "empty_cache": lambda: None,
        "reset_peak_memory_stats": lambda device=None: None,
        "memory_allocated": lambda device=None: 0,
        "max_memory_allocated": lambda device=None: 0,
        "synchronize": _synchronize,
        "get_sync_debug_mode": lambda: 2 if _waiting_is_forbidden().value else 0,
        "set_sync_debug_mode": _set_sync_debug_mode,
        "Stream": _Stream,
        "current_stream": _Stream,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "graph": _capturing,
        "is_current_stream_capturing": _is_capturing,
    }
    vars(torch.cuda).update(stand_ins)
    torch._C._cuda_getDevice = lambda: 0
    # A CPU build's own forms of these two refuse CUDA, whatever allocator is registered for it.
    torch.UntypedStorage.__new__, torch.UntypedStorage.resize_ = _new_storage, _resize_storage
