"""Where the time of `speed.py`'s workloads goes under catsweep: one pack, on one core or on a GPU if there is one.

    python benchmarks/operations.py

Evaluation's share is of a whole run. The operations' shares are of the steps, by PyTorch's profiler.
"""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from baselines.training import MODELS
from contenders import Race
from workloads import ON_CPU, ON_GPU, Workload

from catsweep.trainables.engine import claim_device, graphs
from catsweep.trainables.engine.pack import Pack, Run
from catsweep.trainables.limits import Limits

SHOWN = 10
PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm"}


def make_pack(workload: Workload, device: torch.device) -> Pack:
    """On a CPU, one of the two packs that two cores get."""
    model, gpu = MODELS[workload.trainable][0], device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        wanted = Race(workload, Path(folder), gpu).runs
    runs = [
        Run(n, model.config_class.model_validate_json(json.dumps(r["params"])), r["seed"]) for n, r in wanted.items()
    ]
    pack = Pack(model, runs if gpu else runs[: len(runs) // 2], device, None, Limits(), cores=1)
    if pack.trainer.compiler:
        pack.trainer.compile()
    return pack


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Of its second time."""
    work()
    graphs.wait(device)
    start = time.perf_counter()
    work()
    graphs.wait(device)
    return time.perf_counter() - start


def describe(pack: Pack) -> str:
    device, config = pack.device, pack.shared
    training = config.epochs * seconds(lambda: pack._train_epoch(1), device)
    scoring = -(-config.epochs // config.eval_every) * seconds(lambda: pack._scores(pack._active(), 1), device)
    with torch.profiler.profile() as profile:
        pack._train_epoch(1)
        graphs.wait(device)
    times: Counter[str] = Counter()
    for event in profile.key_averages():
        name = "matrix products" if event.key in PRODUCTS else event.key.removeprefix("aten::")
        times[name] += event.self_device_time_total if device.type == "cuda" else event.self_cpu_time_total
    lines = [f"{time / times.total():5.0%}  {name}" for name, time in times.most_common(SHOWN)]
    heading = f"a pack of {len(pack.runs)}, {pack.step.mode}; evaluation takes {scoring / (training + scoring):.0%}"
    return "\n".join([heading, *lines])


def main() -> None:
    device = claim_device(gpu=True)
    for name, workload in (ON_GPU if device.type == "cuda" else ON_CPU).items():
        if workload.trainable in MODELS:
            print(f"{name}: {describe(make_pack(workload, device))}\n", flush=True)


if __name__ == "__main__":
    main()
