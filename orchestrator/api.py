"""The `launch` function.

A launch takes these steps, and repeats those after the first for each stage:

- `search_spaces.cluster` reads the file into sweeps.
- `prepare.works` makes each sweep's manifest and its `Work`. That claims the missing runs in the `Ledger`, so sweeps
  that share a run train it once.
- `plan.packing` groups the runs into packs, and `driver.scheduler` submits a `Job` for each when there is room.
- `worker.training` has a runner train the job, and stores its checkpoints, weights and artifacts.
- `driver.loop` receives the job's events, and the ledger writes them as records. `driver.publishing` exports and prints
  each sweep as it ends.
"""

import functools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.results import Results, damage_warnings
from ..analysis.store import Storage
from ..analysis.text import printable
from ..search_spaces import InputError
from ..search_spaces.cluster import Cluster, read_request
from ..search_spaces.sweep import Sweep
from ..search_spaces.yaml.quantities import TIME_ADVICE, parse_duration
from ..trainables.trainable import Trainable
from ..trainables.user_code.importer import IMPORTER
from .driver.execution import Outcome, carry_out, outcome_of
from .driver.ledger import Ledger
from .driver.progress import Display
from .driver.publishing import Publisher
from .driver.work import Work
from .executors.inline import InlineExecutor
from .executors.protocol import Executor, LaunchError
from .executors.tune.executor import TuneExecutor
from .executors.tune.head_start import HeadStart
from .lookup import find
from .lookup.python_sweeps import read_mapping
from .lookup.scores import find_scorers
from .plan.devices import Devices, needs_of
from .prepare.stages import Stages, in_stages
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

    `file` may also be a dict with a file's keys, which may hold functions and classes.
    `time_limit` is text such as "1h30m", or seconds. Bad input raises `catsweep.search_spaces.InputError`, and a
    storage that can't be used `catsweep.analysis.StorageError`. Failed runs don't raise: see `Outcome.failed`.
    With `no_ray`, runs train in this process. Messages go to the logger "catsweep".
    """
    deadline = time.monotonic() + _seconds(time_limit)
    display = Display()
    with closing(HeadStart()) as head_start:
        finder = find if dry_run or no_ray else functools.partial(find, before_import=head_start.before_import)
        with IMPORTER.lock:
            named, given = read_mapping(file) if isinstance(file, Mapping) else (os.fspath(file), {})
            request = read_request(
                named,
                functools.partial(finder, given=given),
                storage=None if storage is None else os.fspath(storage),
                profile=profile,
                only=[only] if isinstance(only, str) else only,
                overrides=[overrides] if isinstance(overrides, str) else overrides,
            )
            scorers = {sweep.name: find_scorers(sweep, given) for sweep in request.sweeps}
        stages = in_stages(request.sweeps)
        board = request.tensorboard if tensorboard is None else Path(tensorboard).expanduser().absolute()
        # Otherwise `Preparation` asks for histories once it knows that they are needed.
        histories = any(sweep.search for sweep in request.sweeps) or (board is not None and not dry_run)
        store, cluster = Storage(request.storage, histories=histories), request.cluster
        store.exists()
        if no_ray and cluster.address:
            display.warn(
                f"warning: without Ray, runs train on this machine, and not on the cluster ({cluster.address})"
            )
            cluster = Cluster(max_cpus=cluster.max_cpus, max_gpus=cluster.max_gpus)
        executor: Executor = InlineExecutor(cluster) if no_ray else TuneExecutor(cluster, head_start)
        arguments = [named if isinstance(named, str) else "FILE"]
        arguments += [
            *(() if storage is None else ("--storage", store.root)),
            *(("--profile", profile) if profile else ()),
        ]
        ledger = Ledger(store)
        preparation = Preparation(ledger, display, arguments, rerun, dry_run, scorers, request.implied)
        if dry_run:
            works = _plan(stages, preparation, executor, cluster)
        else:
            works = _train(stages, preparation, executor, deadline, board)
    for work in works:
        if work.error:
            raise work.error
    outcome, waiting = outcome_of(works, ledger), _waiting(stages, works)
    if waiting and not (dry_run or outcome.pending or outcome.failed):  # so another launch would get no further
        raise LaunchError(f"{', '.join(sweep.name for sweep in waiting)} has no weights to start from")
    runs = sum(len(sweep.points) * len(sweep.seeds) * (sweep.search.trials if sweep.search else 1) for sweep in waiting)
    return replace(outcome, wanted=outcome.wanted + runs, pending=outcome.pending + runs)


def _plan(stages: Stages, preparation: Preparation, executor: Executor, cluster: Cluster) -> list[Work]:
    """Prints what a launch would do."""
    works: list[Work] = []
    store, display = preparation.ledger.storage, preparation.display
    for stage in stages:
        works += preparation.works(stage, works)
    for warning in damage_warnings(store):
        display.warn(f"warning: {warning}")
    display.output("\n".join(map(printable, _describe(works, executor.likely_devices(), cluster, store))))
    return works


def _train(
    stages: Stages, preparation: Preparation, executor: Executor, deadline: float, board: Path | None
) -> list[Work]:
    """Carries out one stage after another, and returns the work of all that could start."""
    works: list[Work] = []
    ledger, display = preparation.ledger, preparation.display
    sources = {wanted.sweep for stage in stages for sweep in stage for wanted in sweep.weights_of}
    for stage in stages:
        prepared = preparation.works(stage, works)
        works += prepared
        if own := preparation.to_carry_out(prepared):
            _begin(own, display)
            carry_out(Publisher(ledger, own, display, sources), executor, deadline, board)
    if not _waiting(stages, works):
        earlier = [work for work in works if work.sweep.name in sources and work.is_stored]
        for work in earlier:
            Publisher(ledger, [work], display).drop_weights(Results.read(ledger.storage, work.manifest))
        if preparation.rerun and earlier and any(work.unsettled() for work in works):
            display.warn("to resume, leave out --rerun, or the earlier stages will be trained again")
    return works


def _waiting(stages: Stages, works: Sequence[Work]) -> list[Sweep[Trainable]]:
    """Returns the sweeps that couldn't start, for lack of an earlier one's weights."""
    started = {work.sweep.name for work in works}
    return [sweep for stage in stages for sweep in stage if sweep.name not in started]


def _begin(works: Sequence[Work], display: Display) -> None:
    """Stores what must be there before anything trains, and says what will."""
    store = works[0].ledger.storage
    store.create()
    for path, aside in store.set_aside_damaged().items():
        display.warn(f"warning: {path} is damaged and was renamed to {aside}; any runs in it will be trained again")
    for warning in damage_warnings(store):
        display.warn(f"warning: {warning}")
    for work in works:
        work.begin()
        store_code(store, work.sweep.trainable)
        for own in (work, *work.scorings):
            display.say(_summary(own))
        for remark in work.shorter.remarks():
            display.say(f"{work.sweep.name}: {remark}")


def _seconds(limit: str | float | None) -> float:
    seconds = math.inf if limit is None else parse_duration(limit) if isinstance(limit, str) else limit
    if not seconds > 0:
        raise InputError(f"--time-limit {limit}: {TIME_ADVICE}")
    return seconds


def _summary(work: Work) -> str:
    profile = "" if work.is_scoring else f" (profile {work.sweep.profile})"
    return f"{work.sweep.name}{profile}: {work.summary()}"


def _describe(works: Sequence[Work], devices: Devices, cluster: Cluster, store: Storage) -> Iterator[str]:
    for work in [own for training in works for own in (training, *training.scorings)]:
        needs = needs_of(work.sweep, devices)
        packing, *details = work.describe(needs, devices.slots(needs))
        yield _summary(work) + packing
        yield from (f"  {detail}" for detail in (*work.shorter.remarks(), *details))
    unasked = " on this machine (a dry run doesn't contact the cluster)" if cluster.address else ""
    yield f"planned for {devices}{unasked}, storing in {store.root}"
