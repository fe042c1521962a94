"""Runs the installed command, and watches its processes."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

CATSWEEP = str(Path(sys.executable).with_name("catsweep"))
#: For a child's start: a shell's background jobs, and so perhaps these tests, ignore Ctrl-C.
HEARING = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}


def catsweep(*arguments, **environment):
    command = [CATSWEEP, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, env=os.environ | environment)


@contextlib.contextmanager
def running(*arguments, popen=subprocess.Popen, **options):
    """The command, in the background. `said()` is its standard error so far, and `until` fails if it ends first."""
    log = Path(f"said-{time.monotonic_ns()}").absolute()
    with log.open("w") as output:
        process = popen([CATSWEEP, *arguments], stdout=subprocess.DEVNULL, stderr=output, **HEARING, **options)

    def until(condition):
        wait_until(lambda: condition() or process.poll() is not None, process.said)
        assert condition(), process.said()

    process.said, process.until = log.read_text, until
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def popen_without_init(command, preexec_fn, **options):
    """Starts a process that adopts its orphaned descendants and never waits for them, as a container's first does."""
    set_child_subreaper, prctl = 36, ctypes.CDLL(None).prctl

    def prepare():
        preexec_fn()
        assert prctl(set_child_subreaper, 1, 0, 0, 0) == 0

    return subprocess.Popen(command, preexec_fn=prepare, **options)


def wait_until(condition, explanation=str):
    """A costly condition is asked less often, or it would take the processor from what it waits for."""
    deadline = (asked := time.monotonic()) + 300
    while not condition():
        assert time.monotonic() < deadline, explanation()
        time.sleep(min(3, max(0.1, 4 * (time.monotonic() - asked))))
        asked = time.monotonic()


def descendants(root):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = {root}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
