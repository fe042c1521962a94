"""Where the time of `speed.py`'s workloads goes under catsweep: one pack, on one core or on a GPU if there is one.

    python benchmarks/operations.py

Evaluation's share is of a whole run. The operations' shares are of the steps, by PyTorch's profiler and, for our own
kernels, by the processor's ticks. A CPU trains in float32.
"""

import ctypes
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from baselines.training import MODELS
from contenders import Race
from workloads import ON_CPU, ON_GPU, Workload

from catsweep.trainables.config import typed
from catsweep.trainables.engine import Mode, claim_device
from catsweep.trainables.engine.alone import Alone
from catsweep.trainables.engine.choosing import planned
from catsweep.trainables.engine.native.stretch import Stretch
from catsweep.trainables.engine.packed.pack import Pack
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.engine.way import Way

SHOWN = 10
#: An epoch's short last batch is recorded in two, and replayed in the third.
WARM_UP_EPOCHS = 3
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "product", "added_product", "bfloat16_product"}
OURS = "our own kernels"


@contextmanager
def made_pack(workload: Workload, device: torch.device) -> Iterator[Way]:
    """On a CPU, one of the two packs that two cores get. A single run trains alone there."""
    model, gpu = MODELS[workload.trainable][0], device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        runs = list(Race(workload, Path(folder), gpu).runs.values())
    runs = runs if gpu else runs[: len(runs) // 2]
    configs = [typed(model.config_class, run["params"], run["seed"]) for run in runs]
    mode = Mode.best(device, bfloat16=True)
    with planned(model, configs, [run["seed"] for run in runs], device, mode, cores=1) as choice:
        if len(runs) == 1 and not gpu:
            yield Alone(choice.plan)
            return
        pack = Pack(choice.plan)
        if mode.compiler:
            pack.recorded.compile(mode.compiler)
        yield pack


def train_epoch(pack: Way) -> None:
    with pack.epoch(1):
        for inputs in pack.feed.epoch(0):
            pack.take_step(inputs)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Of its second time."""
    work()
    graphs.wait(device)
    start = time.perf_counter()
    work()
    graphs.wait(device)
    return time.perf_counter() - start


@contextmanager
def kernel_ticks() -> Iterator[Counter[str]]:
    """Shows our own kernels to the profiler as one operation, and counts each one's ticks."""
    ticks: Counter[str] = Counter()
    run, stretches = Stretch.run, set()

    def profiled(stretch: Stretch, *arguments: Any) -> None:
        if not stretches:
            ctypes.memset(table_of(stretch), 0, ctypes.sizeof(table_of(stretch)))
        stretches.add(stretch)
        with torch.profiler.record_function(OURS):
            run(stretch, *arguments)

    def table_of(stretch: Stretch) -> ctypes.Array[ctypes.c_long]:
        return (ctypes.c_long * 2**16).in_dll(stretch.library, "ticks")

    with patch.object(Stretch, "run", profiled):
        yield ticks
    for stretch in stretches:
        for name, address in stretch.kernels.items():
            ticks[name] = table_of(stretch)[address // 16 % 2**16]


def describe(pack: Way) -> str:
    device, config = pack.device, pack.feed.configs[0]
    for _ in range(WARM_UP_EPOCHS - 1):
        train_epoch(pack)
    training = config.epochs * seconds(lambda: train_epoch(pack), device)
    scoring = -(-config.epochs // config.eval_every) * seconds(lambda: pack.scores(range(pack.size), 1), device)
    with kernel_ticks() as ticks, torch.profiler.profile() as profile:
        train_epoch(pack)
        graphs.wait(device)
    times: Counter[str] = Counter()
    for event in profile.key_averages():
        own = event.self_device_time_total if device.type == "cuda" else event.self_cpu_time_total
        parts = ticks if event.key == OURS else Counter({event.key.removeprefix("aten::"): 1})
        for name, count in parts.items():
            times["matrix products" if name in PRODUCTS else name] += own * count / parts.total()
    lines = [f"{time / times.total():5.0%}  {name}" for name, time in times.most_common(SHOWN)]
    heading = f"a pack of {pack.size}, {pack.mode}; evaluation takes {scoring / (training + scoring):.0%}"
    return "\n".join([heading, *lines])


def main() -> None:
    os.environ["CXX"] = f"{os.environ.get('CXX') or 'c++'} -DTIME_KERNELS"
    device = claim_device(gpu=torch.cuda.is_available())
    for name, workload in (ON_GPU if device.type == "cuda" else ON_CPU).items():
        if workload.trainable in MODELS:
            with made_pack(workload, device) as pack:
                print(f"{name}: {describe(pack)}\n", flush=True)


if __name__ == "__main__":
    main()
