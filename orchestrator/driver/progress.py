"""What a launch shows: progress and notices on standard error, tables on standard output."""

import logging
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn

from ...analysis.tables.table import Table
from ...analysis.tables.terminal import for_stream
from ...analysis.text import printable
from .notebook import Notebook, in_kernel

LOGGER = logging.getLogger("catsweep")
#: How often progress is told where there is no terminal to draw on.
LINE_SECONDS = 60.0


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


@dataclass(frozen=True)
class Progress:
    """How far a sweep has come, in runs and parts of runs."""

    done: float
    total: float
    text: str


class Meter:
    """Tells the time left from the rate since the first news, so that start-up and resumed epochs don't bias it."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.first: tuple[float, float] | None = None

    def update(self, progress: Progress, now: float) -> None:
        if self.first is None and progress.done > self.progress.done:
            self.first = now, progress.done
        self.progress = progress

    def share(self) -> float:
        return self.progress.done / self.progress.total if self.progress.total else 1.0

    def text(self, now: float) -> str:
        done, total, text = self.progress.done, self.progress.total, self.progress.text
        if self.first is None or done <= self.first[1]:
            return f"{text}, {'started' if self.first else 'waiting'}"
        return f"{text}, about {duration((total - done) * (now - self.first[0]) / (done - self.first[1]))} left"

    def line(self, now: float) -> str:
        return f"{self.share():.0%}, {self.text(now)}"


class Display:
    """Messages go to `LOGGER`. Where nobody has given that a handler, they are printed, from its level up."""

    def __init__(self) -> None:
        # This is asked before a user's module is imported, which may set up logging for its own ends.
        self.is_logging = LOGGER.hasHandlers() or LOGGER.disabled or LOGGER.getEffectiveLevel() > logging.WARNING
        self.console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False
        )
        self.bars = rich.progress.Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self.notebook = Notebook() if in_kernel() else None
        self.said: set[str] = set()
        self.shown_at = time.monotonic()

    def _prints(self, level: int) -> bool:
        return not self.is_logging and level >= LOGGER.level and level > LOGGER.manager.disable

    def say(self, text: str, level: int = logging.INFO, again: bool = False) -> None:
        """Passes a message on, unless it has been said before and isn't wanted `again`."""
        if text in self.said and not again:
            return
        self.said.add(text)
        if self.is_logging:
            LOGGER.log(level, printable(text))
        elif self._prints(level) and self.notebook:
            self.notebook.say(printable(text), is_warning=level >= logging.WARNING)
        elif self._prints(level):
            self.console.print(printable(text))

    def warn(self, text: str, again: bool = False) -> None:
        self.say(text, logging.WARNING, again)

    def output(self, text: str) -> None:
        self.clear()
        print(text, file=sys.stdout, flush=True)

    def tables(self, tables: Sequence[Table]) -> None:
        if self.notebook:
            self.clear()
            self.notebook.tables(tables)
        else:
            self.output("".join(for_stream(tables, sys.stdout)))

    def show(self, meters: Mapping[str, Meter]) -> None:
        """Draws a bar for each sweep on a terminal or in a notebook. Elsewhere it says a line now and then."""
        now = time.monotonic()
        if self.notebook and self._prints(logging.INFO):
            self.notebook.show([(name, meter.share(), meter.line(now)) for name, meter in meters.items()])
        elif self.console.is_interactive and self._prints(logging.INFO):
            for task in self.bars.task_ids:
                self.bars.remove_task(task)
            for name, meter in meters.items():
                self.bars.add_task(name, total=1000, completed=int(meter.share() * 1000), text=meter.text(now))
            self.bars.start()
            self.bars.refresh()
        elif now - self.shown_at >= LINE_SECONDS:
            self.shown_at = now
            if started := [f"{name}: {meter.line(now)}" for name, meter in meters.items() if meter.first]:
                self.say("; ".join(started), again=True)

    def clear(self) -> None:
        if self.notebook:
            self.notebook.clear()
        if self.bars.live.is_started:
            self.bars.stop()
