"""A launch from start to end."""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..analysis.formats import printable
from ..analysis.store import Manifest, Storage, StorageError, unique_name
from ..search_spaces import InputError
from ..search_spaces.cluster import read_request
from ..search_spaces.sweep import Sweep
from ..trainables.registry import Trainable
from .driver import Driver
from .ledger import Ledger
from .local_cluster import LocalCluster, likely_devices
from .messages import Devices, LaunchError, count
from .planning import carry_over, find, make_manifest
from .progress import Display, duration
from .work import GridWork, Work

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "min": 60, "s": 1}


@dataclass(frozen=True)
class Outcome:
    """Counts of distinct runs: those the file names, those that needed no training, and how the others ended.

    A pruned run counts as trained. The `pending` ones are left by a time limit, or by a dry run.
    """

    storage: str
    wanted: int
    stored: int
    trained: int
    failed: int
    pending: int = 0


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
    works = _plan(request.sweeps, ledger, name, rerun, display)
    if dry_run:
        display.output("\n".join(map(printable, _describe(works, likely_devices(), store))))
    else:
        store.create()
        for work in works:
            work.store()
            display.say(_summary(work))
        _carry_out(Driver(ledger, works, display, deadline), name)
    for work in works:
        if work.error:
            raise work.error
    return _outcome(works, ledger)


def _seconds(limit: str | float | None) -> float:
    if limit is None:
        return math.inf
    seconds = 0.0 if isinstance(limit, str) else limit
    part = rf"([0-9]+\.?[0-9]*|\.[0-9]+) *({'|'.join(sorted(_UNITS, reverse=True))}) *"
    if isinstance(limit, str) and re.fullmatch(f"({part})+", text := limit.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))
    if not seconds > 0:
        raise InputError(f"--time-limit {limit}: write a time above 0 with its units, such as 4h, 1h30m or 90s")
    return seconds


def _plan(sweeps: Sequence[Sweep[Trainable]], ledger: Ledger, name: str, rerun: bool, display: Display) -> list[Work]:
    works: list[Work] = []
    for sweep in sweeps:
        manifest = make_manifest(sweep, name, ledger.storage.root)
        if sweep.search:
            from .searching import SearchWork  # Optuna takes a while to import

            grids = [work.manifest for work in works if isinstance(work, GridWork)]
            works.append(SearchWork(sweep, sweep.search, manifest, ledger, grids))
        else:
            works.append(GridWork(sweep, manifest, ledger))
    ledger.look_up({run_id for work in works for run_id in work.manifest.run_ids()})
    for path in sorted(ledger.storage.damaged):
        display.say(f"warning: {path} is damaged, so its runs count as missing")
    for work in works:
        sweep = work.sweep
        before = ledger.storage.manifest(sweep.name, sweep.profile)
        warnings = [
            f"warning: {warning}" for warning in (*sweep.warnings, *(sweep.search.cautions if sweep.search else ()))
        ]
        for remark in (*warnings, *_changes(before, work.manifest, rerun)):
            display.say(f"{sweep.name}: {remark}")
        work.manifest = carry_over(work.manifest, before, ledger.records, rerun, work.confirmations())
        outdated = work.manifest.outdated(ledger.records)
        if work.manifest.half_rerun(ledger.records):
            advice = "going on with it" if rerun else "add --rerun to go on with it"
            display.say(f"{sweep.name}: a rerun has {count(len(outdated), 'run')} left; {advice}")
        ledger.outdated |= outdated if rerun else set()
        ledger.outdated |= {
            n for n in work.manifest.stale if n in ledger.records and work.manifest.is_stale(ledger.records[n])
        }
    for work in works:
        work.begin()
    return works


def _carry_out(driver: Driver, name: str) -> None:
    start, ledger, display = time.monotonic(), driver.ledger, driver.display
    try:
        driver.publish_ended()
        if driver.unpublished:
            driver.log = ledger.storage.log_file(name)
            display.say(f"starting Ray; its output, and the trainables', goes to {driver.log}")
            with LocalCluster(driver.log) as cluster:
                try:
                    display.say(f"training on {(devices := cluster.devices())}")
                    driver.train(cluster, devices)
                finally:
                    display.clear()
                    ledger.save()
        cut_short = list(driver.unpublished.values())
        for work in cut_short:
            driver.publish(work)
        ledger.storage.compact()
    except (KeyboardInterrupt, LaunchError, StorageError) as error:
        with suppress(StorageError):
            for work in driver.unpublished.values():
                driver.export(work)
        display.say("stopped. Finished runs are stored; run the same command again to resume")
        if isinstance(error, StorageError):
            raise LaunchError(str(error)) from error
        raise
    outcome = _outcome(list(driver.works.values()), ledger)
    trained = f"trained {count(outcome.trained, 'run')} in {duration(time.monotonic() - start)}"
    display.say(f"{trained if driver.log else 'nothing to train'}; results are in {outcome.storage}")
    if outcome.failed:
        display.say(
            f"{count(outcome.failed, 'run')} failed; the same command tries again, and tracebacks are in {driver.log}"
        )
    if cut_short:
        names = ", ".join(work.sweep.name for work in cut_short)
        display.say(f"the time limit is up before the end of {names}; run the same command again to resume")


def _outcome(works: Sequence[Work], ledger: Ledger) -> Outcome:
    named = {run_id for work in works for run_id in work.manifest.run_ids()}
    pending = {run_id for work in works for run_id in work.unsettled()}
    failed, unnamed = named & ledger.errors.keys(), sum(work.unnamed() for work in works)
    trained = (named & ledger.trained) - pending - failed
    stored = len(named - trained - pending - failed)
    return Outcome(ledger.storage.root, len(named) + unnamed, stored, len(trained), len(failed), len(pending) + unnamed)


def _summary(work: Work) -> str:
    return f"{work.sweep.name} (profile {work.sweep.profile}): {work.summary()}"


def _describe(works: Sequence[Work], devices: Devices, store: Storage) -> Iterator[str]:
    for work in works:
        packing, *details = work.describe(devices)
        yield _summary(work) + packing
        yield from (f"  {detail}" for detail in details)
    yield f"planned for {devices}, storing in {store.root}"


def _changes(before: Manifest | None, now: Manifest, rerun: bool) -> Iterator[str]:
    """What a user should know about the difference from this sweep's last launch."""
    if before is None:
        return
    if before.trainable == now.trainable and before.code != now.code and not rerun:
        if before.version == now.version:
            yield f"warning: the code of {now.trainable} has changed, but its `version` is pinned, so runs are reused"
        else:
            yield f"the code of {now.trainable} has changed since the last launch, so its runs are new ones"
    if before.search and now.search:
        logs = {study.variant: study.log for study in before.search.studies}
        if any(logs.get(study.variant, study.log) != study.log for study in now.search.studies):
            yield "this is another search than the last launch's, with trials of its own"
    listed = {run_id for entry in before.entries if entry.phase != "confirm" for run_id in entry.run_ids}
    if dropped := listed - now.run_ids():
        yield f"the exports will no longer list {count(len(dropped), 'run')} of the last launch; stored ones are kept"
