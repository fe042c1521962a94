"""Stored results, their statistics, tables and figures. Needs neither torch nor Ray."""

from .loading import load, load_artifacts, load_table
from .store import StorageError

__all__ = ["StorageError", "load", "load_artifacts", "load_table"]
