"""Whether bfloat16 products cost CatLPN accuracy on a CPU: the same seeds with `precision: bfloat16` and in float32.

    python benchmarks/precision.py [quick | paper]

The `quick` size trains 32 seeds, and scores each by its last evaluation. The paper's size trains 5 seeds for 40 of its
300 epochs, and scores each by the mean of the evaluations at epochs 30, 35 and 40, since accuracy swings from one to
the next. Differences are bfloat16 minus float32, paired by seed, and intervals are 95%.
"""

import argparse
import statistics
from typing import Any

import torch

from catsweep.analysis.statistics import estimate
from catsweep.orchestrator.lookup import find
from catsweep.search_spaces.cluster import read_request
from catsweep.trainables.engine import claim_device, train_pack
from catsweep.trainables.events import Finished, Member
from catsweep.trainables.models.catlpn.model import CatLPN

METRICS = "train_loss", "test_chain_acc_1", "test_chain_acc_2", "test_chain_acc_3", "test_closure_2"
#: The seeds, and how many evaluations count. At the paper's size, accuracy levels off within 40 of its 300 epochs.
SIZES = {"quick": (32, 1), "paper": (5, 3)}


def params_of(size: str) -> dict[str, Any]:
    if size == "paper":
        return {"epochs": 40, "eval_every": 5}
    return dict(read_request("catlpn/ablation", find).sweeps[0].points[0].params)


def trained(size: str, precision: str, device: torch.device) -> list[Finished]:
    members = [Member(str(seed), params_of(size) | {"precision": precision}, seed) for seed in range(SIZES[size][0])]
    runs = {event.run_id: event for event in train_pack(CatLPN, members, device) if isinstance(event, Finished)}
    if [run.status for run in runs.values()] != ["done"] * len(members):
        raise SystemExit(f"Some runs with precision: {precision} failed or diverged.")
    return [runs[member.run_id] for member in members]


def cell(values: list[float]) -> str:
    found = estimate(values)
    return f"{found.mean:.3g} ± {found.half_width:.2g}"


def compare(size: str, device: torch.device) -> None:
    short, (seeds, last) = trained(size, "bfloat16", device), SIZES[size]
    full = trained(size, "float32", device)
    print(f"| {size}, {seeds} seeds | float32 | bfloat16 | paired difference |\n|---|--:|--:|--:|")
    for name in METRICS:
        theirs, ours = (
            [statistics.fmean(each.metrics[name] for each in run.history[-last:]) for run in runs]
            for runs in (full, short)
        )
        differences = [a - b for a, b in zip(ours, theirs, strict=True)]
        print(f"| `{name}` | {cell(theirs)} | {cell(ours)} | {cell(differences)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("size", nargs="?", choices=list(SIZES), help="both by default")
    size, device = parser.parse_args().size, claim_device(gpu=False)
    for each in [size] if size else SIZES:
        compare(each, device)


if __name__ == "__main__":
    main()
