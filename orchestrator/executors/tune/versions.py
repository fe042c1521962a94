"""The versions of Ray that catsweep is tested on."""

import re

import ray

from ....trainables.events import Notice

OLDEST, NEWEST = (2, 55), (2, 61)


def range_notices() -> list[Notice]:
    """Returns a warning if the installed Ray is outside the tested range. It is used all the same."""
    version = ray.__version__
    if OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        return []
    oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    return [Notice(f"Ray {version} is untested: catsweep is tested on Ray {oldest} to {newest}. The launch goes on.")]
