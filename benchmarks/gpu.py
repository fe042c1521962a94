"""Times training steps on one GPU: packs, against plain loops that have it alone or share it. It needs no Ray.

    python benchmarks/gpu.py [MODEL...] [--rounds 3] [--seconds 1.5]

Every contender is set up first, in processes of its own. They then take turns to train for a few seconds while the
others sleep. Set-up and evaluation are left out. A ratio is taken within a round, against the plain processes that
share the GPU best.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from trainees import MODELS, SHIPPED, Trainee, make_pack, make_plain

from catsweep.trainables.engine.speed import graphs

DEFAULT_MODELS = "catlpn", "renderer", "sae", "gan", "diffusion"
#: How many plain processes share the GPU. Two of the renderer's already fill it.
SHARING = {"renderer": (1, 2)}
USUAL_SHARING = 1, 4, 8, 12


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


def contenders_for(model: str) -> list[Contender]:
    """Researchers' steps are left as they are written, which no CUDA graph can hold."""
    graphs_tried = [False, True] if model in SHIPPED else [False]
    plain = [Contender(model, False, graph, n) for graph in graphs_tried for n in SHARING.get(model, USUAL_SHARING)]
    return [*plain, Contender(model, True, False), Contender(model, True, True)]


#: What a worker process has set up.
_trainees: dict[tuple[str, bool], Trainee] = {}


def set_up(contender: Contender) -> str:
    """Returns what the trainee says of itself."""
    key = contender.model, contender.fast
    if key not in _trainees:
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = not contender.packed
        _trainees[key] = (make_pack if contender.packed else make_plain)(*key, torch.device("cuda", 0))
    return _trainees[key].description


def pace(contender: Contender, seconds: float) -> float:
    """The steps that this process's runs take in a second, all told."""
    trainee, steps, start = _trainees[contender.model, contender.fast], 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        steps += trainee.advance()
    graphs.wait(torch.device("cuda", 0))
    return steps / (time.perf_counter() - start)


def print_table(times: dict[Contender, list[float]]) -> None:
    shared = [contender for contender in times if not contender.packed and not contender.fast]
    best = min(shared, key=lambda contender: statistics.median(times[contender]))
    print(f"\n{best.model}, against the {best.name}\n\n| contender | a run's step | ratio |\n|---|--:|--:|")
    for contender, own in times.items():
        ratios = [theirs / ours for theirs, ours in zip(times[best], own, strict=True)]
        ratio = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {contender.name} | {statistics.median(own) * 1e6:,.1f} µs | {ratio} |", flush=True)


def race(models: Sequence[str], rounds: int, seconds: float) -> None:
    with ExitStack() as stack:

        def new_process() -> ProcessPoolExecutor:
            return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        plain = [new_process() for _ in range(max(USUAL_SHARING))]
        contenders = [contender for model in models for contender in contenders_for(model)]
        workers = {c: [new_process()] if c.packed else plain[: c.processes] for c in contenders}
        ready: dict[Contender, list[Future[str]]] = {c: [w.submit(set_up, c) for w in workers[c]] for c in contenders}
        for contender, futures in ready.items():
            description, *_ = [future.result() for future in futures]
            if contender.packed:
                print(f"{contender.model}, {contender.name}: {description}", flush=True)
        for model in models:
            times: dict[Contender, list[float]] = {contender: [] for contender in contenders_for(model)}
            for _ in range(rounds):
                for contender, own in times.items():
                    paces = [worker.submit(pace, contender, seconds) for worker in workers[contender]]
                    own.append(1 / sum(future.result() for future in paces))
            print_table(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of a contender's turn")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}. The models are {', '.join(MODELS)}.")
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be above 0")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    print(f"one {torch.cuda.get_device_name()}, {torch.cpu.get_capabilities()['cpu_name']}, torch {torch.__version__}")
    race(options.models or DEFAULT_MODELS, options.rounds, options.seconds)


if __name__ == "__main__":
    main()
