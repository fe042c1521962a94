"""Counts the epochs that the trainables of `kills.py` train, and slows them down so that faults find them at work."""

import os
import time


def spend_epoch(seconds: float) -> None:
    with open(os.path.join(os.environ["STAGE"], "seen"), "a") as seen:
        seen.write("epoch\n")
    time.sleep(0 if "UNDISTURBED" in os.environ else seconds)
