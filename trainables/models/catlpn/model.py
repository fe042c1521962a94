"""CatLPN as a trainable: its networks, with the loss of a batch and the scores of held-out chains."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from ...config import Varies, marked
from ...packable import Data
from . import fused
from .config import LAWS, CatLPNConfig
from .grids import build_data
from .losses import Weights, kl_loss, learned_total_loss, learned_weights, total_loss, two_step_loss
from .networks import Networks, sample
from .refining import score_refining
from .scores import score


class CatLPN(Networks):
    """With `composer: false` it is the paper's sequential VAE: no composer and no structure losses."""

    config_class = CatLPNConfig
    evaluates_in_packs = True
    suits_bfloat16 = True

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config)
        if config.weighting != "fixed":
            self.s_laws = nn.Parameter(torch.zeros(len(LAWS)))
        if config.weighting == "learned_all":
            self.s_vae = nn.Parameter(torch.zeros(()))

    @staticmethod
    def _suits_bfloat16_products(config: CatLPNConfig) -> bool:
        """Only the paper's architecture has been compared with float32 in that way."""
        return config.architecture == "mlp"

    @staticmethod
    def data(config: CatLPNConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def noise(self) -> dict[str, tuple[int, ...]]:
        names = ("epsilon", "epsilon2") if self.config.two_step_data == "triples" else ("epsilon",)
        return dict.fromkeys(names, (self.config.latents,))

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        x, y = self.one_hot(batch["x"]), self.one_hot(batch["y"])
        mu, log_variance = self.encode(x, y)
        z1 = sample(mu, log_variance, batch["epsilon"].T)
        terms = {"kl": kl_loss(mu, log_variance, self.config.kl_reduction)} | fused.batch_terms(self, x, y, z1)
        loss = self.total(terms, numbers)
        if self.config.two_step_data == "triples":
            y2 = self.one_hot(batch["y2"])
            z2 = sample(*self.encode(y, y2), batch["epsilon2"].T)
            # An example that is no triple gets an empty target, and so adds 0.
            loss = loss + two_step_loss(self.decode, self.compose, x, z1, z2, y2 * batch["is_triple"])
        return loss

    def total(self, terms: Mapping[str, Tensor], numbers: Weights) -> Tensor:
        """Weighs the terms and adds them up, as `weighting` says."""
        if self.config.weighting == "fixed":
            return total_loss(terms, numbers["beta"], self.lambdas(numbers))
        s_vae = self.s_vae if self.config.weighting == "learned_all" else None
        return learned_total_loss(terms, numbers["beta"], self.lambdas(numbers), self.s_laws, s_vae)

    def lambdas(self, numbers: Weights) -> Weights:
        """Returns the λ of each law that the model has."""
        return {law: numbers[f"lambda_{law}"] for law in LAWS} if self.config.composer else {}

    def evaluate(self, data: Data, config: CatLPNConfig) -> dict[str, Tensor]:
        """Scores both splits. `weight_LAW` has no split: it is the law's λ, or its current weight if learned."""
        numbers = {name: getattr(config, name) for name in marked(type(config), Varies)}
        metrics: dict[str, Tensor] = {}
        for split in ("test", "val"):
            scores = score(self, data.held_out[split], config, partial(self.total, numbers=numbers))
            if config.refine_steps:
                scores |= score_refining(self, data.held_out[split], config)
            metrics |= {f"{split}_{name}": value for name, value in scores.items()}
        weights = self.lambdas(numbers)
        if config.weighting != "fixed":
            weights = learned_weights(weights, self.s_laws)
        return metrics | {f"weight_{law}": torch.as_tensor(weight) for law, weight in weights.items()}
