import os
import pathlib

from ray import tune


def train(config):
    checkpoint = tune.get_checkpoint()
    start = int(pathlib.Path(checkpoint.path, "step").read_text()) if checkpoint else 0
    os.makedirs("state", exist_ok=True)
    for step in range(start + 1, 4):
        if step == 3 and config["seed"] and not start:
            raise RuntimeError("cut short")
        pathlib.Path("state/step").write_text(str(step))
        tune.report({"step": step, "start": start}, checkpoint=tune.Checkpoint.from_directory("state"))
