"""The transformer of examples/modular_addition.yaml, on one core or on a GPU: a pack against a plain loop.

    python benchmarks/own_model.py

Both train the sweep's runs to their ends, and the times include set-up and the same evaluations. The plain loop uses
fused AdamW. A CPU trains half of the runs, which is what one of two cores would get. The ratio is the plain loop's time
over the pack's: the median of three rounds, with their range.
"""

import statistics
import time
from pathlib import Path

import torch

from catsweep.orchestrator.lookup import find
from catsweep.search_spaces.cluster import read_request
from catsweep.trainables import Packable
from catsweep.trainables.config import typed
from catsweep.trainables.engine import claim_device, draws, train_pack
from catsweep.trainables.engine.building import initial_model
from catsweep.trainables.events import Finished, Member

SWEEP = Path(__file__).parents[1] / "examples/modular_addition.yaml"
ROUNDS = 3


def plainly(model: type[Packable], member: Member, device: torch.device) -> list[float]:
    """A loop as one would write it, with fused AdamW. Gives the test accuracy at each evaluation."""
    config = typed(model.config_class, member.params)
    with draws.seeded(device, "data"):
        data = model.data(config, device)
    module, betas = initial_model(model, config, member.seed).to(device), (config.adam_beta1, config.adam_beta2)
    optimizer = torch.optim.AdamW(module.parameters(), config.lr, betas, weight_decay=config.weight_decay, fused=True)
    examples, steps = len(data.train["sums"]), config.epochs * config.steps_per_epoch
    batches = (
        rows
        for lap in range(steps)
        for rows in draws.order(member.seed, lap, examples, device).split(config.batch_size)
    )
    accuracies = []
    for step, rows in zip(range(1, steps + 1), batches, strict=False):
        optimizer.zero_grad()
        module.loss({name: tensor[rows] for name, tensor in data.train.items()}, {}).backward()
        optimizer.step()
        if step % config.steps_per_epoch == 0:
            with torch.no_grad():
                accuracies.append(module.eval().evaluate(data, config)["test_accuracy"].item())
            module.train()
    return accuracies


def packed(model: type[Packable], members: list[Member], device: torch.device) -> list[list[float]]:
    ended = {event.run_id: event for event in train_pack(model, members, device) if isinstance(event, Finished)}
    return [[e.metrics["test_accuracy"] for e in ended[member.run_id].history] for member in members]


def main() -> None:
    device, sweep = claim_device(gpu=torch.cuda.is_available()), read_request(str(SWEEP), find).sweeps[0]
    members = [Member(f"{p.config_id}/{seed}", p.params, seed) for p in sweep.points for seed in sweep.seeds]
    members, model = members if device.type == "cuda" else members[::2], sweep.trainable.load()
    contenders = {
        "plain loop": lambda: [plainly(model, member, device) for member in members],
        "pack": lambda: packed(model, members, device),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, train in contenders.items():
            start, curves = time.perf_counter(), train()
            seconds[name].append(time.perf_counter() - start)
            best = " ".join(f"{max(curve):.2f}" for curve in curves)
            print(f"{name}: {seconds[name][-1]:.1f} s; each run's best test accuracy: {best}", flush=True)
    ratios = sorted(plain / pack for plain, pack in zip(*seconds.values(), strict=True))
    print(f"a pack of {len(members)}: {statistics.median(ratios):.1f}× ({ratios[0]:.1f}–{ratios[-1]:.1f})")


if __name__ == "__main__":
    main()
