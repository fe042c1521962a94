"""Kills processes and disturbs S3 at random, and checks that no run is lost, doubled or wrong.

    python benchmarks/kills.py [--faults 100] [--seed 0] [--keep FOLDER]

The cluster is a head and two nodes in namespaces of their own, which share only an S3 server behind a proxy. So it
needs Linux, root and the development dependencies.

Faults come 1 to 13 s apart. The seed fixes the faults and the pauses, but not where in its work a fault finds a
process. S3's errors and outages last 3 to 20 s, so kills fall into them too.

    a kill     of the launch, of a worker or one of its child processes, or of a node
    errors     about three requests in ten fail, with 500, 502, 503, a reset, or an answer that is lost or truncated;
               or a key takes only one write a second
    an outage  every connection is refused; or every request gets 503, or no answer, or is carried out but its answer
               is lost

Each round launches four sweeps of the trainables in `ordeal/`: a grid and a pruned search that train in packs, a grid
of a function with Tune's checkpoints, and a pruned search of a function that resumes from its folder. The searches are
`repeatable`, and `checkpoint_every` is 1 s. Rounds follow each other until the faults run out. An undisturbed launch of
them all, without Ray or S3, then gives the right results. The script fails if any run is one of these:

    wrong    Its status or its epochs differ from the right ones, or any metric does by over 0.1%, or the undisturbed
             launch has no such run.
    lost     It has no result at the end, or a record that was once stored goes missing, or a file that its record cites
             does.
    doubled  It ever has two different records, at its end or at one rung. The stored records are read with pandas
             before each fault.

A launch that starts during an outage exits at once. It is started again, and doesn't count as failed.
"""

import argparse
import io
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from commands import CATSWEEP, descendants  # noqa: E402
from namespaces import DISK, Host, Network  # noqa: E402
from s3_proxy import Fault  # noqa: E402
from s3_server import S3Server  # noqa: E402

ON_NODES = {"AWS_EC2_METADATA_DISABLED": "true", "STAGE": f"{DISK}/home"}
KILLS = {"launch": 2, "worker": 3, "node": 2}
#: A share of the requests fails in some way, or a key takes one write a second.
ERRORS = {
    "errors": [Fault(kind, share=0.06) for kind in ("500", "502", "503", "reset", "lost", "halved")],
    "throttling": [Fault("throttled")],
}
#: Every request fails. With no faults, connections are refused.
OUTAGES = {"refused": [], "503": [Fault("503")], "silence": [Fault("silent")], "lost answers": [Fault("lost")]}
WEIGHTS = KILLS | {"errors": 3, "throttling": 1} | dict.fromkeys(OUTAGES, 1)
PAUSE_SECONDS, TROUBLE_SECONDS = (1, 13), (3, 20)
TOLERANCE = 1e-3


def sweeps(number: int) -> dict[str, dict]:
    """Returns the sweeps of a round, which share no run with another round's."""

    def search(metric: str, low: float, high: float) -> dict:
        space, pruner = {"lr": {"low": low, "high": high, "log": True}}, {"min_epochs": 2, "factor": 2}
        return {"space": space, "minimize": metric, "trials": 6, "batch": 3, "repeatable": True, "pruner": pruner}

    packed = {"trainable": "packed.py:Slow", "seeds": 2}
    slope, own = {"slope": 1 + number / 8}, {"epochs": 8, "round": number}
    found = {
        "packs": packed | {"params": slope | {"epochs": 24}, "grid": {"penalty": [0.0, 0.5, 1.0]}},
        "pack_search": packed | {"params": slope | {"epochs": 12}, "search": search("train_loss", 1e-4, 3e-2)},
        "sums": {"trainable": "with_checkpoints.py:train", "seeds": 2, "params": own},
        "search": {"trainable": "with_folder.py:train", "seeds": 1, "params": own, "search": search("loss", 0.01, 0.5)},
    }
    return {f"{name}{number}": sweep | {"checkpoint_every": "1s"} for name, sweep in found.items()}


class Ordeal:
    def __init__(self, folder: Path, network: Network, s3: S3Server) -> None:
        self.folder, self.project, self.network, self.s3 = folder, folder / "project", network, s3
        shutil.copytree(Path(__file__).with_name("ordeal"), self.project)
        shutil.copy(TESTS / "packs.py", self.project)
        self.head = network.host("head")
        self.head.start_ray(cpus=0, env=ON_NODES)
        self.nodes = [self.new_node(), self.new_node()]
        self.rounds, self.launches, self.endings = 0, 0, Counter()
        self.trouble_ends, self.is_last_round, self.is_over = math.inf, False, False
        #: The names of the records that each run has ever had, at its end or at a rung, and those that went missing.
        self.records: dict[tuple[str, str], set[str]] = {}
        self.lost: set[str] = set()
        self.next_round()
        self.launch()

    def new_node(self) -> Host:
        node = self.network.host(f"node{len(self.network.hosts)}", hide=[self.project])
        node.start_ray(self.head, cpus=1, env=ON_NODES)
        return node

    def next_round(self) -> None:
        self.rounds += 1
        for name, sweep in (own := sweeps(self.rounds)).items():
            (self.project / f"{name}.yaml").write_text(json.dumps(sweep))
        cluster = {"cluster": {"address": "auto", "wait": "5m"}, "storage": self.s3.uri("results")}
        (self.project / "cluster.yaml").write_text(json.dumps(cluster | {"sweeps": [f"{name}.yaml" for name in own]}))

    def launch(self) -> None:
        self.launches += 1
        self.said = self.folder / f"launch{self.launches:03}.log"
        with self.said.open("w") as log:
            command = [CATSWEEP, "launch", "cluster.yaml"]
            self.driver = self.head.popen(
                command, self.s3.environment, self.project, stdout=subprocess.DEVNULL, stderr=log
            )

    def wait(self, over: Callable[[], object]) -> None:
        """Keeps a launch going meanwhile, and ends S3's trouble when its time is up."""
        while not over():
            if time.monotonic() >= self.trouble_ends:
                self.trouble_ends = math.inf
                self.s3.restore()
            if (status := self.driver.poll()) is not None:
                self.note_ending(status)
                if self.is_over:
                    return
                self.launch()
            time.sleep(0.1)

    def note_ending(self, status: int) -> None:
        said = self.said.read_text()
        if status == 0:
            self.is_over = self.is_last_round
            if not self.is_over:
                self.next_round()
        elif "error: can't" in said and "joining" not in said and "the same command" not in said:
            self.endings["S3 unreachable"] += 1
        else:
            self.endings["failed"] += 1
            print(f"{self.said.name} ended with status {status}:\n{said}", file=sys.stderr)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until)

    def trainers(self) -> list[int]:
        """Returns the workers that have a job, and their children."""
        workers = [pid for node in self.nodes for pid in node.pids("ray::ImplicitFunc.train")]
        return sorted(set().union(*map(descendants, workers)))

    def cause(self, fault: str, which: int, seconds: float) -> None:
        """S3's trouble lasts for `seconds` or until its next, so that kills fall into it too."""
        if fault == "launch":
            self.driver.kill()
            self.driver.wait()
            self.launch()
        elif fault == "node":
            self.nodes[which % 2].kill()
            self.nodes[which % 2] = self.new_node()
        elif fault == "worker":
            while True:
                self.wait(self.trainers)
                with suppress(ZeroDivisionError, ProcessLookupError):
                    return os.kill((pids := self.trainers())[which % len(pids)], signal.SIGKILL)
        else:
            self.s3.restore()
            self.s3.cause(*(ERRORS | OUTAGES)[fault])
            if fault == "refused":
                self.s3.cut()
            self.trouble_ends = time.monotonic() + seconds

    def finish(self) -> None:
        self.is_last_round, most = True, self.endings["failed"] + 3
        self.wait(lambda: self.endings["failed"] > most)
        if not self.is_over:
            raise SystemExit("the last round keeps failing, although no more faults are caused")

    def audit(self) -> None:
        """Reads the segments with pandas alone. One that is merged away meanwhile is found on a second look."""
        present = set()
        for top in ("_records", "_records", "_searches"):
            for name, content in self.s3.objects(f"results/{top}", ending=".parquet").items():
                for run_id, attempt in pd.read_parquet(io.BytesIO(content), columns=["run_id", "attempt"]).values:
                    present.add(key := (name.rpartition("/")[0], run_id))
                    self.records.setdefault(key, set()).add(attempt)
        self.lost |= {run_id for _, run_id in self.records.keys() - present}

    def check_cited_files(self) -> None:
        """A run whose arrays or weights are missing is lost, but for the weights that `keep: best` removes."""
        stored = {f"{top}/{name}" for top in ("_artifacts", "_weights") for name in self.s3.objects(f"results/{top}")}
        for content in self.s3.objects("results/_records", ending=".parquet").values():
            for run_id, *cited in pd.read_parquet(io.BytesIO(content))[["run_id", "artifacts", "weights"]].values:
                if any(isinstance(name, str) and name not in stored and ".candidate." not in name for name in cited):
                    self.lost.add(run_id)

    def launch_undisturbed(self) -> Path:
        """Trains every round again, without Ray or S3."""
        (stage := self.folder / "undisturbed").mkdir()
        names = [f"{name}.yaml" for number in range(1, self.rounds + 1) for name in sweeps(number)]
        (self.project / "all.yaml").write_text(json.dumps({"storage": str(stage / "results"), "sweeps": names}))
        command = [*self.network.prefix, CATSWEEP, "launch", "all.yaml", "--no-ray"]
        environment = os.environ | {"STAGE": str(stage), "UNDISTURBED": "1"}
        subprocess.run(command, cwd=self.project, env=environment, check=True, capture_output=True)
        return stage

    def comparisons(self, stage: Path) -> Iterator[tuple[str, str, str | None]]:
        """Yields each run's id, its right status, and what is wrong with it."""
        for sweep in (name for number in range(1, self.rounds + 1) for name in sweeps(number)):
            stored = self.s3.objects(f"results/{sweep}/default")
            found = outcomes(*(io.BytesIO(stored[f"{name}.parquet"]) for name in ("runs", "history")))
            right = outcomes(*(stage / f"results/{sweep}/default/{name}.parquet" for name in ("runs", "history")))
            for run_id in found.keys() - right.keys():
                yield run_id, "unwanted", f"{sweep} shouldn't have it"
            for run_id, (status, numbers) in right.items():
                found_status, found_numbers = found.get(run_id, ("pending", None))
                if found_status in ("pending", "failed"):
                    self.lost.add(run_id)
                    yield run_id, status, None
                elif found_status != status or not agree(found_numbers, numbers):
                    yield run_id, status, f"in {sweep}, {found_status} {found_numbers} should be {status} {numbers}"
                else:
                    yield run_id, status, None


def outcomes(runs_file: object, history_file: object) -> dict[str, tuple[str, np.ndarray]]:
    """Returns each run's status, and the epoch and metrics of each evaluation and of its result."""
    runs, history = pd.read_parquet(runs_file), pd.read_parquet(history_file)
    columns = ["epoch", *sorted(name for name in history if name.startswith("metrics_"))]
    rows = pd.concat([history, runs]).groupby("run_id")
    return {
        run: (status, rows.get_group(run)[columns].to_numpy(float)) for run, status in runs[["run_id", "status"]].values
    }


def agree(found: np.ndarray, right: np.ndarray) -> bool:
    return found.shape == right.shape and np.allclose(found, right, rtol=TOLERANCE, atol=0, equal_nan=True)


def epochs_in(folder: Path, pattern: str) -> int:
    return sum(len(seen.read_text().splitlines()) for seen in folder.glob(pattern))


def judge(ordeal: Ordeal, faults: Counter[str]) -> bool:
    """Prints the table, and returns whether all runs are right."""
    ordeal.audit()
    ordeal.check_cited_files()
    runs = list(ordeal.comparisons(stage := ordeal.launch_undisturbed()))
    wrong = [f"{run_id}: {mistake}" for run_id, _, mistake in runs if mistake]
    doubled = {run_id for (_, run_id), names in ordeal.records.items() if len(names) > 1}
    print(*wrong, *(f"{run}: lost" for run in ordeal.lost), *(f"{run}: doubled" for run in doubled), sep="\n")
    print("faults:", ", ".join(f"{faults[name]} {name}" for name in WEIGHTS))
    print(f"{ordeal.rounds} rounds; {ordeal.endings['S3 unreachable']} launches couldn't reach S3 at their start\n")
    pruned = sum(status == "pruned" for _, status, _ in runs)
    ratio = epochs_in(ordeal.network.folder, "*/home/seen") / epochs_in(stage, "seen")
    figures = [faults.total(), len(runs), pruned, len(ordeal.lost), len(doubled), len(wrong), ordeal.endings["failed"]]
    print(
        "| faults | runs | of them pruned | lost | doubled | wrong | launches that failed | epochs trained ÷ needed |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    print(f"| {' | '.join(map(str, figures))} | {ratio:.2f} |")
    return not (ordeal.lost or doubled or wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", "--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder for each launch's messages and the storage's files")
    options = parser.parse_args()
    rng, faults = random.Random(options.seed), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        Network(Path(folder, "hosts")) as network,
        S3Server(network.address, network.prefix) as s3,
    ):
        ordeal = Ordeal(Path(folder), network, s3)
        try:
            for number in range(1, options.faults + 1):
                (fault,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
                ordeal.pause(rng.uniform(*PAUSE_SECONDS))
                ordeal.audit()
                ordeal.cause(fault, rng.randrange(60), rng.uniform(*TROUBLE_SECONDS))
                faults[fault] += 1
                where = f"in round {ordeal.rounds} and launch {ordeal.launches}"
                print(f"{time.strftime('%X')} fault {number}: {fault}, {where}", file=sys.stderr)
            ordeal.finish()
            is_right = judge(ordeal, faults)
        finally:
            if options.keep:
                shutil.copytree(folder, options.keep, ignore=shutil.ignore_patterns("hosts"))
                for name, content in s3.objects("results").items():
                    (path := options.keep / "results" / name).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
