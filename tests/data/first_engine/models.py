"""Models whose runs the first engine stored beside this file. An edit to the code would change their ids."""

import itertools
from typing import Annotated, Literal

import torch
from torch import nn

from catsweep.trainables import Config, Data, Neutral, Packable, Varies


class LineConfig(Config):
    epochs: int = 4
    optimizer: Literal["sgd", "rmsprop"] = "sgd"
    lr: float = 0.1
    clip_norm: Annotated[float, Varies] = 100.0
    pair: Annotated[tuple[int, int], Neutral((1, 2))] = (1, 2)


class Line(Packable):
    config_class = LineConfig

    def __init__(self, config):
        super().__init__(config)
        self.slope = nn.Parameter(torch.zeros(()))

    @staticmethod
    def data(config, device):
        return Data({"x": torch.ones(4)})

    def loss(self, batch, numbers):
        return (self.slope * batch["x"] - 1).square().mean()

    def evaluate(self, data, config):
        return {"slope": self.slope}


class Counter(Line):
    def __init__(self, config):
        super().__init__(config)
        self.clock = itertools.count()

    def loss(self, batch, numbers):
        return (self.slope - next(self.clock)).square()
