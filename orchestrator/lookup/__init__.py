"""Finds the code that a sweep names: its trainable or its command, and its scores."""

from .named import find

__all__ = ["find"]
