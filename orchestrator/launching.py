"""A launch from start to end."""

import math
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..analysis.formats import count, printable
from ..analysis.results import damage_warnings
from ..analysis.status import is_alive
from ..analysis.store import Manifest, Pace, Storage, StorageError, unique_name
from ..search_spaces import InputError
from ..search_spaces.cluster import Cluster, read_request
from ..search_spaces.quantities import TIME_ADVICE, parse_duration
from ..search_spaces.sweep import Sweep
from ..trainables.registry import Trainable
from .bulletin import Bulletin
from .devices import likely_devices
from .driver import Driver
from .interrupts import Interrupts
from .ledger import Ledger
from .messages import LaunchError, Setup
from .models import store_code
from .planning import carry_over, find, make_manifest, needs_of
from .progress import Display, duration
from .publishing import Publisher
from .ray_cluster import RayCluster
from .work import GridWork, Work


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
        _carry_out(Publisher(ledger, works, display), name, request.cluster, deadline)
    for work in works:
        if work.error:
            raise work.error
    return _outcome(works, ledger)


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
            from .searching import SearchWork  # Optuna takes a while to import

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
        if lacking := _without_weights(work):
            display.say(
                f"{work.sweep.name}: {count(lacking, 'stored run')} kept no weights; --rerun would train all again"
            )
    return works


def _without_weights(work: Work) -> int:
    if work.sweep.running.keep != "all" or not work.sweep.trainable.packable:
        return 0
    done = [r for r in map(work.ledger.result, work.manifest.run_ids()) if r and r.status == "done"]
    return len(done) - len(work.ledger.storage.with_weights(done)) if done else 0


def _carry_out(publisher: Publisher, name: str, cluster: Cluster, deadline: float) -> None:
    start, ledger, display = time.monotonic(), publisher.ledger, publisher.display
    trains, stopped = False, "stopped. Finished runs are stored; run the same command again to resume"
    with Interrupts() as interrupts:
        try:
            ledger.drop_leftovers()
            publisher.publish_ended()
            if trains := bool(publisher.unpublished):
                _train(publisher, name, cluster, deadline, interrupts)
            cut_short = list(publisher.unpublished.values())
            for work in cut_short:
                publisher.export(work) if interrupts.received else publisher.publish(work)
            ledger.storage.compact()
        except (KeyboardInterrupt, LaunchError, StorageError, InputError) as error:
            with suppress(StorageError):
                for work in publisher.unpublished.values():
                    publisher.export(work)
            if isinstance(error, StorageError):
                raise LaunchError(f"{error}\nWhat was stored before is whole; the same command resumes.") from error
            if not isinstance(error, InputError):
                display.say(stopped)
            raise
        if interrupts.received:
            display.say(stopped)
    outcome = _outcome(list(publisher.works.values()), ledger)
    trained = f"trained {count(outcome.trained, 'run')} in {duration(time.monotonic() - start)}"
    display.say(f"{trained if trains else 'nothing to train'}; results are in {outcome.storage}")
    if outcome.failed:
        look = f"catsweep status {shlex.quote(outcome.storage)}"
        display.say(f"{count(outcome.failed, 'run')} failed; the same command tries again. For tracebacks: {look}")
    if cut_short:
        names = ", ".join(work.sweep.name for work in cut_short)
        display.say(f"the time limit is up before the end of {names}; run the same command again to resume")


def _train(publisher: Publisher, name: str, cluster: Cluster, deadline: float, interrupts: Interrupts) -> None:
    storage, display = publisher.storage, publisher.display
    sweeps = [work.sweep for work in publisher.unpublished.values()]
    for other in filter(is_alive, storage.heartbeats()):
        display.say(f"note: another launch, on {other.host}, uses this storage; runs that both want may train twice")
    bulletin = Bulletin(storage, name)
    try:
        bulletin.beat("", [Pace(sweep=s.name, profile=s.profile, text="0%, waiting", training=0) for s in sweeps])
        for file in dict.fromkeys(file for sweep in sweeps for file in sweep.files):
            storage.add_data_file(file.path, file.sha256)
        sources = [sweep.trainable.source for sweep in sweeps if cluster.address]
        neighbours = {source.roots: source.neighbours() for source in sources if source and source.roots}
        doing = f"joining the Ray cluster ({cluster.address})" if cluster.address else "starting Ray"
        display.say(f"{doing}; its output, and the trainables', goes to {bulletin.log}")
        with RayCluster(Setup(name, storage.files.access, cluster, neighbours), bulletin.log) as ray:
            bulletin.output = ray.output
            try:
                storage.tidy(publisher.ledger.records)
                Driver(publisher, bulletin, ray, deadline).train(interrupts)
            finally:
                display.clear()
                publisher.ledger.save()
    finally:
        bulletin.close()


def _outcome(works: Sequence[Work], ledger: Ledger) -> Outcome:
    named = {run_id for work in works for run_id in work.manifest.run_ids()}
    pending = {run_id for work in works for run_id in work.unsettled()}
    failed, unnamed = named & ledger.errors.keys(), sum(work.unnamed() for work in works)
    trained = (named & ledger.trained) - pending - failed
    stored = len(named - trained - pending - failed)
    return Outcome(ledger.storage.root, len(named) + unnamed, stored, len(trained), len(failed), len(pending) + unnamed)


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
