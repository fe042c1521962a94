"""Trains a small pack on one device in every mode. Each public function is the task of a process of its own."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from .. import native
from ..engine import Mode, claim_device, train_pack
from ..events import Failed, Finished, Member, Notice, pending_notices
from ..gpu_fitness import gpu_problem
from ..limits import Limits
from ..models.renderer import doubling
from ..outputs import summary
from .diagnosis import Diagnosis
from .model import Regression, RegressionConfig, plain_curve

#: Relative to the plain loop's metrics, which training lowers to under a half.
TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}
MEMBERS = [Member(str(seed), {"lr": lr}, seed) for seed, lr in enumerate((0.004, 0.006, 0.008))]

_COMPILER_CURE = "Triton needs a C compiler (`gcc`, or set CC) and Python's headers. Without it, long runs are slower"
_TRAINING_CURE = "Until that is fixed, write `speed_ups: false` in your sweeps, or use another device"
#: Triton has no back end for earlier GPUs.
_OLDEST_FOR_TRITON = (7, 0)


def on_the_cpu() -> Iterator[Diagnosis]:
    device = claim_device(gpu=False)
    yield Diagnosis("torch", "ok", f"version {torch.__version__}")
    yield trained("alone", device, None)
    yield trained("packed", device, Mode())
    yield trained("recorded", device, Mode.best(device, bfloat16=False))
    if native.compiled(doubling.SOURCE):
        yield Diagnosis("C++ compiler", "ok", "the renderer's kernel is built, and loads")
    else:
        yield Diagnosis("C++ compiler", "failed", pending_notices.pop().text)


def on_the_gpu() -> Iterator[Diagnosis]:
    if problem := gpu_problem():
        yield Diagnosis("device", "failed", problem)
        return
    device = claim_device(gpu=True)
    capability, free = torch.cuda.get_device_capability(device), torch.cuda.mem_get_info(device)[0]
    facts = f"compute capability {capability[0]}.{capability[1]}, {free / 2**30:.1f} GiB free"
    yield Diagnosis("device", "ok", f"{torch.cuda.get_device_name(device)}, {facts}")
    best = Mode.best(device, bfloat16=True)
    graph = replace(best, bfloat16=False, compiler=None)
    yield trained("alone", device, None)
    yield trained("packed", device, Mode())
    yield trained("CUDA graph", device, graph)
    if best.bfloat16:
        yield trained("bfloat16", device, replace(graph, bfloat16=True))
    else:
        yield Diagnosis("bfloat16", "skipped", "this GPU doesn't support bfloat16")
    if capability >= _OLDEST_FOR_TRITON:
        yield trained("compiled", device, replace(best, bfloat16=False, thrifty=False))
    else:
        yield Diagnosis("compiled", "skipped", "this GPU is too old for Triton")


def trained(what: str, device: torch.device, mode: Mode | None) -> Diagnosis:
    """Trains the members as a launch would, and judges them by their records. With no `mode`, each trains alone."""
    try:
        events = list(train_pack(Regression, MEMBERS, device, limits=Limits(speed_ups=mode is not None), mode=mode))
    except Exception as error:
        return Diagnosis(what, "failed", f"it raises {summary(error)}")
    if errors := [event.error for event in events if isinstance(event, Failed)]:
        return Diagnosis(what, "failed", f"it raises {errors[0]}")
    runs = {event.run_id: event for event in events if isinstance(event, Finished)}
    precision = "bfloat16" if mode and mode.bfloat16 else "float32"
    apart = max(_distance(member, runs[member.run_id]) for member in MEMBERS)
    if apart > TOLERANCE[precision]:
        cure = _TRAINING_CURE if mode else "Don't train on this device"
        return Diagnosis(what, "failed", f"it differs from a plain PyTorch loop by {apart:.1%}. {cure}")
    wanted = f"packed {mode}" if mode else f"single {Mode()}"
    ran = {(run.provenance["mode"], run.provenance["precision"]) for run in runs.values()}
    if others := sorted(ran - {(wanted, precision)}):
        reasons = dict.fromkeys(event.text for event in events if isinstance(event, Notice))
        cures = [_COMPILER_CURE] if mode and mode.compiler and "compiled" not in others[0][0] else []
        return Diagnosis(what, "fell back", ". ".join([f"it ran as {' in '.join(others[0])}", *reasons, *cures]))
    return Diagnosis(what, "ok", f"agrees with a plain PyTorch loop {f'within {apart:.0e}' if apart else 'exactly'}")


def _distance(member: Member, run: Finished) -> float:
    """The largest relative difference in a metric. It is infinite for a run that has diverged."""
    plain = plain_curve(RegressionConfig(**member.params, seed=member.seed))
    if run.status != "done":
        return float("inf")
    pairs = zip(run.history, plain, strict=True)
    shares = torch.tensor([ours.metrics[name] / value - 1 for ours, own in pairs for name, value in own.items()])
    return float(shares.abs().nan_to_num(float("inf")).max())
