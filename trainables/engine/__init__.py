"""Trains many runs of one `Packable` as a single batched model."""

from .step import Mode
from .training import train_pack

__all__ = ["Mode", "train_pack"]
