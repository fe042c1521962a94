"""A launch: from its file to its plan, and what the user should hear of that."""

import math
import os
import shlex
import time
from collections.abc import Iterator, Sequence

from ..analysis.results import damage_warnings
from ..analysis.store import Storage, unique_name
from ..analysis.text import count, printable
from ..search_spaces import InputError
from ..search_spaces.cluster import Cluster, read_request
from ..search_spaces.sweep import Sweep
from ..search_spaces.yaml.quantities import TIME_ADVICE, parse_duration
from ..trainables.registry import Trainable
from .driver.execution import Outcome, carry_out, outcome_of
from .driver.ledger import Ledger
from .driver.progress import Display
from .driver.publishing import Publisher
from .driver.work import GridWork, Work
from .earlier_runs import examine
from .lookup import find
from .plan.devices import likely_devices
from .plan.edits import carried_over, changes, kin, stale_files
from .plan.planning import carry_over, make_manifest, needs_of, with_stored_ids
from .trained_models import store_code


def launch(
    file: str | os.PathLike[str],
    *,
    storage: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    only: str | Sequence[str] = (),
    overrides: str | Sequence[str] = (),
    dry_run: bool = False,
    rerun: bool = False,
    time_limit: str | float | None = None,
) -> Outcome:
    """Does what `catsweep launch` does; `overrides` are its `--set` values, such as "params.epochs=5".

    `time_limit` is text such as "1h30m", or seconds. Bad input raises `catsweep.search_spaces.InputError`, and a
    storage that can't be used `catsweep.analysis.StorageError`. Failed runs don't raise: see `Outcome.failed`.
    """
    deadline = time.time() + _seconds(time_limit)
    request = read_request(
        os.fspath(file),
        find,
        storage=None if storage is None else os.fspath(storage),
        profile=profile,
        only=[only] if isinstance(only, str) else only,
        overrides=[overrides] if isinstance(overrides, str) else overrides,
    )
    histories = not dry_run or any(sweep.search for sweep in request.sweeps)
    store, name, display = Storage(request.storage, histories=histories), unique_name(), Display()
    store.exists()
    ledger = Ledger(store)
    works = _plan([with_stored_ids(sweep, store) for sweep in request.sweeps], ledger, name, rerun, display)
    options = [*(() if storage is None else ("--storage", store.root)), *(("--profile", profile) if profile else ())]
    for work in works:
        _review_earlier_runs(work, [os.fspath(file), *options], dry_run, display)
    _begin(works, display)
    if dry_run:
        for warning in damage_warnings(store):
            display.say(f"warning: {warning}")
        display.output("\n".join(map(printable, _describe(works, request.cluster, store))))
    else:
        store.create()
        for path, aside in store.set_aside_damaged().items():
            display.say(f"warning: {path} is damaged, and is now {aside}; what it held is trained again")
        for work in works:
            work.store()
            store_code(store, work.sweep.trainable)
            display.say(_summary(work))
        carry_out(Publisher(ledger, works, display), name, request.cluster, deadline)
    for work in works:
        if work.error:
            raise work.error
    return outcome_of(works, ledger)


def _seconds(limit: str | float | None) -> float:
    seconds = math.inf if limit is None else parse_duration(limit) if isinstance(limit, str) else limit
    if not seconds > 0:
        raise InputError(f"--time-limit {limit}: {TIME_ADVICE}")
    return seconds


def _plan(sweeps: Sequence[Sweep[Trainable]], ledger: Ledger, name: str, rerun: bool, display: Display) -> list[Work]:
    works: list[Work] = []
    for sweep in sweeps:
        manifest = make_manifest(sweep, name, ledger.storage)
        if sweep.search:
            from .search.searching import SearchWork  # Optuna takes a while to import

            grids = [work.manifest for work in works if isinstance(work, GridWork)]
            works.append(SearchWork(sweep, sweep.search, manifest, ledger, grids))
        else:
            works.append(GridWork(sweep, manifest, ledger))
    ledger.look_up({run_id for work in works for run_id in work.manifest.run_ids()})
    for work in works:
        sweep = work.sweep
        before = ledger.storage.manifest(sweep.name, sweep.profile)
        warnings = [
            f"warning: {warning}" for warning in (*sweep.warnings, *(sweep.search.cautions if sweep.search else ()))
        ]
        reused = None if rerun else kin(ledger.storage, work.manifest, before)
        for remark in (*warnings, *changes(before, work.manifest, rerun), *stale_files(reused, work.manifest)):
            display.say(f"{sweep.name}: {remark}")
        if reused:
            work.manifest = work.manifest.model_copy(
                update={"inputs": carried_over(reused.inputs, work.manifest.inputs)}
            )
        work.manifest = carry_over(work.manifest, before, ledger.records, rerun, work.confirmations())
        outdated = work.manifest.outdated(ledger.records)
        if work.manifest.half_rerun(ledger.records):
            advice = "going on with it" if rerun else "add --rerun to go on with it"
            display.say(f"{sweep.name}: a rerun has {count(len(outdated), 'run')} left; {advice}")
        ledger.outdated |= outdated if rerun else set()
        ledger.outdated |= {
            n for n in work.manifest.stale if n in ledger.records and work.manifest.is_stale(ledger.records[n])
        }
    return works


def _review_earlier_runs(work: Work, arguments: Sequence[str], dry_run: bool, display: Display) -> None:
    """`arguments` are the launch's file and the options that pick its storage and its profile."""
    findings, sweep = examine(work), work.sweep
    for warning in findings.warnings:
        display.say(f"{sweep.name}: {warning}")
    if findings.needs_rerun:
        overrides = (word for override in sweep.overrides for word in ("--set", override))
        command = shlex.join(["catsweep", "launch", *arguments, *overrides, "--only", sweep.name, "--rerun"])
        display.say(f"{sweep.name}: to train its runs again: {command}")
    work.manifest = work.manifest.model_copy(update={"audited": findings.verdicts})
    if findings.restarts and not dry_run:
        work.ledger.drop_checkpoints(findings.restarts)


def _begin(works: Sequence[Work], display: Display) -> None:
    for work in works:
        work.begin()
        if lacking := _without_weights(work):
            runs = count(lacking, "stored run")
            display.say(f"{work.sweep.name}: {runs} kept no weights; --rerun would train all again")


def _without_weights(work: Work) -> int:
    if work.sweep.running.keep != "all" or not work.sweep.trainable.packable:
        return 0
    done = [r for r in map(work.ledger.result, work.manifest.run_ids()) if r and r.status == "done"]
    return len(done) - len(work.ledger.storage.with_weights(done)) if done else 0


def _summary(work: Work) -> str:
    return f"{work.sweep.name} (profile {work.sweep.profile}): {work.summary()}"


def _describe(works: Sequence[Work], cluster: Cluster, store: Storage) -> Iterator[str]:
    devices = likely_devices(cluster)
    for work in works:
        work.needs = needs_of(work.sweep, devices)
        packing, *details = work.describe(devices)
        yield _summary(work) + packing
        yield from (f"  {detail}" for detail in details)
    unasked = " on this machine, as a dry run doesn't ask the cluster" if cluster.address else ""
    yield f"planned for {devices}{unasked}, storing in {store.root}"
