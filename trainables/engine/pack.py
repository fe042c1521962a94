"""The training loop of one pack: epochs, evaluations, divergence, pauses and checkpoints."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ..config import Config
from ..events import Advanced, Checkpointed, Evaluation, Event, Failed, Finished, pending_notices
from ..limits import Limits, Watch
from ..outputs import Outputs, failure
from ..packable import Packable
from .checkpoint import Checkpoint
from .device import is_out_of_memory
from .probe import Unpackable, singly
from .scoring import score_one, score_together
from .step import Mode
from .trainer import Trainer
from .weights import dump_weights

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


class Misfit(Exception):
    """The checkpoints are of other layers, as after an edit under a pinned `version`."""


class Pack:
    def __init__(
        self,
        model: type[Packable],
        runs: list[Run],
        device: torch.device,
        mode: Mode | None,
        limits: Limits,
        cores: int,
    ) -> None:
        self.clock, self.first_epoch = time.monotonic(), runs[0].saved.epoch
        self.runs, self.device, self.shared, self.limits = runs, device, runs[0].config, limits
        configs, seeds = [run.config for run in runs], [run.seed for run in runs]
        self.trainer = trainer = Trainer(
            model, configs, seeds, device, mode, min(runs[0].saved.threads or cores, cores)
        )
        self.feed, self.stack, self.step = trainer.feed, trainer.stack, trainer.step
        self.watches = [Watch(limits, run.saved.history) for run in runs]
        self.arrays = [run.saved.arrays for run in runs]
        self.selected = [run.saved.selected for run in runs]
        #: The unwritten states after the last epoch. None if that epoch was short, and no copy was made.
        self.held: dict[int, Checkpoint] | None = {}
        self.seconds = [run.saved.seconds for run in runs]
        self.earlier_setups = [run.saved.setup_seconds for run in runs]
        for member, run in enumerate(runs):
            if run.saved.epoch:
                if not self.stack.fits(run.saved.tensors):
                    raise Misfit
                self.stack.restore(member, run.saved.tensors)
                self.step.loss_sum[member] = run.saved.loss_sum
        self.setup_seconds = time.monotonic() - self.clock

    def train(self, checkpoint_seconds: float) -> Iterator[Event]:
        """Runs that haven't ended when this does have a checkpoint to go on from, if they can have one."""
        if self.trainer.plain_because:
            yield singly(type(self.stack.module.model), self.trainer.plain_because)
        epoch, epochs = self.first_epoch, self.shared.epochs
        began = saved_at = time.monotonic()
        while epoch != self.limits.pause_at:
            epoch, started = epoch + 1, time.monotonic()
            try:
                whole = self._train_epoch(epoch)
            except _Stopped:
                yield from self._checkpoints(self.held or {})
                return
            for notices in (self.step.notices, pending_notices):
                while notices:
                    yield notices.pop(0)
            if self.trainer.compiler:
                left = min(epochs, self.limits.pause_at or math.inf) - epoch
                self.trainer.consider_compiling(began, epoch - self.first_epoch, left)
            if epoch % self.shared.eval_every == 0 or epoch == epochs or not whole:
                yield from self._evaluate(epoch)
            if not self._active():
                return
            pausing = epoch == self.limits.pause_at
            stays = (
                self.trainer.plain_because and self.limits.order() == "leave"
            )  # with no checkpoint, it would lose all
            leaving = not (pausing or stays) and (self.limits.overdue() or self._worth_repacking())
            may_be_cut_off = self.limits.overdue(after=time.monotonic() - started)
            if pausing or leaving or may_be_cut_off or time.monotonic() - saved_at >= checkpoint_seconds:
                yield from self._checkpoints(self._states(epoch, torch.device("cpu")))
                saved_at, self.held = time.monotonic(), {}
            else:
                is_long = time.monotonic() - started >= LONG_EPOCH_SECONDS
                self.held = self._states(epoch, self.device) if is_long else None
            yield Advanced(tuple(self.runs[member].run_id for member in self._active()), epoch / epochs)
            if leaving:
                return
        yield from self._pause(epoch)

    def _worth_repacking(self) -> bool:
        """Members that stopped early cost time until they leave the stack. A compiled step would compile again."""
        return not self.step.mode.compiler and 2 * sum(watch.stopped for watch in self.watches) >= len(self.runs)

    def _train_epoch(self, epoch: int) -> bool:
        """False if it broke off because every member had diverged: some losses raise on a NaN."""
        self.step.loss_sum.zero_()
        try:
            with self.trainer.stepping(epoch):
                for inputs in self.feed.epoch(epoch - 1):
                    if self.held is not None and self.limits.order() == "stop":
                        raise _Stopped
                    self.step(inputs)
        except (RuntimeError, ValueError):
            if self.stack.finite().any():
                raise
            return False
        return True

    def _active(self) -> list[int]:
        """A member that has ended stays in the stack, so that its neighbours' arithmetic doesn't change."""
        return [member for member, run in enumerate(self.runs) if not run.ended]

    def _evaluate(self, epoch: int) -> Iterator[Event]:
        for member, result in self._scores(self._active(), epoch).items():
            if isinstance(result, Failed):
                self.runs[member].ended = True
                yield result
                continue
            watch, diverged = self.watches[member], result.diverged()
            if watch.add(Evaluation(epoch, result.metrics)) or diverged:
                self.arrays[member] = result.arrays
                if self.limits.select:
                    self.selected[member] = self.stack.weights_of(member)
            if not diverged and (error := watch.unreported()):
                self.runs[member].ended = True
                yield failure(self.runs[member].run_id, error)
            elif diverged or watch.stopped or epoch == self.shared.epochs:
                yield from result.notices()
                yield self._finish(member, diverged)

    def _pause(self, epoch: int) -> Iterator[Event]:
        """An evaluation that only the pause asks for comes after the checkpoint, so the run never learns of it."""
        unscored = [m for m in self._active() if all(e.epoch != epoch for e in self.watches[m].history[-1:])]
        results = self._scores(unscored, epoch)
        for member in self._active():
            result = results.get(member)
            if isinstance(result, Failed):
                self.runs[member].ended = True
                yield result
                continue
            if result:
                self.watches[member].add(Evaluation(epoch, result.metrics))
            yield self._finish(member, result is not None and result.diverged(), paused=True)

    def _finish(self, member: int, diverged: bool, paused: bool = False) -> Finished:
        run, watch = self.runs[member], self.watches[member]
        artifacts = None if paused else Outputs(arrays=self.arrays[member]).artifacts()
        kept = self.limits.keeps_weights and not (paused or diverged)
        weights = dump_weights(self.selected[member] or self.stack.weights_of(member)) if kept else None
        run.ended = True
        return Finished(
            run.run_id,
            "diverged" if diverged else "done",
            tuple(watch.history),
            watch.epoch(diverged),
            self.seconds[member],
            self.trainer.provenance(),
            artifacts,
            paused,
            self._setup_seconds(member),
            weights,
        )

    def _scores(self, members: list[int], epoch: int) -> dict[int, Outputs | Failed]:
        losses = (self.step.loss_sum / self.feed.examples_in(epoch - 1)).tolist()
        finite = self.stack.finite().tolist()
        healthy = [member for member in members if finite[member] and math.isfinite(losses[member])]
        together = self.step.mode.scores_together and self.stack.module.model.evaluates_in_packs
        with self.trainer.evaluating():
            known = score_together(self.stack, self.feed, healthy) if together else {}
            scored = {member: known.get(member) or self._score(member, epoch) for member in healthy}
        results: dict[int, Outputs | Failed] = {}
        step = {"step": float(epoch * self.feed.steps)} if self.shared.steps_per_epoch else {}
        for member in members:
            result = scored.get(member, Outputs({"train_loss": math.nan}))
            own = Outputs({"train_loss": losses[member]} | step)
            results[member] = result if isinstance(result, Failed) else own | result
        self._charge_time()
        return results

    def _score(self, member: int, epoch: int) -> Outputs | Failed:
        run = self.runs[member]
        try:
            return score_one(self.stack, self.feed, member, run.seed, epoch)
        except Exception as error:
            if isinstance(error, Unpackable) or is_out_of_memory(
                error
            ):  # no fault of the run's, and a smaller pack may cure it
                raise
            return failure(run.run_id, error)

    def _states(self, epoch: int, device: torch.device) -> dict[int, Checkpoint]:
        if self.trainer.plain_because:
            return {}
        self._charge_time()
        loss_sums = self.step.loss_sum.tolist()
        return {
            m: Checkpoint(
                epoch,
                self.seconds[m],
                tuple(self.watches[m].history),
                tensors,
                loss_sums[m],
                self.arrays[m] if self.limits.select else {},
                self._setup_seconds(m),
                self.trainer.threads,
                {name: tensor.to(device) for name, tensor in self.selected[m].items()},
            )
            for m, tensors in zip(self._active(), self.stack.states_of(self._active(), device), strict=True)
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
        return self.earlier_setups[member] + (self.setup_seconds + self.step.setup_seconds) / len(self.runs)
