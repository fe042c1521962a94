"""Imports the user's code, and carries out tasks with it."""

import os
import stat
import sys
import traceback
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...trainables.cache import cache_folder
from ...trainables.events import Event
from ...trainables.function.calling import Ending, call
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from ...trainables.user_code.importer import IMPORTER
from ...trainables.user_code.source import Source
from ...trainables.user_code.spawning import importable_by_children
from .current_call import CURRENT, CurrentCall
from .import_hook import once_imported
from .tasks import CallTask, Listener, PackTask, Unusable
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


def keep_compiled_code() -> None:
    """PyTorch's own place for compiled code is a temporary folder, which a reboot or a job's end clears."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))


class Performer:
    """One that `owns_process` tunes it for speed, in ways that can't be undone."""

    def __init__(self, scratch: Path, owns_process: bool, ray_address: str | None = None) -> None:
        self.scratch, self.owns_process, self.ray_address = scratch, owns_process, ray_address
        self.trainable: Trainable | None = None
        #: The function or the class.
        self.target: Any = None
        self.stand_ins = ExitStack()
        keep_compiled_code()

    def load(self, trainable: Trainable) -> Unusable | None:
        """Imports the code, unless that is done. Ray's names lead to their stand-ins until `unload`."""
        if trainable == self.trainable:
            return None
        self.unload()
        source = trainable.source or Source()
        try:
            self.stand_ins.enter_context(without_its_own_sweep(source, lambda: self.ray_address if CURRENT else None))
            if not trainable.packable:  # a library may report to Tune in the function's stead
                self.stand_ins.enter_context(once_imported("ray", lambda: self._stand_in_for_tune(source)))
            self.stand_ins.enter_context(importable_by_children(source, self.scratch))
            self.target, self.trainable = trainable.load(), trainable
        except (Exception, SystemExit) as error:
            return _unusable(error)
        return None

    def _stand_in_for_tune(self, source: Source) -> None:
        from .tune_session import session

        self.stand_ins.enter_context(session(source))

    def unload(self) -> None:
        self.trainable = self.target = None
        self.stand_ins.close()
        IMPORTER.serve((), {})

    def train_pack(self, task: PackTask) -> Generator[Event | Unusable, None, None]:
        from ...trainables.borrowing import borrow_device, torch_settings_kept
        from ...trainables.engine import claim_device, train_pack

        try:
            _check_folders(task, self.target)
        except Exception as error:
            yield _unusable(error)
            return
        with torch_settings_kept():
            yield from train_pack(
                self.target,
                task.members,
                (claim_device if self.owns_process else borrow_device)(task.gpus > 0),
                limits=task.limits,
                cores=task.cores,
                gpu_share=task.gpus if 0 < task.gpus < 1 else 1.0,
                checkpoint_seconds=task.checkpoint_seconds,
            )

    def call(self, task: CallTask, listener: Listener) -> Ending:
        if not self.owns_process:
            use_threads(max(1, int(task.cpus)))
        elif task.group_bits is not None:  # so that others can resume from the files of a run that was killed
            os.umask(os.umask(0o077) & ~stat.S_IRWXG | stat.S_IRWXG & ~task.group_bits)
        CURRENT.append(current := CurrentCall(task, listener, self.scratch, []))
        os.chdir(task.folder)
        try:
            return call(self.target, task.config, listener.report)
        finally:
            CURRENT.pop()
            os.chdir(self.scratch)
            for folder in current.unpacked:
                folder.cleanup()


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
