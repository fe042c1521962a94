"""Builds a run's model and its optimisers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from ..config import Config, SelectsData, Varies, hiding
from ..packable import Packable, defines
from . import draws

#: The models whose constructors seeded the global generator themselves.
reseeded: WeakSet[Packable] = WeakSet()
_PHASES = ("model", "optimizers", "epoch", "eval mode", "evaluation")


def initial_model(model: type[Packable], config: Config, seed: int) -> Packable:
    """A run's model before training. It is built on the CPU, so its weights are the same on every device."""
    shown = hiding(config, Varies, SelectsData)
    # A model may keep its config. Which fields a sweep wrote out must not tell two runs apart.
    object.__setattr__(shown, "__pydantic_fields_set__", set(type(config).model_fields))
    with draws.seeded(torch.device("cpu"), "weights", seed), numbering_hooks("model"):
        given, built = torch.initial_seed(), model(shown)
        if torch.initial_seed() != given:
            reseeded.add(built)
    if any(map(nn.parameter.is_lazy, built.parameters())):
        raise ValueError("a lazy layer has no shape yet. Give it its sizes, or call the module once in __init__.")
    return built


def initial_optimizers(module: Packable, config: Config, numbers: Mapping[str, Any]) -> Any:
    """The model's own, or else the config's."""
    if defines(type(module), "build_optimizers"):
        with numbering_hooks("optimizers"):
            return module.build_optimizers(numbers)
    parameters = list(module.parameters())
    if not any(parameter.requires_grad for parameter in parameters):
        if defines(type(module), "loss"):
            raise ValueError(f"{type(module).__name__} has no parameter to train")
        return None
    lr, decay = numbers["lr"], numbers["weight_decay"]
    if config.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr, numbers["sgd_momentum"], weight_decay=decay)
    if config.optimizer not in ("adam", "adamw"):
        if not defines(type(module), "loss"):
            return None
        raise ValueError(f"there is no optimizer {config.optimizer!r}. Make it in build_optimizers().")
    kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
    betas = float(config.adam_beta1), float(config.adam_beta2)
    optimizer = kind(parameters, lr, betas, weight_decay=decay, capturable=parameters[0].is_cuda)
    optimizer._warned_capturable_if_run_uncaptured = True  # a graph holds a recording, and never this very step
    return optimizer


@contextmanager
def numbering_hooks(phase: str, epoch: int = 0) -> Iterator[None]:
    """A hook is kept under a number that counts up through the process. Each run's must have the same numbers."""
    first = -(1 + epoch * len(_PHASES) + _PHASES.index(phase)) << 32  # below 0, so that no other hook has it
    before, RemovableHandle.next_id = RemovableHandle.next_id, first
    try:
        yield
    finally:
        RemovableHandle.next_id = before
