"""What a worker does with a job: it has a runner train the runs, as one pack or one after another."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing

from ...analysis.store import Storage
from ...search_spaces.identity import DataFile
from ...trainables.events import Advanced, Began, Checkpointed, Evaluation, Event, Failed, Finished, Member, Notice
from ..plan.jobs import Job, PlannedRun
from ..runner.tasks import PackTask, Unusable
from .data_files import DataFiles
from .function_call import FunctionCall
from .messages import Completed, JobEvent, Trouble
from .news import Outbox
from .runner_process import RunnerLost
from .runners import Runners
from .saving import Saver
from .tapping import Tap

PROGRESS_SECONDS = 0.5

#: None marks a pause, at which all that came before is saved.
_Events = Generator[Event | Unusable | Trouble | None, None, None]


def run_job(job: Job, storage: Storage, runners: Runners) -> Iterator[JobEvent]:
    """Yields the job's events. Its runs' news goes into the runners' outbox meanwhile, each before that run's end."""
    saver, told_at = Saver(job, storage), 0.0
    for event in saver.saved(_train(job, saver, runners)):
        if isinstance(event, Completed):
            runners.outbox.drop_evaluations(event.result.run_id)
        if not isinstance(event, Advanced):
            yield event
        elif time.monotonic() - told_at >= PROGRESS_SECONDS:
            told_at = time.monotonic()
            yield Advanced(event.run_ids, event.fraction)


def _train(job: Job, saver: Saver, runners: Runners) -> Iterator[Event | Trouble | None]:
    if job.limits.overdue():
        return
    states = (yield from saver.fetch()) if job.trainable.packable or job.trainable.imports("ray") else {}
    owed, train = dict.fromkeys(saver.attempts), _train_pack if job.trainable.packable else _call_in_turn
    try:
        with (
            DataFiles(saver.storage, runners.scratch) as files,
            closing(train(job, saver, runners, files, states)) as events,
        ):
            for event in events:
                if isinstance(event, Unusable):
                    events.close()
                    runners.close()  # the code may have kept what it has read
                    yield from (Failed(run_id, event.error, event.traceback) for run_id in owed)
                else:
                    if isinstance(event, Finished | Failed):
                        owed.pop(event.run_id, None)
                    yield event
    except RunnerLost as lost:
        yield lost.trouble


def _member(run: PlannedRun, files: DataFiles, states: Mapping[str, bytes]) -> Member:
    """A function's history is what it reported up to its last rung."""
    history = tuple(Evaluation(epoch, dict(metrics)) for epoch, metrics in run.earlier.history) if run.earlier else ()
    return Member(run.run_id, files.params(run), run.seed, states.get(run.run_id), history)


def _call_in_turn(job: Job, saver: Saver, runners: Runners, files: DataFiles, states: Mapping[str, bytes]) -> _Events:
    call = FunctionCall(job, saver, runners)
    for run in job.runs:
        if job.limits.overdue():
            return
        events = yield from call.train(_member(run, files, states), run)
        while runners.notices:
            yield runners.notices.pop()
        for name in files.changed():
            yield Notice(f"a run has changed its copy of {name}. Each run gets the file as it was at launch.")
        yield from [events] if isinstance(events, Unusable) else events
        yield Began(()) if runners.sharing(job) == "reimported" else None  # an import isn't held to a `timeout`


class _PackNews:
    """Makes news of a pack's events."""

    def __init__(self, tap: Tap, outbox: Outbox) -> None:
        self.tap, self.outbox = tap, outbox
        #: How many evaluations of each run have come. A group that begins again tells them all again.
        self.told: Counter[str] = Counter()

    def note(self, event: object) -> None:
        match event:
            case Began(run_ids):
                self.tap.turn_to(run_ids)
                self.told.clear()
            case Advanced(news=news):
                for run_id, evaluations in news.items():
                    self.outbox.add_evaluations(run_id, self.told[run_id], evaluations)
                    self.told[run_id] += len(evaluations)
            case Finished() | Failed():
                self.tap.catch_up()


def _train_pack(job: Job, saver: Saver, runners: Runners, files: DataFiles, states: Mapping[str, bytes]) -> _Events:
    """A pack's members share a data file, so none of them is kept once that has changed."""
    members, running = tuple(_member(run, files, states) for run in job.runs), job.running
    values = ((name, value) for run in job.runs for name, value in run.point.params.items())
    folders = {
        (name, value.path, value.sha256) for name, value in values if isinstance(value, DataFile) and value.is_folder
    }
    gpus, seconds = job.needs.gpus, running.checkpoint_seconds
    task = PackTask(members, job.limits, running.timeout, gpus, job.cores, seconds, frozenset(folders))
    with runners.lent(job, tuple(run.run_id for run in job.runs)) as runner:
        if unusable := runner.load(job.trainable):
            yield unusable
            return
        is_checked, news = False, _PackNews(runner.tap, runners.outbox)
        with closing(runner.train_pack(task)) as events:
            for event in events:
                news.note(event)
                is_kept = isinstance(event, Checkpointed | Finished)
                if is_kept and not is_checked and (changed := files.changed()):
                    error = f"the model has changed {changed[0]}, which a pack's runs share. Open it for reading only."
                    yield Unusable(error, "")
                    return
                is_checked = is_kept  # they come in a row
                yield event
