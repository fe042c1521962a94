"""A function that resumes from its own folder, and has an array."""

import json
from pathlib import Path

import numpy as np
from epochs import spend_epoch


def train(config):
    state = Path("state.json")
    done, weight = json.loads(state.read_text()) if state.exists() else (0, float(config["round"]))
    for epoch in range(done + 1, config["epochs"] + 1):
        spend_epoch(0.2)
        weight -= config["lr"] * weight
        Path("next").write_text(json.dumps([epoch, weight]))
        Path("next").replace(state)
        yield {"epoch": epoch, "loss": weight**2, "weights": np.full(2, weight)}
