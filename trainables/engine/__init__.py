"""Trains many runs of one `Packable` as a single batched model."""

from .device import claim_device
from .step import Mode
from .training import train_pack
from .weights import restore_model

__all__ = ["Mode", "claim_device", "restore_model", "train_pack"]
