"""Kills the launch, a worker or a node at random, and checks that no finished run is lost or doubled.

    python benchmarks/kills.py [--kills 30] [--seed 0]

The cluster is a head and two nodes in namespaces of their own, which share only an S3 server. So it needs Linux, root
and the development dependencies. The seed fixes the victims and the pauses, but not where in its work a kill finds a
process. One sweep trains in packs, and the other is a function that resumes from Tune's checkpoints. Seeds are added
whenever the work runs out before the kills do.
"""

import argparse
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from commands import CATSWEEP  # noqa: E402
from namespaces import DISK, Host, Network  # noqa: E402
from packs import Toy, curve, members, train  # noqa: E402
from s3_server import S3Server  # noqa: E402

EPOCHS, STEPS, SEEDS_AT_A_TIME = 30, 12, 2
PENALTIES = (0.0, 0.5, 1.0)
ON_NODES = {"AWS_EC2_METADATA_DISABLED": "true", "STAGE": f"{DISK}/home"}
SUMMING = f"""
import os, pathlib, tempfile, time
from ray import tune

def train(config):
    done, total = 0, 0
    if checkpoint := tune.get_checkpoint():
        done, total = map(int, pathlib.Path(checkpoint.path, "state").read_text().split())
    for step in range(done + 1, {STEPS} + 1):
        print("sum", step, os.getpid(), file=open(os.environ["STAGE"] + "/seen", "a"), flush=True)
        time.sleep(0.3)
        total += step * (config["seed"] + 1)
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "state").write_text(f"{{step}} {{total}}")
            tune.report({{"total": total}}, checkpoint=tune.Checkpoint.from_directory(folder))
"""


class Ordeal:
    def __init__(self, folder: Path, network: Network, s3: S3Server) -> None:
        self.project, self.network, self.s3 = folder / "project", network, s3
        self.project.mkdir()
        for name in ("packs.py", "troubled.py"):
            shutil.copy(TESTS / name, self.project)
        (self.project / "summing.py").write_text(SUMMING)
        (self.project / "sums.yaml").write_text("trainable: summing.py:train")
        packs = {"params": {"epochs": EPOCHS, "nap": 0.05}, "grid": {"penalty": PENALTIES}, "checkpoint_every": "1s"}
        (self.project / "packs.yaml").write_text(json.dumps({"trainable": "troubled.py:Troubled"} | packs))
        cluster = {"cluster": {"address": "auto", "wait": "5m"}, "storage": s3.uri("results")}
        (self.project / "cluster.yaml").write_text(json.dumps(cluster | {"sweeps": ["packs.yaml", "sums.yaml"]}))
        self.log = folder / "log"
        self.head = network.host("head")
        self.head.start_ray(cpus=0, env=ON_NODES)
        self.nodes = [self.new_node(), self.new_node()]
        self.seeds, self.exits = SEEDS_AT_A_TIME, Counter()
        #: The names of the records that each run has ever had, and the runs that went missing after they had one.
        self.records: dict[str, set[str]] = {}
        self.lost: set[str] = set()
        self.launch()

    def new_node(self) -> Host:
        node = self.network.host(f"node{len(self.network.hosts)}", hide=[self.project])
        node.start_ray(self.head, cpus=1, env=ON_NODES)
        return node

    def launch(self) -> None:
        command = [CATSWEEP, "launch", "cluster.yaml", "--set", f"seeds={self.seeds}"]
        with self.log.open("a") as log:
            self.driver = self.head.popen(
                command, self.s3.environment, self.project, stdout=subprocess.DEVNULL, stderr=log
            )

    def wait(self, over: Callable[[], object]) -> None:
        """Keeps a launch going meanwhile."""
        while not over():
            if (status := self.driver.poll()) is not None:
                self.exits[status] += 1
                self.seeds += SEEDS_AT_A_TIME * (status == 0)
                self.launch()
            time.sleep(0.1)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until)

    def workers(self) -> list[int]:
        return [pid for node in self.nodes for pid in node.pids("ray::ImplicitFunc.train")]

    def kill(self, victim: str, which: int) -> None:
        if victim == "launch":
            self.driver.kill()
            self.driver.wait()
            self.launch()
        elif victim == "node":
            self.nodes[which].kill()
            self.nodes[which] = self.new_node()
        else:
            while True:
                self.wait(self.workers)
                with suppress(IndexError, ProcessLookupError):
                    return os.kill(self.workers()[-which], signal.SIGKILL)

    def audit(self) -> None:
        """Reads the segments with pandas alone. One that is merged away meanwhile is found on a second look."""
        present: set[str] = set()
        for _ in range(2):
            for name, content in self.s3.objects("results/_records").items():
                if name.endswith(".parquet"):
                    for run_id, attempt in pd.read_parquet(io.BytesIO(content), columns=["run_id", "attempt"]).values:
                        self.records.setdefault(run_id, set()).add(attempt)
                        present.add(run_id)
        self.lost |= self.records.keys() - present

    def export(self, sweep: str, name: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.s3.objects(f"results/{sweep}/default")[f"{name}.parquet"]))

    def wrong(self) -> int:
        """How many runs lack their whole history, or differ from an undisturbed run by more than rounding."""
        wrong, history = 0, self.export("packs", "history").groupby("run_id")["metrics_train_loss"].agg(list)
        for run_id, seed, penalty in self.export("packs", "runs")[["run_id", "seed", "params_penalty"]].values:
            expected = curve(train(Toy, members({"epochs": EPOCHS}, (seed, {"penalty": penalty})))[0]["0"])
            found = history.get(run_id, [])
            wrong += len(found) != EPOCHS or any(abs(a / b - 1) > 1e-3 for a, b in zip(found, expected, strict=True))
        sums = self.export("sums", "history").groupby("seed")["metrics_total"].agg(list)
        expected_sums = [[(seed + 1) * n * (n + 1) / 2 for n in range(1, STEPS + 1)] for seed in range(self.seeds)]
        return wrong + sum(sums.get(seed) != expected for seed, expected in enumerate(expected_sums))

    def epochs_trained(self) -> int:
        return sum(len(seen.read_text().splitlines()) for seen in self.network.folder.glob("*/home/seen"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, victims = random.Random(options.seed), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        Network(Path(folder, "hosts")) as network,
        S3Server(network.address, network.prefix) as s3,
    ):
        ordeal = Ordeal(Path(folder), network, s3)
        for number in range(1, options.kills + 1):
            victim, which, pause = rng.choice(["launch", "worker", "node"]), rng.randrange(2), rng.uniform(1, 25)
            ordeal.pause(pause)
            ordeal.audit()
            ordeal.kill(victim, which)
            victims[victim] += 1
            print(f"kill {number}: {victim}, with {len(ordeal.records)} runs finished", file=sys.stderr)
        while status := ordeal.driver.wait():  # a run that was killed twice in a row has failed, and is tried again
            ordeal.exits[status] += 1
            if ordeal.exits.total() > options.kills + ordeal.seeds:
                raise SystemExit(ordeal.log.read_text())
            ordeal.launch()
        ordeal.audit()
        wanted, needed = ordeal.seeds * (len(PENALTIES) + 1), ordeal.seeds * (len(PENALTIES) * EPOCHS + STEPS)
        lost = len(ordeal.lost) + wanted - len(ordeal.records)
        doubled, wrong = sum(len(names) > 1 for names in ordeal.records.values()), ordeal.wrong()
        print("| kills | runs | lost | doubled | wrong | launches that failed | epochs trained ÷ needed |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        kills = ", ".join(f"{victims[victim]} {victim}" for victim in ("launch", "worker", "node"))
        failed, ratio = ordeal.exits.total() - ordeal.exits[0], ordeal.epochs_trained() / needed
        print(f"| {kills} | {wanted} | {lost} | {doubled} | {wrong} | {failed} | {ratio:.2f} |")
        print(*(line for line in ordeal.log.open() if "error" in line or "failed" in line), sep="", file=sys.stderr)
    sys.exit(bool(lost or doubled or wrong))


if __name__ == "__main__":
    main()
