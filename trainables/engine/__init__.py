"""Trains many runs of one `Packable`: recorded, packed or alone, and each as a plain loop would."""

from .device import claim_device
from .speed.mode import Mode
from .training import train_pack
from .weights import restore_model

__all__ = ["Mode", "claim_device", "restore_model", "train_pack"]
