"""Carries out a launch that has been prepared, and says how it ended."""

import shlex
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from ...analysis.status import other_launches
from ...analysis.store import StorageError, Unavailable
from ...analysis.text import count
from ...search_spaces import InputError
from ..executors.protocol import Executor, LaunchError
from ..plan.devices import wants_gpus_checked
from .board_feed import BoardFeed
from .heartbeat import Reporter
from .interrupts import Interrupts
from .ledger import Ledger
from .loop import Driver
from .outage_watch import OutageWatch
from .progress import duration
from .publishing import Publisher
from .watching import Watching
from .work import Work

STOPPED = "stopped. Finished runs are stored; run the same command again to resume"
#: The first table would wait half a second for these. They are imported while the executor starts.
TABLE_LIBRARIES = "pandas", "scipy.special"


@dataclass(frozen=True)
class Outcome:
    """Counts of distinct runs: those the file names, those that needed no training, and how the others ended.

    A pruned run counts as trained, and one whose score failed as failed.
    The `pending` ones are left by a time limit, or by a dry run.
    """

    storage: str
    wanted: int
    stored: int
    trained: int
    failed: int
    pending: int = 0


def carry_out(publisher: Publisher, executor: Executor, deadline: float, tensorboard: Path | None) -> None:
    start, ledger, display = time.monotonic(), publisher.ledger, publisher.display
    with ExitStack() as stack:
        feed = BoardFeed(tensorboard, publisher) if tensorboard else None
        interrupts = stack.enter_context(Interrupts())
        if feed:
            stack.callback(feed.close)
        watch, outages = OutageWatch(ledger, display, interrupts), ledger.storage.outages
        stack.enter_context(outages.outlasted(watch.while_waiting))
        try:
            ledger.drop_leftovers()
            publisher.publish_ended()
            if trains := bool(publisher.unpublished):
                _train(publisher, executor, watch, feed, deadline)
                publisher.publish_ended()
            cut_short = list(publisher.unpublished)
            for work in cut_short:
                if interrupts.received:
                    publisher.export(work)
                else:
                    publisher.publish(work)
            ledger.storage.compact()
            outages.settle()
            watch.look()
            if feed:
                feed.complete(lambda: bool(interrupts.received))
        except (KeyboardInterrupt, LaunchError, StorageError, InputError) as error:
            _wind_up(publisher, watch, error)
            raise
        if interrupts.received:
            display.warn(STOPPED)
    outcome = outcome_of(publisher.works, ledger)
    unscored = {run for work in publisher.works for failure in work.failures() if failure.score for run in failure.runs}
    done = f"trained {count(outcome.trained + len(unscored & ledger.trained), 'run')}"
    if scored := set().union(*(work.scored() for work in publisher.works)):
        done += f" and scored {len(scored):,}"
    done += f" in {duration(time.monotonic() - start)}"
    display.say(f"{done if trains else 'nothing to train'}; results are in {outcome.storage}", again=trains)
    if outcome.failed:
        look = f"catsweep status {shlex.quote(outcome.storage)}"
        which = f"{count(outcome.failed, 'run')}{' or their scores' if unscored else ''}"
        display.warn(f"{which} failed; run the same command to retry. For tracebacks: {look}")
    if cut_short:
        names = ", ".join(work.sweep.name for work in cut_short)
        display.warn(f"the time limit was reached before {names} finished; run the same command again to resume")


def _wind_up(publisher: Publisher, watch: OutageWatch, error: BaseException) -> None:
    """Stores what can still be stored after an error, and says what could not."""
    display, outages = publisher.display, publisher.storage.outages
    lack: StorageError | str | None = None
    if isinstance(error, Unavailable | KeyboardInterrupt) and outages.is_away:
        lack = error if isinstance(error, Unavailable) else outages.cause or "the storage doesn't answer"
    else:
        try:
            for work in publisher.unpublished:
                publisher.export(work)
            outages.settle()
        except StorageError as second:
            lack = second
    if isinstance(error, StorageError) and not watch.interrupts.received:
        raise LaunchError(
            f"{error}\n{watch.losses()}Results stored earlier are intact; run the same command again to resume."
        ) from error
    if lack or isinstance(error, StorageError):
        display.warn(
            f"stopped, but could not save to the storage ({lack or error}). "
            f"{watch.losses()}Run the same command again to resume"
        )
    elif not isinstance(error, InputError):
        display.warn(STOPPED)


def _train(
    publisher: Publisher, executor: Executor, watch: OutageWatch, feed: BoardFeed | None, deadline: float
) -> None:
    ledger, storage, display = publisher.ledger, publisher.ledger.storage, publisher.display
    launch, sweeps = publisher.works[0].manifest.launch, [work.sweep for work in publisher.unpublished]
    for other in other_launches(storage):
        display.warn(f"note: another launch, on {other.host}, uses this storage; runs that both need may train twice")
    reporter = Reporter(storage, launch, executor.output)
    watching = Watching(executor, reporter, feed)
    driver = Driver(executor, publisher, watching, watch, deadline)
    with ExitStack() as at_end:
        at_end.callback(lambda: reporter.close(writes=not storage.outages.is_away))
        at_end.callback(watching.close)
        at_end.callback(executor.close)
        at_end.callback(ledger.save)
        at_end.callback(display.clear)
        driver.begin_beating()
        if not all(sweep.trainable.packable for sweep in sweeps):
            ledger.look_up_folders()
        for file in dict.fromkeys(file for sweep in sweeps for file in sweep.files if not file.is_folder):
            storage.add_data_file(file.path, file.sha256)
        trainables = [work.sweep.trainable for work in (*publisher.works, *publisher.unpublished)]
        devices = executor.likely_devices()
        checks_gpus = any(wants_gpus_checked(sweep, devices) for sweep in sweeps)
        display.say(executor.start(launch, storage, trainables, checks_gpus))
        storage.tidy(ledger.records)
        for library in TABLE_LIBRARIES:
            import_module(library)
        driver.train()


def outcome_of(works: Sequence[Work], ledger: Ledger) -> Outcome:
    named = {run_id for work in works for run_id in work.manifest.run_ids()}
    pending = {run_id for work in works for run_id in work.unsettled()}
    failed = {run_id for work in works if ledger.failed for failure in work.failures() for run_id in failure.runs}
    unnamed = sum(work.unnamed() for work in works)
    trained = (named & ledger.trained) - pending - failed
    stored = len(named - trained - pending - failed)
    return Outcome(ledger.storage.root, len(named) + unnamed, stored, len(trained), len(failed), len(pending) + unnamed)
