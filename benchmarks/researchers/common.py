"""The synthetic data that several models share, and the types of a step's arguments."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from catsweep.trainables import Data

Batch = Mapping[str, Tensor]
#: Floats in a plain loop and in `build_optimizers`, and tensors in a pack's step.
Numbers = Mapping[str, Any]
Terms = dict[str, Tensor]

EXAMPLES, HELD_OUT = 2048, 128
CLASSES, VOCABULARY = 10, 64


def split(device: torch.device, **columns: Tensor) -> Data:
    """Holds out the rows after the first `EXAMPLES`."""
    return Data(
        train={name: column[:EXAMPLES].to(device) for name, column in columns.items()},
        held_out={name: column[EXAMPLES:].to(device) for name, column in columns.items()},
    )


def images(device: torch.device, channels: int, size: int) -> Data:
    """A smooth pattern for each class, with noise. Pixels lie between 0 and 1."""
    patterns = F.interpolate(torch.randn(CLASSES, channels, 4, 4), size=size, mode="bilinear")
    labels = torch.randint(CLASSES, (EXAMPLES + HELD_OUT,))
    noise = torch.randn(len(labels), channels, size, size)
    return split(device, x=(2 * patterns[labels] + noise).sigmoid(), y=labels)


def ring(device: torch.device) -> Data:
    """Eight Gaussians on a circle."""
    angles = torch.randint(8, (EXAMPLES + HELD_OUT,)) * math.pi / 4
    centres = 2 * torch.stack([angles.cos(), angles.sin()], dim=1)
    return split(device, x=centres + 0.1 * torch.randn_like(centres))


def text(length: int) -> Tensor:
    """Tokens of which each is a small random step from the one before."""
    return torch.randint(1, 5, (length,), generator=torch.Generator().manual_seed(0)).cumsum(0) % VOCABULARY


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(-1) == labels).float().mean()
