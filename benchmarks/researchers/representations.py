"""Models that learn features without labels: a sparse dictionary and a self-supervised encoder."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from catsweep.trainables import Config, Data, Packable

from .common import EXAMPLES, HELD_OUT, Batch, Numbers, Terms, images, split


class TopKConfig(Config):
    width: int = 32
    latents: int = 128
    k: int = 8
    batch_size: int = 128


class TopKAutoencoder(Packable):
    """The decoder's columns stay on the unit sphere, and their gradients are projected onto it."""

    config_class = TopKConfig

    def __init__(self, config: TopKConfig) -> None:
        super().__init__(config)
        self.k = config.k
        self.centre = nn.Parameter(torch.zeros(config.width))
        self.encoder = nn.Linear(config.width, config.latents)
        self.decoder = nn.Linear(config.latents, config.width, bias=False)
        self.decoder.weight.data = F.normalize(self.encoder.weight.data.T.contiguous(), dim=0)
        self.register_buffer("idle_steps", torch.zeros(config.latents, dtype=torch.long))

    @staticmethod
    def data(config: TopKConfig, device: torch.device) -> Data:
        features = F.normalize(torch.randn(config.latents, config.width), dim=1)
        strengths = torch.rand(EXAMPLES + HELD_OUT, config.latents)
        return split(device, x=(strengths * (torch.rand_like(strengths) < 0.04)) @ features)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        activations = self.encoder(x - self.centre).relu()
        values, indices = activations.topk(self.k, dim=-1)
        code = torch.zeros_like(activations).scatter_(-1, indices, values)
        return self.decoder(code) + self.centre, code

    def build_optimizers(self, numbers: Numbers) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=numbers["lr"])

    def train_step(self, batch: Batch, numbers: Numbers, optimizer: torch.optim.Optimizer) -> Terms:
        reconstruction, code = self(batch["x"])
        loss = (reconstruction - batch["x"]).pow(2).sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        weight = self.decoder.weight
        weight.grad -= (weight.grad * weight.data).sum(0) * weight.data
        optimizer.step()
        weight.data /= weight.data.norm(dim=0)
        self.idle_steps += 1
        self.idle_steps[(code > 0).any(0)] = 0
        return {"loss": loss, "dead": (self.idle_steps > 100).float().mean()}

    def evaluate(self, data: Data, config: TopKConfig) -> Terms:
        x = data.held_out["x"]
        return {"unexplained": (self(x)[0] - x).var() / x.var()}


class ByolConfig(Config):
    width: int = 128
    projection: int = 32
    momentum: float = 0.99


def head(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, outputs))


class Byol(Packable):
    """From one view of an image, it predicts what a momentum encoder makes of another."""

    config_class = ByolConfig

    def __init__(self, config: ByolConfig) -> None:
        super().__init__(config)
        self.momentum = config.momentum
        backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, config.width), nn.ReLU())
        self.online = nn.Sequential(backbone, head(config.width, config.width, config.projection))
        self.predictor = head(config.projection, config.width, config.projection)
        self.target = copy.deepcopy(self.online).requires_grad_(False)

    @staticmethod
    def data(config: ByolConfig, device: torch.device) -> Data:
        return images(device, channels=1, size=8)

    @staticmethod
    def augment(x: Tensor) -> Tensor:
        return (x + 0.1 * torch.randn_like(x)) * (torch.rand_like(x) > 0.2)

    def disagreement(self, view: Tensor, other: Tensor) -> Tensor:
        with torch.no_grad():
            target = self.target(other)
        return 2 - 2 * F.cosine_similarity(self.predictor(self.online(view)), target, dim=-1).mean()

    def build_optimizers(self, numbers: Numbers) -> torch.optim.Optimizer:
        trained = [*self.online.parameters(), *self.predictor.parameters()]
        return torch.optim.AdamW(trained, lr=numbers["lr"], weight_decay=1e-4)

    def train_step(self, batch: Batch, numbers: Numbers, optimizer: torch.optim.Optimizer) -> Tensor:
        first, second = self.augment(batch["x"]), self.augment(batch["x"])
        loss = self.disagreement(first, second) + self.disagreement(second, first)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for online, target in zip(self.online.parameters(), self.target.parameters(), strict=True):
            target.data = self.momentum * target.data + (1 - self.momentum) * online.data
        return loss

    def evaluate(self, data: Data, config: ByolConfig) -> Terms:
        return {"spread": F.normalize(self.online(data.held_out["x"]), dim=1).std(0).mean()}
