"""Ray Tune, on this machine or on a cluster that it joins, as the launch sees it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ....analysis.store import Storage
from ....search_spaces import InputError
from ....search_spaces.cluster import Cluster
from ....trainables.events import Notice
from ....trainables.trainable import Trainable
from ...plan.devices import Devices
from ...plan.jobs import Job
from ...redaction import Redactor
from ...worker.messages import Trouble
from ...worker.news import News
from ..hardware import likely_devices
from ..protocol import TICK_SECONDS, JobEnded, JobReport, LaunchError, Message, Order
from .ray_process import RayProcess, Setup

#: How often a launch starts its own Ray again. On a busy machine, Ray gives up if one of its parts takes 15 s to start.
RESTARTS = 2


class TuneExecutor:
    """Passes jobs to the process that holds Tune. If the launch is killed, the socket closes, and that process ends."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.process: RayProcess | None = None
        self.arrived: deque[Message | News | InputError] = deque()
        #: The numbers of the jobs that haven't ended.
        self.active: set[int] = set()
        #: What processes that have ended printed last.
        self.unread = b""
        self.heard: list[News] = []

    def likely_devices(self) -> Devices:
        return likely_devices(self.cluster)

    def start(self, launch: str, storage: Storage, trainables: Sequence[Trainable]) -> str:
        address, self.log = self.cluster.address, storage.log_file(launch)
        self.restarts = 0 if address else RESTARTS
        self.redact = Redactor(storage.files.secrets)
        sources = [trainable.source for trainable in trainables if address]
        neighbours = {source.roots: source.neighbours() for source in sources if source and source.roots}
        self.setup = Setup(launch, storage.files.access, self.cluster, neighbours)
        self._start_process()
        doing = f"joining the Ray cluster ({address})" if address else "starting Ray"
        return f"{doing}; its output, and the trainables', goes to {self.log}"

    def _start_process(self) -> None:
        try:
            self.process = RayProcess(joins=self.cluster.address is not None)
        except OSError as error:
            raise LaunchError(f"Ray's process can't be started: {error}") from None
        self.link = self.process.link
        self._send(self.setup)

    def submit(self, job: Job) -> None:
        self.active.add(job.number)
        self._send(job)

    def order(self, number: int, order: Order) -> None:
        if order == "stop":
            self.restarts = 0
        self._send((number, order))

    def _send(self, command: object) -> None:
        with suppress(ConnectionError):  # `receive` finds a Ray that has gone
            self.link.send(command)

    def receive(self, tick: Callable[[], None]) -> Message:
        while True:
            try:
                if not self.arrived and self.link.poll(TICK_SECONDS):
                    self.arrived += self.link.recv()
            except (EOFError, OSError):
                self._restart()
            tick()
            while self.arrived:
                match message := self.arrived.popleft():
                    case News():
                        self.heard.append(message)
                        continue
                    case JobReport(number, JobEnded()):
                        self.active.discard(number)
                    case InputError():
                        raise InputError(self.redact(str(message)))
                return message

    def _restart(self) -> None:
        if not self.restarts:
            raise LaunchError(f"Ray stopped unexpectedly. Its last words are in {self.log}") from None
        self.restarts -= 1
        self._stop_process()
        self.arrived.append(Notice("Ray stopped unexpectedly, and is started again"))
        self.arrived += (JobReport(n, JobEnded(Trouble("mishap", "Ray stopped"))) for n in sorted(self.active))
        self._start_process()

    def output(self) -> bytes:
        earlier, self.unread = self.unread, b""
        return earlier + (self.process.log.read() if self.process else b"")

    def news(self) -> list[News]:
        heard, self.heard = self.heard, []
        return heard

    def close(self) -> None:
        self.heard += [message for message in self.arrived if isinstance(message, News)]
        self.arrived.clear()
        self.active.clear()
        self._stop_process()

    def _stop_process(self) -> None:
        if process := self.process:
            self.process = None
            self.unread += process.stop()
