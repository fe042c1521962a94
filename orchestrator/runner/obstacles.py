"""Finds what an import has left that a fork would lose, or that all forks would share."""

import fcntl
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...trainables.cuda_state import started_cuda
from ...trainables.trainable import Trainable
from ...trainables.user_code.source import Source
from ...trainables.user_code.start_values import start_values
from . import forking

#: Arrow's allocator starts this thread, and does without it in a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd"
#: CUDA and ROCm open these as they start. Neither works in a fork after that.
_GPU_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")


class Obstacles:
    """Made before the import."""

    def __init__(self) -> None:
        self.descriptors = set(descriptors() if forking.IS_SAFE else ())
        self.shared = set(_shared_memory() if forking.IS_SAFE else ())

    def find(self, trainable: Trainable, drew_unseeded: bool) -> str | None:
        """Says what the import has done, in words that follow "its import". It is empty where no fork is safe."""
        return next(self._all(trainable, drew_unseeded), None) if forking.IS_SAFE else ""

    def read_files(self) -> list[int]:
        """The descriptors of the files that the import has left open for reading."""
        return [fd for fd in self._opened() if stat.S_ISREG(os.fstat(fd).st_mode) and _access(fd) == os.O_RDONLY]

    def _opened(self) -> dict[int, str]:
        return {fd: name for fd, name in descriptors().items() if fd not in self.descriptors}

    def _all(self, trainable: Trainable, drew_unseeded: bool) -> Iterator[str]:
        opened = self._opened()
        if started_cuda() or any(name.startswith(_GPU_DEVICES) for name in opened.values()):
            yield "uses the GPU"
        if _has_children() or signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
            yield "starts processes"
        if has_threads():
            yield "leaves threads running"
        if _shared_memory() - self.shared:
            yield "maps shared memory, or a file for writing"
        for descriptor, name in opened.items():
            mode = os.fstat(descriptor).st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISCHR(mode)):
                yield "leaves a socket or a pipe open"
            elif stat.S_ISREG(mode) and _access(descriptor) == os.O_RDWR:
                yield f"leaves {name} open for reading and writing"
        if drew_unseeded:
            yield "draws random numbers with no seed"
        for name, checksum in start_values(trainable.source or Source()).items():
            if trainable.start_values.get(name, checksum) != checksum:
                yield f"gives {name} another value each time"


def descriptors() -> dict[int, str]:
    """Returns what each open descriptor of this process leads to."""
    found = {}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # the listing's own
            found[int(link.name)] = os.readlink(link)
    return found


def _access(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _shared_memory() -> set[bytes]:
    return {line for line in Path("/proc/self/maps").read_bytes().splitlines() if line.split()[1] == b"rw-s"}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_threads() -> bool:
    """It forks first, since a library that is ready for that, such as OpenBLAS, then ends its threads."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            names.append((thread / "comm").read_text(errors="replace").strip())
    return sum(name != _HARMLESS_THREAD for name in names) > 1
