"""One run in an ordinary PyTorch loop, with torch.optim: what a pack is checked and timed against."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..config import Config
from ..packable import Packable
from .keyed import keyed_loss
from .stack import initial_model


class PlainLoop:
    def __init__(self, model: type[Packable], config: Config, seed: int, device: torch.device) -> None:
        self.config, self.module = config, initial_model(model, config, seed).to(device).train()
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}.get(config.optimizer)
        parameters, betas = self.module.parameters(), (config.adam_beta1, config.adam_beta2)
        self.optimizer = kind(parameters, betas=betas) if kind else torch.optim.SGD(parameters)

    def set_rates(self, numbers: Mapping[str, Tensor]) -> None:
        rates = {"lr": "lr", "weight_decay": "weight_decay", "momentum": "sgd_momentum"}
        self.optimizer.param_groups[0].update({key: numbers[name].item() for key, name in rates.items()})

    def step(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        """Gives the loss before the update."""
        loss = keyed_loss(self.module.loss, batch, numbers)
        self.optimizer.zero_grad()
        loss.backward()
        if self.config.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), self.config.clip_norm)
        self.optimizer.step()
        return loss.detach()
