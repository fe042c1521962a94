"""A runner's process, which takes tasks from its worker through a socket."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from typing import NoReturn

from ...trainables.events import Began, Checkpointed
from ...trainables.limits import Order
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from . import forking
from .generators import GlobalGenerators
from .lifeline import Lifeline
from .obstacles import Obstacles
from .performer import Performer
from .stacks import stack_at_timeout
from .tasks import Assignment, Broke, CallProgress, CallTask, OrderWanted, Task, TaskDone, TimeIsUp, Unforkable

#: How long an order is taken to stand. A pack asks at every step.
ORDER_SECONDS = 0.02
#: For each library that a function's code names, what its runs would each take long to import. An optimiser of
#: PyTorch's imports its compiler. None of these reads a setting, as it is imported, that changes more than rounding.
_WARM = {"numpy": "numpy.random", "torch": "torch._dynamo", "ray": "ray.tune"}


class _Line:
    """The worker, for one task. Any thread may speak, until the task has ended."""

    def __init__(self, link: Connection) -> None:
        self.link, self.lock, self.is_open = link, threading.Lock(), True
        self.standing: Order = None
        self.asked_at = time.monotonic()

    def order(self) -> Order:
        if time.monotonic() - self.asked_at >= ORDER_SECONDS:
            self._ask(OrderWanted())
        return self.standing

    def keep(self, progress: CallProgress) -> None:
        self._ask(replace(progress, checkpoint=_dumped(progress.checkpoint)) if progress.checkpoint else progress)

    def _ask(self, question: OrderWanted | CallProgress) -> None:
        with self.lock:
            if not self.is_open:
                raise RuntimeError("this thread's run has ended")
            self.link.send([question])
            self.standing, self.asked_at = self.link.recv(), time.monotonic()

    def tell(self, *messages: object, last: bool = False) -> None:
        with self.lock:
            if self.is_open:
                self.link.send(messages)
            self.is_open &= not last


def _dumped(checkpoint: Checkpointed) -> Checkpointed:
    return replace(checkpoint, dump=partial(bytes, checkpoint.dump()))


def _serve(link: Connection, performer: Performer, is_last: bool) -> None:
    """Carries out the next task. If it `is_last` in this process, it ends as a script would."""
    task: Task = link.recv()
    line, trainer, timer = _Line(link), threading.get_ident(), None
    task = replace(task, limits=replace(task.limits, order=line.order))
    held: list[object] = []  # a function's events come at its end, and are sent as one
    try:
        for event in performer.perform(task, line.keep):
            if isinstance(event, Began) and task.timeout:
                if timer:
                    timer.cancel()
                seconds = min(task.timeout, threading.TIMEOUT_MAX)
                timer = threading.Timer(seconds, lambda: line.tell(TimeIsUp(stack_at_timeout(trainer))))
                timer.start()
            if isinstance(task, CallTask) and not isinstance(event, Began):
                held.append(event)
            else:
                line.tell(_dumped(event) if isinstance(event, Checkpointed) else event)
        if is_last:
            forking.end_as_a_script()
    except BaseException as error:
        line.tell(*held, Broke(summary(error), traceback.format_exc()), last=True)
        raise
    finally:
        if timer:
            timer.cancel()
    line.tell(*held, TaskDone(), last=True)


def _warm_up(trainable: Trainable) -> None:
    for library, module in _WARM.items():
        if trainable.imports(library):
            with suppress(Exception):  # the user's own import will tell
                import_module(module)


def _isolate(link: Connection, lifeline: Lifeline, performer: Performer, assignment: Assignment) -> None:
    """Gives each task a fork. Where that wouldn't be a whole copy, this process takes one task itself."""
    obstacles, generators = Obstacles(), GlobalGenerators()
    with generators.watched():
        if assignment.sharing == "forked":
            performer.load(assignment.trainable)
        if forking.IS_SAFE:
            _warm_up(assignment.trainable)
    if obstacle := obstacles.find():
        link.send([Unforkable(obstacle)])
        _serve(link, performer, is_last=True)
        return

    def serve_in_fork() -> None:
        generators.reset()
        _serve(link, performer, is_last=True)

    forking.fork_in_turn(serve_in_fork, lifeline, obstacles.read_files())


def main() -> NoReturn:
    """Its arguments are the descriptors of the socket, of the lifeline, and of a file for its last words."""
    socket, pipe, faults = map(int, sys.argv[1:])
    for descriptor in (socket, pipe, faults):
        os.set_inheritable(descriptor, False)
    link, lifeline = Connection(socket), Lifeline(pipe)
    faulthandler.enable(faults)
    try:
        # A script gets these as a shell leaves them, and not as Ray has them.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        forking.keep_from_children(link)
        assignment: Assignment = link.recv()
        source = assignment.trainable.source
        sys.argv = [source.modules[assignment.trainable.module].path if source else ""]
        performer = Performer(assignment.scratch, owns_process=True, ray_address=assignment.ray_address)
        while assignment.sharing == "shared":
            _serve(link, performer, is_last=False)
        _isolate(link, lifeline, performer, assignment)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # it must not wait for the threads that a run has left
