"""Ray Tune, on this machine or on a cluster that it joins, as the launch sees it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ....analysis.store import Storage
from ....search_spaces import InputError
from ....search_spaces.cluster import Cluster
from ....trainables.events import Notice
from ....trainables.trainable import Trainable
from ...plan.devices import Devices
from ...plan.jobs import Job
from ...redaction import Redactor
from ...runner import forking, pack_server
from ...worker.messages import Trouble
from ...worker.news import News
from ..gpu_check import GpuCheck
from ..hardware import gpu_ids, likely_devices
from ..protocol import TICK_SECONDS, JobEnded, JobReport, LaunchError, Message, Order
from .head_start import HeadStart
from .ray_process import RayProcess, Setup

#: How often a launch starts its own Ray again. On a busy machine, Ray gives up if one of its parts takes 15 s to start.
RESTARTS = 2


class TuneExecutor:
    """Passes jobs to the process that holds Tune. If the launch is killed, the socket closes, and that process ends."""

    def __init__(self, cluster: Cluster, head_start: HeadStart | None = None) -> None:
        self.cluster, self.head_start = cluster, head_start or HeadStart()
        if cluster.address:
            self.head_start.close()
        self.process: RayProcess | None = None
        self.arrived: deque[Message | News | InputError] = deque()
        #: The numbers of the jobs that haven't ended.
        self.active: set[int] = set()
        #: What processes that have ended printed last.
        self.unread = b""
        self.heard: list[News] = []
        #: The check of this machine's GPUs, until Ray has said which it has.
        self.check: GpuCheck | None = None
        #: Once that has found unfit ones: what is wrong with them, and the names of the others.
        self.unfit_gpus: tuple[str, ...] = ()
        self.fit_gpus: list[str] | None = None

    def likely_devices(self) -> Devices:
        return likely_devices(self.cluster)

    def start(self, launch: str, storage: Storage, trainables: Sequence[Trainable], checks_gpus: bool = False) -> str:
        address, self.log = self.cluster.address, storage.log_file(launch)
        self.restarts = 0 if address else RESTARTS
        self.redact = Redactor(storage.files.secrets)
        sources = [trainable.source for trainable in trainables if address]
        neighbours = {source.roots: source.neighbours() for source in sources if source and source.roots}
        self.setup = Setup(launch, storage.files.access, self.cluster, neighbours)
        self.unfit_gpus, self.fit_gpus = (), None
        gpus = self.likely_devices().nodes[0].gpus
        is_for_cpus = forking.IS_SAFE and not address and not (checks_gpus and gpus)
        self.serves_packs = is_for_cpus and any(map(pack_server.may_serve, trainables))
        self._start_process()
        if checks_gpus and not address:
            self.check = GpuCheck(gpu_ids(gpus))
        doing = f"joining the Ray cluster ({address})" if address else "starting Ray"
        return f"{doing}; output from Ray and the runs goes to {self.log}"

    def _start_process(self) -> None:
        try:
            self.process = self.head_start.take() or RayProcess(joins=bool(self.cluster.address), gpus=self.fit_gpus)
            server = self.process.start_pack_server() if self.serves_packs else None
        except OSError as error:
            raise LaunchError(f"Ray's process can't be started: {error}") from None
        self.link = self.process.link
        self._send(replace(self.setup, pack_server=server))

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
                    case Devices() if self.check:
                        message, fit = self.check.sift(message, tick)
                        self.check = None
                        if message.unfit_gpus and fit:
                            self._start_again_with(fit, message.unfit_gpus)
                            continue
                    case Devices() if self.unfit_gpus:
                        message = replace(message, unfit_gpus=self.unfit_gpus)
                    case InputError():
                        raise InputError(self.redact(str(message)))
                return message

    def _start_again_with(self, fit_gpus: list[str], unfit_gpus: tuple[str, ...]) -> None:
        """Ray has started during the check, with all GPUs, since they are nearly always fit."""
        self.fit_gpus, self.unfit_gpus = fit_gpus, unfit_gpus
        self._stop_process()
        self._start_process()

    def _restart(self) -> None:
        if not self.restarts:
            raise LaunchError(f"Ray stopped unexpectedly. Its output is in {self.log}") from None
        self.restarts -= 1
        self._stop_process()
        self.arrived.append(Notice("Ray stopped unexpectedly and is being restarted"))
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
        if check := self.check:
            self.check = None
            check.close()
        self._stop_process()

    def _stop_process(self) -> None:
        if process := self.process:
            self.process = None
            self.unread += process.stop()
