"""The call of a function that is under way, where the stand-ins for Ray Tune find it."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .tasks import CallTask, Listener

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory


class CurrentCall(NamedTuple):
    task: CallTask
    listener: Listener
    scratch: Path
    #: The checkpoints that it has resumed from, which are removed as it ends.
    unpacked: "list[TemporaryDirectory[str]]"


#: It holds one call, or none.
CURRENT: list[CurrentCall] = []
