"""The packs and plain runs that `gpu.py` times. Each is set up once, and then trains a little at a time."""

import itertools
import math
import time
from collections.abc import Callable, Mapping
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
STEPS_PER_EPOCH = 20
#: An epoch's short last batch is recorded in two, and captured in the third.
WARM_UP_EPOCHS = 3


@dataclass(frozen=True)
class Trainee:
    #: Trains on, and returns the number of steps times the number of runs.
    advance: Callable[[], int]
    description: str = ""


def _params(name: str, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """A shipped model has the paper's epochs, and the others have short ones."""
    own = {} if name in SHIPPED else {"steps_per_epoch": STEPS_PER_EPOCH}
    return {**sizes, **own, "epochs": EPOCHS, "eval_every": EPOCHS}


def make_plain(name: str, graph: bool, device: torch.device, **sizes: Any) -> Trainee:
    if name in SHIPPED:
        steps = Run(name, _params(name, sizes), 0, device, graph).steps()
    else:
        steps = PlainRun(MODELS[name], Member("plain", _params(name, sizes), 0), device).steps()

    def advance() -> int:
        count = sum(1 for _ in itertools.islice(steps, STEPS_PER_EPOCH // 2))
        graphs.wait(device)  # or a long queue of steps would outlast the turn
        return count

    advance()
    return Trainee(advance)


def make_pack(name: str, compiled: bool, device: torch.device, **sizes: Any) -> Trainee:
    """In the mode that a launch gives a long sweep, or a short one if it isn't `compiled`."""
    model, (rates, seeds), params = MODELS[name], GRIDS.get(name, USUAL_GRID), _params(name, sizes)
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
