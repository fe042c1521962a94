"""Times the commands on sweeps of 10,000 and 100,000 runs, and measures their memory. Needs Linux and 2 GB of disk.

    python benchmarks/scale.py [--runs 10000 100000] [--shapes catlpn widest function seeds] [--relaunch]

Nothing is trained. The records are synthetic: random numbers under the names that such a run reports, at three
evaluations, written through the store. "widest" is the CatLPN grid with all of its optional metrics turned on.
"function" is a grid of a plain function, and "seeds" is CatLPN with many seeds.

Each command is a process of its own. "launch, none stored" ends where Ray would start.
The first launch with all runs stored writes the exports, as the launch that trained them would have. Later ones find
them up to date. `--relaunch` measures only such a launch against `report`, at the larger size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CATSWEEP = str(Path(sys.executable).with_name("catsweep"))
UNTIL_RAY = """
import os
from catsweep.orchestrator import cli
from catsweep.orchestrator.executors.tune.executor import TuneExecutor
TuneExecutor.start = lambda *_: os._exit(0)
cli.main()
"""
LOAD = "from catsweep.analysis import load; load('results', 'sweep')"
LAUNCH = "launch", "sweep.yaml"
EPOCHS = (5, 10, 15)
RUNS_PER_SEGMENT = 500


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.cpu_seconds:6.2f} s CPU {self.gigabytes:5.2f} GB"


def sweep_file(shape: str, runs: int) -> str:
    def axis(length: int) -> list[float]:
        return [i / 1000 for i in range(1, length + 1)]

    catlpn = "extends: catlpn/ablation\n"
    grid = f"{catlpn}grid: {{beta: {axis(40)}, lr: {axis(runs // 1000)}}}"  # with its 5 variants and 5 seeds
    return {
        "catlpn": grid,
        "widest": f"{grid}\nparams: {{longest_chain: 16, refine_steps: 1000}}",
        "function": f"trainable: f.py:train\ngrid: {{a: {axis(50)}, b: {list(range(20))}, c: {axis(runs // 1000)}}}",
        "seeds": f"{catlpn}seeds: {runs // 5}\ntables: null",
    }[shape]


def add_records(folder: Path) -> None:
    """For each run of the launch that was planned."""
    import numpy as np

    from catsweep.analysis.exports import canonical
    from catsweep.analysis.store import History, Record, Storage, unique_name
    from catsweep.orchestrator.lookup import find

    storage, rng = Storage(folder / "results"), np.random.default_rng(0)
    manifest = storage.manifest(*storage.launched()[0])
    assert manifest
    config, needs = manifest.entries[0].config, find("catlpn", folder)[1].metric_needs
    names = [name for name in manifest.better if name not in needs or config[needs[name][0]] >= needs[name][1]]
    names = names or ["val_loss", "val_acc", "train_loss"]
    provenance = {"catsweep_version": "0", "device": "cpu", "precision": "float32", "mode": "synthetic"}
    runs = [(entry, *run) for entry in manifest.entries for run in zip(entry.seeds, entry.run_ids, strict=True)]
    for start in range(0, len(runs), RUNS_PER_SEGMENT):
        records = []
        for entry, seed, run_id in runs[start : start + RUNS_PER_SEGMENT]:
            values = rng.random((len(EPOCHS), len(names)), np.float32).tolist()
            history = History.of(zip(EPOCHS, (dict(zip(names, row, strict=True)) for row in values), strict=True))
            named = entry.config_id, manifest.trainable, manifest.version, canonical(entry.config)
            result = "done", EPOCHS[-1], 1.0, 0.1, history.at(EPOCHS[-1]), history, provenance
            records.append(Record(run_id, 0, unique_name(), *named, seed, *result))
        storage.add_records(records)
        storage.compact()


def measure(folder: Path, *command: str) -> Cost:
    start = time.perf_counter()
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{(folder / 'output').read_text()[-2000:]}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def filled(shape: str, runs: int, folder: Path) -> Iterator[tuple[str, Cost]]:
    """Writes the sweep and its storage, and yields the cost of the launches on the way."""
    (folder / "f.py").write_text("def train(config): ...")
    (folder / "sweep.yaml").write_text(sweep_file(shape, runs))
    yield "dry run, none stored", measure(folder, CATSWEEP, *LAUNCH, "--dry-run")
    yield "launch, none stored", measure(folder, sys.executable, "-c", UNTIL_RAY, *LAUNCH)
    with ProcessPoolExecutor(1) as pool:  # a process inherits its parent's peak memory, so this one must stay small
        pool.submit(add_records, folder).result()
    yield "launch, all stored, no exports", measure(folder, CATSWEEP, *LAUNCH)


def costs(shape: str, runs: int, folder: Path) -> Iterator[tuple[str, Cost]]:
    yield from filled(shape, runs, folder)
    yield "dry run, all stored", measure(folder, CATSWEEP, *LAUNCH, "--dry-run")
    yield "launch, all stored", measure(folder, CATSWEEP, *LAUNCH)
    yield "report", measure(folder, CATSWEEP, "report", "results")
    yield "best", measure(folder, CATSWEEP, "best", "results", "--minimize", "val_loss")
    yield "load", measure(folder, sys.executable, "-c", LOAD)
    if shape in ("catlpn", "widest"):
        yield "launch, all stored, every metric", measure(folder, CATSWEEP, *LAUNCH, "--set", "tables=null")
        yield "report, every metric", measure(folder, CATSWEEP, "report", "results")
        tune = "--tune", "over=lr", "--tune", "maximize=val_chain_acc_2"
        yield "report, every metric, tuned", measure(folder, CATSWEEP, "report", "results", *tune)


def print_relaunch(shape: str, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        *_, (_, exporting) = filled(shape, runs, folder)
        pairs = [(measure(folder, CATSWEEP, *LAUNCH), measure(folder, CATSWEEP, "report", "results")) for _ in range(3)]
    launch, report = sorted(pairs, key=lambda pair: pair[0].seconds / pair[1].seconds)[1]
    print(f"\n{shape}, {runs:,} synthetic records")
    for name, cost in {"report": report, "launch, all stored": launch, "the same, with no exports": exporting}.items():
        ratios = f"{cost.seconds / report.seconds:4.1f}× {cost.cpu_seconds / report.cpu_seconds:4.1f}× CPU"
        print(f"{name:34}{cost}   {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", nargs=2, type=int, default=[10_000, 100_000], help="multiples of 1,000")
    shapes = ["catlpn", "widest", "function", "seeds"]
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--relaunch", action="store_true")
    options = parser.parse_args()
    if options.relaunch:
        for shape in options.shapes:
            print_relaunch(shape, options.runs[1])
        return
    with tempfile.TemporaryDirectory() as folder:
        helps = sorted((measure(Path(folder), CATSWEEP, "--help") for _ in range(5)), key=lambda cost: cost.seconds)
    print(f"{'--help, median of 5':34}{helps[2]}")
    for shape in options.shapes:
        measured = []
        for runs in options.runs:
            with tempfile.TemporaryDirectory() as folder:
                measured.append(dict(costs(shape, runs, Path(folder))))
        sizes = "".join(f"{f'{runs:,} runs':>30}   " for runs in options.runs)
        print(f"\n{f'{shape}, synthetic records':34}{sizes}growth of CPU time, memory")
        for (name, small), large in zip(measured[0].items(), measured[1].values(), strict=True):
            growth = f"{large.cpu_seconds / small.cpu_seconds:4.1f}× {large.gigabytes / small.gigabytes:4.1f}×"
            print(f"{name:34}{small}   {large}   {growth}", flush=True)


if __name__ == "__main__":
    main()
