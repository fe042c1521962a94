"""Steps with a scheduler, a counter in a buffer or a replaced tensor are recorded, and still follow the plain loop."""

from dataclasses import replace

import pytest
import torch
from idioms.late import BATCH_SIZE, Small
from idioms.oracle import plain_run
from idioms.training import Training, assert_same
from torch.optim import lr_scheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from catsweep.trainables import Packable
from catsweep.trainables.engine import Mode
from catsweep.trainables.engine.checking import check_pack
from catsweep.trainables.engine.native.machine import has_kernels
from catsweep.trainables.events import Checkpointed, Member

RECORDED, IN_PYTHON = "packed eager+replay", "packed eager"
#: They share a seed, so they also share all memory that no step has written to.
MEMBERS = [Member(str(lr), {"epochs": 4, "batch_size": BATCH_SIZE, "lr": lr}, 0) for lr in (0.01, 0.02, 0.005)]
#: After the steps that a launch checks, and before the pause.
LATE, PAUSE = 8, 3


class Scheduled(Small):
    mode = RECORDED

    def build_optimizers(self, numbers):
        optimizer = torch.optim.SGD(self.parameters(), numbers["lr"], momentum=0.9)
        return [optimizer, lr_scheduler.OneCycleLR(optimizer, 3 * numbers["lr"], total_steps=50)]


class OwnStep(Small):
    """It leaves its gradients behind, and computes after the optimiser's step."""

    mode, loss = RECORDED, Packable.loss

    def factor(self, step):
        return 1 / (1 + step)

    def build_optimizers(self, numbers):
        optimizer = torch.optim.AdamW(self.parameters(), numbers["lr"])
        return [optimizer, lr_scheduler.LambdaLR(optimizer, self.factor)]

    def train_step(self, batch, numbers, optimizers):
        optimizers[0].zero_grad()
        (loss := self.error(batch)).backward()
        self.update(*optimizers)
        return {"loss": loss, "after": self.error(batch), "grad": (self.first.weight.grad * 2).norm()}

    def update(self, optimizer, scheduler):
        optimizer.step()
        scheduler.step()


class ReadsItsScheduler(OwnStep):
    mode = IN_PYTHON

    def update(self, optimizer, scheduler):
        if scheduler.last_epoch < LATE:
            optimizer.step()
        scheduler.step()


class ReadsItsRateThroughAnAlias(OwnStep):
    mode = IN_PYTHON

    def build_optimizers(self, numbers):
        optimizers = super().build_optimizers(numbers)
        self.group = optimizers[0].param_groups[0]
        return optimizers

    def update(self, optimizer, scheduler):
        super().update(optimizer, scheduler)
        self.last.weight.data.mul_(1 - self.group["lr"])


class TellsItsScheduler(OwnStep):
    """The value is gone again when the step ends."""

    mode, boost = IN_PYTHON, 1

    def factor(self, step):
        return self.boost / (1 + step)

    def update(self, optimizer, scheduler):
        self.boost = 3
        super().update(optimizer, scheduler)
        self.boost = 1


class SchedulerFreezesALayerLate(OwnStep):
    mode = IN_PYTHON

    def factor(self, step):
        self.last.bias.requires_grad_(step < LATE)
        return 1 / (1 + step)


class HookWritesToSharedMemoryLate(Scheduled):
    mode = IN_PYTHON

    def setup(self):
        self.register_buffer("target", torch.zeros_like(self.last.weight))

    def build_optimizers(self, numbers):
        def follow(*_):
            if scheduler.last_epoch > LATE:
                self.target.copy_(self.last.weight.detach())

        optimizer, scheduler = super().build_optimizers(numbers)
        optimizer.register_step_post_hook(follow)
        return [optimizer, scheduler]

    def loss(self, batch, numbers):
        return self.error(batch) + (self.last.weight - self.target).square().sum()


class GivesItsOptimiserALayerLater(OwnStep):
    def build_optimizers(self, numbers):
        self.optimizer = torch.optim.SGD(self.first.parameters(), numbers["lr"])
        return [self.optimizer, lr_scheduler.ExponentialLR(self.optimizer, 0.95)]

    def train(self, mode=True):
        if not mode and len(self.optimizer.param_groups) == 1:
            self.optimizer.add_param_group({"params": list(self.last.parameters())})
        return super().train(mode)


class Averaging(OwnStep):
    def setup(self):
        self.average = AveragedModel(self.last, multi_avg_fn=get_ema_multi_avg_fn(0.8))

    def build_optimizers(self, numbers):
        return [torch.optim.Adam(self.parameters(), numbers["lr"])]

    def update(self, optimizer):
        optimizer.step()
        self.average.update_parameters(self.last)


class TakesTurnsByABuffer(Averaging):
    def update(self, optimizer):
        if self.count % 2 == 0:
            optimizer.step()
        self.count += 1


class ChangesItsWayByABuffer(Averaging):
    def update(self, optimizer):
        optimizer.step()
        if self.count > LATE:
            self.last.weight.data.mul_(0.9)
        self.count += 1


class ReadsEverNewValuesLate(Averaging):
    mode = IN_PYTHON

    def update(self, optimizer):
        optimizer.step()
        if self.count > 4:
            self.last.weight.data.mul_(1 - int(self.count) / 200)
        self.count += 1


class ReadsWhatItHasJustWritten(Averaging):
    mode = IN_PYTHON

    def update(self, optimizer):
        self.count += 1
        if self.count < LATE:
            optimizer.step()


class ReplacesTensors(Averaging):
    """One keeps its object, one gets a new one, and one shares the new memory."""

    def setup(self):
        self.register_buffer("target", self.last.weight.detach().clone())
        self.trace = torch.zeros_like(self.target)
        self.row = self.trace[0]

    def update(self, optimizer):
        optimizer.step()
        self.last.weight.data.add_(0.1 * (self.row - self.target))
        self.target.data = 0.9 * self.target.data + 0.1 * self.last.weight.data
        self.trace = 0.5 * self.trace + self.last.weight.detach()
        self.row = self.trace[0]
        self.trace.mul_(0.5)


class KeepsTheTensorBefore(ReplacesTensors):
    mode = IN_PYTHON

    def update(self, optimizer):
        optimizer.step()
        self.last.weight.data.add_(0.1 * (self.row - self.trace))
        self.row, self.trace = self.trace, self.last.weight.detach() * 0.5


class ReadsLateWhatEachStepLeaves(Averaging):
    def setup(self):
        self.previous = torch.zeros(1, 8)

    def update(self, optimizer):
        optimizer.step()
        if self.count > LATE + 2:
            self.last.weight.data.lerp_(self.previous, 0.5)
        self.previous = self.last.weight.detach().clone()
        self.count += 1


class AlsoKeepsAHistory(ReadsLateWhatEachStepLeaves):
    mode = IN_PYTHON

    def setup(self):
        super().setup()
        self.hidden = torch.nn.utils.spectral_norm(torch.nn.Linear(3, 3))

    def forward(self, x):
        return super().forward(self.hidden(x))


class EvaluationKeepsAReplacedTensor(Averaging):
    def setup(self):
        self.trace, self.anchor = torch.zeros(1, 8), torch.zeros(1, 8)

    def update(self, optimizer):
        optimizer.step()
        self.trace = 0.8 * self.trace + 0.2 * self.last.weight.detach()

    def evaluate(self, data, config):
        moved, self.anchor = (self.trace - self.anchor).norm(), self.trace
        return {"moved": moved}


class PromisesThatToo(EvaluationKeepsAReplacedTensor):
    mode, static_step = IN_PYTHON, True


class PromisesButReadsABuffer(Averaging):
    mode, static_step, shrink = IN_PYTHON, True, 1.0

    def update(self, optimizer):
        optimizer.step()
        if self.count == LATE + 2:
            self.shrink = 0.9
        self.last.weight.data.mul_(self.shrink)
        self.count += 1


class WritesToSharedMemoryBetweenEpochs(Small):
    mode = RECORDED

    def setup(self):
        self.register_buffer("target", torch.zeros(1, 8))

    def train(self, mode=True):
        if not mode:
            self.target.copy_(self.last.weight.detach())
        return super().train(mode)

    def loss(self, batch, numbers):
        return self.error(batch) + (self.last.weight - self.target).square().sum()


MODELS = [value for value in list(vars().values()) if isinstance(value, type) and hasattr(value, "mode")]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_a_pack_follows_the_plain_loop_and_resumes_exactly(model, device):
    pack = Training(model, MEMBERS, device)
    others = [Training(model, MEMBERS, mode=Mode(replay=True))] if device.type == "cpu" else []  # as a GPU decides
    for member in MEMBERS[1:]:
        expected = plain_run(model, member, device)
        for training in (pack, *others):
            assert_same(training.outcome(member), expected, 1e-4, member.run_id)
    if device.type != "cpu" or not has_kernels():
        return
    assert {event.provenance["mode"] for event in pack.finished.values()} == {model.mode}, pack.notices
    # Two go back to their last checkpoint, and a history can't be saved.
    if model not in (SchedulerFreezesALayerLate, HookWritesToSharedMemoryLate, AlsoKeepsAHistory):
        checkpoints = {
            event.run_id: event.dump() for event in Training(model, MEMBERS, pause_at=PAUSE).of(Checkpointed)
        }
        resumed = Training(model, [replace(member, checkpoint=checkpoints[member.run_id]) for member in MEMBERS])
        for member in MEMBERS:
            assert_same(resumed.outcome(member), pack.outcome(member), 0, f"{member.run_id}, resumed")


class ScheduledAndKeepsAHistory(OwnStep):
    def update(self, optimizer, scheduler):
        super().update(optimizer, scheduler)
        self.latest = self.last.weight.norm()


class ScheduledAndKeepsTheTensorBefore(OwnStep):
    def setup(self):
        self.older, self.newer = torch.zeros(1, 8), torch.zeros(1, 8)

    def update(self, optimizer, scheduler):
        super().update(optimizer, scheduler)
        self.older, self.newer = self.newer, self.last.weight.detach() * 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ScheduledAndKeepsAHistory, "it steps a scheduler and also keeps latest, a tensor with an autograd history"),
        (ScheduledAndKeepsTheTensorBefore, "it steps a scheduler and also replaces the tensor older"),
        (ReadsItsScheduler, "it reads last_epoch of an optimiser or a scheduler"),
        (AlsoKeepsAHistory, "it reads a buffer's value and also keeps hidden.weight, a tensor with an autograd"),
        (ReadsWhatItHasJustWritten, "it reads a tensor's value"),
    ],
)
def test_a_step_that_is_not_recorded_is_given_its_real_cause(model, cause):
    checked = check_pack(model, MEMBERS, torch.device("cpu"), steps=12)
    assert checked.comparison.refusal.startswith(cause)
