"""Where the time of `speed.py`'s workloads goes under catsweep: one pack, on one core or on a GPU if there is one.

    python benchmarks/operations.py

Evaluation's share is of a whole run. The operations' shares are of the steps, by PyTorch's profiler.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from baselines.training import MODELS
from contenders import Race
from workloads import ON_CPU, ON_GPU, Workload

from catsweep.trainables.config import typed
from catsweep.trainables.engine import Mode, claim_device
from catsweep.trainables.engine.choosing import planned
from catsweep.trainables.engine.packed.pack import Pack
from catsweep.trainables.engine.speed import graphs

SHOWN = 10
#: An epoch's short last batch is recorded in two, and replayed in the third.
WARM_UP_EPOCHS = 3
PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm"}


@contextmanager
def made_pack(workload: Workload, device: torch.device) -> Iterator[Pack]:
    """On a CPU, one of the two packs that two cores get."""
    model, gpu = MODELS[workload.trainable][0], device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        runs = list(Race(workload, Path(folder), gpu).runs.values())
    runs = runs if gpu else runs[: len(runs) // 2]
    configs = [typed(model.config_class, run["params"], run["seed"]) for run in runs]
    mode = Mode.best(device, bfloat16=True)
    with planned(model, configs, [run["seed"] for run in runs], device, mode, cores=1) as choice:
        pack = Pack(choice.plan)
        if mode.compiler:
            pack.recorded.compile(mode.compiler)
        yield pack


def train_epoch(pack: Pack) -> None:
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


def describe(pack: Pack) -> str:
    device, config = pack.device, pack.feed.configs[0]
    for _ in range(WARM_UP_EPOCHS - 1):
        train_epoch(pack)
    training = config.epochs * seconds(lambda: train_epoch(pack), device)
    scoring = -(-config.epochs // config.eval_every) * seconds(lambda: pack.scores(range(pack.size), 1), device)
    with torch.profiler.profile() as profile:
        train_epoch(pack)
        graphs.wait(device)
    times: Counter[str] = Counter()
    for event in profile.key_averages():
        name = "matrix products" if event.key in PRODUCTS else event.key.removeprefix("aten::")
        times[name] += event.self_device_time_total if device.type == "cuda" else event.self_cpu_time_total
    lines = [f"{time / times.total():5.0%}  {name}" for name, time in times.most_common(SHOWN)]
    heading = f"a pack of {pack.size}, {pack.mode}; evaluation takes {scoring / (training + scoring):.0%}"
    return "\n".join([heading, *lines])


def main() -> None:
    device = claim_device(gpu=torch.cuda.is_available())
    for name, workload in (ON_GPU if device.type == "cuda" else ON_CPU).items():
        if workload.trainable in MODELS:
            with made_pack(workload, device) as pack:
                print(f"{name}: {describe(pack)}\n", flush=True)


if __name__ == "__main__":
    main()
