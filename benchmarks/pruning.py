"""A CatLPN search at the `quick` size, with successive halving and without: what it spends, and what it picks.

    python benchmarks/pruning.py [REPEATS]

It searches four parameters, with 27 trials on 3 seeds, and with or without rungs at epochs 3 and 9 of 15. Each search
has a storage of its own, and each of the three repeats has another seed for the sampler.

Epochs and time are those of the pruned search's runs, as a share of the unpruned search's. Both picks are scored by
`test_chain_acc_3` on the same five fresh seeds, which don't count towards those shares. The last column says where the
pruned pick's mean lies against the unpruned pick's 95% interval.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import pandas as pd

from catsweep.analysis import load
from catsweep.analysis.statistics import Estimate, estimate
from catsweep.analysis.tables.cells import interval
from catsweep.orchestrator import launch

SWEEP = """
extends: catlpn/beta_search
search:
  space:
    lr: {low: 3e-4, high: 3e-2, log: true}
    lambda_closure: {low: 0.1, high: 10, log: true}
  trials: 27
  confirm: {top: 1, seeds: 5}
"""


def search(seed: int, pruner: str) -> tuple[int, float, Estimate]:
    """Epochs, seconds, and the pick's accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(SWEEP)
        with contextlib.redirect_stdout(io.StringIO()):
            launch(Path(folder, "s.yaml"), overrides=[f"search.seed={seed}", f"search.pruner={pruner}"])
        runs: pd.DataFrame = load(Path(folder, "results"), "s")
    searched, confirmed = (runs[runs["phase"] == phase] for phase in ("search", "confirm"))
    return searched["epoch"].sum(), searched["seconds"].sum(), estimate(confirmed["metrics_test_chain_acc_3"].tolist())


def main() -> None:
    rows = []
    for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
        epochs, seconds, pick = search(seed, "null")
        pruned_epochs, pruned_seconds, pruned_pick = search(seed, "{min_epochs: 3, factor: 3}")
        distance = pruned_pick.mean - pick.mean
        inside = "inside" if abs(distance) <= pick.half_width else "above" if distance > 0 else "below"
        shares = f"{pruned_epochs / epochs:.0%} | {pruned_seconds / seconds:.0%}"
        rows.append(f"| {seed} | {shares} | {interval(pick)} | {interval(pruned_pick)} | {inside} |")
    print("| seed | epochs | time | unpruned pick | pruned pick | its mean is |\n|---|--:|--:|--:|--:|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
