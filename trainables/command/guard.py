"""The process between a run and its program, which ends all that the program has started, however the run ends.

It is run as a script, and imports only the standard library. Its arguments are a socket's descriptor, a temporary
folder, "own" if the program is to have a process group of its own, and the program's words. It sends the program's
status, or "!" and the number of the error that kept it from starting. A byte on the socket asks it to end the
program. If the socket closes instead, the run's process is gone, so it also removes the folder.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

#: How long processes get between SIGTERM and SIGKILL.
GRACE_SECONDS = 2.0
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_SET_CHILD_SUBREAPER = 36


class _Guard:
    def __init__(self, link: int, program: int) -> None:
        self.link, self.program, self.has_told = link, program, False

    def tell(self, status: int) -> None:
        if not self.has_told:
            self.has_told = True
            with suppress(OSError):
                os.write(self.link, str(status).encode())

    def has_children(self) -> bool:
        """Collects the children that have ended, and returns whether any is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.program:
                    self.tell(os.waitstatus_to_exitcode(ended[1]))
            return True
        return False

    def watch(self, signals: int) -> None:
        """Returns once all have ended, or are to end. A job's scheduler signals every process, and so this one."""
        while True:
            ready = select.select([self.link, signals], [], [])[0]
            if ending := [
                number for number in (os.read(signals, 512) if signals in ready else b"") if number in _ENDING
            ]:
                self.tell(-ending[0])  # the program may answer it with the status 0, though it isn't done
            if ending or not self.has_children() or self.link in ready:
                return

    def end_all(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        self._signal_all(signal.SIGTERM)
        while self.has_children() and time.monotonic() < deadline + GRACE_SECONDS:
            time.sleep(0.01)
            if time.monotonic() > deadline:
                self._signal_all(signal.SIGKILL)

    def _signal_all(self, number: int) -> None:
        """Where there is no /proc to show the descendants, the program's group stands for them."""
        if sys.platform == "linux":
            targets = _descendants() if self.has_children() else []
        else:
            targets = [-self.program, *([self.program] if self.has_children() else [])]
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{process}/stat", "rb") as status:
            children.setdefault(int(status.read().rpartition(b")")[2].split()[1]), []).append(int(process))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


def _adopt_orphans() -> None:
    """Keeps the processes whose parents have ended among this one's descendants."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _listen() -> int:
    """Returns a descriptor from which the numbers of signals can be read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_ENDING):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return reader


def main() -> None:
    descriptor, scratch, group, *words = sys.argv[1:]
    os.set_inheritable(link := int(descriptor), False)
    _adopt_orphans()
    signals = _listen()
    try:
        program = os.posix_spawnp(
            words[0],
            words,
            os.environ,
            setpgroup=0 if group == "own" else os.getpgrp(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        os.write(link, f"!{error.errno}".encode())
        return
    guard = _Guard(link, program)
    guard.watch(signals)
    guard.end_all()
    if _is_closed(link):
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


def _is_closed(link: int) -> bool:
    try:
        return bool(select.select([link], [], [], 0)[0]) and not os.read(link, 1)
    except ConnectionError:
        return True


if __name__ == "__main__":
    main()
