"""Decides what becomes of the runs of a job that has ended without them."""

from collections.abc import Mapping, Sequence

from ..worker.messages import Cause

#: A pack with this much blame is split in half, and a run alone fails. After one crash it resumes whole, and exactly.
MOST_BLAME = 10
_BLAME: dict[Cause, int] = {"mishap": 1, "gpu": 1, "crash": 5, "memory": 5, "timeout": 10}


class Recovery:
    def __init__(self) -> None:
        #: For each run: its blame, and its checkpoint's epoch when it got that.
        self.blame: dict[str, tuple[int, int]] = {}

    def parts(self, suspects: Sequence[str], cause: Cause, epochs: Mapping[str, int] | None, divisible: bool) -> int:
        """In how many packs to try the runs again that were in training. With 0, they fail.

        They now have checkpoints at `epochs`, and progress since a loss wipes its blame out. So does an outage, when
        `epochs` is None. They aren't `divisible` if none of them had begun, so that no one of them can be the cause.
        """
        if epochs is None:
            epochs, self.blame = {}, {run: blame for run, blame in self.blame.items() if run not in suspects}
        earlier = [(self.blame[run], epochs.get(run, 0)) for run in suspects if run in self.blame]
        blame, parts = _BLAME[cause] + max((amount for (amount, then), now in earlier if now <= then), default=0), 1
        if divisible and len(suspects) > 1 and (blame >= MOST_BLAME or cause == "memory"):
            blame, parts = _BLAME["crash"], 2
        elif blame >= MOST_BLAME:
            return 0
        self.blame |= {run: (blame, epochs.get(run, 0)) for run in suspects}
        return parts
