"""Makes a run of what a plain function reports: its history, its checkpoints, and when it stops or pauses."""

import copy
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..events import Checkpointed, Evaluation, Event, Failed, Finished, Member, Notice
from ..limits import Limits, Watch
from ..outputs import Outputs, not_a_dict
from .calling import Ending, Enough, Raised, raised
from .evaluations import Evaluations
from .function_state import FunctionState
from .numbering import continues, is_cut_short, is_displaced, kept_before, recounted, stated_epoch
from .rhythm import Rhythm


class FunctionRun:
    """One call of the function, which works in `folder`. Its reports go to `report`, and how it ended to `end`.

    `reported` is called after each report, with the history, and the run's state if there is a checkpoint to store.
    """

    def __init__(
        self,
        member: Member,
        device: str,
        limits: Limits | None = None,
        reported: Callable[[list[Evaluation], Checkpointed | None], None] = lambda history, checkpoint: None,
        folder: str = os.curdir,
    ) -> None:
        self.member, self.device, self.limits = member, device, limits or Limits()
        self.reported, self.start = reported, time.monotonic()
        self.paused = self.interrupted = False
        #: Whether it gave no metric that could be taken. If it had resumed, it may do better from the start.
        self.was_silent = False
        #: The metrics that it gave only as it returned.
        self.returned: list[str] = []
        self._evaluations, self._rhythm, self._reports = Evaluations(self.limits), Rhythm(), 0
        #: The metrics of `stop` and `select`.
        self._rules = {criterion.metric for criterion in (self.limits.stop, self.limits.select) if criterion}
        #: Those of them and of the search that have had two values in one epoch.
        self._replaced: set[str] = set()
        #: What earlier calls reported, and the state that this one resumed from.
        self._earlier = recounted(member.history)
        self._resumed: FunctionState | None = None
        #: Whether it has been stopped or paused, and whether it was in its next epoch by then.
        self._ended = self._overshot = False
        #: Whether the last evaluation has a checkpoint, and whether that is to be stored at the next chance.
        self._has_checkpoint = self._is_due = False
        #: Whether its checkpoint has yet to be stored with all of that evaluation.
        self._is_behind = False
        self._folder = folder
        self._had_files = _files(folder) if self.limits.pause_at is not None or self._earlier else set()

    def config(self) -> dict[str, Any]:
        """Returns the function's argument, which is its own to change."""
        return copy.deepcopy(self.member.params) | {"seed": self.member.seed}

    @property
    def watch(self) -> Watch:
        return self._evaluations.watch

    @property
    def last(self) -> Outputs:
        return self._evaluations.last

    @property
    def checkpoint(self) -> bytes | None:
        return self._evaluations.checkpoint

    @property
    def resumes_in_folder(self) -> bool:
        """Whether it is paused, and can go on with what it wrote. Otherwise it must find an empty folder."""
        is_numbered = "epoch" in self.last.metrics and not self._overshot
        return self.paused and (is_numbered or self.checkpoint is not None)

    def resume(self) -> bytes | None:
        """The latest checkpoint. A function that asks for it before it reports goes on with that one's history."""
        if self.member.checkpoint is None or self.watch.history or self._resumed:
            return self.checkpoint
        self._resumed = state = FunctionState.load(self.member.checkpoint)
        self._earlier, self._reports, self.start = state.history, state.reports, self.start - state.seconds
        if state.history and not state.is_open:  # it may have been killed just as it was to stop or pause
            self._recall(state.history)
            if self._end_if_due():
                raise Enough
        self._recall(())
        return self.checkpoint

    def report(self, outputs: Outputs, checkpoint: bytes | None = None, is_last: bool = False) -> None:
        order = self.limits.order()
        self.interrupted |= order == "kill"
        if self._ended or self.interrupted:
            raise Enough
        state = self._take(outputs, checkpoint, is_last)
        self.reported(self.watch.history, state)
        self.interrupted = order == "stop" and not (self._ended or self._rhythm.is_between_parts())
        if self._ended or self.interrupted:
            raise Enough

    def _take(self, outputs: Outputs, checkpoint: bytes | None = None, is_last: bool = False) -> Checkpointed | None:
        """Adds a report to the history, ends the run if that is due, and returns the state to store."""
        if outputs.metrics and not self.watch.history and self._earlier:
            self._join(outputs.metrics)
        is_same, state = continues(self.watch.history, outputs.metrics), None
        if outputs.metrics and self.watch.history and not is_same:  # so the evaluation before is whole
            self._overshot = self._end_if_due()
            state = self._state(is_open=False) if self._is_behind else None
            if self._overshot:
                return state
            self._has_checkpoint = False

        self._evaluations.checkpoint, self._reports = checkpoint or self.checkpoint, self._reports + 1
        if is_same:
            again = self._rules.union(self.limits.pause_metrics) & self._rhythm.names & outputs.metrics.keys()
            self._replaced |= {name for name in again if outputs.metrics[name] != self.last.metrics.get(name)}
        if outputs.metrics:
            self._rhythm.add(outputs.metrics.keys() | outputs.arrays.keys(), is_same)
            self._evaluations.add(outputs)
        else:  # such as a closing dict of arrays
            self._evaluations.amend(outputs)
        may_end = is_last or self._may_end()
        if is_last:
            self._ended = True
        elif may_end and outputs.metrics:
            self._end_if_due()
        if checkpoint or (self._has_checkpoint and outputs.metrics):
            return self._checkpointed(is_new=bool(checkpoint), is_whole=may_end) or state
        return state

    def _join(self, metrics: dict[str, float]) -> None:
        """Takes up, at the first report, what stays of the earlier calls' history."""
        if (stated := stated_epoch(metrics)) is None:
            self._recall(self._earlier if self._resumed else ())
            return
        history = kept_before(self._earlier, stated)
        if len(history) < len(self._earlier) - 1:  # it has gone back, which its checkpoints must not show as progress
            self._reports = len(history)
        is_past = (self._resumed or self._had_files) and not continues(history, metrics)
        if is_past and is_cut_short(history, self._rules):
            self.was_silent = self._ended = True  # only a new start can give what `stop` or `select` would have seen
            raise Enough
        self._recall(history)

    def _recall(self, history: Sequence[Evaluation]) -> None:
        state, checkpoint = self._resumed, self.checkpoint
        self._evaluations = Evaluations.recalled(self.limits, history, state)
        self._evaluations.checkpoint = checkpoint or self.checkpoint
        self._rhythm.expect(self.last.metrics.keys() if stated_epoch(self.last.metrics) is not None else set())
        if state and history:
            self._has_checkpoint = len(history) == len(state.history)
            self._is_behind = self._has_checkpoint and state.is_open

    def _may_end(self) -> bool:
        """Whether the last evaluation counts as whole. If not, the next epoch's first report can still end the run."""
        if stated_epoch(self.last.metrics) is None:
            return True
        if self.watch.stopped:  # its result is final, so it is worth the wait
            return False
        if not self._is_at_rung():
            return self._rhythm.seems_whole()
        if self._reports == 1 and not (self._earlier or self.checkpoint):
            # There is nothing to go by. If it has just saved itself, to wait would take its files past the rung.
            return _files(self._folder) != self._had_files
        # A lone report of epoch 0 may be a validation before any training, which shows nothing of the rhythm.
        is_misled = self._reports == 2 and self.watch.history[0].epoch == 0
        return self._rhythm.seems_whole() and self.last.metrics.keys() >= self._rules and not is_misled

    def _end_if_due(self) -> bool:
        self.paused = not self.watch.stopped and self._is_at_rung()
        self._ended = self.paused or self.watch.stopped
        return self._ended

    def _is_at_rung(self) -> bool:
        """Never at the last of its `epochs`, whether it counts them from 0 or from 1."""
        history, length = self.watch.history, self.member.params.get("epochs")
        if self.limits.pause_at is None or history[-1].epoch < self.limits.pause_at:
            return False
        is_last = type(length) is int and history[-1].epoch + (history[0].epoch == 0) >= length
        return self.last.metrics.keys() >= set(self.limits.pause_metrics) and not is_last

    def _checkpointed(self, is_new: bool, is_whole: bool) -> Checkpointed | None:
        """A checkpoint waits for the other parts of its evaluation, which a function that resumes wouldn't repeat."""
        self._has_checkpoint = self._is_behind = True
        self._is_due |= is_new or self._rhythm.has_news
        if is_whole or (self._is_due and not self._rhythm.is_between_parts()):
            return self._state(is_open=not is_whole)
        return None

    def _state(self, is_open: bool) -> Checkpointed:
        """At a rung its time so far goes into the search's own record."""
        self._is_due, self._is_behind = False, is_open
        seconds = 0.0 if self.paused else time.monotonic() - self.start
        state = self._evaluations.state(seconds, self._reports, is_open)
        if self._resumed and not state.history:  # a checkpoint came before any metric
            state = replace(self._resumed, last=state.last, seconds=seconds)
        epoch = int(state.history[-1].epoch) if state.history else 0
        return Checkpointed(self.member.run_id, max(epoch, self._reports), state.dump)

    def end(self, ending: Ending) -> Iterator[Event]:
        """Ends in one `Finished` or `Failed`, unless the launch is being stopped."""
        if ending.exited and self.limits.order() in ("stop", "kill"):  # it may have left early for that very reason
            return
        if ending.raised:
            yield from self._failed(ending.raised)
            return
        try:
            if not ending.left:
                with suppress(Enough):
                    self._take_result(ending)
            if self.interrupted:
                return
            if self.was_silent:
                raise ValueError("the function was interrupted before an epoch's last report, and never made it")
            if not self.last.metrics:
                self.was_silent = True
                raise ValueError(
                    "the function gave no metrics: return or yield a dict of numbers, or call ray.tune.report"
                )
            diverged = self.last.diverged()
            if not (diverged or self.paused) and (unreported := self.watch.unreported()):
                raise unreported
            artifacts = (self.last if diverged else self._evaluations.selected).artifacts()
        except Exception as error:
            yield from self._failed(raised(error))
            return
        yield from self.last.notices()
        if not diverged:
            yield from self._notices()
        provenance = {"device": self.device, "mode": "function"}
        if ending.torch_version:
            provenance["torch_version"] = ending.torch_version
        yield Finished(
            self.member.run_id,
            "diverged" if diverged else "done",
            tuple(self.watch.history),
            self.watch.epoch(diverged),
            time.monotonic() - self.start,
            provenance,
            artifacts,
            self.paused,
            weights=self._evaluations.weights if self.limits.keeps_weights and not (self.paused or diverged) else None,
        )

    def _notices(self) -> Iterator[Notice]:
        selected, history = self._evaluations.selected, self.watch.history
        earlier = dict.fromkeys(name for e in history for name in e.metrics if name not in selected.metrics)
        if (left_out := [name for name in earlier if name not in self.returned]) and not self.paused:
            names = ", ".join(left_out[:10])
            yield Notice(
                f"a run's last or selected report has no {names}, so you will find that only in history.parquet"
            )
        if self.returned and selected is not self.last:
            names = ", ".join(self.returned)
            yield Notice(
                f"`select` picks an earlier epoch than the one that returned {names}. Yield it at every epoch."
            )
        if is_displaced(history):
            yield Notice("a report with no `epoch` counts as an epoch of its own. State `epoch` in every report.")
        for name in sorted(self._replaced):
            yield Notice(
                f"{name} has several values in one epoch, and only the last counts. "
                "To have each of them count, state a fractional epoch, such as step / steps_per_epoch."
            )
        most = self.limits.most_reports
        if self._overshot and len(history) == most and stated_epoch(self.last.metrics) not in (most, most - 1):
            yield Notice(
                f"`stop: {{epochs: {most}}}` counts evaluations, so it stopped a function whose own `epoch` "
                f"was not {most}. Set it to the number of evaluations that you want."
            )
        went_on_in_folder = len(self._earlier) == 1 and self._had_files and not self._resumed
        if went_on_in_folder and self.limits.pause_metrics and self._rhythm.is_split():
            yield Notice(
                "the function makes several reports in an epoch, and a rung at its first epoch scores it by the "
                "first of them. Raise the pruner's `min_epochs`, or state a fractional epoch."
            )

    def _take_result(self, ending: Ending) -> None:
        if self._earlier and not self.watch.history:  # it resumed, and had been paused at its very end
            self._recall(self._earlier)
        if (outputs := ending.returned) is None:
            return
        if self.watch.history:
            self.returned = [name for name in outputs.metrics if name not in self.last.metrics]
            self._evaluations.amend(outputs)
        elif ending.unfit_type:
            raise not_a_dict(ending.unfit_type)
        else:
            self._take(outputs, is_last=True)

    def _failed(self, how: Raised) -> Iterator[Event]:
        if how.missed_file:
            yield Notice(
                "each run has a working folder of its own, so relative paths don't find your files. "
                "Pass a file as a parameter, with {file: PATH}."
            )
        yield Failed(self.member.run_id, how.error, how.traceback)


def _files(folder: str) -> set[tuple[Path, int]]:
    """Returns the files below a folder, each with the time of its last change."""
    found = set()
    for path in Path(folder).rglob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                found.add((path, path.stat().st_mtime_ns))
    return found
