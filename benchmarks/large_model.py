"""A model of 16 MB, for `memory.py`."""

from typing import Any

import torch
from large_function import worker_memory
from torch import nn

from catsweep.trainables import Config, Packable


class WideConfig(Config):
    #: It is unmarked, so each value has a pack of its own.
    pack: int = 0
    epochs: int = 1
    steps_per_epoch: int | None = 3


class Wide(Packable):
    config_class = WideConfig

    def __init__(self, config: WideConfig) -> None:
        super().__init__(config)
        self.net = nn.Sequential(*(nn.Linear(1000, 1000) for _ in range(4)))

    def loss(self, batch: Any, numbers: Any) -> torch.Tensor:
        return self.net(torch.randn(16, 1000)).square().mean()

    def evaluate(self, data: Any, config: Any) -> dict[str, float]:
        return worker_memory()
