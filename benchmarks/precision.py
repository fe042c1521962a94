"""Whether bfloat16 products cost CatLPN accuracy on a CPU: the paper's networks and data, on five paired seeds.

python benchmarks/precision.py [--epochs 300]
"""

import argparse

import torch

from catsweep.analysis.statistics import estimate
from catsweep.trainables.engine import claim_device, train_pack
from catsweep.trainables.events import Finished, Member
from catsweep.trainables.models.catlpn.model import CatLPN

SEEDS = 5
METRICS = "train_loss", "test_loss", "test_chain_acc_1", "test_chain_acc_2", "test_chain_acc_3"


def trained(precision: str, epochs: int, device: torch.device) -> list[Finished]:
    params = {"precision": precision, "epochs": epochs, "eval_every": epochs}
    members = [Member(str(seed), params, seed) for seed in range(SEEDS)]
    runs = [event for event in train_pack(CatLPN, members, device) if isinstance(event, Finished)]
    if [run.status for run in runs] != ["done"] * SEEDS:
        raise SystemExit(f"Not all runs with precision: {precision} came to their end.")
    return sorted(runs, key=lambda run: run.run_id)


def cell(values: list[float]) -> str:
    found = estimate(values)
    return f"{found.mean:.4f} ± {found.half_width:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=300)
    epochs, device = parser.parse_args().epochs, claim_device(gpu=False)
    short = trained("auto", epochs, device)
    if short[0].provenance["precision"] != "bfloat16":
        raise SystemExit("On this processor `precision: auto` is float32, so there is nothing to compare.")
    full = trained("float32", epochs, device)
    print(f"| after {epochs} epochs | float32 | bfloat16 | paired difference |\n|---|--:|--:|--:|")
    for name in METRICS:
        theirs, ours = ([run.history[-1].metrics[name] for run in runs] for runs in (full, short))
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        print(f"| `{name}` | {cell(theirs)} | {cell(ours)} | {cell(differences)} |")


if __name__ == "__main__":
    main()
