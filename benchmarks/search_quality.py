"""How good is the config that a search picks? Noisy objectives with known optima, and 120 runs for every contender.

    python benchmarks/search_quality.py [REPEATS]

Each objective's true loss goes from 0 to 1, and each of the 40 repeats puts the optimum somewhere else. The bowl
(4 dimensions) and the curved ridge (2) have Gaussian noise of 0.2. In the lottery (3), a run succeeds or fails
outright. The contender "confirmed" spends 24 of its runs on three finalists.

Regret is the pick's true loss, free of noise, minus the optimum's. Optimism is that true loss minus the one that the
table reports. The searches are catsweep's own; their runs take microseconds, so they go without Ray.
Intervals are 95%. The ratio of regrets and Δ, which is paired by repeat, are against the first contender.
"""

import contextlib
import io
import math
import random
import sys
import tempfile
from pathlib import Path

import pandas as pd

from catsweep.analysis.statistics import estimate
from catsweep.analysis.tables.cells import interval
from catsweep.orchestrator import launch

#: Each is a sampler, its seeds, its trials and what it confirms. All ask for 12 runs at a time.
CONTENDERS = {
    "tpe, 4 seeds": ("tpe", 4, 30, "null"),
    "random, 4 seeds": ("random", 4, 30, "null"),
    "tpe, 1 seed": ("tpe", 1, 120, "null"),
    "random, 1 seed": ("random", 1, 120, "null"),
    "tpe, 4 seeds, confirmed": ("tpe", 4, 24, "{top: 3, seeds: 8}"),
}
DIMENSIONS = {"bowl": 4, "ridge": 2, "lottery": 3}


def true_loss(objective: str, repeat: int, x: list[float]) -> float:
    """From 0, at an optimum that each repeat puts somewhere else, up to 1."""
    rng = random.Random(f"{objective} {repeat}")
    d = [value - rng.uniform(0.15, 0.85) for value in x]
    if objective == "ridge":  # a narrow, curved valley
        return 1 - math.exp(-2 * d[0] ** 2 - 40 * (d[1] - 2 * d[0] ** 2) ** 2)
    return 1 - math.exp(-4 * sum(value**2 for value in d))


def train(config: dict) -> dict:
    """The lottery's runs succeed or fail outright, as CatLPN's do at three steps. The others have Gaussian noise."""
    x = [config[f"x{i}"] for i in range(DIMENSIONS[config["objective"]])]
    loss, rng = true_loss(config["objective"], config["repeat"], x), random.Random(repr(sorted(config.items())))
    mean = float(rng.random() < loss) if config["objective"] == "lottery" else loss
    return {"loss": rng.gauss(mean, 0.02 if config["objective"] == "lottery" else 0.2)}


def pick(objective: str, repeat: int, contender: str) -> tuple[float, float]:
    """Its regret and its optimism."""
    sampler, seeds, trials, confirm = CONTENDERS[contender]
    names = [f"x{i}" for i in range(DIMENSIONS[objective])]
    space = ", ".join(f"{name}: {{low: 0.0, high: 1.0}}" for name in names)
    sweep = f"""
        trainable: {Path(__file__).resolve()}:train
        seeds: {seeds}
        params: {{objective: {objective}, repeat: {repeat}}}
        search: {{space: {{{space}}}, minimize: loss, sampler: {sampler}, trials: {trials}, confirm: {confirm},
                 seed: {repeat}, repeatable: true, batch: {12 // seeds}}}
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(sweep)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert launch(Path(folder, "s.yaml"), no_ray=True).trained == 120
        best = pd.read_parquet(Path(folder, "results/s/default/search.parquet")).query("best").iloc[0]
    regret = true_loss(objective, repeat, [best[f"params_{name}"] for name in names])
    return regret, regret - best["score_loss" if confirm == "null" else "confirmed_loss"]


def main() -> None:
    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    print(f"{repeats} repeats; means with 95% intervals. Δ is paired by repeat, against the first contender.\n")
    print("| objective | contender | regret | ratio | Δ regret | optimism |\n|---|---|--:|--:|--:|--:|")
    for objective in DIMENSIONS:
        picks = {name: [pick(objective, repeat, name) for repeat in range(repeats)] for name in CONTENDERS}
        first = [regret for regret, _ in next(iter(picks.values()))]
        for name, results in picks.items():
            regrets, optimism = zip(*results, strict=True)
            change = interval(estimate([a - b for a, b in zip(regrets, first, strict=True)]), "+")
            cells = [
                interval(estimate(regrets)),
                f"{sum(regrets) / sum(first):.2f}",
                change,
                interval(estimate(optimism)),
            ]
            print(f"| {objective} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
