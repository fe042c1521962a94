"""The engine's calls into CUDA's streams and graphs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Work must be warmed up away from the default stream before it can be captured."""
    if device.type != "cuda":
        yield
        return
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)


@contextmanager
def waiting_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def capture(run: Callable[[], None]) -> Callable[[], None]:
    """Records the kernels that `run` launches, and returns what replays them on the same memory."""
    # A capture that fails leaves CUDA's allocator unsound, so first find the usual cause: a wait for the device.
    with side_stream(torch.device("cuda")), waiting_forbidden():
        run()
    gc.collect()  # an earlier graph that is collected during a capture breaks it
    graph = torch.cuda.CUDAGraph()
    # The outer context returns to the current stream even when a failed capture doesn't.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        run()
    return graph.replay
