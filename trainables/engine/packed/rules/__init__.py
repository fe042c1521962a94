"""The operations that the general ways would run slowly or wrongly."""

from . import indexing, making, norms, products
from .table import RULES

__all__ = ["RULES", "indexing", "making", "norms", "products"]
