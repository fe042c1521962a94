"""Image classifiers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from catsweep.trainables import Config, Data, Packable

from .common import CLASSES, Batch, Numbers, Terms, accuracy, images


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        out = F.relu(self.norm1(self.conv1(x)), inplace=True)
        out = self.norm2(self.conv2(out))
        out += self.shortcut(x)
        return F.relu(out)


class ResNetConfig(Config):
    channels: int = 16
    batch_size: int = 32
    lr: float = 0.05
    weight_decay: float = 5e-4


class ResNet(Packable):
    """Two residual blocks on 8 × 8 colour images, with Nesterov momentum and one cycle of the rate."""

    config_class = ResNetConfig

    def __init__(self, config: ResNetConfig) -> None:
        super().__init__(config)
        self.total_steps = config.epochs * config.steps_per_epoch
        self.net = nn.Sequential(
            nn.Conv2d(3, config.channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(config.channels),
            nn.ReLU(inplace=True),
            Residual(config.channels, config.channels, stride=1),
            Residual(config.channels, 2 * config.channels, stride=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * config.channels, CLASSES),
        )

    @staticmethod
    def data(config: ResNetConfig, device: torch.device) -> Data:
        return images(device, channels=3, size=8)

    def build_optimizers(self, numbers: Numbers) -> list[Any]:
        optimizer = torch.optim.SGD(
            self.parameters(), lr=numbers["lr"], momentum=0.9, nesterov=True, weight_decay=numbers["weight_decay"]
        )
        return [optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, numbers["lr"], self.total_steps)]

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        logits = self.net(batch["x"])
        return {"loss": F.cross_entropy(logits, batch["y"]), "accuracy": accuracy(logits, batch["y"])}

    def evaluate(self, data: Data, config: ResNetConfig) -> Terms:
        return {"val_accuracy": accuracy(self.net(data.held_out["x"]), data.held_out["y"])}


class MixupConfig(Config):
    width: int = 128
    alpha: float = 0.4
    smoothing: float = 0.1
    dropout: float = 0.1


class MixupMlp(Packable):
    """Mixup, label smoothing and dropout."""

    config_class = MixupConfig

    def __init__(self, config: MixupConfig) -> None:
        super().__init__(config)
        self.alpha = config.alpha
        self.criterion = nn.CrossEntropyLoss(label_smoothing=config.smoothing)
        self.net = nn.Sequential(
            nn.Flatten(),
            nn.Linear(64, config.width),
            nn.ReLU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.width, config.width),
            nn.ReLU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.width, CLASSES),
        )

    @staticmethod
    def data(config: MixupConfig, device: torch.device) -> Data:
        return images(device, channels=1, size=8)

    def loss(self, batch: Batch, numbers: Numbers) -> Tensor:
        x, y = batch["x"], batch["y"]
        share = torch.distributions.Beta(self.alpha, self.alpha).sample()
        partners = torch.randperm(len(x), device=x.device)
        logits = self.net(share * x + (1 - share) * x[partners])
        return share * self.criterion(logits, y) + (1 - share) * self.criterion(logits, y[partners])

    def evaluate(self, data: Data, config: MixupConfig) -> Terms:
        return {"val_accuracy": accuracy(self.net(data.held_out["x"]), data.held_out["y"])}
