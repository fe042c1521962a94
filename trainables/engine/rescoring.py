"""Calls a `score` on a run's stored weights, with what its `evaluate` was given."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ..borrowing import borrow_device
from ..config import typed
from ..packable import Packable
from . import draws
from .device import float32_convolutions
from .feed import built_data
from .moving import moved
from .state.surroundings import Surroundings
from .weights import restore_model


def score_weights(
    function: Callable[..., object],
    model: type[Packable],
    weights: Path,
    params: Mapping[str, Any],
    seed: int,
    epoch: int,
) -> object:
    """The module is in eval mode, gradients are on, and the generators are seeded as for that epoch's evaluation."""
    device = borrow_device(gpu=torch.cuda.is_available())
    config, surroundings = typed(model.config_class, params, seed), Surroundings(model)
    try:
        data = built_data(model, config, device)
        module = moved(restore_model(model, params, seed, weights.read_bytes()), surroundings, device)
        with draws.seeded(device, "evaluation", seed, epoch), float32_convolutions(device):
            return function(module, data, config)
    finally:
        surroundings.restore()
