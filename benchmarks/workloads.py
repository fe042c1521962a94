"""The sweeps that `speed.py` times. Where one is cut short, its evaluation keeps the share that it has in the paper."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workload:
    trainable: str
    sweep: dict[str, Any]
    #: The numbers of trials that share a GPU, which are each tried.
    sharing: tuple[int, ...] = ()
    #: Baselines that would take hours train only this many epochs, of one run for each process.
    sampled_epochs: int | None = None
    #: The plain loop takes the same time for each run, so it trains only this many.
    plain_runs: int | None = None


_GRID = {"beta": [1e-3, 3e-3], "lambda_closure": [0.5, 1, 2, 4]}
_QUICK = {"extends": "catlpn/ablation", "variants": None, "grid": _GRID, "profiles": {"quick": {"seeds": 8}}}
_INSTANT = Workload(
    "instant",
    {"trainable": f"{Path(__file__).parent}/baselines/instant.py:train", "seeds": 5, "grid": {"x": list(range(400))}},
)

ON_CPU = {
    "catlpn-quick": Workload("catlpn", _QUICK, plain_runs=4),
    "catlpn-paper": Workload(
        "catlpn",
        {"trainable": "catlpn", "seeds": 1, "grid": _GRID, "params": {"epochs": 1, "eval_examples": 500}},
        plain_runs=1,
    ),
    "renderer-paper": Workload(
        "renderer",
        {"trainable": "renderer", "seeds": 2, "params": {"epochs": 1, "train_scenes": 24 * 512, "eval_scenes": 12}},
        plain_runs=1,
    ),
    "instant": _INSTANT,
}
ON_GPU = {
    "catlpn-paper": Workload(
        "catlpn", {"trainable": "catlpn", "seeds": 8, "grid": _GRID}, sharing=(4, 8, 12), sampled_epochs=10
    ),
    "renderer-paper": Workload(
        "renderer",
        {"trainable": "renderer", "seeds": 5, "params": {"epochs": 60, "eval_every": 3, "eval_scenes": 300}},
        sharing=(1, 2),
        sampled_epochs=3,
    ),
    "instant": _INSTANT,
}
