"""The `launch` function."""

import functools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..analysis.results import damage_warnings
from ..analysis.store import Storage
from ..analysis.text import printable
from ..search_spaces import InputError
from ..search_spaces.cluster import Cluster, read_request
from ..search_spaces.yaml.quantities import TIME_ADVICE, parse_duration
from ..trainables.user_code.importer import IMPORTER
from .driver.execution import Outcome, carry_out, outcome_of
from .driver.ledger import Ledger
from .driver.progress import Display
from .driver.publishing import Publisher
from .driver.work import Work
from .executors.inline import InlineExecutor
from .executors.protocol import Executor
from .executors.tune.executor import TuneExecutor
from .lookup import find
from .lookup.python_sweeps import read_mapping
from .plan.devices import Devices, needs_of
from .prepare.works import Preparation
from .streams import unbreakable_streams
from .trained_models import store_code


@unbreakable_streams()
def launch(
    file: str | os.PathLike[str] | Mapping[str, Any],
    *,
    storage: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    only: str | Sequence[str] = (),
    overrides: str | Sequence[str] = (),
    dry_run: bool = False,
    rerun: bool = False,
    time_limit: str | float | None = None,
    no_ray: bool = False,
    tensorboard: str | os.PathLike[str] | None = None,
) -> Outcome:
    """Does what `catsweep launch` does; `overrides` are its `--set` values, such as "params.epochs=5".

    `time_limit` is text such as "1h30m", or seconds. Bad input raises `catsweep.search_spaces.InputError`, and a
    storage that can't be used `catsweep.analysis.StorageError`. Failed runs don't raise: see `Outcome.failed`.
    With `no_ray`, runs train in this process. Messages go to the logger "catsweep".
    """
    deadline = time.monotonic() + _seconds(time_limit)
    display = Display()
    with IMPORTER.lock:
        named, given = read_mapping(file) if isinstance(file, Mapping) else (os.fspath(file), {})
        request = read_request(
            named,
            functools.partial(find, given=given),
            storage=None if storage is None else os.fspath(storage),
            profile=profile,
            only=[only] if isinstance(only, str) else only,
            overrides=[overrides] if isinstance(overrides, str) else overrides,
        )
    histories = not dry_run or any(sweep.search for sweep in request.sweeps)
    store, cluster = Storage(request.storage, histories=histories), request.cluster
    store.exists()
    if no_ray and cluster.address:
        display.warn(f"warning: without Ray, runs train on this machine, and not on the cluster ({cluster.address})")
        cluster = Cluster(max_cpus=cluster.max_cpus, max_gpus=cluster.max_gpus)
    executor: Executor = InlineExecutor(cluster) if no_ray else TuneExecutor(cluster)
    options = [*(() if storage is None else ("--storage", store.root)), *(("--profile", profile) if profile else ())]
    ledger = Ledger(store)
    works = Preparation(ledger, display, [named if isinstance(named, str) else "FILE", *options], rerun, dry_run).works(
        request.sweeps
    )
    if not dry_run:
        store.create()
        for path, aside in store.set_aside_damaged().items():
            display.warn(f"warning: {path} is damaged, and is now {aside}; what it held is trained again")
    for warning in damage_warnings(store):
        display.warn(f"warning: {warning}")
    if dry_run:
        display.output("\n".join(map(printable, _describe(works, executor.likely_devices(), cluster, store))))
    else:
        for work in works:
            work.store()
            store_code(store, work.sweep.trainable)
            display.say(_summary(work))
        board = request.tensorboard if tensorboard is None else Path(tensorboard).expanduser().absolute()
        carry_out(Publisher(ledger, works, display), executor, deadline, board)
    for work in works:
        if work.error:
            raise work.error
    return outcome_of(works, ledger)


def _seconds(limit: str | float | None) -> float:
    seconds = math.inf if limit is None else parse_duration(limit) if isinstance(limit, str) else limit
    if not seconds > 0:
        raise InputError(f"--time-limit {limit}: {TIME_ADVICE}")
    return seconds


def _summary(work: Work) -> str:
    return f"{work.sweep.name} (profile {work.sweep.profile}): {work.summary()}"


def _describe(works: Sequence[Work], devices: Devices, cluster: Cluster, store: Storage) -> Iterator[str]:
    for work in works:
        needs = needs_of(work.sweep, devices)
        packing, *details = work.describe(needs, devices.slots(needs))
        yield _summary(work) + packing
        yield from (f"  {detail}" for detail in details)
    unasked = " on this machine, as a dry run doesn't ask the cluster" if cluster.address else ""
    yield f"planned for {devices}{unasked}, storing in {store.root}"
