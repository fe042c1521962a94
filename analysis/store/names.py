"""Names that say in which order files were written, whatever the machines' clocks say.

Every listing of the storage shows its names to a `NameSequence`, whose next name sorts after them. So the storage needs
no counter, and a reader just sorts names. After a launch whose clock was fast, new names show that launch's time until
the real time has caught up.

An earlier release named launches by the clock alone. If that left a superseded launch as a sweep's latest, launching
the sweep again repairs it.
"""

import os
import re
import threading
from collections.abc import Iterable
from datetime import UTC, datetime

_STAMP = re.compile(r"[/.](\d{8}T\d{12})-[0-9a-f]{8}")


def unique_name() -> str:
    """Returns a new name, with this machine's time. Where order matters, ask a `NameSequence`."""
    return _name(_now())


class NameSequence:
    """Gives names that sort after all that it has given or been shown.

    A name starts with the time. If that would sort too early, it starts with the latest known time plus a microsecond.
    """

    def __init__(self) -> None:
        self._latest, self._lock = 0, threading.Lock()

    def follow(self, paths: Iterable[str]) -> None:
        """Takes note of the names in these paths."""
        if stamps := _STAMP.findall("\n".join(paths)):
            with self._lock:
                self._latest = max(self._latest, int(max(stamps).replace("T", "")))

    def new(self) -> str:
        with self._lock:
            self._latest = max(self._latest + 1, _now())
            return _name(self._latest)


def _now() -> int:
    return int(f"{datetime.now(UTC):%Y%m%d%H%M%S%f}")


def _name(stamp: int) -> str:
    day, time = divmod(stamp, 10**12)
    return f"{day:08}T{time:012}-{os.urandom(4).hex()}"
