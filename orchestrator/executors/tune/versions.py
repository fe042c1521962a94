"""The versions of Ray that catsweep is tested on."""

import re

import ray

from ....trainables.events import Notice

OLDEST, NEWEST = (2, 55), (2, 61)
#: From this one on, a worker may be a fork. One of 2.55 reads its job's id as Ray is imported, and fails without it.
FORKS_WORKERS = (2, 61)


def installed() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ray.__version__)[:2]))


def range_notices() -> list[Notice]:
    """Returns a warning if the installed Ray is outside the tested range. It is used all the same."""
    if OLDEST <= installed() <= NEWEST:
        return []
    version = ray.__version__
    oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    return [Notice(f"Ray {version} is untested: catsweep is tested on Ray {oldest} to {newest}. Continuing anyway.")]
