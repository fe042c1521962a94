"""Tells the user about an outage of the storage, and decides when the launch stops waiting for its end."""

import math
import time

from ...analysis.store import Unavailable, outages
from ...analysis.text import count
from .interrupts import Interrupts
from .ledger import Ledger
from .progress import Display, duration

#: How often an outage is mentioned, whether it lasts or keeps coming back.
REMINDER_SECONDS = 60.0
#: How long after Ctrl-C the storage may take to answer.
STOP_SECONDS = 3.0


class OutageWatch:
    def __init__(self, ledger: Ledger, display: Display, interrupts: Interrupts) -> None:
        self.ledger, self.outages, self.display, self.interrupts = ledger, ledger.storage.outages, display, interrupts
        #: When the user was first told of the present outage, and when last of any.
        self.began_at: float | None = None
        self.told_at = -math.inf
        self.all_stored_at, self.stop_due = time.monotonic(), math.inf

    def look(self) -> None:
        """Raises if the storage has failed for good, or if a finished run has waited too long for it."""
        self.outages.check()
        now, cause = time.monotonic(), self.outages.cause
        self._tell(now, cause)
        if not (cause and self.ledger.unstored()):
            self.all_stored_at = now
        elif now - self.all_stored_at >= outages.PATIENCE_SECONDS:
            raise outages.given_up(cause)

    def while_waiting(self) -> None:
        """Is called while the launch can do nothing but wait for the storage."""
        self.look()
        if self.interrupts.received and time.monotonic() >= self.note_stop():
            raise self.outages.cause or Unavailable(f"{self.ledger.storage.files.label} doesn't answer")

    def note_stop(self) -> float:
        """Notes that the launch has been interrupted, and returns until when it waits for the storage."""
        self.stop_due = min(self.stop_due, time.monotonic() + STOP_SECONDS)
        return self.stop_due

    def losses(self) -> str:
        """Says what a launch that ends now has not stored."""
        runs = f"{count(unstored, 'finished run')} could not be stored" if (unstored := self.ledger.unstored()) else ""
        return f"{runs}, and will be trained again. " if runs else ""

    def _tell(self, now: float, cause: Unavailable | None) -> None:
        if self.began_at is not None and not self.outages.is_away:
            self.display.say(f"the storage is back after {duration(now - self.began_at)}", again=True)
            self.began_at = None
        elif cause and now - self.told_at >= REMINDER_SECONDS:
            if self.began_at is None:
                self.began_at, patience = now, duration(outages.PATIENCE_SECONDS).removesuffix(" 0 s")
                text = f"the storage is unreachable. Training continues, and results wait up to {patience} ({cause})"
            else:
                waiting = count(self.ledger.unstored(), "finished run")
                text = (
                    f"the storage is still unreachable after {duration(now - self.began_at)}, with {waiting} to store"
                )
            self.told_at = now
            self.display.warn(f"note: {text}", again=True)
