"""Researchers' models on one core: a pack of 32 runs against a plain loop.

    python -m benchmarks.researchers [MODEL ...]

The pack's epochs alternate with epochs of four of its runs in a plain loop, and each time is the median over these
rounds. Times are the process's CPU time for one step of one run. The first epoch, which holds the set-up, and the last,
which holds the only evaluation, aren't among the five rounds. The plain loop uses stock torch.optim. The last line has
the geometric mean of the models' ratios.
"""

import argparse
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass

from catsweep.trainables import Packable
from catsweep.trainables.engine import claim_device, train_pack
from catsweep.trainables.events import Advanced, Failed, Finished, Member, Notice

from . import MODELS
from .plain import CPU, PlainRun

RATE_FACTORS, SEEDS = (0.25, 0.5, 1, 2), 8
RUNS = len(RATE_FACTORS) * SEEDS
ROUNDS = 5
EPOCHS = ROUNDS + 2
#: An epoch has as many steps as take a plain loop this long for all the runs.
EPOCH_SECONDS = 1.5
#: An epoch's steps are a multiple of this, so that each has the same share of the GAN's generator steps.
STEP_BLOCK = 5
#: For a model so slow that one block would take several times `EPOCH_SECONDS`.
FEWEST_STEPS = 2


@dataclass(frozen=True)
class Result:
    mode: str
    #: For one step of one run.
    plain_seconds: float
    pack_seconds: float
    #: How much longer the pack's first epoch took than a later one.
    setup_seconds: float
    notices: list[str]

    @property
    def ratio(self) -> float:
        return self.plain_seconds / self.pack_seconds


def pack_of(model: type[Packable], steps: int) -> list[Member]:
    sizes = {"epochs": EPOCHS, "eval_every": EPOCHS, "steps_per_epoch": steps}
    rates = [factor * model.config_class().lr for factor in RATE_FACTORS]
    return [Member(f"{lr}/{seed}", sizes | {"lr": lr}, seed) for lr in rates for seed in range(SEEDS)]


def plain_seconds(runs: list[PlainRun], steps: int) -> float:
    """Trains each run for `steps` more steps, and returns the time for one."""
    start = time.process_time()
    for run in runs:
        run.train(steps)
    return (time.process_time() - start) / (len(runs) * steps)


def steps_per_epoch(model: type[Packable]) -> int:
    run = PlainRun(model, pack_of(model, STEP_BLOCK)[0])
    run.train(STEP_BLOCK)
    steps = EPOCH_SECONDS / (RUNS * plain_seconds([run], STEP_BLOCK))
    return max(FEWEST_STEPS, STEP_BLOCK * round(steps / STEP_BLOCK))


def race(model: type[Packable]) -> Result:
    steps = steps_per_epoch(model)
    members = pack_of(model, steps)
    sample = [PlainRun(model, member) for member in members[::SEEDS]]
    # The engine may train the runs as several packs, whose times for the same epoch are then added up.
    pack_epochs: dict[int, float] = defaultdict(float)
    plain_epochs, modes, notices = [], set(), []
    start = time.process_time()
    for event in train_pack(model, members, CPU):
        match event:
            case Advanced(run_ids, fraction):
                pack_epochs[round(fraction * EPOCHS)] += time.process_time() - start
                if members[0].run_id in run_ids and len(plain_epochs) <= ROUNDS:
                    plain_epochs.append(plain_seconds(sample, steps))
                start = time.process_time()
            case Finished(status="done"):
                modes.add(event.provenance["mode"])
                start = time.process_time()
            case Finished():
                raise RuntimeError(f"{model.__name__}'s run {event.run_id} diverged")
            case Failed():
                raise RuntimeError(f"{model.__name__}'s run {event.run_id} failed:\n{event.traceback}")
            case Notice(text):
                notices.append(text)
    steady = statistics.median(pack_epochs[epoch] for epoch in range(2, EPOCHS))
    return Result(
        mode=", ".join(sorted(modes)),
        plain_seconds=statistics.median(plain_epochs[1:]),
        pack_seconds=steady / (RUNS * steps),
        setup_seconds=max(0.0, pack_epochs[1] - steady),
        notices=list(dict.fromkeys(notices)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; all by default")
    names = parser.parse_args().models or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}. The models are {', '.join(MODELS)}.")
    claim_device(gpu=False)
    print(f"{'model':10} {'plain, ms':>10} {'pack, ms':>10} {'ratio':>7} {'set-up, s':>10}  mode")
    ratios = {}
    for name in names:
        result = race(MODELS[name])
        ratios[name] = result.ratio
        times = f"{1000 * result.plain_seconds:10.3f} {1000 * result.pack_seconds:10.3f}"
        print(f"{name:10} {times} {result.ratio:6.2f}× {result.setup_seconds:10.1f}  {result.mode}", flush=True)
        for notice in result.notices:
            print(f"  {notice}")
    slowest = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"geometric mean {mean:.2f}×; minimum {ratios[slowest]:.2f}× ({slowest})")


if __name__ == "__main__":
    main()
