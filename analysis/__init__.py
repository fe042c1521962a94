"""Stored results, their statistics and their tables. Needs neither torch nor Ray."""

from .results import load, load_artifacts
from .store import StorageError

__all__ = ["StorageError", "load", "load_artifacts"]
