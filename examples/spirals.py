"""A packable model: a small network that tells two spirals apart, trained with noise on its inputs."""

from typing import Annotated

import torch
from torch import nn

from catsweep.trainables import Config, Data, Packable, Varies


class SpiralsConfig(Config):
    width: int = 32
    jitter: Annotated[float, Varies] = 0.0


class Spirals(Packable):
    config_class = SpiralsConfig

    def __init__(self, config):
        super().__init__(config)
        width = config.width
        self.net = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)
        )

    @staticmethod
    def data(config, device):
        label, radius = torch.randint(2, (1500,)), 0.3 + 2 * torch.rand(1500)
        angle = 3 * radius + torch.pi * label
        x, label = (radius * torch.stack([angle.cos(), angle.sin()])).T.to(device), label.to(device)
        return Data(train={"x": x[:500], "label": label[:500]}, held_out=(x[500:], label[500:]))

    def noise(self):
        return {"shake": (2,)}

    def loss(self, batch, numbers):
        logits = self.net(batch["x"] + numbers["jitter"] * batch["shake"])
        return nn.functional.cross_entropy(logits, batch["label"])

    def evaluate(self, data, config):
        x, label = data.held_out
        return {"test_accuracy": (self.net(x).argmax(1) == label).float().mean()}
