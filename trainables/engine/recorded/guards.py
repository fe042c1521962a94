"""Tells before a step what its Python would read from a counter in a buffer, as `AveragedModel` has one.

A recording then stands in only for steps that would read what it did.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ..recorder import Call, Reading, Recorder
from . import program

#: A value that takes more operations to compute isn't worth computing twice.
LONGEST = 8


@dataclass
class Guard:
    recording: Recorder
    reading: Reading
    calls: list[Call]

    def __post_init__(self) -> None:
        read, self.found = self.reading.call, None
        noting = replace(read, function=lambda *args, **kwargs: setattr(self, "found", read.function(*args, **kwargs)))
        self.run = program.excerpt(self.recording, [*self.calls, noting])

    def holds(self) -> bool:
        self.run()
        return bool(self.found == self.reading.value)


def guards(recording: Recorder, inputs: Collection[str | None]) -> list[Guard] | None:
    """For each value read that may change. None unless all follow from memory that the members share, as it was."""
    varying = {"draw", *recording.written, *inputs}
    ruled_out = {"draw", *inputs, *(name for storage, name in recording.constants.items() if "span" in vars(storage))}
    found = []
    for reading in (reading for reading in recording.readings if reading.sources & varying):
        calls = None if reading.sources & ruled_out or reading.value is None else _leading_to(reading, recording)
        if calls is None or len(calls) > LONGEST:
            return None
        found.append(Guard(recording, reading, calls))
    return found


def _leading_to(reading: Reading, recording: Recorder) -> list[Call] | None:
    """None if the step changes anything on the way in place."""
    needed, calls = {use.name for use in reading.call.uses()}, list[Call]()
    for call in reversed(recording.calls[: reading.place]):
        if call.writes & needed:
            return None
        if any(use and use.name in needed for use in call.results):
            calls.insert(0, call)
            needed |= {use.name for use in call.uses()}
    return calls
