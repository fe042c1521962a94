"""Carries out a launch that has been prepared, and says how it ended."""

import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ...analysis.status import other_launches
from ...analysis.store import StorageError
from ...analysis.text import count
from ...search_spaces import InputError
from ..executors.protocol import Executor, LaunchError
from .heartbeat import Reporter
from .interrupts import Interrupts
from .ledger import Ledger
from .loop import Driver
from .progress import duration
from .publishing import Publisher
from .work import Work

STOPPED = "stopped. Finished runs are stored; run the same command again to resume"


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


def carry_out(publisher: Publisher, executor: Executor, deadline: float) -> None:
    start, ledger, display = time.monotonic(), publisher.ledger, publisher.display
    with Interrupts() as interrupts:
        try:
            ledger.drop_leftovers()
            publisher.publish_ended()
            if trains := bool(publisher.unpublished):
                _train(publisher, executor, interrupts, deadline)
            cut_short = list(publisher.unpublished)
            for work in cut_short:
                if interrupts.received:
                    publisher.export(work)
                else:
                    publisher.publish(work)
            ledger.storage.compact()
        except (KeyboardInterrupt, LaunchError, StorageError, InputError) as error:
            with suppress(StorageError):
                for work in publisher.unpublished:
                    publisher.export(work)
            if isinstance(error, StorageError):
                raise LaunchError(f"{error}\nWhat was stored before is whole; the same command resumes.") from error
            if not isinstance(error, InputError):
                display.warn(STOPPED)
            raise
        if interrupts.received:
            display.warn(STOPPED)
    outcome = outcome_of(publisher.works, ledger)
    trained = f"trained {count(outcome.trained, 'run')} in {duration(time.monotonic() - start)}"
    display.say(f"{trained if trains else 'nothing to train'}; results are in {outcome.storage}")
    if outcome.failed:
        look = f"catsweep status {shlex.quote(outcome.storage)}"
        display.warn(f"{count(outcome.failed, 'run')} failed; the same command tries again. For tracebacks: {look}")
    if cut_short:
        names = ", ".join(work.sweep.name for work in cut_short)
        display.warn(f"the time limit is up before the end of {names}; run the same command again to resume")


def _train(publisher: Publisher, executor: Executor, interrupts: Interrupts, deadline: float) -> None:
    ledger, storage, display = publisher.ledger, publisher.ledger.storage, publisher.display
    launch, sweeps = publisher.works[0].manifest.launch, [work.sweep for work in publisher.unpublished]
    for other in other_launches(storage):
        display.warn(f"note: another launch, on {other.host}, uses this storage; runs that both want may train twice")
    reporter = Reporter(storage, launch, executor.output)
    driver = Driver(executor, publisher, reporter, interrupts, deadline)
    with ExitStack() as at_end:
        at_end.callback(reporter.close)
        at_end.callback(executor.close)
        at_end.callback(ledger.save)
        at_end.callback(display.clear)
        driver.beat()
        for file in dict.fromkeys(file for sweep in sweeps for file in sweep.files if not file.is_folder):
            storage.add_data_file(file.path, file.sha256)
        display.say(executor.start(launch, storage, [sweep.trainable for sweep in sweeps]))
        storage.tidy(ledger.records)
        driver.train()


def outcome_of(works: Sequence[Work], ledger: Ledger) -> Outcome:
    named = {run_id for work in works for run_id in work.manifest.run_ids()}
    pending = {run_id for work in works for run_id in work.unsettled()}
    failed, unnamed = named & ledger.failed, sum(work.unnamed() for work in works)
    trained = (named & ledger.trained) - pending - failed
    stored = len(named - trained - pending - failed)
    return Outcome(ledger.storage.root, len(named) + unnamed, stored, len(trained), len(failed), len(pending) + unnamed)
