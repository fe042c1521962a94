"""Trainables that tests can watch, hold up and break. They are copied beside a sweep, and act in the folder $STAGE.

Each evaluation adds a line to `seen` there. Runs wait from the epoch in the file `hold`, while that exists.
"""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import time
import weakref
from pathlib import Path
from typing import Annotated, ClassVar

import torch
from packs import Toy, ToyConfig

from catsweep.trainables import SelectsData

STEPS_PER_EPOCH = 3


def stage():
    return Path(os.environ["STAGE"])


class TroubledConfig(ToyConfig):
    #: Tells the runs apart, and changes no number.
    name: Annotated[str, SelectsData] = ""
    nap: float = 0.0


class Troubled(Toy):
    config_class = TroubledConfig

    def evaluate(self, data, config):
        epoch = int(self.net[1].num_batches_tracked) // STEPS_PER_EPOCH
        with (stage() / "seen").open("a") as seen:
            seen.write(f"{config.name} {epoch} {os.getpid()} {socket.gethostname()}\n")
        time.sleep(config.nap)
        with contextlib.suppress(FileNotFoundError):
            while epoch >= int((stage() / "hold").read_text() or 0):
                time.sleep(0.05)
        if epoch == 2 and not (stage() / "mended").exists():
            if config.name == "raises":
                raise ArithmeticError("this one is unlucky")
            if config.name == "crashes":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            if config.name == "hangs":
                time.sleep(3600)
        return super().evaluate(data, config)


class Hungry(Troubled):
    """Takes memory for each member's data. Over two members don't fit, and the allocator or the kernel says so."""

    fed: ClassVar[dict] = {}

    @staticmethod
    def data(config, device):
        data = Toy.data(config, device)
        alive = {name for name, ref in Hungry.fed.items() if ref() is not None} | {config.name}
        Hungry.fed[config.name] = weakref.ref(data.train["x"])
        if len(alive) > 2 and config.name.startswith("allocator"):
            torch.empty(2**60, dtype=torch.uint8)
        if len(alive) > 2 and config.name.startswith("kernel"):
            os.kill(os.getpid(), signal.SIGKILL)
        return data
