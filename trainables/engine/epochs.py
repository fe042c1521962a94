"""The training loop of a pack or a lone run: epochs, evaluations, divergence, pauses and checkpoints."""

import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch

from ..config import Config
from ..events import Advanced, Checkpointed, Evaluated, Evaluation, Event, Failed, Finished, Notice, pending_notices
from ..limits import Limits, Watch
from ..outputs import Outputs, failure
from .checkpoint import Checkpoint
from .longer import length_facts, may_go_on
from .speed.compiling import Thrift
from .state.snapshots import Misfit, Unsavable
from .way import Way
from .weights import CPU, dump_weights

#: A launch that is stopped can't wait for the end of an epoch this long, so a copy of the last one's state is held.
LONG_EPOCH_SECONDS = 2.0


@dataclass
class Run:
    """A member, and how far it has safely come."""

    run_id: str
    config: Config
    seed: int
    saved: Checkpoint = field(default_factory=Checkpoint)
    ended: bool = False


class _Stopped(Exception):
    pass


def unsavable_notice(model: type, name: Unsavable) -> Notice:
    return Notice(
        f"runs of {model.__name__} have no checkpoints, because {name} can't be saved. {name.explanation} "
        "A run that is interrupted or paused starts again from its first epoch."
    )


class Epochs:
    def __init__(self, way: Way, runs: list[Run], limits: Limits, started: float, thrift: Thrift | None = None) -> None:
        self.way, self.runs, self.limits, self.clock, self.thrift = way, runs, limits, started, thrift
        self.feed, self.shared, self.first_epoch = way.feed, runs[0].config, runs[0].saved.epoch
        self.watches = [Watch(limits, run.saved.history) for run in runs]
        #: How many of each run's evaluations have been passed on.
        self.told = [0] * len(runs)
        self.arrays = [run.saved.arrays for run in runs]
        self.selected = [run.saved.selected for run in runs]
        #: The unwritten states after the last epoch. None if that epoch was short, and no copy was made.
        self.held: dict[int, Checkpoint] | None = {}
        #: False once the runs have shown something that a checkpoint can't hold.
        self.is_savable = True
        self.seconds = [run.saved.seconds for run in runs]
        self.earlier_setups = [run.saved.setup_seconds for run in runs]
        if self.first_epoch:
            if any(run.saved.shapes != way.shapes for run in runs):
                raise Misfit
            way.load([run.saved.state for run in runs if run.saved.state])
        self.setup_seconds = time.monotonic() - started

    def train(self, checkpoint_seconds: float) -> Iterator[Event]:
        """Runs that haven't ended when this does have a checkpoint to go on from, if they can have one."""
        epoch, epochs = self.first_epoch, self.shared.epochs
        began = saved_at = time.monotonic()
        while epoch != self.limits.pause_at:
            epoch, started = epoch + 1, time.monotonic()
            try:
                whole = self._train_epoch(epoch)
            except _Stopped:
                yield from self._checkpoints(self.held or {})
                return
            if epoch == self.first_epoch + 1 < epochs:
                self._states(epoch, [], CPU)  # to say early if they can't be saved
            yield from self._notices()
            if self.thrift:
                left = min(epochs, self.limits.pause_at or math.inf) - epoch
                self.thrift.consider(began + self.way.setup_seconds, epoch - self.first_epoch, left)
            is_due = epoch % self.shared.eval_every == 0 or not whole
            if is_due or epoch == epochs:
                yield from self._evaluate(epoch, is_due)
            if not self._active():
                return
            pausing = epoch == self.limits.pause_at
            leaving = not pausing and (self.limits.overdue() or self._worth_repacking())
            may_be_cut_off = self.limits.overdue(after=time.monotonic() - started)
            is_told = self.limits.tells_evaluations and epoch % self.shared.eval_every == 0
            if pausing or leaving or may_be_cut_off or is_told or time.monotonic() - saved_at >= checkpoint_seconds:
                yield from self._checkpoints(self._states(epoch, self._active(), CPU))
                saved_at, self.held = time.monotonic(), {}
            else:
                is_long = time.monotonic() - started >= LONG_EPOCH_SECONDS
                self.held = self._states(epoch, self._active(), self.way.device) if is_long else None
            yield from self._notices()
            yield self._advanced(epoch)
            # With no checkpoint they would lose all, so only the deadline or a stop sends them away.
            if leaving and (self.is_savable or (self.limits.overdue() and self.limits.order() != "leave")):
                return
        yield from self._pause(epoch)

    def _advanced(self, epoch: int) -> Advanced:
        active, news = self._active(), {}
        for member in active:
            history = self.watches[member].history
            if untold := history[self.told[member] :]:
                news[self.runs[member].run_id], self.told[member] = tuple(untold), len(history)
        return Advanced(tuple(self.runs[member].run_id for member in active), epoch / self.shared.epochs, news)

    def _notices(self) -> Iterator[Notice]:
        for notices in (self.way.notices, pending_notices):
            while notices:
                yield notices.pop(0)

    def _worth_repacking(self) -> bool:
        """Members that stopped early cost time until they leave the pack. A compiled step would compile again."""
        return not self.way.mode.compiler and 2 * sum(watch.stopped for watch in self.watches) >= len(self.runs)

    def _train_epoch(self, epoch: int) -> bool:
        """False if it broke off because every member had diverged: some losses raise on a NaN."""
        try:
            with self.way.epoch(epoch):
                for inputs in self.feed.epoch(epoch - 1):
                    if self.held is not None and self.limits.order() == "stop":
                        raise _Stopped
                    self.way.take_step(inputs)
        except (RuntimeError, ValueError):
            if any(self.way.finite()):
                raise
            return False
        return True

    def _active(self) -> list[int]:
        """A member that has ended stays in the pack, so that its neighbours' arithmetic doesn't change."""
        return [member for member, run in enumerate(self.runs) if not run.ended]

    def _evaluate(self, epoch: int, is_due: bool) -> Iterator[Event]:
        """An evaluation that isn't due, and comes only because the run ends, stays out of its final state."""
        states = {} if is_due else self._final_states(epoch, self._active())
        results = self._scores(self._active(), epoch)
        yield from self._notices()
        weights = functools.cache(lambda: dict(zip(results, self.way.weights.of(list(results)), strict=True)))

        def kept(member: int) -> dict[str, torch.Tensor] | None:
            return (self.selected[member] or weights()[member]) if self.limits.keeps_weights else None

        at_length = []
        for member, result in results.items():
            if isinstance(result, Failed):
                self._end(member)
                yield result
                continue
            watch, diverged = self.watches[member], result.diverged()
            if watch.add(Evaluation(epoch, result.metrics)) or diverged:
                self.arrays[member] = result.arrays
                if self.limits.select:
                    self.selected[member] = weights()[member]
            if not diverged and (error := watch.unreported()):
                self._end(member)
                yield failure(self.runs[member].run_id, error)
            elif diverged or (watch.stopped and is_due):
                yield from result.notices()
                yield self._finish(member, diverged, None if diverged else kept(member), is_early=is_due)
            elif epoch == self.shared.epochs:
                yield from result.notices()
                at_length.append(member)
            elif self.limits.tells_evaluations:
                yield Evaluated(self.runs[member].run_id, watch.history[-1], dump_weights(weights()[member]))
        if at_length and is_due:
            states = self._final_states(epoch, at_length)
        for member in at_length:
            state = states.pop(member, None) if not self.way.plan.length.place else None
            yield replace(self._finish(member, False, kept(member)), state=state.dump() if state else None)

    def _final_states(self, epoch: int, members: list[int]) -> dict[int, Checkpoint]:
        """Returns the checkpoints from which runs with more `epochs` can go on."""
        if not (self.limits.keeps_weights and self.limits.keeps_state):
            return {}
        wanted = [member for member in members if may_go_on(self.way.plan, self.runs[member].config)]
        return self._states(epoch, wanted, CPU) if wanted else {}

    def _pause(self, epoch: int) -> Iterator[Event]:
        """An evaluation that only the pause asks for comes after the checkpoint, so the run never learns of it."""
        unscored = [m for m in self._active() if all(e.epoch != epoch for e in self.watches[m].history[-1:])]
        results = self._scores(unscored, epoch)
        yield from self._notices()
        for member in self._active():
            result = results.get(member)
            if isinstance(result, Failed):
                self._end(member)
                yield result
                continue
            if result:
                self.watches[member].add(Evaluation(epoch, result.metrics))
            yield self._finish(member, result is not None and result.diverged(), None, paused=True)

    def _end(self, member: int) -> None:
        self.runs[member].ended = True
        self.way.end(member)

    def _finish(
        self,
        member: int,
        diverged: bool,
        weights: dict[str, torch.Tensor] | None,
        paused: bool = False,
        is_early: bool = False,
    ) -> Finished:
        run, watch = self.runs[member], self.watches[member]
        artifacts = None if paused else Outputs(arrays=self.arrays[member]).artifacts()
        self._end(member)
        return Finished(
            run.run_id,
            "diverged" if diverged else "done",
            tuple(watch.history),
            watch.epoch(diverged),
            self.seconds[member],
            self.way.provenance() | length_facts(self.way.plan, is_early),
            artifacts,
            paused,
            self._setup_seconds(member),
            None if weights is None else dump_weights(weights, self.way.weights.state_dict_keys()),
        )

    def _means(self, epoch: int) -> list[dict[str, float]]:
        """Of the loss and the logged terms, over the last epoch."""
        if epoch == self.first_epoch:
            return [run.saved.means for run in self.runs]
        return [{name: total / count for name, (total, count) in terms.items()} for terms in self.way.totals()]

    def _scores(self, members: list[int], epoch: int) -> dict[int, Outputs | Failed]:
        means, finite = self._means(epoch), self.way.finite()
        healthy = [
            member for member in members if finite[member] and math.isfinite(means[member].get("loss", math.nan))
        ]
        scored = self.way.scores(healthy, epoch) if healthy else {}
        results: dict[int, Outputs | Failed] = {}
        step = {"step": float(epoch * self.feed.steps)} if self.shared.steps_per_epoch else {}
        for member in members:
            result = scored.get(member, Outputs({"train_loss": math.nan}))
            terms = {"train_loss": math.nan} | {f"train_{name}": mean for name, mean in means[member].items()}
            results[member] = (
                Outputs(terms | step) | result
                if isinstance(result, Outputs)
                else failure(self.runs[member].run_id, result)
            )
        self._charge_time()
        return results

    def _states(self, epoch: int, members: list[int], device: torch.device) -> dict[int, Checkpoint]:
        if not self.is_savable:
            return {}
        try:
            states = self.way.states(members, device)
        except Unsavable as name:
            self.is_savable = False
            self.way.notices.append(unsavable_notice(self.way.plan.model, name))
            return {}
        self._charge_time()
        means = self._means(epoch)
        return {
            m: Checkpoint(
                epoch,
                self.seconds[m],
                tuple(self.watches[m].history),
                state,
                self.way.shapes,
                means[m],
                self.arrays[m] if self.limits.select else {},
                self._setup_seconds(m),
                self.way.plan.threads,
                {name: tensor.to(device) for name, tensor in self.selected[m].items()},
                replace(self.way.plan.length),
                self.way.may_be_native,
            )
            for m, state in zip(members, states, strict=True)
        }

    def _checkpoints(self, states: dict[int, Checkpoint]) -> Iterator[Checkpointed]:
        for member, state in states.items():  # all or none, so that the halves of a split pack start together
            self.runs[member].saved = state
        for member, state in states.items():
            yield Checkpointed(self.runs[member].run_id, state.epoch, state.dump)

    def _charge_time(self) -> None:
        """Shares the time since the last call among the members still training."""
        active, before, self.clock = self._active(), self.clock, time.monotonic()
        for member in active:
            self.seconds[member] += (self.clock - before) / len(active)

    def _setup_seconds(self, member: int) -> float:
        return self.earlier_setups[member] + (self.setup_seconds + self.way.setup_seconds) / len(self.runs)
