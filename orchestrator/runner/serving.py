"""A runner's process, which takes tasks from its worker through a socket.

On a GPU, each fork starts CUDA for itself. Each also pays for the imports that its function makes, apart from those in
`_WARM`.
"""

import faulthandler
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from ...trainables.cuda_state import needs_new_process
from ...trainables.events import Began, Checkpointed
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from . import collector, forking
from .channel import Channel
from .conversation import Conversation
from .generators import GlobalGenerators
from .lifeline import Lifeline
from .obstacles import Obstacles
from .performer import Performer
from .tasks import Assignment, Broke, CallEnded, CallTask, PackEnded, PackTask, Ready

#: For each library that a function's code names, what its runs would each take long to import. An optimiser of
#: PyTorch's imports its compiler. None of these reads a setting, as it is imported, that changes more than rounding.
_WARM = {"numpy": "numpy.random", "torch": "torch._dynamo", "ray": "ray.tune"}
_REHEARSALS = 20


def _serve(channel: Channel, performer: Performer, is_last: bool) -> None:
    """Carries out the next task. If it `is_last` in this process, it ends as a script would."""
    while isinstance(task := channel.receive(), Trainable):
        channel.send(Ready(performer.load(task)))
    conversation = Conversation(channel)
    try:
        if isinstance(task, CallTask):
            conversation.start_clock(task.timeout)
            ending = performer.call(task, conversation)
            is_spent = not is_last and needs_new_process()
            may_linger = is_last and forking.may_linger()
            conversation.end(CallEnded(ending, is_spent, may_linger))
            if may_linger:
                forking.end_as_a_script()
                channel.send(None)
        else:
            _train_pack(task, performer, conversation)
    except BaseException as error:
        conversation.end(Broke(summary(error), traceback.format_exc()))
        raise


def _train_pack(task: PackTask, performer: Performer, conversation: Conversation) -> None:
    for event in performer.train_pack(task._replace(limits=replace(task.limits, order=conversation.order))):
        if isinstance(event, Began):
            conversation.start_clock(task.timeout)
        conversation.tell(
            replace(event, dump=partial(bytes, event.dump())) if isinstance(event, Checkpointed) else event
        )
        if isinstance(event, Began):  # or what these runs print first could go into the log of those before
            conversation.await_worker()
    conversation.end(PackEnded(needs_new_process()))


def _rehearse(scratch: Path) -> None:
    """Serves a function that does nothing. Python rewrites code as it first runs it, which each fork would repeat."""
    idle = Performer(scratch, owns_process=True)
    idle.target = lambda config: {"loss": 0.0}
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for _ in range(_REHEARSALS):
            (worker := Channel(theirs.fileno())).send(CallTask("", {"seed": 0}, str(scratch), None, 1, 0, None))
            _serve(Channel(ours.fileno()), idle, is_last=False)
            worker.receive()


def _isolate(channel: Channel, lifeline: Lifeline, performer: Performer, assignment: Assignment) -> None:
    """Gives each task a fork. Where that wouldn't be a whole copy, this process takes one task itself."""
    obstacles, generators, trainable = Obstacles(), GlobalGenerators(), assignment.trainable
    with generators.watched(trainable.source.modules if trainable.source else ()):
        unusable = performer.load(trainable) if assignment.sharing == "forked" else None
    for library, module in _WARM.items():
        if forking.IS_SAFE and trainable.imports(library) and not unusable:
            with suppress(Exception):  # the user's own import will tell
                import_module(module)
    obstacle = None if unusable else obstacles.find(trainable, generators.drew_unseeded)
    channel.send(Ready(unusable, obstacle))
    if unusable or obstacle is not None:
        collector.release()
        _serve(channel, performer, is_last=True)
        return

    def serve_in_fork() -> None:
        generators.reset()
        _serve(channel, performer, is_last=True)

    _rehearse(assignment.scratch)
    forking.fork_in_turn(serve_in_fork, lifeline, obstacles.read_files())


def main() -> NoReturn:
    """Its arguments are the descriptors of the socket, of the lifeline, and of a file for its last words."""
    talk, life, faults = map(int, sys.argv[1:])
    for descriptor in (talk, life, faults):
        os.set_inheritable(descriptor, False)
    channel, lifeline = Channel(talk), Lifeline(life)
    faulthandler.enable(faults)
    # A script gets these as a shell leaves them, and not as Ray has them.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assignment: Assignment = channel.receive()
        source = assignment.trainable.source
        sys.argv = [source.modules[assignment.trainable.module].path if source and source.modules else ""]
        performer = Performer(assignment.scratch, owns_process=True, ray_address=assignment.ray_address)
        if assignment.sharing == "shared":
            channel.send(Ready(performer.load(assignment.trainable)))
            collector.release()
            while True:
                _serve(channel, performer, is_last=False)
        _isolate(channel, lifeline, performer, assignment)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # it must not wait for the threads that a run has left
