"""The engine's calls into CUDA's streams, graphs and memory."""

import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

import torch

from ...outputs import summary

_graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()
#: The graph whose capture CUDA has invalidated, with the cause. PyTorch's allocator goes on referring to it.
_invalidated: list[tuple[torch.cuda.CUDAGraph, str]] = []


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def has_spoilt_the_process() -> bool:
    """After an invalidated capture, PyTorch's allocator can't give memory back, so the process should soon end."""
    return bool(_invalidated)


def release_memory(device: torch.device) -> None:
    """It raises if an error has left the GPU of no use."""
    wait(device)
    if device.type == "cuda" and not _invalidated:
        torch.cuda.empty_cache()


class Peak:
    """Measures the most memory that the code inside takes on a GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.bytes = device, 0

    def __enter__(self) -> "Peak":
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            self.bytes = -torch.cuda.memory_allocated(self.device)
        return self

    def __exit__(self, *_: object) -> None:
        if self.device.type == "cuda":
            self.bytes += torch.cuda.max_memory_allocated(self.device)


@functools.cache
def _stream(index: int) -> torch.cuda.Stream:
    """One serves all, since cuBLAS and the allocator keep memory for each."""
    return torch.cuda.Stream(index)


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Work must be warmed up away from the default stream before it can be captured."""
    if device.type != "cuda":
        yield
        return
    stream = _stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


@contextmanager
def waiting_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype, which no user can act on
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def capture(run: Callable[[], None]) -> Callable[[], None]:
    """Records the kernels that `run` launches, and returns what replays them on the same memory.

    All graphs share one pool of memory, so what `run` allocates lasts only until another graph is replayed.
    """
    if _invalidated:
        raise RuntimeError(f"an earlier CUDA graph capture in this process failed with {_invalidated[0][1]}")
    device = torch.device("cuda")
    with side_stream(device), waiting_forbidden():  # finds the usual cause of a failure before that does harm
        run()
    gc.collect()  # an earlier graph that is collected during a capture breaks it
    release_memory(device)
    graph, earlier = torch.cuda.CUDAGraph(), next(iter(_graphs), None)
    with side_stream(device):
        # The thread that writes checkpoints may use the GPU meanwhile.
        graph.capture_begin(pool=earlier.pool() if earlier else None, capture_error_mode="thread_local")
        try:
            run()
        finally:
            _end_capture(graph)
    _graphs.add(graph)
    return graph.replay


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:
        _invalidated.append((graph, summary(error.__context__ or error)))
        # The GPU's generator refuses to draw until a capture has ended well.
        spare = torch.cuda.CUDAGraph()
        spare.capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        spare.capture_end()
        raise
