"""Stored results, their statistics, tables and figures. Needs neither torch nor Ray.

A manifest holds all that a table needs, so nothing here reads a sweep file or imports a trainable. Only
`figures.renderer` is specific to some models, since it knows the names of the arrays that they store.
"""

from .loading import load, load_artifacts, load_table
from .store import StorageError

__all__ = ["StorageError", "load", "load_artifacts", "load_table"]
