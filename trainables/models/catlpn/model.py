"""The losses of the paper's Appendix A, over either architecture.

Grids are one-hot or soft, (symbols, cells, batch), and latents are (latents, batch).
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ...packable import Data, Packable
from .attention import AttentionDecoder, MatchEncoder
from .config import LAWS, CatLPNConfig
from .grids import build_data
from .mlp import MLP, GridDecoder, GridEncoder
from .refining import score_refining
from .scores import score


def mse(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean()


def cross_entropy(log_probabilities: Tensor, y: Tensor) -> Tensor:
    """Averaged over the cells."""
    return -(y * log_probabilities).mean() * len(y)


class CatLPN(Packable):
    """With `composer: false` it is the paper's sequential VAE: no composer and no structure losses."""

    config_class = CatLPNConfig
    evaluates_in_packs = True

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config)
        self.config = config
        attends = config.architecture == "attention"
        self.encoder = MatchEncoder(config) if attends else GridEncoder(config)
        self.decoder = AttentionDecoder(config) if attends else GridDecoder(config)
        if config.composer:
            self.composer = MLP(2 * config.latents, config.width, config.latents)
            self.z_id = nn.Parameter(torch.zeros(config.latents, 1))
        if config.weighting != "fixed":
            self.s_laws = nn.Parameter(torch.zeros(len(LAWS)))
        if config.weighting == "learned_all":
            self.s_vae = nn.Parameter(torch.zeros(()))

    @staticmethod
    def data(config: CatLPNConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def noise(self) -> dict[str, tuple[int, ...]]:
        names = ("epsilon", "epsilon2") if self.config.two_step_data == "triples" else ("epsilon",)
        return dict.fromkeys(names, (self.config.latents,))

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

    def compose_each(self, *pairs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        """C of every pair, in one pass."""
        firsts, seconds = zip(*pairs, strict=True)
        return self.compose(torch.cat(firsts, 1), torch.cat(seconds, 1)).chunk(len(pairs), 1)

    def closure_loss(self, y1: Tensor, later: Sequence[Tensor], at_once: Sequence[Tensor]) -> Tensor:
        """Decoding step by step against decoding the composed latent, averaged over the chain's lengths from two.

        y1 is the softmax of f(x, z₁), `later` has the actions of z₂, z₃, …, and `at_once` the softmax of f(x, z₁₂),
        f(x, z₁₂₃), ….
        """
        stepwise, errors = y1, []
        for action, direct in zip(later, at_once, strict=True):
            stepwise = self.decoder.probabilities(stepwise, action)
            if self.config.closure_gradient == "stop":
                stepwise = stepwise.detach()
            errors.append(mse(stepwise, direct))
        return torch.stack(errors).mean()

    def two_step_loss(self, x: Tensor, y: Tensor, z1: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """The cross-entropy of f(x, C(z₁, z₂)) against the true y₂. An example that is no triple counts as 0."""
        y2 = self.one_hot(batch["y2"])
        z2, _ = self.sample(y, y2, batch["epsilon2"].T)
        return cross_entropy(self.decode(x, self.compose(z1, z2)).log_softmax(0), y2 * batch["is_triple"])

    def sample(self, x: Tensor, y: Tensor, epsilon: Tensor | float) -> tuple[Tensor, Tensor]:
        """A draw from q(z | x, y), and the KL."""
        mu, log_variance = self.encode(x, y)
        return mu + (log_variance / 2).exp() * epsilon, self.kl(mu, log_variance)

    def terms(self, x: Tensor, y: Tensor, z1: Tensor, kl: Tensor) -> dict[str, Tensor]:
        """The unweighted parts of the loss. z₂, z₃, … are the batch's own latents, rolled by one, by two, …."""
        if not self.config.composer:
            return {"reconstruction": cross_entropy(self.decode(x, z1).log_softmax(0), y), "kl": kl}
        steps, z_id = self.config.closure_steps, self.z_id.expand_as(z1)
        z2, z3, *further = (z1.roll(k, 1) for k in range(1, max(3, steps)))
        z12, z1_id, id_z1 = self.compose_each((z1, z2), (z1, z_id), (z_id, z1))
        z1_23, z12_3 = self.compose_each((z1, z12.roll(1, 1)), (z12, z3))  # C(z₂, z₃) is C(z₁, z₂), rolled by one
        composed = [z12, *accumulate(further, self.compose, initial=z12_3)][: steps - 1]

        action = self.decoder.action(z1)
        logits, at_once = self.decoder.from_one_grid(x, action, composed)
        log_y1, later = logits.log_softmax(0), self.decoder.rolled_actions(action, [z2, z3, *further][: steps - 1])
        return {
            "reconstruction": cross_entropy(log_y1, y),
            "kl": kl,
            "assoc": mse(z1_23, z12_3),
            "identity": mse(z1_id, z1) + mse(id_z1, z1),
            "closure": self.closure_loss(log_y1.exp(), later, at_once),
        }

    def law_weights(self, numbers: Mapping[str, Tensor | float]) -> dict[str, Tensor | float]:
        """Each λ, or if the weights are learned, λ·exp(−s) for a trained s that starts at 0."""
        given = {law: numbers[f"lambda_{law}"] for law in LAWS if self.config.composer}
        if self.config.weighting == "fixed":
            return given
        return {law: given[law] * (-s).exp() for law, s in zip(LAWS, self.s_laws, strict=True)}

    def total(self, terms: Mapping[str, Tensor], numbers: Mapping[str, Tensor | float]) -> Tensor:
        """A term with a learned weight becomes exp(−s)·term + s, which is least when the weighted term is 1."""
        laws = [weight * terms[law] for law, weight in self.law_weights(numbers).items()]
        vae = terms["reconstruction"] + numbers["beta"] * terms["kl"]
        if self.config.weighting != "fixed":
            laws += [s * (numbers[f"lambda_{law}"] > 0) for law, s in zip(LAWS, self.s_laws, strict=True)]
        if self.config.weighting == "learned_all":
            vae = (-self.s_vae).exp() * vae + self.s_vae
        return sum(laws, vae)

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        x, y = self.one_hot(batch["x"]), self.one_hot(batch["y"])
        z1, kl = self.sample(x, y, batch["epsilon"].T)
        loss = self.total(self.terms(x, y, z1, kl), numbers)
        return loss + self.two_step_loss(x, y, z1, batch) if self.config.two_step_data == "triples" else loss

    def evaluate(self, data: Data, config: CatLPNConfig) -> dict[str, Tensor]:
        metrics: dict[str, Tensor] = {}
        for split in ("test", "val"):
            chains = data.held_out[split]
            scores = score(self, chains, config) | (score_refining(self, chains, config) if config.refine_steps else {})
            metrics |= {f"{split}_{name}": value for name, value in scores.items()}
        return metrics | {f"weight_{law}": torch.as_tensor(w) for law, w in self.law_weights(dict(config)).items()}
