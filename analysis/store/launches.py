"""What a launch notes while it runs, and what the code of a user's model was."""

from .files import FORMAT
from .manifest import Frozen


class Failure(Frozen):
    """Runs that failed in one way, and the node of each. With `score`, they are done, and that score of them failed."""

    error: str
    traceback: str
    runs: dict[str, str]
    score: str = ""


class Failures(Frozen):
    """The failures of one sweep in one launch. A failure is no record: the next launch tries the run again."""

    format: int = FORMAT
    failures: tuple[Failure, ...]


class Pace(Frozen):
    """A sweep that has yet to end. `text` is its progress in words, with the time left."""

    sweep: str
    profile: str
    text: str
    training: int


class Heartbeat(Frozen):
    """A launch's sign of life, which it rewrites every few seconds and removes as it ends.

    `time` is in seconds since 1970.
    """

    format: int = FORMAT
    launch: str
    host: str
    pid: int
    time: float
    devices: str
    sweeps: tuple[Pace, ...]


class Code(Frozen):
    """Each module's path, relative to the trainable's folder, and its text."""

    format: int = FORMAT
    modules: dict[str, tuple[str, str]]
