"""Sequence models: two transformers and two recurrent networks."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from catsweep.trainables import Config, Data, Packable

from .common import EXAMPLES, HELD_OUT, VOCABULARY, Batch, Numbers, Terms, accuracy, split, text

CORPUS, VALIDATION = text(22_048).split([20_000, 2048])


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.projection = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).contiguous().view(batch, length, width))
        return x + self.mlp(self.norm2(x))


class GptConfig(Config):
    width: int = 64
    layers: int = 2
    heads: int = 4
    context: int = 16
    warmup_steps: int = 10
    batch_size: int = 32
    lr: float = 2e-3
    weight_decay: float = 0.1


class Gpt(Packable):
    """Muon for the blocks' matrices, AdamW with two groups for the rest, and a warm-up. It draws its own batches."""

    config_class = GptConfig

    def __init__(self, config: GptConfig) -> None:
        super().__init__(config)
        self.config = config
        self.tokens = nn.Embedding(VOCABULARY, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*(Block(config.width, config.heads) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        return self.head(self.norm(self.blocks(x)))

    def cross_entropy(self, windows: Tensor) -> Tensor:
        windows = windows.to(self.head.weight.device)
        return F.cross_entropy(self(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    def rate_factor(self, step: int) -> float:
        if step < self.config.warmup_steps:
            return (step + 1) / self.config.warmup_steps
        return 0.55 + 0.45 * math.cos(math.pi * step / (self.config.epochs * self.config.steps_per_epoch))

    def build_optimizers(self, numbers: Numbers) -> list[Any]:
        matrices = [parameter for parameter in self.blocks.parameters() if parameter.dim() == 2]
        groups = [
            {"params": [self.tokens.weight, self.positions.weight], "weight_decay": numbers["weight_decay"]},
            {"params": [parameter for parameter in self.parameters() if parameter.dim() < 2], "weight_decay": 0.0},
        ]
        optimizers = [
            torch.optim.Muon(matrices, lr=10 * numbers["lr"], weight_decay=numbers["weight_decay"]),
            torch.optim.AdamW(groups, lr=numbers["lr"], betas=(0.9, 0.95)),
        ]
        return optimizers + [torch.optim.lr_scheduler.LambdaLR(each, self.rate_factor) for each in optimizers]

    def train_step(self, batch: Batch, numbers: Numbers, optimizers: list[Any]) -> Terms:
        starts = torch.randint(len(CORPUS) - self.config.context, (self.config.batch_size, 1))
        loss = self.cross_entropy(CORPUS[starts + torch.arange(self.config.context + 1)])
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        for each in optimizers:
            each.step()
        self.zero_grad(set_to_none=True)
        return {"loss": loss, "grad_norm": norm}

    def evaluate(self, data: Data, config: GptConfig) -> Terms:
        return {"val_loss": self.cross_entropy(VALIDATION.unfold(0, config.context + 1, config.context))}


class LstmConfig(Config):
    width: int = 64
    layers: int = 2
    context: int = 20
    dropout: float = 0.2
    batch_size: int = 32
    lr: float = 3e-3


class LstmLanguageModel(Packable):
    """Two layers with dropout, and a clipped gradient."""

    config_class = LstmConfig

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(VOCABULARY, config.width)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.LSTM(config.width, config.width, config.layers, dropout=config.dropout, batch_first=True)
        self.decoder = nn.Linear(config.width, VOCABULARY)

    @staticmethod
    def data(config: LstmConfig, device: torch.device) -> Data:
        windows = text((EXAMPLES + HELD_OUT) * (config.context + 1)).view(-1, config.context + 1)
        return split(device, x=windows[:, :-1], y=windows[:, 1:])

    def cross_entropy(self, batch: Batch) -> Tensor:
        states, _ = self.lstm(self.dropout(self.embedding(batch["x"])))
        logits = self.decoder(self.dropout(states))
        return F.cross_entropy(logits.reshape(-1, VOCABULARY), batch["y"].reshape(-1))

    def build_optimizers(self, numbers: Numbers) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=numbers["lr"])

    def train_step(self, batch: Batch, numbers: Numbers, optimizer: torch.optim.Optimizer) -> Tensor:
        optimizer.zero_grad()
        loss = self.cross_entropy(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 0.25)
        optimizer.step()
        return loss

    def evaluate(self, data: Data, config: LstmConfig) -> Terms:
        return {"perplexity": self.cross_entropy(data.held_out).exp()}


class AddingConfig(Config):
    width: int = 32
    length: int = 30


class AddingGru(Packable):
    """The adding problem: the answer is the sum of the two marked numbers of a sequence."""

    config_class = AddingConfig

    def __init__(self, config: AddingConfig) -> None:
        super().__init__(config)
        self.gru = nn.GRU(2, config.width, batch_first=True)
        self.head = nn.Linear(config.width, 1)

    @staticmethod
    def data(config: AddingConfig, device: torch.device) -> Data:
        values = torch.rand(EXAMPLES + HELD_OUT, config.length)
        marks = torch.zeros_like(values).scatter_(1, torch.rand_like(values).topk(2).indices, 1.0)
        return split(device, x=torch.stack([values, marks], dim=2), y=(values * marks).sum(1))

    def forward(self, x: Tensor) -> Tensor:
        _, last = self.gru(x)
        return self.head(last[-1]).squeeze(-1)

    def build_optimizers(self, numbers: Numbers) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(self.parameters(), lr=numbers["lr"], alpha=0.9)

    def loss(self, batch: Batch, numbers: Numbers) -> Tensor:
        return F.mse_loss(self(batch["x"]), batch["y"])

    def evaluate(self, data: Data, config: AddingConfig) -> Terms:
        return {"val_mse": F.mse_loss(self(data.held_out["x"]), data.held_out["y"])}


class GrokkingConfig(Config):
    modulus: int = 59
    width: int = 64
    batch_size: int = 128
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    weight_decay: float = 1.0
    adam_beta2: float = 0.98


class Grokking(Packable):
    """One stock transformer layer on `a b =`, which learns addition modulo a prime."""

    config_class = GrokkingConfig

    def __init__(self, config: GrokkingConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.modulus + 1, config.width)
        self.positions = nn.Parameter(0.02 * torch.randn(3, config.width))
        self.layer = nn.TransformerEncoderLayer(config.width, 4, 4 * config.width, dropout=0.0, batch_first=True)
        self.unembedding = nn.Linear(config.width, config.modulus)

    @staticmethod
    def data(config: GrokkingConfig, device: torch.device) -> Data:
        pairs = torch.randperm(config.modulus**2)
        a, b = pairs // config.modulus, pairs % config.modulus
        equals = torch.full_like(a, config.modulus)
        return split(device, x=torch.stack([a, b, equals], dim=1), y=(a + b) % config.modulus)

    def forward(self, x: Tensor) -> Tensor:
        return self.unembedding(self.layer(self.embedding(x) + self.positions)[:, -1])

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        logits = self(batch["x"])
        return {"loss": F.cross_entropy(logits, batch["y"]), "accuracy": accuracy(logits, batch["y"])}

    def evaluate(self, data: Data, config: GrokkingConfig) -> Terms:
        return {"val_accuracy": accuracy(self(data.held_out["x"]), data.held_out["y"])}
