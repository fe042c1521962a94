"""What a launch shows: progress and notices on standard error, tables on standard output."""

import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from ..analysis.formats import printable

#: How often progress is printed where there is no terminal to draw on.
LINE_SECONDS = 10.0


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60} h {minutes % 60} min"
        if minutes >= 60
        else f"{minutes} min {seconds} s".removeprefix("0 min ")
    )


@dataclass
class Meter:
    """How far the runs that one sweep waits for have come."""

    fractions: dict[str, float]
    ended: int = 0
    work: float = field(init=False)
    #: The time and the work done at the first news, so that start-up and resumed epochs don't bias the rate.
    first: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.work = sum(self.fractions.values())

    def advance(self, run_ids: Iterable[str], fraction: float, now: float) -> None:
        for run_id in run_ids:
            if run_id in self.fractions:
                self.work += fraction - self.fractions[run_id]
                self.fractions[run_id] = fraction
                self.ended += fraction == 1
                if self.first is None or self.first[0] == now:
                    self.first = now, self.work

    def share(self) -> float:
        return self.work / len(self.fractions)

    def text(self, now: float) -> str:
        runs = f"{self.ended:,} of {len(self.fractions):,} runs"
        if self.first is None or self.work <= self.first[1]:
            return f"{runs}, {'started' if self.first else 'waiting'}"
        left = (len(self.fractions) - self.work) * (now - self.first[0]) / (self.work - self.first[1])
        return f"{runs}, about {duration(left)} left"


class Display:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.bars = Progress(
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

    def say(self, text: str) -> None:
        """Each text once."""
        if text not in self.said:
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
