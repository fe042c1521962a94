"""Takes the engine's trial steps of a model out of the user's sight, before a run that they want to debug."""

import io
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress

from ..borrowing import borrow_device
from ..config import typed
from ..events import Member
from ..packable import Packable
from .choosing import planned
from .habits import Habits
from .speed.mode import Mode


def rehearse(model: type[Packable], member: Member, gpu: bool) -> Habits | None:
    """Afterwards the model is known, so the first step that prints or stops is the run's own.

    Whatever goes wrong here happens again in the run, where the user can see it.
    """
    with ExitStack() as undo, suppress(Exception), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for name, stand_in in {
            "breakpointhook": lambda *_, **__: None,
            "stdin": io.StringIO("continue\n" * 1000),
        }.items():
            undo.callback(setattr, sys, name, getattr(sys, name))
            setattr(sys, name, stand_in)
        config = typed(model.config_class, member.params, member.seed)
        with planned(model, [config], [member.seed], borrow_device(gpu), Mode(), 1) as choice:
            return choice.habits
    return None
