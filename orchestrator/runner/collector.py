"""Holds the garbage collector back while a process imports Ray and torch, where it takes a fifth of the time."""

import gc

_USUAL, _HELD = gc.get_threshold(), 1_000_000


def hold() -> None:
    gc.set_threshold(_HELD)


def release() -> None:
    """What has been imported stays for good, so later collections pass it over."""
    if gc.get_threshold()[0] == _HELD:
        gc.freeze()
        gc.set_threshold(*_USUAL)
