"""What training is given, and what it tells its caller. Plain values and bytes: no paths, no tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Evaluation:
    #: An int, unless a function has stated a fraction.
    epoch: float
    metrics: dict[str, float]


@dataclass(frozen=True)
class Member:
    """One run of a pack. A function's `history` is what it reported before it was paused."""

    run_id: str
    params: dict[str, Any]
    seed: int
    checkpoint: bytes | None = None
    history: tuple[Evaluation, ...] = ()


@dataclass(frozen=True)
class Began:
    """The process now works on these runs, and on no others."""

    run_ids: tuple[str, ...]


@dataclass(frozen=True)
class Advanced:
    """These runs are `fraction` of the way through.

    `news` has each one's evaluations since the last such event. The first after a checkpoint has all of them.
    """

    run_ids: tuple[str, ...]
    fraction: float
    news: Mapping[str, tuple[Evaluation, ...]] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Evaluated:
    """With `Limits.tells_evaluations`: a run has been scored with these weights, and goes on."""

    run_id: str
    evaluation: Evaluation
    weights: bytes


@dataclass(frozen=True)
class Checkpointed:
    """`dump` makes the bytes. It may be called from another thread, while training goes on.

    `epoch` grows as the run gets further. For a function it is at least the number of its reports.
    """

    run_id: str
    epoch: int
    dump: Callable[[], bytes]


@dataclass(frozen=True)
class Finished:
    """`epoch` names the evaluation that stands for the run, whose arrays are the .npz file `artifacts`.

    A run that is `paused` has only come as far as it was asked to.
    """

    run_id: str
    status: Literal["done", "diverged"]
    history: tuple[Evaluation, ...]
    epoch: float
    seconds: float
    provenance: dict[str, str]
    artifacts: bytes | None = None
    paused: bool = False
    #: The part of `seconds` that went to building the model and its data, and to compiling.
    setup_seconds: float = 0.0
    #: From `epoch` too: a module's tensors, or a function's checkpoint.
    weights: bytes | None = None
    #: The checkpoint that a run with more `epochs` would have had at this one's end.
    state: bytes | None = None


@dataclass(frozen=True)
class Failed:
    run_id: str
    error: str
    traceback: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should hear once."""

    text: str


Event = Began | Advanced | Evaluated | Checkpointed | Finished | Failed | Notice

#: What a model's own code has to say, for the runs in training to pass on.
pending_notices: list[Notice] = []
