"""A run's final weights as bytes, and the plain module again from them."""

import io
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..config import typed
from ..packable import Packable
from .stack import initial_model


def dump_weights(weights: Mapping[str, Tensor]) -> bytes:
    torch.save({name: tensor.cpu() for name, tensor in weights.items()}, buffer := io.BytesIO())
    return buffer.getvalue()


def restore_model(model: type[Packable], params: Mapping[str, Any], seed: int, weights: bytes) -> Packable:
    """On the CPU, in eval mode. It is built from the seed, which gives back any attribute that was drawn from that."""
    module = initial_model(model, typed(model.config_class, params), seed)
    stored = torch.load(io.BytesIO(weights), weights_only=True)
    own = dict([*module.named_parameters(), *module.named_buffers()])
    if {name: t.shape for name, t in own.items()} != {name: t.shape for name, t in stored.items()}:
        raise ValueError("the weights don't fit the model, whose layers have changed since")
    with torch.no_grad():
        for name, tensor in own.items():
            tensor.copy_(stored[name])
    return module.eval()
