"""Times a pack of CatLPN runs against the same runs trained singly, at the quick size, on one CPU core.

    python benchmarks/packing.py [--members 32] [--rounds 7]

The single runs are the same module in a plain PyTorch loop with fused Adam, on the same batches. In each round every
run trains one epoch in the pack and then one singly, so that both meet the same load on the machine.
"""

import argparse
import json
import platform
import statistics
import time
from collections.abc import Iterator

import torch

from catsweep.orchestrator.planning import find
from catsweep.search_spaces.cluster import read_request
from catsweep.trainables.catlpn.config import CatLPNConfig
from catsweep.trainables.catlpn.model import CatLPN
from catsweep.trainables.engine import claim_device, draws, train_pack
from catsweep.trainables.engine.stack import initial_model
from catsweep.trainables.events import Advanced, Finished, Member


def train_singly(config: CatLPNConfig, seed: int, device: torch.device) -> Iterator[float]:
    """Yields each epoch's mean loss."""
    model, data = initial_model(CatLPN, config, seed), CatLPN.data(config, device).train
    optimizer = torch.optim.Adam(model.parameters(), config.lr, fused=True)
    numbers, examples, size = dict(config), config.train_examples, config.batch_size
    for epoch in range(config.epochs):
        order = draws.order(seed, epoch, examples, device)
        noise = [
            draws.noise(seed, epoch, block, "epsilon", (len(rows), config.latents), device)
            for block, rows in enumerate(order.split(size * draws.NOISE_BLOCK))
        ]
        batches = zip(*(t.split(size) for t in (data["x"][order], data["y"][order], torch.cat(noise))), strict=True)
        losses = []
        for step, (x, y, epsilon) in enumerate(batches):
            numbers |= config.schedule(epoch + step * size / examples)
            loss = model.loss({"x": x, "y": y, "epsilon": epsilon}, numbers)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        yield torch.stack(losses).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    device = claim_device(gpu=False)
    # One more epoch warms up, and another holds the pack's only evaluation. Neither is timed.
    epochs = options.rounds + 2
    quick = read_request("catlpn/ablation", find, profile="quick").sweeps[0].points[0].params
    params = quick | {"epochs": epochs, "eval_every": epochs}
    config = CatLPNConfig.model_validate_json(json.dumps(params))
    seeds = range(options.members)
    pack = train_pack(CatLPN, [Member(str(seed), params, seed) for seed in seeds], device, checkpoint_seconds=1e9)
    singles = [train_singly(config, seed, device) for seed in seeds]

    times = []
    for _ in range(epochs - 1):
        start = time.perf_counter()
        event = next(pack)
        middle = time.perf_counter()
        for single in singles:
            next(single)
        times.append((middle - start, time.perf_counter() - middle))
        if not isinstance(event, Advanced):
            raise SystemExit(f"the pack didn't train as one: {event}")
    packed_loss = statistics.mean(e.history[-1].metrics["train_loss"] for e in pack if isinstance(e, Finished))
    single_loss = statistics.mean(next(single) for single in singles)

    member_steps = options.members * config.train_examples / config.batch_size
    packed, alone = (statistics.median(column) / member_steps * 1e3 for column in zip(*times[1:], strict=True))
    ratios = [single / together for together, single in times[1:]]
    print(f"CatLPN, quick size, {options.members} runs, one {platform.machine()} core, torch {torch.__version__}")
    print(f"singly  {alone:.2f} ms a run's step, final loss {single_loss:.4f}")
    print(f"packed  {packed:.2f} ms a run's step, final loss {packed_loss:.4f}")
    spread = f"median of {len(ratios)} rounds, from {min(ratios):.2f} to {max(ratios):.2f}"
    print(f"ratio   {statistics.median(ratios):.2f}× ({spread})")


if __name__ == "__main__":
    main()
