"""Runs Python commands in forks of a process that has imported their libraries, which saves each of them seconds.

A command is started as usual, with `fork_client` in front of it. The fork takes on what that client has inherited.

Ray and the worker thus still have a child process to wait for and to kill. A local Ray on Linux has two servers. One is
a fork of Ray's process, and its forks become Ray's workers and its agent for runtime environments (see
`executors.tune.connecting`). The other is `pack_server`.
"""

import fcntl
import gc
import io
import marshal
import os
import resource
import runpy
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from . import fork_client, forking, obstacles
from .generators import GlobalGenerators

_MOST_DESCRIPTORS = 200


class ForkRequest(NamedTuple):
    """What follows `python` in a command, and what a new process would have inherited."""

    arguments: list[str]
    descriptors: list[int]
    environment: dict[str, str]
    folder: str
    leads_session: bool
    niceness: int
    oom_score: str
    file_limits: tuple[int, int]


def client_arguments(address: Path) -> list[str]:
    """Returns what goes between `python` and a command's own arguments."""
    return ["-I", "-S", fork_client.__file__, str(address)]


def listen(address: Path) -> socket.socket:
    """Clients may come from now on, and wait for the server. The folder of the `address` must be the user's alone."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(address))
    listener.listen(socket.SOMAXCONN)
    return listener


def serve(listener: socket.socket, lifeline: int, accepts: Callable[[list[str]], bool] = lambda _: True) -> NoReturn:
    """Serves the commands whose arguments it `accepts`, until the other end of the pipe `lifeline` closes.

    If the imports have left what a fork would lose or share, it serves none, and each client starts a new Python.
    """
    try:
        own: list[Any] = [listener.fileno(), lifeline]
        may_fork = not (obstacles.has_threads() or obstacles.descriptors().keys() - {0, 1, 2, *own})
        gc.freeze()  # a collection in a fork would copy every page that it walks
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while may_fork and lifeline not in wait(own):
            with listener.accept()[0] as link:
                if not os.fork():
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    listener.close()
                    os.close(lifeline)
                    _attend(link, accepts)
                    break
    finally:
        os._exit(0)


def _attend(link: socket.socket, accepts: Callable[[list[str]], bool]) -> None:
    """Runs in a process between the server and the fork, which ties the ends of the fork and of its client together."""
    received = socket.recv_fds(link, 1, _MOST_DESCRIPTORS)[1]
    with link.makefile("rb") as file:
        request = ForkRequest(**marshal.load(file))
    if not (len(received) == len(request.descriptors) and _is_plain(request.arguments) and accepts(request.arguments)):
        return
    if not (child := os.fork()):
        link.close()
        _run(request, received)
    for descriptor in received:
        os.close(descriptor)

    def kill_with_client() -> None:
        with suppress(OSError):
            link.recv(1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    with suppress(OSError):
        link.sendall(fork_client.ACCEPTED)
    threading.Thread(target=kill_with_client, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    link.sendall(bytes([status if status >= 0 else 128 - status]))


def _is_plain(arguments: Sequence[str]) -> bool:
    """Whether it is a script or `-c`. Python's other options would come too late in a fork."""
    return arguments[0] == "-c" or not arguments[0].startswith("-")


def _run(request: ForkRequest, received: Sequence[int]) -> NoReturn:
    status: Any = 1
    try:
        _inherit(request, received)
        GlobalGenerators().reset()
        first, *rest = request.arguments
        if first == "-c":
            sys.argv = [first, *rest[1:]]
            exec(rest[0], {"__name__": "__main__"})
        else:
            sys.argv, sys.path[:] = [first, *rest], [entry or os.path.dirname(first) for entry in sys.path]
            runpy.run_path(first, run_name="__main__")
        status = 0
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        forking.end_as_a_script()
        os._exit(status if isinstance(status, int) else 1)


def _inherit(request: ForkRequest, received: Sequence[int]) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, request.file_limits)
    _renumber(received, request.descriptors)
    os.environ.clear()
    os.environ.update(request.environment)
    os.chdir(request.folder)
    if request.leads_session:
        os.setsid()
    with suppress(OSError):  # only root may lower these
        os.setpriority(os.PRIO_PROCESS, 0, request.niceness)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(request.oom_score)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)  # it remembers what kind of file the server had
        file = io.FileIO(descriptor, "w" if descriptor else "r", closefd=False)
        new = io.TextIOWrapper(file if descriptor else io.BufferedReader(file), old.encoding, old.errors)
        new.reconfigure(write_through=True)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _renumber(descriptors: Sequence[int], numbers: Sequence[int]) -> None:
    """One descriptor may have the number that another is to get, so all first move out of the way."""
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(moved, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
