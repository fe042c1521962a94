"""How the result of a `score` is stored: as a record of its own, whose id follows from the record that it scores."""

import hashlib

from .records import Record

#: The start of the `trainable` of such a record.
SCORE = "score "


def score_id(key: str, record: Record) -> str:
    """Returns the run id of a score's record. A rerun has other weights, and so gets another."""
    return hashlib.sha256(f"{key}/{record.run_id}/{record.attempt}".encode()).hexdigest()[:16]
