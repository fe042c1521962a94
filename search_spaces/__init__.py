"""Sweep and cluster files: reading, checking, and expansion into runs. Only `InputError` is for users."""

from .errors import InputError

__all__ = ["InputError"]
