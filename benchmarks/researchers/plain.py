"""One run in an ordinary PyTorch loop: the real module, stock torch.optim, and Python floats for its numbers."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from catsweep.trainables import Packable
from catsweep.trainables.config import typed
from catsweep.trainables.events import Member

from .common import Batch, Numbers

CPU = torch.device("cpu")


def defines(model: type[Packable], method: str) -> bool:
    return getattr(model, method, None) is not getattr(Packable, method, None)


def shuffled(train: Batch, batch_size: int) -> Iterator[Batch]:
    first = next(iter(train.values()))
    while True:
        for rows in torch.randperm(len(first), device=first.device).split(batch_size):
            yield {name: column[rows] for name, column in train.items()}


class PlainRun:
    def __init__(self, model: type[Packable], member: Member, device: torch.device = CPU) -> None:
        self.config = config = typed(model.config_class, member.params, member.seed)
        self.numbers: Numbers = dict(config)
        torch.manual_seed(member.seed)
        self.module = model(config).to(device)
        self.batches: Iterator[Batch] = itertools.repeat({})
        if defines(model, "data"):
            self.batches = shuffled(model.data(config, device).train, config.batch_size)
        self.step = self.module.train_step if defines(model, "train_step") else self._step_on_loss
        own = defines(model, "build_optimizers")
        self.optimizers = self.module.build_optimizers(self.numbers) if own else self._stock_optimizer()

    def _stock_optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[config.optimizer]
        betas = config.adam_beta1, config.adam_beta2
        return kind(self.module.parameters(), config.lr, betas, weight_decay=config.weight_decay)

    def _step_on_loss(self, batch: Batch, numbers: Numbers, optimizers: Any) -> torch.Tensor:
        steppers = optimizers if isinstance(optimizers, list) else [optimizers]
        for each in steppers:
            if isinstance(each, torch.optim.Optimizer):
                each.zero_grad()
        loss = loss_in(self.module.loss(batch, numbers))
        loss.backward()
        for each in steppers:
            each.step()
        return loss

    def steps(self) -> Iterator[torch.Tensor]:
        """Takes one step for each item, which is its loss."""
        return (loss_in(self.step(batch, self.numbers, self.optimizers)) for batch in self.batches)

    def train(self, steps: int) -> float:
        """Takes the next steps, and returns their mean loss."""
        return sum(loss.item() for loss in itertools.islice(self.steps(), steps)) / steps


def loss_in(result: Any) -> torch.Tensor:
    return result["loss"] if isinstance(result, dict) else result
