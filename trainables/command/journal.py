"""Keeps a program's reports beside its own files, so that its history is whole when it resumes from those.

A function waits at each report, but a program runs on until it is ended. So its files may be further than the reports
that the run has taken, and it may have been ended between saving an epoch and reporting it.
"""

import itertools
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..function.numbering import stated_epoch
from .metrics_file import Report

_OURS = ".catsweep"
#: The `ending` of a program that its run has ended.
CUT_OFF = "cut off"
_ROUNDING = 1e-6


class Journal:
    """It is written only once the program has files in `folder`, which the `links` there are not."""

    def __init__(self, folder: Path, links: Collection[str]) -> None:
        self.folder, self.path, self.ours = folder, folder / _OURS / "reports.jsonl", {_OURS, *links}
        entries = []
        with suppress(FileNotFoundError, ValueError), self.path.open("rb") as lines:  # a kill may cut a line short
            for line in lines:
                entries.append(json.loads(line))
        #: What earlier calls reported, and how the last of them ended, if that is known.
        self.earlier: list[Report] = [entry for entry in entries if isinstance(entry, dict)]
        self.ending: str | None = entries[-1] if entries and isinstance(entries[-1], str) else None
        self._unwritten: list[Report | str] = []
        #: The mode in which to write next. It is None while the file must stay as it is.
        self._mode: str | None = None

    def own_files(self) -> list[str]:
        return [name for name in os.listdir(self.folder) if name not in self.ours]

    def begin(self, reports: Iterable[Report]) -> None:
        """Replaces the earlier calls' reports."""
        self._unwritten, self._mode = list(reports), "w"
        self.path.unlink(missing_ok=True)

    def add(self, *entries: Report | str) -> None:
        """Notes reports, or how the call has ended, and writes what is due."""
        self._unwritten += entries
        if self._unwritten and (self._mode == "a" or (self._mode and self.own_files())):
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open(self._mode, encoding="utf-8") as file:
                file.writelines(f"{json.dumps(entry)}\n" for entry in self._unwritten)
            self._unwritten, self._mode = [], "a"

    def set_files_aside(self) -> Path:
        """Gives the program an empty folder, and returns where its files are now."""
        self.path.parent.mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=self.path.parent))
        aside.chmod(self.folder.stat().st_mode)
        for name in self.own_files():
            (self.folder / name).rename(aside / name)
        return aside


def epoch_of(report: Report) -> float | None:
    return stated_epoch(report) if isinstance(report.get("epoch"), int | float) else None


def can_be_joined(earlier: Sequence[Report]) -> bool:
    """Whether the reports state epochs in order, without which nothing shows where a new call goes on."""
    epochs = [epoch for epoch in map(epoch_of, earlier) if epoch is not None]
    return len(epochs) == len(earlier) and epochs == sorted(epochs)


def needs_more(earlier: Sequence[Report], fresh: Sequence[Report]) -> bool:
    """Whether `kept` needs another report. With no earlier ones, only a second epoch shows how far apart they are."""
    if not fresh:
        return True
    first = epoch_of(fresh[0])
    return not earlier and first is not None and first > 1 and epoch_of(fresh[-1]) == first


def kept(earlier: Sequence[Report], fresh: Sequence[Report]) -> list[Report] | None:
    """Returns the earlier reports that come before a new call's first, or None if some may be missing in between."""
    if not fresh:
        return None
    first = epoch_of(fresh[0])
    if not earlier:
        second = epoch_of(fresh[-1])
        is_late = first is not None and second is not None and first != second and first > max(1, second - first)
        return None if is_late else []
    if first is None:
        return None
    epochs = [report["epoch"] for report in earlier]
    if first > epochs[-1]:
        steps = [after - before for before, after in itertools.pairwise(epochs) if after > before]
        last_names = {name for report in earlier if report["epoch"] == epochs[-1] for name in report}
        is_next = first <= epochs[-1] + min(steps, default=epochs[-1] or 1) + _ROUNDING
        return list(earlier) if is_next and all(report.keys() <= last_names for report in earlier) else None

    def is_before(report: Report) -> bool:
        is_other_part = report["epoch"] == first and report.keys() & fresh[0].keys() == {"epoch"}
        return report["epoch"] < first or is_other_part

    return list(itertools.takewhile(is_before, earlier))
