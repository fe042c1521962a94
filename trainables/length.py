"""Notices whether a model's code reads `epochs`. If it never does, a run is the start of every longer one.

`Config` reports every read for the whole of training. A syntax tree would miss what a library reads, and watching only
the first steps would miss a read that comes late.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from weakref import WeakKeyDictionary

#: The attributes of a config through which `epochs` can be read.
REVEALING = frozenset({"epochs", "__dict__"})
_ENGINE = f"{__package__}.engine."
#: These functions touch all of a config's fields, but pass no value on. A copy is watched as its original is.
_BLIND = frozenset(
    {"__copy__", "__deepcopy__", "__eq__", "hash_func", "__get__", "__getattr__", "model_copy", "hiding"}
)


@dataclass
class LengthReads:
    """`place` is the first line that read `epochs`. The config's `schedule` doesn't count, as it can be compared."""

    place: str = ""
    by_schedule: bool = False

    def include(self, other: "LengthReads") -> None:
        self.place, self.by_schedule = self.place or other.place, self.by_schedule or other.by_schedule


_watching: list[LengthReads] = []
#: For each model and shape. Code may cache what it has read, so a read counts for every later pack of the process.
_seen: WeakKeyDictionary[type, dict[str, LengthReads]] = WeakKeyDictionary()


@contextmanager
def length_watched(model: type, shape: str) -> Iterator[LengthReads]:
    _watching.append(reads := _seen.setdefault(model, {}).setdefault(shape, LengthReads()))
    try:
        yield reads
    finally:
        del _watching[next(i for i, other in enumerate(_watching) if other is reads)]


def note_read(frame: FrameType) -> None:
    """Is called with the frame that reads one of the `REVEALING` attributes of a config."""
    if any(not reads.place for reads in _watching) and (found := users_read(frame)):
        for reads in _watching:
            reads.include(found)


def users_read(frame: FrameType) -> LengthReads | None:
    """Describes the read that a frame makes, or returns None if it is the engine's own."""
    callers: list[FrameType] = []
    is_cached = False  # what a cached property has read for the schedule, other code may read from it unseen
    at: FrameType | None = frame
    while at and not (_module(at).startswith(_ENGINE) and at.f_code.co_name != "__getattribute__"):
        is_ours = _module(at).startswith(("pydantic.", "functools", f"{__package__}.config", _ENGINE))
        if is_ours and not callers and at.f_code.co_name in _BLIND:
            return None
        if not is_ours or at.f_code.co_name == "schedule":
            callers.append(at)
        is_cached |= bool(callers) and _module(at) == "functools"
        at = at.f_back
    if not callers:
        return None
    if at and callers[-1].f_code.co_name == "schedule" and not is_cached:
        return LengthReads(by_schedule=True)
    return LengthReads(f"{os.path.basename(callers[0].f_code.co_filename)}:{callers[0].f_lineno}")


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
