"""Plays a recording in the fastest way that works: compiled, in a CUDA graph, or line by line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from ...events import Notice
from ...outputs import summary
from ..device import is_out_of_memory
from ..recorder import Recorder
from ..speed import graphs
from ..speed.mode import Mode
from . import program, vetting

WARM_UP_STEPS = 3


class Player:
    """`mode` loses each speed-up that fails, and a notice says so."""

    def __init__(self, mode: Mode, device: torch.device, notices: list[Notice]) -> None:
        self.mode, self.device, self.notices = mode, device, notices

    def prepared(self, recording: Recorder, compile: bool) -> Callable[[], None]:
        run = program.replay(recording)
        if self.mode.compiler and compile:
            with self._or_else("torch.compile", compiler=None), self._trying(recording) as start:
                compiled = program.compiled(recording, self.mode.compiler)
                self._warm_up(compiled)
                vetting.require_same_step(compiled, run, recording, start)
                run = compiled
        if self.mode.graph:
            with self._or_else("a CUDA graph", graph=False), self._trying(recording):
                if len(recording.devices) > 1:
                    raise ValueError("part of the step runs on the CPU. Create all of its tensors on the GPU.")
                self._warm_up(run)
                graph = graphs.capture(run)
                return lambda: (graph, run)[0]()  # a graph doesn't keep the tensors that it uses alive
        return run

    def _warm_up(self, run: Callable[[], None]) -> None:
        with graphs.side_stream(self.device):
            for _ in range(WARM_UP_STEPS):
                run()

    @contextmanager
    def _or_else(self, wanted: str, **without: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.mode = replace(self.mode, **without)
            cause = getattr(error, "inner_exception", error)  # the compiler wraps what went wrong
            self.notices.append(Notice(f"the step runs without {wanted}, which failed with {summary(cause)}"))

    @contextmanager
    def _trying(self, recording: Recorder) -> Iterator[list[torch.Tensor]]:
        """Steps taken inside leave no trace. It gives a copy of the memory that they write to."""
        if recording.draws:
            raise ValueError(
                "the step draws from PyTorch's random generator. Only dropout, rand, randn and bernoulli are "
                "supported, outside activation checkpointing and custom autograd functions."
            )
        state = vetting.written_memory(recording)
        saved = [tensor.clone() for tensor in state]
        try:
            with torch.no_grad():
                yield saved
        finally:
            for tensor, before in zip(state, saved, strict=True):
                tensor.copy_(before)
