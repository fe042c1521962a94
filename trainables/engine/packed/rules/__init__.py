"""The operations that the general ways would run slowly or wrongly."""

from . import activations, cells, convolutions, indexing, losses, making, norms, products
from .table import RULES

__all__ = ["RULES", "activations", "cells", "convolutions", "indexing", "losses", "making", "norms", "products"]
