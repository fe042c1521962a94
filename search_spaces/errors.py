"""The error for bad input, and the places that it names."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path


class InputError(ValueError):
    """A mistake in a file or an option, found before anything is trained."""

    place: "Place | None" = None


@dataclass(frozen=True)
class Place:
    """Where a value was written: in a file, or in an option, which has no line. Paths are relative to `folder`."""

    source: str
    folder: Path
    line: int | None = None
    key: str = ""

    def at(self, line: int, key: str | None = None) -> "Place":
        """Returns another line of the same source, one key further down if one is given."""
        path = self.key if key is None else f"{self.key}.{key}" if self.key else key
        return Place(self.source, self.folder, None if self.line is None else line, path)

    def root(self) -> "Place":
        return replace(self.at(1), key="")

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def error(self, message: str) -> InputError:
        error = InputError(": ".join(filter(None, [str(self), self.key, message])))
        error.place = self
        return error


def suggest(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence with the nearest valid name, or else with the choices."""
    names = list(valid)
    folded = {candidate.lower(): candidate for candidate in names}
    if close := difflib.get_close_matches(name.lower(), folded, 1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from: {', '.join(names[:40])}{', …' if len(names) > 40 else ''}." if names else "There are none."
