"""Carries out a launch that has been planned, and says how it ended."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ...analysis.status import is_alive
from ...analysis.store import Pace, StorageError
from ...analysis.text import count
from ...search_spaces import InputError
from ...search_spaces.cluster import Cluster
from ..executors.tune.executor import RayCluster
from ..worker.messages import LaunchError, Setup
from .heartbeat import Bulletin
from .interrupts import Interrupts
from .ledger import Ledger
from .loop import Driver
from .progress import duration
from .publishing import Publisher
from .work import Work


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


def carry_out(publisher: Publisher, name: str, cluster: Cluster, deadline: float) -> None:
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
    outcome = outcome_of(list(publisher.works.values()), ledger)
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
        for file in dict.fromkeys(file for sweep in sweeps for file in sweep.files if not file.is_folder):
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


def outcome_of(works: Sequence[Work], ledger: Ledger) -> Outcome:
    named = {run_id for work in works for run_id in work.manifest.run_ids()}
    pending = {run_id for work in works for run_id in work.unsettled()}
    failed, unnamed = named & ledger.errors.keys(), sum(work.unnamed() for work in works)
    trained = (named & ledger.trained) - pending - failed
    stored = len(named - trained - pending - failed)
    return Outcome(ledger.storage.root, len(named) + unnamed, stored, len(trained), len(failed), len(pending) + unnamed)
