"""Keeps a closed pipe or a lost terminal from ending a command, or a run that prints."""

import errno
import io
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_STREAMS = {1: "stdout", 2: "stderr"}
#: Copies for as long as anyone reads, and then discards. It ends with its input, and not with the launch's signals.
_FORWARD = "trap '' HUP INT TERM; cat 2>/dev/null || exec cat >/dev/null"
#: A program that a run has left behind may hold the forwarder's input open.
FORWARDER_SECONDS = 1.0


class _Output(io.FileIO):
    """Discards what is written once nobody can read it. Other errors, such as a full disk's, are raised."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            is_hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(self.fileno()).st_mode)
            if not (is_hung_up or isinstance(error, ConnectionError)):
                raise
        _discard(self.fileno())
        return super().write(content)


@contextmanager
def unbreakable_streams() -> Iterator[None]:
    """Inside, printing never fails for want of a reader. Streams that a notebook or a caller has put in place stay."""
    with ExitStack() as undo:
        for descriptor, name in _STREAMS.items():
            if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
                undo.callback(setattr, sys, name, stream)
                setattr(sys, name, own := _like(stream, descriptor))
                undo.callback(_flush, own)
        yield


def _like(stream: io.TextIOWrapper | None, descriptor: int) -> io.TextIOWrapper:
    if stream is None:  # it was closed from the start, and the next file to be opened would take its place
        if not _status(descriptor):
            _discard(descriptor)
        return open(os.devnull, "w", encoding="utf-8")
    with suppress(OSError):
        stream.flush()
    raw = _Output(descriptor, "w", closefd=False)
    buffer = raw if stream.write_through else io.BufferedWriter(raw)
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, None, stream.line_buffering, stream.write_through)


@contextmanager
def unbreakable_pipes() -> Iterator[None]:
    """Inside, the programs that this process starts can't meet a closed pipe either, which would kill them.

    Where standard output or error is a pipe, a forwarder stands in between. If they are one pipe, they share it.
    """
    pipes: dict[tuple[int, int], list[int]] = {}
    for descriptor in _STREAMS:
        if (status := _status(descriptor)) and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
            pipes.setdefault((status.st_dev, status.st_ino), []).append(descriptor)
    with ExitStack() as undo:
        for descriptors in pipes.values():
            undo.enter_context(_forwarded(descriptors))
        yield


@contextmanager
def _forwarded(descriptors: list[int]) -> Iterator[None]:
    original, (reader, writer) = os.dup(descriptors[0]), os.pipe()
    forwarder = subprocess.Popen(
        _FORWARD, shell=True, stdin=reader, stdout=original, stderr=subprocess.DEVNULL, env={"PATH": os.defpath}
    )
    os.close(reader)
    _point(descriptors, writer)
    try:
        yield
    finally:
        _point(descriptors, original)
        with suppress(subprocess.TimeoutExpired):
            forwarder.wait(FORWARDER_SECONDS)


def _point(descriptors: list[int], target: int) -> None:
    """Makes the descriptors lead where `target` does, and closes that."""
    for descriptor in descriptors:
        os.dup2(target, descriptor)
    os.close(target)


def _discard(descriptor: int) -> None:
    if (null := os.open(os.devnull, os.O_WRONLY)) == descriptor:
        os.set_inheritable(null, True)
    else:
        _point([descriptor], null)


def _status(descriptor: int) -> os.stat_result | None:
    with suppress(OSError):
        return os.fstat(descriptor)
    return None


def _flush(stream: io.TextIOWrapper) -> None:
    if not stream.closed:  # a user's code may have closed it
        stream.flush()
