"""A small regression, and the plain PyTorch loop that trains it without the engine."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from ..config import Config, Seed
from ..packable import Data, Packable

EXAMPLES, WIDTH, STEPS_PER_EPOCH = 32, 16, 8


class RegressionConfig(Config):
    """Each batch holds all the examples, so their order changes only the rounding."""

    seed: Annotated[int, Seed] = 0
    epochs: int = 3
    steps_per_epoch: int = STEPS_PER_EPOCH
    batch_size: int = EXAMPLES


class Regression(Packable):
    config_class = RegressionConfig
    suits_bfloat16 = True

    def __init__(self, config: RegressionConfig) -> None:
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
        generator = torch.Generator().manual_seed(config.seed)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.25, 0.25, generator=generator)

    @staticmethod
    def data(config: RegressionConfig, device: torch.device) -> Data:
        x = torch.randn(EXAMPLES, WIDTH, generator=torch.Generator().manual_seed(0)).to(device)
        return Data({"x": x, "y": x[:, :1] + x[:, 1:2].sin()})

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        return (self.net(batch["x"]) - batch["y"]).square().mean()

    def evaluate(self, data: Data, config: RegressionConfig) -> dict[str, Any]:
        return {"error": self.loss(data.train, {})}


def plain_curve(config: RegressionConfig) -> list[dict[str, float]]:
    """Returns each epoch's metrics. It trains on the CPU, so that a GPU isn't its own judge."""
    model, data = Regression(config), Regression.data(config, torch.device("cpu"))
    optimizer = torch.optim.Adam(model.parameters(), lr=config.lr)
    curve = []
    for _ in range(config.epochs):
        total = 0.0
        for _ in range(config.steps_per_epoch):
            loss = model.loss(data.train, {})
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        curve.append({"train_loss": total / config.steps_per_epoch, "error": model.loss(data.train, {}).item()})
    return curve
