"""A few steps that stand for a case's runs: their batches, and their numbers from all over the schedule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..config import SelectsData, Varies, hiding, marked, typed
from ..engine import draws
from .cases import Case
from .lending import Inputs

CPU = torch.device("cpu")
MOST_STEPS = 64


@dataclass(frozen=True)
class TriedStep:
    number: int
    #: Which of the case's configs the numbers are from.
    config: int
    inputs: Inputs


class Subject:
    """A case's model class, with its configs and its data. Building the data may set variables that the model reads."""

    def __init__(self, model: Any, case: Case) -> None:
        self.model, self.seed = model, case.seed
        self.configs = [typed(model.config_class, params) for params in case.params]
        with draws.seeded(CPU, "data"):
            data = model.data(hiding(self.configs[0], Varies), CPU)
        self.train = {name: torch.as_tensor(array) for name, array in data.train.items()}
        self.examples, config = len(next(iter(self.train.values()))), self.configs[0]
        #: How many steps a whole run has.
        self.length = config.epochs * (config.steps_per_epoch or -(-self.examples // config.batch_size))

    def build(self) -> Any:
        """The first run's module, as it was before training."""
        with draws.seeded(CPU, "weights", self.seed):
            return self.model(hiding(self.configs[0], Varies, SelectsData)).train()

    def steps(self, noise: dict[str, Sequence[int]]) -> Iterator[TriedStep]:
        """The configs take turns."""
        count, generator = min(self.length, MOST_STEPS), draws.generator(CPU, "audit")
        for number in range(count):
            config = self.configs[turn := number % len(self.configs)]
            rows = torch.randperm(self.examples, generator=generator)[: config.batch_size]
            batch = {name: tensor[rows] for name, tensor in self.train.items()}
            batch |= {name: torch.randn(len(rows), *shape, generator=generator) for name, shape in noise.items()}
            fixed = {name: getattr(config, name) for name in marked(type(config), Varies)}
            numbers = fixed | config.schedule(config.epochs * number / count)
            yield TriedStep(
                number, turn, (batch, {name: torch.tensor(float(value)) for name, value in numbers.items()})
            )
