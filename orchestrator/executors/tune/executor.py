"""Ray Tune, on this machine or on a cluster that it joins, as the launch sees it."""

from collections import deque
from contextlib import suppress
from typing import Protocol, Self

from ....trainables.events import Notice
from ...plan.devices import Devices
from ...worker.messages import Command, Job, JobEnded, LaunchError, Message, Setup, Stop
from .ray_process import RayProcess

#: How often a launch starts its own Ray again. On a busy machine, Ray gives up if one of its parts takes 15 s to start.
RESTARTS = 2


class Link(Protocol):
    def send(self, command: Command) -> None: ...

    def receive(self, timeout: float) -> Message | None:
        """The first is `Devices` or `Refused`, notices aside. `Devices` come again whenever they change."""


class RayCluster:
    """Tune runs while this is entered. If the launch is killed, the socket closes, and it stops by itself."""

    def __init__(self, setup: Setup, log: str) -> None:
        self.setup, self.log = setup, log
        self.arrived: deque[Message] = deque()
        self.process: RayProcess | None = None
        self.restarts = RESTARTS if setup.cluster.address is None else 0
        #: The numbers of the jobs that haven't ended.
        self.out: set[int] = set()
        self.devices: Devices | None = None
        self.unread = b""

    def __enter__(self) -> Self:
        try:
            self.process = RayProcess(joins=self.setup.cluster.address is not None)
        except OSError as error:
            raise LaunchError(f"Ray's process can't be started: {error}") from None
        self.link = self.process.link
        self.send(self.setup)
        return self

    def send(self, command: Command | Setup) -> None:
        if isinstance(command, Job):
            self.out.add(command.number)
        elif isinstance(command, Stop):
            self.restarts = 0
        with suppress(ConnectionError):  # `receive` finds a Ray that has gone
            self.link.send(command)

    def receive(self, timeout: float) -> Message | None:
        try:
            if not self.arrived and self.link.poll(timeout):
                self.arrived += filter(self._is_news, self.link.recv())
        except (EOFError, OSError):
            self._restart()
        return self.arrived.popleft() if self.arrived else None

    def _is_news(self, message: Message) -> bool:
        if isinstance(message, JobEnded):
            self.out.discard(message.number)
        elif isinstance(message, Devices) and self.setup.cluster.address is None:
            self.devices = self.devices or message  # a restart finds the same machine
            return self.devices is message
        return True

    def _restart(self) -> None:
        if not self.restarts:
            raise LaunchError(f"Ray stopped unexpectedly. Its last words are in {self.log}") from None
        self.restarts -= 1
        self.__exit__()
        self.unread, self.process = self.output(), None
        self.arrived.append(Notice("Ray stopped unexpectedly, and is started again"))
        self.arrived += (JobEnded(number, "node", "Ray stopped") for number in sorted(self.out))
        self.out.clear()
        self.__enter__()

    def output(self) -> bytes:
        """What Ray and the trainables have printed since the last call."""
        earlier, self.unread = self.unread, b""
        return earlier + (self.process.output() if self.process else b"")

    def __exit__(self, *error: object) -> None:
        if self.process:
            self.process.stop()
