"""Times the same runs, steps and evaluations under a plain loop, stock Ray Tune and catsweep. Needs Linux.

    python benchmarks/speed.py [WORKLOAD...] [--rounds 3] [--cpu] [--tuned]

In a round every contender runs the workload once, as a command of its own, and each round starts with another
contender. catsweep starts with an empty storage and an empty cache of compiled code. A ratio is stock Tune's time at
its best over the contender's, taken within a round.

The baselines (see baselines/) are ordinary modules, with data on the device, fused Adam and no synchronisation in a
step. They have catsweep's initial weights, data, order, noise and evaluation code. Stock Tune runs a trial on each
core, with actors reused and loggers off. The plain loop has PyTorch's default threads. --tuned adds stock Tune with the
engine's settings for malloc and oneDNN, or with bfloat16 on a GPU.

Steady time is that of steps and evaluations, summed over the runs and divided by the number that train side by side.
The whole command adds imports, Ray's start, data, compilation and storage. A time marked ≈ is scaled up from a part of
the work. Memory is the peak proportional set size of all of a command's processes.

It uses the first GPU if there is one, with 64 runs of CatLPN and 5 of the renderer at the papers' sizes. Tune then
tries 4, 8 and 12 trials at once (1 and 2 for the renderer), each also with its step in a CUDA graph. Ratios are against
the best of these without a graph.

The script fails if a contender's mean final loss differs from catsweep's by more than 5% beyond its 95% interval.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from contenders import Baseline, Race, Timing
from workloads import ON_CPU, ON_GPU, Workload

from catsweep.analysis.statistics import estimate

STOCK = "stock Tune"
#: Runs drift apart as their roundings grow. Their mean loss may differ by this much beyond its interval.
LOSS_TOLERANCE = 0.05


def baselines(workload: Workload, cores: int, tuned: bool) -> Iterator[Baseline]:
    yield Baseline("plain loop", tune=False)
    for count in sorted({min(count, cores) for count in workload.sharing or (cores,)}):
        sharing = f", {count} at once" if workload.sharing else ""
        yield Baseline(STOCK + sharing, count)
        if workload.sharing:
            yield Baseline(f"Tune with CUDA graphs{sharing}", count, graph=True)
        if tuned:
            yield Baseline(f"Tune with our settings{sharing}", count, tuned=True)


def run_rounds(race: Race, rounds: int, cores: int, tuned: bool) -> dict[str, list[Timing]]:
    contenders: dict[str, Callable[[int], Timing]] = {
        baseline.name: partial(lambda baseline, turn: race.baseline(baseline), baseline)
        for baseline in baselines(race.workload, cores, tuned)
    }
    contenders["catsweep"] = lambda turn: race.catsweep(turn, cores)
    if race.workload.trainable == "instant":
        contenders["catsweep, `isolate: false`"] = lambda turn: race.catsweep(turn, cores, isolate=False)
    names = list(contenders)
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            timings[name].append(timing := contenders[name](turn))
            print(
                f"round {turn + 1}, {name}: {timing.steady:.1f} s steady, {timing.whole:.1f} s whole", file=sys.stderr
            )
    return timings


def ratio(reference: Sequence[float], times: Sequence[float]) -> str:
    ratios = [theirs / ours for theirs, ours in zip(reference, times, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def print_table(race: Race, timings: dict[str, list[Timing]]) -> bool:
    """Whether all reached the same losses."""
    best = min((name for name in timings if name.startswith(STOCK)), key=lambda n: sum(t.steady for t in timings[n]))
    steady, whole = [t.steady for t in timings[best]], [t.whole for t in timings[best]]
    ours, agree = timings["catsweep"][0].losses, True
    print(f"Ratios are against {best}.\n")
    print("| contender | a run's step | steady ratio | whole command | its ratio | peak memory | loss, against ours |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, rounds in timings.items():
        theirs = rounds[0].losses
        scale = statistics.fmean(ours[run] for run in theirs)
        excess = estimate([(loss - ours[run]) / scale for run, loss in theirs.items()])
        spread = excess.half_width if excess.n > 2 else 0
        agree &= abs(excess.mean) <= LOSS_TOLERANCE + spread
        step = statistics.median(t.steady for t in rounds) / race.steps if race.steps else 0
        memory = f"{max(t.command.bytes for t in rounds) / 1e9:.1f} GB"
        cells = [
            name,
            f"{step * 1e3:.4g} ms" if step else "",
            ratio(steady, [t.steady for t in rounds]) if step else "",
            f"{'≈ ' if rounds[0].scaled else ''}{statistics.median(t.whole for t in rounds):.1f} s",
            ratio(whole, [t.whole for t in rounds]),
            memory + (f" + {max(t.command.gpu_bytes for t in rounds) / 1e9:.1f} on the GPU" if race.gpu else ""),
            f"{excess.mean:+.1%}" + (f" ± {spread:.1%}" if spread else ""),
        ]
        print(f"| {' | '.join(cells)} |")
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(ON_CPU)}; all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="leave the GPU unused")
    parser.add_argument(
        "--tuned", action="store_true", help="also time Tune with catsweep's malloc and oneDNN settings, or bfloat16"
    )
    options = parser.parse_args()
    gpu, cores = torch.cuda.is_available() and not options.cpu, len(os.sched_getaffinity(0))
    workloads = ON_GPU if gpu else ON_CPU
    if unknown := set(options.workloads) - workloads.keys():
        parser.error(f"on this device there is no workload {min(unknown)}; there are {', '.join(workloads)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    hardware = f"{cores} cores of {torch.cpu.get_capabilities()['cpu_name']}"
    print(f"{hardware}{f' and one {torch.cuda.get_device_name()}' if gpu else ''}, torch {torch.__version__}")
    print(
        f"A ratio is the median of {options.rounds} rounds, with their range. ≈ is scaled up from a part of the work."
    )
    differing = []
    for name in options.workloads or workloads:
        with tempfile.TemporaryDirectory() as folder:
            race = Race(workloads[name], Path(folder), gpu and bool(workloads[name].sharing))
            timings = run_rounds(race, options.rounds, cores, options.tuned)
        print(f"\n{name}: {len(race.runs):,} runs, which catsweep ran as {', '.join(race.modes)}\n")
        differing += [] if print_table(race, timings) else [name]
        sys.stdout.flush()
    if differing:
        raise SystemExit(f"the contenders' losses differ by more than {LOSS_TOLERANCE:.0%} in {', '.join(differing)}")


if __name__ == "__main__":
    main()
