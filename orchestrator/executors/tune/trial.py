"""The Ray Tune trainable that runs a job."""

import faulthandler
import functools
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import ray

from ....analysis.store import Storage, StorageError
from ....trainables.cache import cache_folder
from ....trainables.events import Began, Failed
from ....trainables.outputs import summary
from ....trainables.user_code.source import Source
from ...redaction import Redactor
from ...worker import tune_session
from ...worker.messages import Job, Message, Placed, Setup, StorageLost, Trouble
from ...worker.training import run_job
from .crashes import own_frames
from .ray_process import LOG, USER_HOME, print_to_log
from .relay import Relay
from .spool import Spool

_open_storage = functools.cache(Storage)
_unpacked: list[tuple[Source, Source]] = []


def train(job: Job, setup: Setup, post: Spool | Relay) -> None:
    if setup.cluster.address is None and LOG in os.environ:
        print_to_log()  # in case Ray has not imported `worker_start`
        os.environ["HOME"] = os.environ[USER_HOME]
    # PyTorch's own place for compiled code is a temporary folder, which a reboot or a job's end clears.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))
    if not job.needs.gpus:  # Ray would leave it every GPU of the node, whoever has them
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    tune_session.install(job.trainable.source)
    context = ray.get_runtime_context()
    scratch = Path(context.get_temp_dir(), context.get_session_name(), "catsweep", context.get_worker_id()[:12])
    scratch.mkdir(parents=True, exist_ok=True)
    job = replace(job, limits=replace(job.limits, order=functools.partial(post.order, job.number)))

    def send(message: Message) -> None:
        post.write(job.number, [message])

    with (scratch / "fault").open("w") as faults:
        faulthandler.enable(faults)
        gpus, node_id = ",".join(map(str, ray.get_gpu_ids())), context.get_node_id()
        address = f" ({ray.util.get_node_ip_address()})" if setup.cluster.address else ""
        send(Placed(job.number, socket.gethostname() + address, gpus, node_id, faults.name))
        try:
            storage = _open_storage(setup.storage)
            session = functools.partial(tune_session.session, scratch)
            messages = _redacted(run_job(_with_code(job, setup, scratch), storage, session, scratch))
            post.write(job.number, _timed(messages, job, send) if job.timeout else messages)
        except StorageError as error:
            send(StorageLost(job.number, str(error)))
        except BaseException as error:
            send(Trouble(job.number, *map(Redactor(), (summary(error), traceback.format_exc()))))
            raise  # Tune then ends this process
        finally:
            faulthandler.disable()


def _with_code(job: Job, setup: Setup, scratch: Path) -> Job:
    """On a node that shares the user's folder, `__file__` stays the real one."""
    source = job.trainable.source
    if (
        not source
        or source.roots not in setup.neighbours
        or all(os.path.isfile(m.path) for m in source.modules.values())
    ):
        return job
    if not any(source == known for known, _ in _unpacked):
        _unpacked.append((source, source.unpacked(scratch / f"code{len(_unpacked)}", setup.neighbours[source.roots])))
    return replace(job, trainable=replace(job.trainable, source=next(own for s, own in _unpacked if s == source)))


def _redacted(messages: Iterable[Message]) -> Iterator[Message]:
    """The node may have credentials that the launch doesn't know."""
    for message in messages:
        yield Redactor().failure(message) if isinstance(message, Failed) else message


def _timed(messages: Iterable[Message], job: Job, send: Callable[[Message], None]) -> Iterator[Message]:
    """Says where a run stands when its time is up. The launch ends the process, even if this can't speak."""
    trainer, timer = threading.get_ident(), None

    def tell() -> None:
        frames = reversed(traceback.format_stack(sys._current_frames()[trainer]))
        stack = "".join(reversed(own_frames(frames)))
        send(Trouble(job.number, "", f"Stack when the time was up (most recent call last):\n{stack}"))

    try:
        for message in messages:
            if isinstance(message, Began):
                if timer:
                    timer.cancel()
                (timer := threading.Timer(min(job.timeout or 0, threading.TIMEOUT_MAX), tell)).start()
            yield message
    finally:
        if timer:
            timer.cancel()
