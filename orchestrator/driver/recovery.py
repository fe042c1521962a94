"""What becomes of the runs of a job whose process is gone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..plan.packing import cut

#: "mishap" is what the runs seldom cause: a lost node, or a process that never started.
Cause = Literal["mishap", "crash", "memory", "timeout"]

#: A pack with this much blame is cut in two, and a run alone fails. After one crash it goes on whole, and exact.
MOST_BLAME = 10
_BLAME: dict[Cause, int] = {"mishap": 1, "crash": 5, "memory": 5, "timeout": 10}


@dataclass(frozen=True)
class Verdict:
    packs: list[list[str]]
    failed: list[str]


class Recovery:
    def __init__(self) -> None:
        #: For each run: its blame, and its checkpoint's epoch when it got that.
        self.blame: dict[str, tuple[int, int]] = {}

    def judge(self, suspects: Sequence[str], cause: Cause, epochs: Mapping[str, int], divisible: bool) -> Verdict:
        """`suspects` were in training, and now have checkpoints at `epochs`. Progress since a loss wipes its blame out.

        They aren't `divisible` if none of them had begun, so that no one of them can be the cause.
        """
        earlier = [(self.blame[run], epochs.get(run, 0)) for run in suspects if run in self.blame]
        blame = _BLAME[cause] + max((amount for (amount, then), now in earlier if now <= then), default=0)
        packs, divisible = [list(suspects)], divisible and len(suspects) > 1
        if divisible and (blame >= MOST_BLAME or cause == "memory"):
            packs, blame = cut(suspects, 2), _BLAME["crash"]
        elif blame >= MOST_BLAME:
            return Verdict([], list(suspects))
        self.blame |= {run: (blame, epochs.get(run, 0)) for run in suspects}
        return Verdict(packs, [])
