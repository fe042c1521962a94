"""The packs and plain runs that `gpu.py` times. Each is set up once, and then trains a little at a time."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import researchers
import torch
from baselines.training import MODELS as SHIPPED
from baselines.training import Run
from researchers.plain import PlainRun

from catsweep.trainables.config import typed
from catsweep.trainables.engine import Mode, train_pack
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.events import Advanced, Failed, Finished, Member, Notice

MODELS = {name: shipped for name, (shipped, _) in SHIPPED.items()} | researchers.MODELS
#: A pack's rates and seeds. The shipped models have their own limit's number of runs, and the others 128.
GRIDS = {"catlpn": (8, 8), "renderer": (1, 5)}
USUAL_GRID = 16, 8
#: No contender comes to the end of these, so none evaluates.
EPOCHS = 100_000
STEPS_PER_EPOCH = 100
#: A plain loop takes so many steps at a time.
STRETCH = 10
#: An epoch's short last batch is recorded in two, and captured in the third.
WARM_UP_EPOCHS = 3
#: What a CPU trains in place of the papers' sizes, in packs of four.
TINY: dict[str, dict[str, Any]] = {
    "catlpn": {"grid_size": 3, "symbols": 4, "width": 16, "latents": 4, "train_examples": 300, "eval_examples": 50},
    "renderer": {"image_size": 16, "width": 8, "channels": 2, "train_scenes": 150, "eval_scenes": 20},
}


@dataclass(frozen=True)
class Trainee:
    #: Trains on, and returns the number of steps times the number of runs.
    advance: Callable[[], int]
    description: str = ""


def _params(name: str, device: torch.device) -> dict[str, Any]:
    """A shipped model has the paper's epochs, and the others have short ones."""
    sizes = TINY.get(name, {}) if device.type == "cpu" else {}
    own = {} if name in SHIPPED else {"steps_per_epoch": STRETCH if device.type == "cpu" else STEPS_PER_EPOCH}
    return {**sizes, **own, "epochs": EPOCHS, "eval_every": EPOCHS}


def _in_a_graph(run: PlainRun, device: torch.device) -> Iterator[None]:
    """Replays a stretch of the run's steps. That freezes its batches and its Python, which only flatters the graph."""
    for optimizer in run.optimizers if isinstance(run.optimizers, list) else [run.optimizers]:
        for group in getattr(optimizer, "param_groups", ()):
            group["capturable"] = True
    batches = list(itertools.islice(run.batches, STRETCH))

    def stretch() -> None:
        for batch in batches:
            run.step(batch, run.numbers, run.optimizers)

    with graphs.side_stream(device):
        stretch()
    replay = graphs.capture(stretch)
    while True:
        replay()
        yield from [None] * STRETCH


def make_plain(name: str, graph: bool, device: torch.device) -> Trainee:
    if name in SHIPPED:
        steps = Run(name, _params(name, device), 0, device, graph).steps()
    else:
        run = PlainRun(MODELS[name], Member("plain", _params(name, device), 0), device)
        steps = _in_a_graph(run, device) if graph else run.steps()

    def advance() -> int:
        count = sum(1 for _ in itertools.islice(steps, STRETCH))
        graphs.wait(device)  # or a long queue of steps would outlast the turn
        return count

    advance()
    return Trainee(advance)


def make_pack(name: str, compiled: bool, device: torch.device) -> Trainee:
    """In the mode that a launch gives a long sweep, or a short one if it isn't `compiled`."""
    model, params = MODELS[name], _params(name, device)
    rates, seeds = (2, 2) if device.type == "cpu" else GRIDS.get(name, USUAL_GRID)
    config = typed(model.config_class, params)
    members = [
        Member(f"{rate}/{seed}", params | {"lr": config.lr * (1 - rate / rates / 2)}, seed)
        for rate in range(rates)
        for seed in range(seeds)
    ]
    mode = replace(Mode.best(device, model.suits_bfloat16), thrifty=False)
    mode = mode if compiled else replace(mode, compiler=None)
    events, notices = train_pack(model, members, device, mode=mode, checkpoint_seconds=math.inf), []
    examples = getattr(config, "train_examples", None) or getattr(config, "train_scenes", 0)
    steps = config.steps_per_epoch or math.ceil(examples / config.batch_size)

    def advance() -> int:
        for event in events:
            match event:
                case Advanced(run_ids):
                    return len(run_ids) * steps
                case Notice(text):
                    notices.append(text)
                case Failed() | Finished():
                    break
        raise RuntimeError(f"{name} ended in {event}")

    start = time.perf_counter()
    *_, size = [advance() // steps for _ in range(WARM_UP_EPOCHS)]
    graphs.wait(device)
    return Trainee(advance, "; ".join([f"a pack of {size}, ready in {time.perf_counter() - start:.0f} s", *notices]))
