"""A sweep's `search`: what it asks for, and its space."""

from .spec import Search

__all__ = ["Search"]
