"""CatLPN's training steps on one core: catsweep against hand-written JAX. Needs Linux and the `benchmark` extra.

    pip install --editable '.[benchmark]'
    python benchmarks/against_jax.py [quick | paper]

The contenders take turns to train an epoch, in float32 and in bfloat16. Times are the process's CPU time for one step
of one run. The first epoch, which holds the set-up and compilation, and the last, which holds the only evaluation,
aren't among the rounds. A ratio is JAX's time over catsweep's: the median of seven rounds, with their range.

catsweep trains the pack that a launch would make. JAX (see baselines/in_jax.py) tries two sizes of pack, and ratios are
against its best contender and its best in float32. It has catsweep's initial weights, data, order, noise, β schedule
and Adam. Its order and noise are drawn before the clock starts, while catsweep's time includes drawing them.

A step's FLOPs count its matrix products only. The core's limit is the rate of PyTorch's fastest product of two
1024 × 1024 matrices, in the same precision.

The script fails if a run's mean loss over the first epoch differs from catsweep's in float32 by more than 0.1%, or 1%
in bfloat16, or if the median run's differs by more than 10% in the last epoch.
"""

import argparse
import importlib.util
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from contenders import Race
from workloads import ON_CPU

from catsweep.trainables.config import typed
from catsweep.trainables.engine import claim_device, train_pack
from catsweep.trainables.events import Advanced, Failed, Finished, Member, Notice
from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.catlpn.model import CatLPN

CPU = torch.device("cpu")
ROUNDS = 7
EPOCHS = ROUNDS + 2
#: JAX trains one pack after another, so a part of the runs takes the same time for each. It trains every fourth.
JAX_STRIDE = 4
#: By how much a run's mean loss over the first epoch may differ from catsweep's in float32, for each precision.
FIRST_TOLERANCE = {"float32": 1e-3, "bfloat16": 1e-2}
#: The same for the last epoch, where roundings have had time to grow, in the median run.
LAST_TOLERANCE = 0.1
#: The side of the square matrices whose product measures the core's limit.
LARGE = 1024


@dataclass(frozen=True)
class Size:
    #: Of an epoch.
    steps: int
    #: The sizes of a pack that JAX tries in each precision. Others are slower.
    jax_packs: tuple[int, ...]


SIZES = {"quick": Size(steps=100, jax_packs=(2, 4)), "paper": Size(steps=32, jax_packs=(1, 2))}


@dataclass
class Contender:
    name: str = ""
    precision: str = ""
    #: For one step of one run, in each epoch.
    seconds: list[float] = field(default_factory=list)
    #: Each run's mean loss over the first epoch and over the last.
    first_losses: dict[str, float] = field(default_factory=dict)
    last_losses: dict[str, float] = field(default_factory=dict)

    @property
    def rounds(self) -> list[float]:
        return self.seconds[1 : 1 + ROUNDS]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)


def config_of(member: Member) -> CatLPNConfig:
    return typed(CatLPNConfig, member.params, member.seed)


def with_params(members: Sequence[Member], **params: object) -> list[Member]:
    return [replace(member, params=member.params | params) for member in members]


def first_pack(size: str) -> list[Member]:
    """Returns as many runs of `speed.py`'s sweep as a launch puts into a pack, with this benchmark's epochs."""
    with tempfile.TemporaryDirectory() as folder:
        runs = Race(ON_CPU[f"catlpn-{size}"], Path(folder), gpu=False).runs
    members = [Member(name, run["params"], run["seed"]) for name, run in runs.items()]
    config = config_of(members[0])
    lengths = {"epochs": EPOCHS, "eval_every": EPOCHS, "train_examples": SIZES[size].steps * config.batch_size}
    return with_params(members[: config.pack_limit(gpu=False)], **lengths, eval_examples=100)


def catsweep_epochs(members: Sequence[Member], contender: Contender) -> Iterator[None]:
    """Trains one epoch for each item, and fills in `contender`."""
    config = config_of(members[0])
    steps = len(members) * config.train_examples // config.batch_size
    start = time.process_time()
    for event in train_pack(CatLPN, members, CPU):
        match event:
            case Advanced(run_ids) if len(run_ids) == len(members):
                contender.seconds.append((time.process_time() - start) / steps)
                yield
                start = time.process_time()
            case Advanced():
                raise SystemExit("catsweep split the pack, so its epochs can't take turns with JAX's.")
            case Finished(status="done"):
                mode, contender.precision = event.provenance["mode"], event.provenance["precision"]
                contender.name = f"catsweep, {contender.precision} ({mode}), pack of {len(members)}"
                contender.last_losses[event.run_id] = event.history[-1].metrics["train_loss"]
            case Finished():
                raise SystemExit(f"catsweep's run {event.run_id} diverged.")
            case Failed():
                raise SystemExit(f"catsweep's run {event.run_id} failed:\n{event.traceback}")
            case Notice(text):
                print(f"catsweep says: {text}")


def first_losses(members: Sequence[Member]) -> dict[str, float]:
    """catsweep reports a loss only with an evaluation, so the first epoch's come from runs that end there."""
    contender = Contender()
    for _ in catsweep_epochs(with_params(members, epochs=1), contender):
        pass
    return contender.last_losses


def jax_epochs(members: Sequence[Member], pack: int, precision: str, contender: Contender) -> Iterator[None]:
    """Trains one epoch for each item, and fills in `contender`. The order and the noise are drawn off the clock."""
    from baselines.in_jax import Runs, Variant  # this file must import without JAX

    variant, config = Variant(pack, precision), config_of(members[0])
    contender.name, contender.precision = str(variant), precision
    runs = Runs(variant, [(config_of(member), member.seed) for member in members])
    steps = len(members) * config.train_examples // config.batch_size
    for epoch in range(EPOCHS):
        inputs = runs.inputs(epoch)
        start = time.process_time()
        losses = runs.train(inputs)
        contender.seconds.append((time.process_time() - start) / steps)
        contender.last_losses = {member.run_id: loss for member, loss in zip(members, losses, strict=True)}
        if epoch == 0:
            contender.first_losses = contender.last_losses
        yield


def step_flops(config: CatLPNConfig) -> int:
    """Counts a step's products: one pass through the encoder, three through the decoder, five through the composer.

    The backward pass has two products for each forward one, except that the data need no gradient.
    """
    grid, width, latents = config.symbols * config.grid_size**2, config.width, config.latents

    def network(inputs: int, outputs: int) -> int:
        return (inputs + width + outputs) * width

    forward = network(2 * grid, 2 * latents) + 3 * network(grid + latents, grid) + 5 * network(2 * latents, latents)
    from_data = 4 * grid * width  # x and y in the encoder, and x twice in the decoder
    return 2 * config.batch_size * (3 * forward - from_data)


def large_products(precision: str) -> list[Callable[[], object]]:
    """Returns one large product as PyTorch computes it by default, which in float32 is with MKL, and with oneDNN."""
    a, b = torch.randn(2, LARGE, LARGE).to(getattr(torch, precision))
    products: list[Callable[[], object]] = [lambda: a @ b]
    if precision == "float32" and torch.backends.mkldnn.is_available():  # bfloat16 goes to oneDNN by default
        blocked = a.to_mkldnn(), b.to_mkldnn()
        products.append(lambda: torch.nn.functional.linear(*blocked))
    return products


def flops_limit(precision: str) -> float:
    """Returns the most floating-point operations a second that a large product reaches just now."""
    seconds = []
    for product in large_products(precision) * 3:
        start = time.process_time()
        product()
        seconds.append(time.process_time() - start)
    return 2 * LARGE**3 / min(seconds)


def ratio(theirs: Contender, ours: Contender) -> str:
    ratios = [a / b for a, b in zip(theirs.rounds, ours.rounds, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def print_table(ours: list[Contender], theirs: list[Contender], flops: int, limits: dict[str, float]) -> None:
    best = min(theirs, key=lambda contender: contender.median)
    best_float32 = min((c for c in theirs if c.precision == "float32"), key=lambda contender: contender.median)
    print("The core's limit: " + ", ".join(f"{limit / 1e9:.0f} GFLOP/s in {name}" for name, limit in limits.items()))
    print(
        f"{'contender':62} {'step, ms':>8} {'GFLOP/s':>8} {'of limit':>8}  {'to the best JAX':19} to its best float32"
    )
    for contender in [*theirs, *ours]:
        rate = flops / contender.median
        line = f"{contender.name:62} {1000 * contender.median:8.3f} {rate / 1e9:8.0f}"
        line += f" {rate / limits[contender.precision]:8.0%}"
        if contender in ours:
            line += f"  {ratio(best, contender):19} {ratio(best_float32, contender)}"
        print(line + ("  the best" if contender is best else ""))


def losses_agree(contender: Contender, reference: Contender) -> bool:
    """Also prints how far they differ. A NaN never agrees."""
    first = [abs(loss / reference.first_losses[run] - 1) for run, loss in contender.first_losses.items()]
    lasts = [loss / reference.last_losses[run] - 1 for run, loss in contender.last_losses.items()]
    last = statistics.median(lasts) if all(map(math.isfinite, lasts)) else math.nan
    agree = all(gap <= FIRST_TOLERANCE[contender.precision] for gap in first) and abs(last) <= LAST_TOLERANCE
    print(f"{contender.name:62} {max(first):11.1e} {last:+10.2%}" + ("" if agree else "  DISAGREES"))
    return agree


def race(size: str) -> bool:
    """Prints the results, and returns whether all losses agree."""
    members = first_pack(size)
    ours: list[Contender] = []
    theirs: list[Contender] = []
    turns: list[Iterator[None]] = []
    for precision in ("bfloat16", "float32"):
        own = with_params(members, precision=precision)
        ours.append(Contender(first_losses=first_losses(own)))
        turns.append(catsweep_epochs(own, ours[-1]))
    for precision in FIRST_TOLERANCE:
        for pack in SIZES[size].jax_packs:
            theirs.append(Contender())
            turns.append(jax_epochs(members[::JAX_STRIDE], pack, precision, theirs[-1]))

    limits = dict.fromkeys(FIRST_TOLERANCE, 0.0)
    for _ in range(EPOCHS):
        for turn in turns:
            next(turn, None)
        limits = {precision: max(limit, flops_limit(precision)) for precision, limit in limits.items()}

    flops = step_flops(config_of(members[0]))
    print(f"CatLPN, {size} size: {flops / 1e6:.0f} MFLOP in a step's products, {ROUNDS} rounds")
    print_table(ours, theirs, flops, limits)
    bfloat16, float32 = ours
    print(f"{'loss, against catsweep in float32':62} {'first epoch':>11} {'last epoch':>10}")
    agreements = [losses_agree(contender, float32) for contender in [*theirs, bfloat16]]
    print(flush=True)
    return all(agreements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", nargs="?", choices=list(SIZES), help="both by default")
    size = parser.parse_args().size
    if importlib.util.find_spec("jax") is None:
        raise SystemExit("This benchmark needs JAX. Install it with: pip install --editable '.[benchmark]'")
    # JAX starts its threads later, and they inherit this.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["JAX_PLATFORMS"] = "cpu"
    claim_device(gpu=False)
    torch.set_num_threads(1)
    agreements = [race(name) for name in ([size] if size else SIZES)]
    if not all(agreements):
        raise SystemExit("The losses disagree, so the contenders don't train the same thing.")


if __name__ == "__main__":
    main()
