"""A function that resumes from Tune's checkpoints."""

import tempfile
from pathlib import Path

from epochs import spend_epoch
from ray import tune


def train(config):
    done, total = 0, 0
    if checkpoint := tune.get_checkpoint():
        done, total = map(int, Path(checkpoint.path, "state").read_text().split())
    for step in range(done + 1, config["epochs"] + 1):
        spend_epoch(0.3)
        total += step * (config["seed"] + config["round"])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(f"{step} {total}")
            tune.report({"total": total}, checkpoint=tune.Checkpoint.from_directory(folder))
