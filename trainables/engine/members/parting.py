"""What is raised where a pack's members can't go on together."""

import sys
import sysconfig
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType

import pydantic
import torch

_ENGINE, _TORCH = str(Path(__file__).parents[1]), str(Path(torch.__file__).parent)
_TORCH_PLUMBING = [str(Path(_TORCH, start)) for start in ("_", "overrides", "autograd")]
_CONFIG = str(Path(_ENGINE).with_name("config.py")), str(Path(pydantic.__file__).parent)
_STANDARD = sysconfig.get_path("stdlib")


class Parted(BaseException):
    """`reason` completes "runs train alone, because". Members whose `ways` are equal may still share a pack.

    `advice` is a sentence that says how the model could be packed. This is not an `Exception`, so that a model's own
    `except` doesn't swallow it.
    """

    def __init__(self, reason: str, ways: Sequence[Hashable] | None = None, advice: str = "") -> None:
        super().__init__(reason)
        self.reason, self.ways, self.advice = reason, ways, advice


def place() -> str:
    """The innermost line of the model's code that is running, or else of PyTorch's, as ", at line 3 of model.py"."""
    return _place(walk_stack(sys._getframe()))


def place_of(error: BaseException) -> str:
    return _place(reversed(list(walk_tb(error.__traceback__))))


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    lines = [(frame.f_code.co_filename, line) for frame, line in frames]
    ends = (i for i, (file, _) in enumerate(lines) if file.endswith(str(Path("engine", "step.py"))))
    lines = [(file, line) for file, line in lines[: next(ends, None)] if not _is_plumbing(file)]
    own = [(file, line) for file, line in lines if not file.startswith(_TORCH)]
    return "".join(f", at line {line} of {Path(file).name}" for file, line in (own or lines)[:1])


def _is_plumbing(file: str) -> bool:
    is_standard = file.startswith(_STANDARD) and "site-packages" not in file
    return is_standard or file.startswith((_ENGINE, "<frozen", *_CONFIG, *_TORCH_PLUMBING))
