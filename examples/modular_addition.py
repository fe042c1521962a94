"""A packable model: a one-layer transformer learns a + b mod p from some of the pairs.

It fits those early. Whether and when it also gets the other pairs right depends on the weight decay.
"""

import torch
from torch import nn

from catsweep.trainables import Config, Data, Packable


class Transformer(nn.Module):
    """Reads the tokens a and b, and answers at the last position."""

    def __init__(self, modulus, width, heads):
        super().__init__()
        self.tokens = nn.Embedding(modulus, width)
        self.positions = nn.Parameter(0.1 * torch.randn(2, width))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.answer = nn.Linear(width, modulus)

    def forward(self, pairs):
        x = self.tokens(pairs) + self.positions
        last = x[:, -1:]
        last = last + self.attention(last, x, x, need_weights=False)[0]
        return self.answer(last + self.mlp(last))[:, 0]


class AdditionConfig(Config):
    modulus: int = 23
    train_share: float = 0.8
    width: int = 32
    heads: int = 2


class Addition(Packable):
    config_class = AdditionConfig

    def __init__(self, config):
        super().__init__(config)
        self.net = Transformer(config.modulus, config.width, config.heads)

    @staticmethod
    def data(config, device):
        numbers = torch.arange(config.modulus)
        pairs = torch.cartesian_prod(numbers, numbers)[torch.randperm(config.modulus**2)].to(device)
        sums, cut = pairs.sum(1) % config.modulus, round(config.train_share * len(pairs))
        return Data(
            train={"pairs": pairs[:cut], "sums": sums[:cut]}, held_out={"pairs": pairs[cut:], "sums": sums[cut:]}
        )

    def loss(self, batch, numbers):
        return nn.functional.cross_entropy(self.net(batch["pairs"]), batch["sums"])

    def evaluate(self, data, config):
        return {
            f"{name}_accuracy": (self.net(part["pairs"]).argmax(1) == part["sums"]).float().mean()
            for name, part in (("train", data.train), ("test", data.held_out))
        }
