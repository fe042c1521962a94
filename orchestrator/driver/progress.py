"""What a launch shows: progress and notices on standard error, tables on standard output."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn

from ...analysis.text import printable

#: How often progress is printed where there is no terminal to draw on.
LINE_SECONDS = 10.0


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min {seconds} s".removeprefix("0 min ")
    )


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


class Display:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.bars = rich.progress.Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[text]}", markup=False),
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.said: set[str] = set()
        self.shown_at = time.monotonic()

    def say(self, text: str, again: bool = False) -> None:
        """Each text once, unless `again`."""
        if again or text not in self.said:
            self.said.add(text)
            self.console.print(printable(text))

    def output(self, text: str) -> None:
        self.clear()
        print(text, file=sys.stdout, flush=True)

    def show(self, meters: Mapping[str, Meter]) -> None:
        now, live = time.monotonic(), self.console.is_interactive
        if now - self.shown_at < (0.5 if live else LINE_SECONDS):
            return
        self.shown_at = now
        if not live:
            for name, meter in meters.items():
                if meter.first:
                    self.console.print(f"{name}: {meter.share():.0%}, {meter.text(now)}")
            return
        for task in self.bars.task_ids:
            self.bars.remove_task(task)
        for name, meter in meters.items():
            self.bars.add_task(name, total=1000, completed=int(meter.share() * 1000), text=meter.text(now))
        self.bars.start()
        self.bars.refresh()

    def clear(self) -> None:
        if self.bars.live.is_started:
            self.bars.stop()
