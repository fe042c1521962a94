"""A launch from start to end."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..analysis.formats import printable
from ..analysis.store import Manifest, Storage, StorageError, unique_name
from ..search_spaces.cluster import read_request
from .driver import Driver
from .local_cluster import LocalCluster, likely_devices
from .messages import Devices, LaunchError, count
from .planning import SweepPlan, carry_over, find, make_manifest, plan_sweeps
from .progress import Display, duration

PACKS_SHOWN = 20


@dataclass(frozen=True)
class Outcome:
    """Counts of distinct runs: those the file names, those that needed no training, and how the others ended."""

    storage: str
    wanted: int
    stored: int
    trained: int
    failed: int


def launch(
    file: str | os.PathLike[str],
    *,
    storage: str | os.PathLike[str] | None = None,
    profile: str | None = None,
    only: str | Sequence[str] = (),
    overrides: str | Sequence[str] = (),
    dry_run: bool = False,
    rerun: bool = False,
) -> Outcome:
    """Does what `catsweep launch` does; `overrides` are its `--set` values, such as "params.epochs=5".

    Bad input raises `catsweep.search_spaces.InputError`, and a storage that can't be used
    `catsweep.analysis.StorageError`, both before any training. Failed runs don't raise: see `Outcome.failed`.
    """
    request = read_request(
        os.fspath(file),
        find,
        storage=None if storage is None else os.fspath(storage),
        profile=profile,
        only=[only] if isinstance(only, str) else only,
        overrides=[overrides] if isinstance(overrides, str) else overrides,
    )
    store, name, display = Storage(request.storage), unique_name(), Display()
    store.exists()
    manifests = [make_manifest(sweep, name) for sweep in request.sweeps]
    wanted = {run_id for manifest in manifests for run_id in manifest.run_ids()}
    records = store.records(wanted)
    for path in sorted(store.damaged):
        display.say(f"warning: {path} is damaged, so its runs count as missing")
    sweeps = []
    for sweep, manifest in zip(request.sweeps, manifests, strict=True):
        before = store.manifest(sweep.name, sweep.profile)
        for change in _changes(before, manifest, rerun):
            display.say(f"{sweep.name}: {change}")
        manifest = carry_over(manifest, before, records, rerun)
        if manifest.half_rerun(records):
            advice = "going on with it" if rerun else "add --rerun to go on with it"
            display.say(f"{sweep.name}: a rerun has {count(len(manifest.outdated(records)), 'run')} left; {advice}")
        sweeps.append((sweep, manifest))
    plans = plan_sweeps(sweeps, records, store.checkpoint_epochs(), rerun)
    missing = sum(len(plan.own) for plan in plans)

    if dry_run:
        display.output("\n".join(map(printable, _describe(plans, likely_devices(), store))))
        return Outcome(store.root, len(wanted), len(wanted) - missing, 0, 0)

    store.create()
    for plan in plans:
        store.add_manifest(plan.manifest)
        display.say(_summary(plan))
    failed = _carry_out(store, plans, display, name)
    return Outcome(store.root, len(wanted), len(wanted) - missing, missing - failed, failed)


def _carry_out(store: Storage, plans: Sequence[SweepPlan], display: Display, name: str) -> int:
    """Gives the number of runs that failed."""
    start = time.monotonic()
    log = store.log_file(name) if any(plan.own for plan in plans) else None
    driver = Driver(store, plans, display, log)
    try:
        driver.publish_ended()
        if log:
            display.say(f"starting Ray; its output, and the trainables', goes to {log}")
            with LocalCluster(log) as cluster:
                try:
                    driver.train(cluster, cluster.devices())
                finally:
                    display.clear()
                    driver.save()
        store.compact()
    except (KeyboardInterrupt, LaunchError, StorageError) as error:
        with suppress(StorageError):
            for plan in driver.unpublished.values():
                driver.export(plan)
        display.say("stopped. Finished runs are stored; run the same command again to resume")
        if isinstance(error, StorageError):
            raise LaunchError(str(error)) from error
        raise
    failed = len(driver.errors)
    trained = f"trained {count(len(driver.runs) - failed, 'run')} in {duration(time.monotonic() - start)}"
    display.say(f"{trained if log else 'nothing to train'}; results are in {store.root}")
    if failed:
        display.say(f"{count(failed, 'run')} failed; the same command tries again, and tracebacks are in {log}")
    return failed


def _summary(plan: SweepPlan) -> str:
    wanted = len(plan.manifest.run_ids())
    parts = [f"{count(wanted, 'run')} wanted", f"{wanted - len(plan.missing):,} stored", f"{len(plan.own):,} to train"]
    if shared := len(plan.missing) - len(plan.own):
        parts.append(f"{shared:,} shared with an earlier sweep")
    if resumed := sum(run.epoch > 0 for run in plan.own):
        parts.append(f"{resumed:,} of them from checkpoints")
    return f"{plan.sweep.name} (profile {plan.sweep.profile}): {', '.join(parts)}"


def _describe(plans: Sequence[SweepPlan], devices: Devices, store: Storage) -> Iterator[str]:
    for plan in plans:
        packs = plan.packs(devices)
        yield _summary(plan) + (f", in {count(len(packs), 'pack')}" if packs else "")
        for number, pack in enumerate(packs[:PACKS_SHOWN], 1):
            variants = ", ".join(f"{name} ×{n}" for name, n in Counter(run.point.variant for run in pack).items())
            yield f"  pack {number}: {count(len(pack), 'run')} ({variants})"
        if len(packs) > PACKS_SHOWN:
            yield f"  and {len(packs) - PACKS_SHOWN:,} more"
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
    if dropped := before.run_ids() - now.run_ids():
        yield f"the exports will no longer list {count(len(dropped), 'run')} of the last launch; stored ones are kept"
