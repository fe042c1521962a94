"""The training loop of a pack: epochs, evaluations, checkpoints, divergence, and splitting when it fails."""

import gc
import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from ..config import Config
from ..events import Advanced, Checkpointed, Evaluation, Event, Failed, Finished, Member, Notice
from ..limits import Limits, Watch
from ..outputs import Outputs, failure, sort_outputs, summary
from ..packable import Packable
from . import draws
from .checkpoint import Checkpoint
from .feed import Feed
from .stack import Stack, initial_model
from .step import Mode, Step
from .vetting import reason_to_run_plainly

CHECKPOINT_SECONDS = 60.0


@dataclass
class _Run:
    """A member, and how far it has safely come."""

    run_id: str
    config: Config
    seed: int
    saved: Checkpoint = field(default_factory=Checkpoint)
    ended: bool = False


def train_pack(
    model: type[Packable],
    members: Sequence[Member],
    device: torch.device,
    *,
    limits: Limits | None = None,
    mode: Mode | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Iterator[Event]:
    """Trains members that differ only in their seeds and marked fields. Each ends in one `Finished` or `Failed`.

    Those that the deadline cuts short end in a checkpoint instead.
    """
    limits = limits or Limits()
    by_epoch: dict[int, list[_Run]] = {}
    for member in members:
        run = _Run(member.run_id, model.config_class.model_validate_json(json.dumps(member.params)), member.seed)
        if member.checkpoint is not None:
            try:
                run.saved = Checkpoint.load(member.checkpoint)
            except Exception as error:
                yield Notice(f"run {run.run_id} starts again, as its checkpoint can't be read: {summary(error)}")
        if limits.pause_at is not None and run.saved.epoch > limits.pause_at:  # another sweep took it further
            run.saved = Checkpoint()
        by_epoch.setdefault(run.saved.epoch, []).append(run)

    waiting = list(by_epoch.values())
    while waiting and not limits.overdue():
        runs = waiting.pop()
        try:
            yield from _Pack(model, runs, device, mode, limits).train(checkpoint_seconds)
            waiting += filter(None, [[run for run in runs if not run.ended]])
        except Exception as error:
            # Splitting cures a lack of memory, finds the one member at fault, and ends at runs that need no vmap.
            left = [run for run in runs if not run.ended]
            if len(runs) == 1:
                yield from (failure(run.run_id, error) for run in left)
            else:
                yield Notice(f"a pack was split and is tried again, after {summary(error)}")
                middle = len(left) // 2
                waiting += [half for half in (left[middle:], left[:middle]) if half]
        gc.collect()  # a pack's memory and graphs must go before the next one starts
        if device.type == "cuda":
            torch.cuda.synchronize()  # raises if CUDA is broken for good, so that the rest get a new process
            torch.cuda.empty_cache()


class _Pack:
    def __init__(
        self, model: type[Packable], runs: list[_Run], device: torch.device, mode: Mode | None, limits: Limits
    ) -> None:
        self.clock = time.monotonic()
        self.runs, self.device, self.shared, self.limits = runs, device, runs[0].config, limits
        configs, seeds = [run.config for run in runs], [run.seed for run in runs]
        self.stack = Stack(model, configs, seeds, device)
        self.feed = Feed(model, configs, seeds, self.stack.module.model.noise(), device)
        mode = mode or Mode.best(device, self.shared.precision)
        self.plain_because = self._vet(model)
        if self.plain_because and len(runs) > 1:
            raise ValueError(self.plain_because)
        self.step = Step(self.stack, self.feed, Mode() if self.plain_because else mode)
        self.watches = [Watch(limits, run.saved.history) for run in runs]
        self.arrays = [run.saved.arrays for run in runs]
        self.seconds = [run.saved.seconds for run in runs]
        for member, run in enumerate(runs):
            if run.saved.epoch:
                self.stack.restore(member, run.saved.tensors)
                self.step.loss_sum[member] = run.saved.loss_sum

    def _vet(self, model: type[Packable]) -> str | None:
        spare = initial_model(model, self.shared, self.runs[0].seed).to(self.device)
        inputs = self.feed.batch(next(self.feed.epoch(0)))
        with draws.seeded(self.device, "vetting"):
            return reason_to_run_plainly(spare, *({name: t[0] for name, t in part.items()} for part in inputs))

    def train(self, checkpoint_seconds: float) -> Iterator[Event]:
        """Runs that haven't ended when this does have a checkpoint to go on from, if they can have one."""
        if self.plain_because:
            yield Notice(f"runs train singly, eagerly and without checkpoints, because {self.plain_because}")
        epoch, epochs = self.runs[0].saved.epoch, self.shared.epochs
        saved_at = time.monotonic()
        while epoch != self.limits.pause_at:
            epoch, started = epoch + 1, time.monotonic()
            whole = self._train_epoch(epoch)
            while self.step.notices:
                yield self.step.notices.pop(0)
            if epoch % self.shared.eval_every == 0 or epoch == epochs or not whole:
                yield from self._evaluate(epoch)
            if not self._active():
                return
            pausing = epoch == self.limits.pause_at
            leaving = not pausing and (self.limits.overdue() or self._worth_repacking())
            may_be_cut_off = self.limits.overdue(after=time.monotonic() - started)
            if pausing or leaving or may_be_cut_off or time.monotonic() - saved_at >= checkpoint_seconds:
                yield from self._checkpoint(epoch)
                saved_at = time.monotonic()
            yield Advanced(tuple(self.runs[member].run_id for member in self._active()), epoch / epochs)
            if leaving:
                return
        yield from self._pause(epoch)

    def _worth_repacking(self) -> bool:
        """Members that stopped early cost time until they leave the stack. A compiled step would compile again."""
        return not self.step.mode.compiler and 2 * sum(watch.stopped for watch in self.watches) >= len(self.runs)

    def _train_epoch(self, epoch: int) -> bool:
        """False if it broke off because every member had diverged: some losses raise on a NaN."""
        self.stack.module.train()
        self.step.loss_sum.zero_()
        try:
            # Only a run alone can draw from the global generators, and this makes that repeatable.
            with draws.seeded(self.device, "epoch", self.runs[0].seed, epoch):
                for inputs in self.feed.epoch(epoch - 1):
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
        run.ended = True
        return Finished(
            run.run_id,
            "diverged" if diverged else "done",
            tuple(watch.history),
            watch.epoch(diverged),
            self.seconds[member],
            self._provenance(),
            artifacts,
            paused,
        )

    def _scores(self, members: list[int], epoch: int) -> dict[int, Outputs | Failed]:
        losses = (self.step.loss_sum / self.feed.examples).tolist()
        finite = self.stack.finite().tolist()
        self.stack.module.eval()
        results: dict[int, Outputs | Failed] = {}
        for member in members:
            healthy = finite[member] and math.isfinite(losses[member])
            result = self._score(member, epoch) if healthy else Outputs({"train_loss": math.nan})
            results[member] = result if isinstance(result, Failed) else Outputs({"train_loss": losses[member]}) | result
        self._charge_time()
        return results

    def _score(self, member: int, epoch: int) -> Outputs | Failed:
        run = self.runs[member]
        try:
            with torch.no_grad(), draws.seeded(self.device, "evaluation", run.seed, epoch):
                return sort_outputs(self.stack.plain(member).evaluate(self.feed.data[member], run.config))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return failure(run.run_id, error)

    def _checkpoint(self, epoch: int) -> Iterator[Checkpointed]:
        if self.plain_because:
            return
        self._charge_time()
        loss_sums = self.step.loss_sum.tolist()
        states = {
            m: Checkpoint(
                epoch,
                self.seconds[m],
                tuple(self.watches[m].history),
                self.stack.state_of(m),
                loss_sums[m],
                self.arrays[m] if self.limits.select else {},
            )
            for m in self._active()
        }
        for member, state in states.items():  # all or none, so that the halves of a split pack start together
            self.runs[member].saved = state
        for member, state in states.items():
            yield Checkpointed(self.runs[member].run_id, epoch, state.dump())

    def _charge_time(self) -> None:
        """Shares the time since the last call among the members still training."""
        active, before, self.clock = self._active(), self.clock, time.monotonic()
        for member in active:
            self.seconds[member] += (self.clock - before) / len(active)

    def _provenance(self) -> dict[str, str]:
        mode = self.step.mode
        return {
            "torch_version": str(torch.__version__),
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu",
            "precision": "bfloat16" if mode.bfloat16 else "float32",
            "mode": f"{'packed' if len(self.runs) > 1 else 'single'} {mode}",
        }
