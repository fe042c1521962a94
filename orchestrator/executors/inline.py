"""The executor whose worker is the launch's own process and thread. It trains one job at a time, without Ray.

If all of a launch's sweeps have the same code, its packs and its functions with `isolate: false` need no runner. Such a
job is killed with a signal whose handler raises an exception in the training code.

In the launch's own process, some things differ from a worker:

- An interruption waits for a long call into compiled code, and doesn't end the programs that a run has started.
- The user's module is imported twice: once to check the sweep, and once to train.
- A run sees whatever the caller, or an earlier launch, has changed in a library, except for PyTorch's settings.
- A function that was written for Tune still needs Ray installed. Its `tune.report` works, but remote calls don't.
"""

import inspect
import math
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from ...analysis.store import Storage, StorageError
from ...search_spaces.cluster import Cluster
from ...trainables import limits
from ...trainables.events import Notice
from ...trainables.outputs import summary
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable
from ...trainables.user_code.importer import IMPORTER
from ...trainables.user_code.script_settings import script_settings_undone
from ..plan.devices import Devices
from ..plan.jobs import Job
from ..runner.performer import use_threads
from ..runner.stacks import stack_at_timeout
from ..worker.messages import JobEvent, Trouble
from ..worker.news import News, Outbox
from ..worker.own_output import OwnOutput
from ..worker.runners import Runners, code_of
from ..worker.training import run_job
from .gpu_check import GpuCheck
from .hardware import likely_devices, own_gpu
from .protocol import TICK_SECONDS, JobEnded, JobReport, LaunchError, Message, Order, Placed

#: Breaks into training, also where that sleeps or waits. Python programs have no other use for this signal.
INTERRUPTION = signal.SIGURG
#: How long code that has been interrupted may tidy up, before it is interrupted again.
TIDY_SECONDS = 3.0


class _Interrupted(BaseException):
    """Leaves a job that is killed. As with KeyboardInterrupt, `except Exception` lets it pass."""


@dataclass
class _InlineJob:
    job: Job
    events: Generator[Placed | JobEvent, None, None]
    runners: Runners
    order: Order | None = None
    #: Where it stood when it was killed.
    stack: Trouble | None = None
    interrupted_at: float = -math.inf
    #: The runs that its output belonged to at its last event.
    printing: tuple[str, ...] = ()

    @property
    def is_here(self) -> bool:
        """Whether the user's code runs in this process, and not in a runner."""
        return self.runners.trains_here(self.job)


class _Watcher:
    """A thread that calls `tick` while a job trains. If that raises, or kills the job, training is interrupted."""

    def __init__(self, undo: ExitStack) -> None:
        """Watches the calling thread, until `undo` is closed."""
        self.trainer, self.can_interrupt = threading.get_ident(), threading.current_thread() is threading.main_thread()
        self.training: tuple[_InlineJob, Callable[[], None]] | None = None
        self.error: BaseException | None = None
        self.ticking, self.closed = threading.Lock(), threading.Event()
        if self.can_interrupt:
            undo.callback(signal.signal, INTERRUPTION, signal.signal(INTERRUPTION, self._interrupt) or signal.SIG_DFL)
        (thread := threading.Thread(target=self._watch, daemon=True)).start()
        undo.callback(thread.join)
        undo.callback(self.closed.set)

    @contextmanager
    def watching(self, inline: _InlineJob, tick: Callable[[], None]) -> Iterator[None]:
        self.training = inline, tick
        try:
            yield
        finally:
            self.training = None
            with self.ticking:  # the launch goes on only once a tick has ended
                error, self.error = self.error, None
        if error:
            raise error

    def _watch(self) -> None:
        while not self.closed.wait(TICK_SECONDS):
            with self.ticking:
                if training := self.training:
                    self._attend(*training)

    def consult(self) -> None:
        """Gives the launch a turn now, in which it may give the job an order."""
        with self.ticking:
            if self.training:
                self._tick(*self.training)

    def _tick(self, inline: _InlineJob, tick: Callable[[], None]) -> None:
        if inline.order != "kill":
            try:
                tick()
            except BaseException as error:
                self.error, inline.order = error, "kill"

    def _attend(self, inline: _InlineJob, tick: Callable[[], None]) -> None:
        self._tick(inline, tick)
        if inline.order == "kill" and time.monotonic() - inline.interrupted_at >= TIDY_SECONDS:
            inline.interrupted_at = time.monotonic()
            if inline.is_here and not inline.stack:
                inline.stack = Trouble("timeout", "", stack_at_timeout(self.trainer))
            if self.can_interrupt:
                signal.pthread_kill(self.trainer, INTERRUPTION)

    def _interrupt(self, *_: object) -> None:
        """Raises only inside the job, and never in the launch's own code."""
        inline = self.training[0] if self.training else None
        if inline and inline.order == "kill" and inspect.getgeneratorstate(inline.events) == inspect.GEN_RUNNING:
            raise _Interrupted


class InlineExecutor:
    """A job advances by one event in each call of `receive`, while a thread keeps the launch's clock going."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.undo = cluster, ExitStack()
        self.jobs: dict[int, _InlineJob] = {}
        self.devices: Devices | None = None
        self.outbox = Outbox()

    def likely_devices(self) -> Devices:
        return replace(likely_devices(self.cluster), most_jobs=1)

    def start(self, launch: str, storage: Storage, trainables: Sequence[Trainable], checks_gpus: bool = False) -> str:
        self.storage, self.devices = Storage(storage.files.access), None
        self.undo.enter_context(IMPORTER.lock)  # a launch in another thread waits for its turn
        self.check = GpuCheck.for_this_process(self.likely_devices().nodes[0].gpus) if checks_gpus else None
        if self.check:
            self.undo.callback(self.check.close)
        scratch = tempfile.TemporaryDirectory(prefix="catsweep-", ignore_cleanup_errors=True)
        self.scratch = Path(self.undo.enter_context(scratch))
        uses_torch = "torch" in sys.modules or any(t.packable or t.imports("torch") for t in trainables)
        self.undo.enter_context(_borrowed_process(uses_torch))
        codes = [code_of(trainable) for trainable in trainables if not isinstance(trainable, Scorer)]
        is_one_code = all(code == codes[0] for code in codes)
        self.own_output = OwnOutput(self.scratch, self.outbox, self.undo)
        own_tap = self.own_output.tap if is_one_code else None
        self.runners = Runners(self.scratch, self.outbox, own_tap=own_tap, output=self.own_output.terminal)
        self.undo.callback(self.runners.close)
        self.watcher = _Watcher(self.undo)
        return "without Ray, packs train one at a time, and what they print goes to standard error"

    def submit(self, job: Job) -> None:
        self.jobs[job.number] = _InlineJob(job, self._events(job), self.runners)

    def order(self, number: int, order: Order) -> None:
        inline = self.jobs[number]
        if order == "stop" and not (inline.job.trainable.packable or inline.job.trainable.reports_epochs):
            order = "kill"  # it has no report at which it could stop
        inline.order = order

    def receive(self, tick: Callable[[], None]) -> Message:
        if self.devices is None:
            self.devices = self._usable_devices(tick)
            tick()
            return self.devices
        while not self.jobs:
            time.sleep(TICK_SECONDS)
            tick()
        return self.advance(next(iter(self.jobs)), tick)

    def _usable_devices(self, tick: Callable[[], None]) -> Devices:
        if not self.check:
            return self.likely_devices()
        devices, fit = self.check.sift(self.likely_devices(), tick)
        if devices.unfit_gpus:
            self.runners.keep_to(fit, own_gpu())
        return devices

    def advance(self, number: int, tick: Callable[[], None]) -> JobReport:
        """Trains a job up to its next event."""
        inline, event = self.jobs[number], None

        def tick_aside() -> None:
            with self.own_output.as_launch():
                tick()

        if inline.order != "kill":
            with chdir(self.scratch), self._tapped(inline), self.watcher.watching(inline, tick_aside):
                try:
                    event = next(inline.events, None)
                except _Interrupted:
                    self.runners.close()  # it may have left its modules in any state, so they are imported anew
        tick()
        # Ctrl-C also reaches the programs that a function has started, so what it returns after that can't be trusted.
        is_cut_off = inline.order == "kill" or (inline.order == "stop" and not inline.job.trainable.packable)
        if event and not is_cut_off:
            return JobReport(number, event)
        if stack := inline.stack:
            inline.stack = None
            return JobReport(number, stack)
        self.jobs.pop(number).events.close()
        return JobReport(number, JobEnded(Trouble("crash", "it was killed") if inline.order == "kill" else None))

    @contextmanager
    def _tapped(self, inline: _InlineJob) -> Iterator[None]:
        tap = self.own_output.tap
        tap.turn_to(inline.printing)
        with self.own_output.tapped() if inline.is_here else nullcontext():
            yield
        inline.printing = tap.run_ids

    def _events(self, job: Job) -> Generator[Placed | JobEvent, None, None]:
        def order() -> limits.Order:
            inline = self.jobs[job.number]
            if not inline.is_here:
                return inline.order
            if job.trainable.packable:
                return "stop" if inline.order == "kill" else inline.order
            self.watcher.consult()  # Ctrl-C may have spoilt the report that the function is about to make
            return "kill" if inline.order == "stop" else inline.order

        gpu = self.runners.environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if job.needs.gpus else ""
        yield Placed(socket.gethostname(), gpu)
        if job.running.timeout and self.runners.trains_here(job) and not self.watcher.can_interrupt:
            yield Notice("outside the main thread, a `timeout` ends a run only at its next epoch or report")
        is_allotted = not job.trainable.packable and (job.needs.gpus or job.running.resources.gpus == 0)
        if is_allotted and self.devices and self.devices.nodes[0].gpus > job.needs.gpus:
            yield Notice("without Ray, a function sees all of this process's GPUs, whatever its `resources` say")
        job = replace(job, limits=replace(job.limits, order=order))
        try:
            yield from run_job(job, self.storage, self.runners)
        except StorageError as error:
            yield Trouble("storage", str(error))
        except SystemExit as error:
            yield Trouble("crash", f"it called sys.exit({error.code!r})", traceback.format_exc())
        except Exception as error:
            raise LaunchError(f"this process can't continue training: {summary(error)}") from error

    def output(self) -> bytes:
        return b""

    def news(self) -> list[News]:
        return [news] if (news := self.outbox.take()) else []

    def close(self) -> None:
        with self.undo:
            for inline in self.jobs.values():
                inline.events.close()
        self.jobs.clear()


@contextmanager
def _borrowed_process(uses_torch: bool) -> Iterator[None]:
    """Inside, libraries have one thread, as in a new worker. What runs commonly change is put back afterwards."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed()  # or each launch would give a function that ignores its seed the same draws
        np.random.seed()
        undo.callback(IMPORTER.serve, (), {})
        undo.enter_context(script_settings_undone())
        if uses_torch:
            from ...trainables.borrowing import borrowed_torch

            undo.enter_context(borrowed_torch())
        undo.enter_context(threadpool_limits(1))
        # A library that is first loaded during the launch is left with the threads that it would have had.
        usual = os.environ.get("OMP_NUM_THREADS", "")
        undo.callback(threadpool_limits, int(usual) if usual.isdigit() else likely_devices(Cluster()).cpus)
        undo.callback(use_threads, 1)
        os.environ["OMP_NUM_THREADS"] = "1"
        yield
