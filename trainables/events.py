"""What training is given, and what it tells its caller. Plain values and bytes: no paths, no tensors."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Member:
    """One run of a pack."""

    run_id: str
    params: dict[str, Any]
    seed: int
    checkpoint: bytes | None = None


@dataclass(frozen=True)
class Evaluation:
    epoch: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Advanced:
    """These runs are `fraction` of the way through."""

    run_ids: tuple[str, ...]
    fraction: float


@dataclass(frozen=True)
class Checkpointed:
    run_id: str
    epoch: int
    state: bytes


@dataclass(frozen=True)
class Finished:
    """`history` ends with the run's final evaluation. `artifacts` is an .npz file."""

    run_id: str
    status: Literal["done", "diverged"]
    history: tuple[Evaluation, ...]
    seconds: float
    provenance: dict[str, str]
    artifacts: bytes | None = None


@dataclass(frozen=True)
class Failed:
    run_id: str
    error: str
    traceback: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should hear once."""

    text: str


Event = Advanced | Checkpointed | Finished | Failed | Notice
