"""The networks and the losses of the paper's Appendix A.

Grids are one-hot or soft, (symbols, cells, batch), and latents are (latents, batch). The batch comes last because a
product or a softmax whose last dimension is short, such as four symbols, is slow on a CPU.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..packable import Data, Packable
from .config import CatLPNConfig
from .grids import build_data
from .scores import score


class Dense(nn.Linear):
    """A linear layer from (inputs, batch) to (outputs, batch)."""

    def forward(self, input: Tensor) -> Tensor:
        return (self.weight @ input).add_(self.bias[:, None])


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        Dense(inputs, width), nn.ReLU(inplace=True), Dense(width, width), nn.ReLU(inplace=True), Dense(width, outputs)
    )


def mse(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean()


class CatLPN(Packable):
    """With `composer: false` it is the paper's sequential VAE: no composer and no structure losses."""

    config_class = CatLPNConfig

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config)
        self.config = config
        features = config.symbols * config.grid_size**2
        self.encoder = mlp(2 * features, config.width, 2 * config.latents)
        self.decoder = mlp(features + config.latents, config.width, features)
        if config.composer:
            self.composer = mlp(2 * config.latents, config.width, config.latents)
            self.z_id = nn.Parameter(torch.zeros(config.latents, 1))

    @staticmethod
    def data(config: CatLPNConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def noise(self) -> dict[str, tuple[int, ...]]:
        return {"epsilon": (self.config.latents,)}

    def one_hot(self, grids: Tensor) -> Tensor:
        """Takes symbols, (batch, cells)."""
        symbols = torch.arange(self.config.symbols, dtype=grids.dtype, device=grids.device)
        return (grids.T.contiguous() == symbols[:, None, None]).float()

    def encode(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ² of q(z | x, y)."""
        mu, log_variance = self.encoder(torch.cat([x, y]).flatten(0, 1)).float().chunk(2)
        return mu, log_variance

    def decode(self, x: Tensor, z: Tensor) -> Tensor:
        """The logits of f(x, z)."""
        return self.decoder(torch.cat([x.flatten(0, 1), z])).float().view(x.shape)

    def compose(self, z1: Tensor, z2: Tensor) -> Tensor:
        """C(z₁, z₂): first z₁, then z₂."""
        return self.composer(torch.cat([z1, z2])).float()

    def kl(self, mu: Tensor, log_variance: Tensor) -> Tensor:
        mean = (mu.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        return mean * self.config.latents if self.config.kl_reduction == "sum" else mean

    def assoc_loss(self, z1: Tensor, z2: Tensor, z3: Tensor, z12: Tensor) -> Tensor:
        return mse(self.compose(z1, self.compose(z2, z3)), self.compose(z12, z3))

    def identity_loss(self, z: Tensor) -> Tensor:
        z_id = self.z_id.expand_as(z)
        return mse(self.compose(z, z_id), z) + mse(self.compose(z_id, z), z)

    def closure_loss(self, x: Tensor, y1: Tensor, z2: Tensor, z12: Tensor) -> Tensor:
        """y1 is the softmax of f(x, z₁)."""
        stepwise = self.decode(y1, z2).softmax(0)
        if self.config.closure_gradient == "stop":
            stepwise = stepwise.detach()
        return mse(stepwise, self.decode(x, z12).softmax(0))

    def terms(self, x: Tensor, y: Tensor, epsilon: Tensor | float) -> dict[str, Tensor]:
        """The unweighted parts of the loss. z₂ and z₃ are the batch's own latents, rolled by one and by two."""
        mu, log_variance = self.encode(x, y)
        z1 = mu + (log_variance / 2).exp() * epsilon
        log_y1 = self.decode(x, z1).log_softmax(0)
        terms = {"reconstruction": -(y * log_y1).mean() * self.config.symbols, "kl": self.kl(mu, log_variance)}
        if not self.config.composer:
            return terms
        z2, z3 = z1.roll(1, 1), z1.roll(2, 1)
        z12 = self.compose(z1, z2)
        return terms | {
            "assoc": self.assoc_loss(z1, z2, z3, z12),
            "identity": self.identity_loss(z1),
            "closure": self.closure_loss(x, log_y1.exp(), z2, z12),
        }

    @staticmethod
    def total(terms: Mapping[str, Tensor], weights: Mapping[str, Tensor | float]) -> Tensor:
        laws = [weights[f"lambda_{law}"] * terms[law] for law in ("assoc", "identity", "closure") if law in terms]
        return sum(laws, terms["reconstruction"] + weights["beta"] * terms["kl"])

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        return self.total(self.terms(self.one_hot(batch["x"]), self.one_hot(batch["y"]), batch["epsilon"].T), numbers)

    def evaluate(self, data: Data, config: CatLPNConfig) -> dict[str, Tensor]:
        scores = {split: score(self, chains, config) for split, chains in data.held_out.items()}
        return {f"{split}_{name}": value for split in ("test", "val") for name, value in scores[split].items()}
