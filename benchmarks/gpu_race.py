"""The races of `gpu.py`: packs against plain loops, each in processes of its own."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.pool import AsyncResult, Pool
from typing import Any

import torch
from trainees import Trainee, make_pack, make_plain

from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.outputs import summary

#: How many plain processes share the GPU. Two of the renderer's already fill it, and so do two in CUDA graphs.
USUAL_SHARING, SPARSE_SHARING = (1, 4, 8, 12), (1, 2)


@dataclass(frozen=True)
class Contender:
    """`fast` is a CUDA graph for a plain loop, and the compiler for a pack."""

    model: str
    packed: bool
    fast: bool
    processes: int = 1

    @property
    def name(self) -> str:
        if self.packed:
            return "catsweep" if self.fast else "catsweep, not compiled"
        return f"plain loop{' in a CUDA graph' if self.fast else ''}, {self.processes} at once"


def contenders_for(model: str, device: torch.device) -> list[Contender]:
    if device.type == "cpu":
        return [*(Contender(model, False, False, n) for n in SPARSE_SHARING), Contender(model, True, False)]
    plain = [Contender(model, False, False, n) for n in (SPARSE_SHARING if model == "renderer" else USUAL_SHARING)]
    in_graphs = [Contender(model, False, True, n) for n in SPARSE_SHARING]
    return [*plain, *in_graphs, Contender(model, True, False), Contender(model, True, True)]


#: What a worker process has set up.
trainees: dict[tuple[str, bool, bool], Trainee] = {}


def set_up(contender: Contender, device: torch.device) -> str:
    """In a worker. It returns what the trainee says of itself."""
    key = contender.model, contender.packed, contender.fast
    if key not in trainees:
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = not contender.packed
        trainees[key] = (make_pack if contender.packed else make_plain)(contender.model, contender.fast, device)
    return trainees[key].description


def pace(contender: Contender, device: torch.device, seconds: float) -> float:
    """In a worker. It returns the steps that its runs take in a second, all told."""
    trainee, steps, start = trainees[contender.model, contender.packed, contender.fast], 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += trainee.advance()
    graphs.wait(device)
    return steps / (time.perf_counter() - start)


class Race:
    def __init__(self, models: Sequence[str], device: torch.device, deadline: float, record: Callable[..., None]):
        self.models, self.device, self.deadline, self.record = models, device, deadline, record
        contenders = [contender for model in models for contender in contenders_for(model, device)]
        # Each would start as many compilers as there are cores.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
        self.pools: list[Pool] = []
        plain = [self._new_process() for _ in range(max(contender.processes for contender in contenders))]
        shared = [self._new_process()] if device.type == "cpu" else []  # where a process's start is most of the time
        self.workers = {c: (shared or [self._new_process()]) if c.packed else plain[: c.processes] for c in contenders}

    def _new_process(self) -> Pool:
        self.pools.append(multiprocessing.get_context("spawn").Pool(1))
        return self.pools[-1]

    def _ask(self, contender: Contender, task: Callable[..., Any], *arguments: object) -> list[AsyncResult]:
        return [worker.apply_async(task, (contender, self.device, *arguments)) for worker in self.workers[contender]]

    def _answers(self, contender: Contender, asked: list[AsyncResult]) -> list[Any]:
        """A contender that fails or is late has none, and leaves the race."""
        try:
            return [answer.get(max(0.0, self.deadline - time.monotonic())) for answer in asked]
        except Exception as error:
            problem = "the time is up" if isinstance(error, multiprocessing.TimeoutError) else summary(error)
        print(f"{contender.model}, {contender.name} is left out: {problem}", flush=True)
        self.record(model=contender.model, contender=contender.name, problem=problem)
        del self.workers[contender]
        return []

    def set_up(self) -> None:
        for contender, asked in {contender: self._ask(contender, set_up) for contender in self.workers}.items():
            if (descriptions := self._answers(contender, asked)) and contender.packed:
                print(f"{contender.model}, {contender.name}: {descriptions[0]}", flush=True)
                self.record(model=contender.model, contender=contender.name, set_up=descriptions[0])

    def run(self, rounds: int, seconds: float) -> bool:
        """Returns whether all were timed, but for plain steps that no CUDA graph can hold."""
        for model in self.models:
            times: dict[Contender, list[float]] = {c: [] for c in self.workers if c.model == model}
            for _ in range(rounds):
                for contender in [contender for contender in times if contender in self.workers]:
                    if paces := self._answers(contender, self._ask(contender, pace, seconds)):
                        times[contender].append(1 / sum(paces))
                        self.record(model=model, contender=contender.name, seconds=1 / sum(paces))
            print_table({contender: own for contender, own in times.items() if len(own) == rounds})
        everyone = (contender for model in self.models for contender in contenders_for(model, self.device))
        return all(c in self.workers or (c.fast and not c.packed) for c in everyone)

    def close(self) -> None:
        for pool in self.pools:
            pool.terminate()


def print_table(times: dict[Contender, list[float]]) -> None:
    if not (shared := [contender for contender in times if not contender.packed and not contender.fast]):
        return
    best = min(shared, key=lambda contender: statistics.median(times[contender]))
    print(f"\n{best.model}, against the {best.name}\n\n| contender | a run's step | ratio |\n|---|--:|--:|")
    for contender, own in times.items():
        ratios = [theirs / ours for theirs, ours in zip(times[best], own, strict=True)]
        ratio = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {contender.name} | {statistics.median(own) * 1e6:,.1f} µs | {ratio} |", flush=True)
