"""Imports the user's code, and carries out tasks with it."""

import os
import stat
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from ...trainables.cache import cache_folder
from ...trainables.events import Began, Failed, Notice
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from ...trainables.user_code.importer import IMPORTER
from ...trainables.user_code.source import Source
from . import collector
from .calls import RunningCall
from .import_hook import once_imported
from .tasks import CallTask, Keep, PackTask, Task, TaskEvent, Unusable
from .tune_scripts import without_its_own_sweep

_threads = 1


def use_threads(count: int) -> None:
    """Sets the threads of the libraries that are loaded, and of those that will be, in a process that is borrowed."""
    global _threads
    if count != _threads:
        from threadpoolctl import threadpool_limits

        _threads, os.environ["OMP_NUM_THREADS"] = count, str(count)
        threadpool_limits(count)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(count)


class Performer:
    """One that `owns_process` tunes it for speed, in ways that can't be undone."""

    def __init__(self, scratch: Path, owns_process: bool, ray_address: str | None = None) -> None:
        self.scratch, self.owns_process, self.ray_address = scratch, owns_process, ray_address
        self.trainable: Trainable | None = None
        #: The function or class, or why there is none.
        self.target: Any = None
        # PyTorch's own place for compiled code is a temporary folder, which a reboot or a job's end clears.
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))

    def load(self, trainable: Trainable) -> None:
        """Imports the code, unless that is done."""
        if trainable != self.trainable or isinstance(self.target, Unusable):
            try:
                with without_its_own_sweep(trainable.source or Source()), self._tune_session(trainable, None):
                    self.target = trainable.load()
            except (Exception, SystemExit) as error:
                self.target = _unusable(error)
            self.trainable = trainable

    def unload(self) -> None:
        """Has the next task import the code anew."""
        self.trainable = self.target = None
        IMPORTER.serve((), {})

    def perform(self, task: Task, keep: Keep) -> Iterator[TaskEvent]:
        self.load(task.trainable)
        if isinstance(self.target, Unusable):
            yield self.target
        elif isinstance(task, PackTask):
            yield from self._train_pack(task)
        else:
            yield from self._call(task, keep)

    def _train_pack(self, task: PackTask) -> Iterator[TaskEvent]:
        from ...trainables.borrowing import borrow_device, torch_settings_kept
        from ...trainables.engine import claim_device, train_pack

        collector.release()
        try:
            _check_folders(task, self.target)
        except Exception as error:
            yield _unusable(error)
            return
        with torch_settings_kept():
            device = (claim_device if self.owns_process else borrow_device)(task.gpu)
            if task.gpu and device.type != "cuda":
                yield Notice("a pack was given a GPU that its torch can't use, so it trains on the CPU")
            limits, cores, seconds = task.limits, task.cores, task.checkpoint_seconds
            yield from train_pack(
                self.target, task.members, device, limits=limits, cores=cores, checkpoint_seconds=seconds
            )

    def _call(self, task: CallTask, keep: Keep) -> Iterator[TaskEvent]:
        collector.release()
        if not self.owns_process:
            use_threads(max(1, int(task.cpus)))
        elif task.group_bits is not None:  # so that others can resume from the files of a run that was killed
            os.umask(os.umask(0o077) & ~stat.S_IRWXG | stat.S_IRWXG & ~task.group_bits)
        yield Began((task.member.run_id,))
        call = RunningCall(self.target, task, keep)
        with chdir(task.folder), self._tune_session(task.trainable, call):
            events = call.train()
        yield from events
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized() and any(isinstance(event, Failed) for event in events):
            cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process

    @contextmanager
    def _tune_session(self, trainable: Trainable, call: RunningCall | None) -> Iterator[None]:
        """Inside, what a function tells Tune or asks of it goes to `call`."""
        with ExitStack() as stack:

            def stand_in() -> None:
                from .tune_session import session

                stack.enter_context(session(trainable.source or Source(), self.scratch, call))
                if call:
                    stack.enter_context(without_its_own_sweep(trainable.source or Source(), self.ray_address))

            if not trainable.packable:
                stack.enter_context(once_imported("ray", stand_in))  # a library may report in the function's stead
            yield


def _check_folders(task: PackTask, model: Any) -> None:
    """Raises if a folder of data has changed, since runs would be stored under the ids of other data."""
    from ...search_spaces.identity import folder_digest
    from ...trainables.config import fingerprints

    fingerprint_of = fingerprints(model.config_class)
    for name, path, sha256 in task.folders:
        if folder_digest(path, fingerprint_of[name]) != sha256:
            raise ValueError(f"{path} has changed since the launch began, or differs on this node")


def _unusable(error: BaseException) -> Unusable:
    return Unusable(summary(error), "".join(traceback.format_exception(error)))
