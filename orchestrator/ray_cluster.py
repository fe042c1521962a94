"""Ray Tune, on this machine or on a cluster that it joins, as the launch sees it."""

from collections import deque
from contextlib import suppress
from typing import Protocol, Self

from .messages import Command, LaunchError, Message, Setup
from .ray_process import RayProcess


class Link(Protocol):
    def send(self, command: Command) -> None: ...

    def receive(self, timeout: float) -> Message | None:
        """The first is `Devices` or `Refused`. `Devices` come again whenever they change."""


class RayCluster:
    """Tune runs while this is entered. If the launch is killed, the socket closes, and it stops by itself."""

    def __init__(self, setup: Setup, log: str) -> None:
        self.setup, self.log = setup, log
        self.arrived: deque[Message] = deque()
        self.process: RayProcess | None = None

    def __enter__(self) -> Self:
        try:
            self.process = RayProcess(joins=self.setup.cluster.address is not None)
        except OSError as error:
            raise LaunchError(f"Ray's process can't be started: {error}") from None
        self.link = self.process.link
        self.send(self.setup)
        return self

    def send(self, command: Command | Setup) -> None:
        with suppress(ConnectionError):  # `receive` reports a Ray that has gone
            self.link.send(command)

    def receive(self, timeout: float) -> Message | None:
        try:
            if not self.arrived and self.link.poll(timeout):
                self.arrived += self.link.recv()
        except (EOFError, OSError):
            raise LaunchError(f"Ray stopped unexpectedly. Its last words are in {self.log}") from None
        return self.arrived.popleft() if self.arrived else None

    def output(self) -> bytes:
        """What Ray and the trainables have printed since the last call."""
        return self.process.output() if self.process else b""

    def __exit__(self, *error: object) -> None:
        if self.process:
            self.process.stop()
