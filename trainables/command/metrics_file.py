"""Reads the lines that a program appends to its file of metrics, while it is writing them."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .template import METRICS

#: So many of the bytes that were read before are compared at each look, and all of them at the end.
_COMPARED = 4096
_SHOWN = 200
LINE_ADVICE = 'Each line must be one JSON object, such as {"epoch": 1, "loss": 0.25}.'

Report = dict[str, Any]


class BadMetrics(Exception):
    """The file holds something else than lines of metrics."""


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path, self.read = path, bytearray()
        #: The numbered lines that are whole and not yet taken, and where the next one starts.
        self.waiting: deque[tuple[int, bytes]] = deque()
        self.lines = self.end_of_lines = 0
        path.write_bytes(b"")

    def look(self, is_final: bool = False) -> None:
        """Reads what is new. A line waits for its newline, unless the program has ended."""
        start = 0 if is_final else max(0, len(self.read) - _COMPARED)
        known, found = self.read[start:], b""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(start)
            found = file.read()
        if not found.startswith(known):
            if not is_final and known.startswith(found):  # it may be writing the same lines again, and then more
                return
            raise BadMetrics(f'lines of ${METRICS} were overwritten. Append to it, as with open(path, "a") or >>.')
        self.read += found[len(known) :]
        *whole, rest = bytes(self.read[self.end_of_lines :]).split(b"\n")
        if is_final and rest:
            whole, rest = [*whole, rest], b""
        self.waiting += enumerate(whole, self.lines + 1)
        self.lines, self.end_of_lines = self.lines + len(whole), len(self.read) - len(rest)

    def take(self) -> Iterator[Report]:
        """Yields the reports that have been read, each once. It never gets past a malformed line."""
        while self.waiting:
            report = _parsed(*self.waiting[0])
            self.waiting.popleft()
            if report:
                yield report


def _parsed(number: int, line: bytes) -> Report:
    """Returns a line's report, which is empty for a blank line."""
    try:
        report = json.loads(line.decode("utf-8-sig").strip() or "{}")
    except (ValueError, RecursionError):
        report = None
    if not isinstance(report, dict):
        text = line.decode(errors="replace").strip()
        shown = text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
        raise BadMetrics(f"line {number} of ${METRICS} is malformed: `{shown}`. {LINE_ADVICE}")
    return report
