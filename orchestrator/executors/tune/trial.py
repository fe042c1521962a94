"""The Ray Tune trainable that runs a job."""

import ctypes
import faulthandler
import functools
import os
import platform
import socket
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import ray

from ....analysis.store import Storage, StorageError
from ....trainables.events import Failed
from ....trainables.outputs import summary
from ....trainables.user_code.source import Source
from ...plan.devices import relies_on_torch
from ...plan.jobs import Job
from ...redaction import Redactor, token_file
from ...worker.messages import JobEvent, Trouble
from ...worker.news import News, Outbox
from ...worker.runners import Runners
from ...worker.telling import Teller
from ...worker.training import run_job
from ..protocol import Placed
from .ray_process import LOG, USER_HOME, Setup, print_to_log
from .relay import Relay
from .spool import Spool
from .unfit_gpus import give_gpus_back, try_own_gpus

_M_MMAP_THRESHOLD = -3

_open_storage = functools.cache(Storage)
_unpacked: list[tuple[Source, Source]] = []


def train(job: Job, setup: Setup, post: Spool | Relay) -> None:
    if setup.cluster.address is None and LOG in os.environ:
        print_to_log()  # in case Ray has not imported `worker_start`
        if token_file().exists():  # it lies in Ray's own home, and a function that calls Ray needs it
            os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token_file()))
        os.environ["HOME"] = os.environ[USER_HOME]
    if not job.needs.gpus:  # Ray would leave it every GPU of the node, whoever has them
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif setup.cluster.address and relies_on_torch(job.trainable) and (unfit := try_own_gpus(setup.launch)):
        post.write(job.number, [unfit])
        give_gpus_back()
        raise RuntimeError(unfit.error)
    context = ray.get_runtime_context()
    scratch = Path(context.get_temp_dir(), context.get_session_name(), "catsweep", context.get_worker_id()[:12])
    scratch.mkdir(parents=True, exist_ok=True)
    deadline = post.own_time(job.limits.deadline) if isinstance(post, Relay) else job.limits.deadline
    job = replace(job, limits=replace(job.limits, deadline=deadline, order=functools.partial(post.order, job.number)))

    def send(event: Placed | JobEvent | News) -> None:
        post.write(job.number, [event])

    with (scratch / "fault").open("w") as faults:
        faulthandler.enable(faults)
        gpus, node_id = ",".join(map(str, ray.get_gpu_ids())), context.get_node_id()
        address = f" ({ray.util.get_node_ip_address()})" if setup.cluster.address else ""
        send(Placed(socket.gethostname() + address, gpus, node_id, faults.name))
        try:
            storage, runners = _open_storage(setup.storage), _runners(scratch, context.gcs_address, setup.pack_server)
            with Teller(storage, runners.outbox, send) as teller:
                events = run_job(_with_code(job, setup, scratch), storage, runners)
                post.write(job.number, teller.after_news(_redacted(events)))
        except StorageError as error:
            send(Trouble("storage", str(error)))
        except BaseException as error:
            send(
                Trouble(
                    "crash", *map(Redactor(), (f"its process hit an error: {summary(error)}", traceback.format_exc()))
                )
            )
            raise  # Tune then ends this process
        finally:
            faulthandler.disable()


@functools.cache
def _runners(scratch: Path, address: str, pack_server: Path | None) -> Runners:
    """They outlast a trial, and end with this process."""
    if platform.libc_ver()[0] == "glibc":
        # Tune starts a thread for each trial, and malloc would keep the large blocks of each in a heap of its own.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**20)
    return Runners(scratch, Outbox(), ray_address=address, pack_server=pack_server)


def _with_code(job: Job, setup: Setup, scratch: Path) -> Job:
    """The job, with the user's code unpacked here, unless this node shares the user's folder."""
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


def _redacted(events: Iterable[JobEvent]) -> Iterator[JobEvent]:
    """Blots out the node's credentials, which the launch may not know."""
    for event in events:
        if isinstance(event, Trouble):
            yield Trouble(event.cause, *map(Redactor(), (event.error, event.traceback)))
        else:
            yield Redactor().failure(event) if isinstance(event, Failed) else event
