"""The losses of the paper's Appendix A, over either architecture.

Grids are one-hot or soft, (symbols, cells, batch), and latents are (latents, batch).
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ..packable import Data, Packable
from .attention import AttentionDecoder, MatchEncoder
from .config import CatLPNConfig
from .grids import build_data
from .mlp import MLP, GridDecoder, GridEncoder
from .scores import score


def mse(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean()


class CatLPN(Packable):
    """With `composer: false` it is the paper's sequential VAE: no composer and no structure losses."""

    config_class = CatLPNConfig

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config)
        self.config = config
        attends = config.architecture == "attention"
        self.encoder = MatchEncoder(config) if attends else GridEncoder(config)
        self.decoder = AttentionDecoder(config) if attends else GridDecoder(config)
        if config.composer:
            self.composer = MLP(2 * config.latents, config.width, config.latents)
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
        mu, log_variance = self.encoder.read(x, y).chunk(2)
        return mu, log_variance

    def decode(self, x: Tensor, z: Tensor) -> Tensor:
        """The logits of f(x, z)."""
        return self.decoder.logits(x, self.decoder.action(z))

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

    def closure_loss(self, x: Tensor, y1: Tensor, later: Sequence[Tensor], composed: Sequence[Tensor]) -> Tensor:
        """Decoding step by step against decoding the composed latent, averaged over the chain's lengths from two.

        y1 is the softmax of f(x, z₁), `later` has the actions of z₂, z₃, …, and `composed` has z₁₂, z₁₂₃, ….
        """
        stepwise, errors = y1, []
        for action, z in zip(later, composed, strict=True):
            stepwise = self.decoder.probabilities(stepwise, action)
            if self.config.closure_gradient == "stop":
                stepwise = stepwise.detach()
            errors.append(mse(stepwise, self.decoder.probabilities(x, self.decoder.action(z))))
        return torch.stack(errors).mean()

    def terms(self, x: Tensor, y: Tensor, epsilon: Tensor | float) -> dict[str, Tensor]:
        """The unweighted parts of the loss. z₂, z₃, … are the batch's own latents, rolled by one, by two, …."""
        mu, log_variance = self.encode(x, y)
        z1 = mu + (log_variance / 2).exp() * epsilon
        action = self.decoder.action(z1)
        log_y1 = self.decoder.logits(x, action).log_softmax(0)
        terms = {"reconstruction": -(y * log_y1).mean() * self.config.symbols, "kl": self.kl(mu, log_variance)}
        if not self.config.composer:
            return terms
        steps = self.config.closure_steps
        zs = [z1, *(z1.roll(k, 1) for k in range(1, max(3, steps)))]
        composed = list(accumulate(zs[:steps], self.compose))[1:]
        later = self.decoder.rolled_actions(action, zs[1:steps])
        return terms | {
            "assoc": self.assoc_loss(z1, zs[1], zs[2], composed[0]),
            "identity": self.identity_loss(z1),
            "closure": self.closure_loss(x, log_y1.exp(), later, composed),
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
