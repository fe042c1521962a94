"""Schedulers that step between epochs, and those that were probably meant to."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from idioms.training import Training
from torch import nn
from torch.optim import lr_scheduler

from catsweep.trainables import EachEpoch, Packable
from catsweep.trainables.engine import Mode
from catsweep.trainables.events import Checkpointed, Member

EPOCHS, STEPS = 6, 12
RATES = (0.1, 0.3)
MEMBERS = [Member(str(lr), {"lr": lr, "epochs": EPOCHS, "steps_per_epoch": STEPS}, 0) for lr in RATES]


class OwnDescent(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data -= group["lr"] * parameter.grad


def odometer(schedule, kind=torch.optim.SGD, has_own_step=False):
    """A model whose gradient is always -1, so that its weight is the sum of the rates that it was trained with."""

    class Odometer(Packable):
        def __init__(self, config):
            super().__init__(config)
            self.distance = nn.Parameter(torch.zeros(1))

        def build_optimizers(self, numbers):
            optimizer = kind(self.parameters(), lr=numbers["lr"])
            return [optimizer, schedule(optimizer)]

        def evaluate(self, data, config):
            return {"distance": self.distance[0]}

    class WithLoss(Odometer):
        def loss(self, batch, numbers):
            return -self.distance.sum()

    class WithStep(Odometer):
        def train_step(self, batch, numbers, optimizers):
            optimizers[0].zero_grad()
            (loss := -self.distance.sum()).backward()
            optimizers[0].step()
            return loss

    return WithStep if has_own_step else WithLoss


def halving(optimizer):
    return EachEpoch(lr_scheduler.StepLR(optimizer, 2, 0.5))


def assert_halves_every_two_epochs(training):
    for member, lr in zip(MEMBERS, RATES, strict=True):
        expected = torch.tensor([STEPS * lr * 0.5 ** (epoch // 2) for epoch in range(EPOCHS)]).cumsum(0).tolist()
        assert [epoch["distance"] for epoch in training.outcome(member).history] == pytest.approx(expected, 1e-5)


def warm_up_and_cosine(optimizer, length):
    parts = [lr_scheduler.LinearLR(optimizer, total_iters=2), lr_scheduler.CosineAnnealingLR(optimizer, length)]
    return lr_scheduler.SequentialLR(optimizer, parts, [2])


@pytest.mark.parametrize(("kind", "has_own_step"), [(torch.optim.SGD, False), (OwnDescent, False), (OwnDescent, True)])
def test_a_wrapped_scheduler_steps_once_between_epochs_also_across_a_pause(kind, has_own_step, device):
    model = odometer(halving, kind, has_own_step)
    whole, alone = Training(model, MEMBERS, device), Training(model, MEMBERS, device, speed_ups=False)
    states = {event.run_id: event.dump() for event in Training(model, MEMBERS, device, pause_at=2).of(Checkpointed)}
    resumed = Training(model, [replace(member, checkpoint=states[member.run_id]) for member in MEMBERS], device)
    whole.assert_packed()
    assert whole.notices == []
    for training in (whole, alone, resumed):
        assert_halves_every_two_epochs(training)


@pytest.mark.parametrize("mode", [None, Mode(replay=True)], ids=["the default", "without pauses for schedulers"])
@pytest.mark.parametrize("schedule", [halving, lambda optimizer: lr_scheduler.StepLR(optimizer, 2 * STEPS, 0.5)])
def test_the_promise_of_a_static_step_freezes_no_scheduler(schedule, mode):
    model = type("Promising", (odometer(schedule),), {"static_step": True})
    assert_halves_every_two_epochs(Training(model, MEMBERS, mode=mode))


def test_a_wrapped_scheduler_is_found_in_any_object():
    class InANamespace(odometer(halving, has_own_step=True)):
        def build_optimizers(self, numbers):
            optimizer, scheduler = super().build_optimizers(numbers)
            return SimpleNamespace(optimizer=optimizer, scheduler=scheduler)

        def train_step(self, batch, numbers, optimizers):
            return super().train_step(batch, numbers, [optimizers.optimizer])

    assert_halves_every_two_epochs(Training(InANamespace, MEMBERS))


def test_a_scheduler_that_needs_a_metric_is_refused_and_works_as_the_message_says():
    class OnPlateau(odometer(halving)):
        def build_optimizers(self, numbers):
            optimizer = torch.optim.SGD(self.parameters(), lr=numbers["lr"])
            self.scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
            self.scheduler.step(1.0)
            return optimizer

        def evaluate(self, data, config):
            self.scheduler.step(1.0 if config.lr in stalling else -float(self.distance))
            return super().evaluate(data, config)

    with pytest.raises(TypeError, match="in evaluate"):
        EachEpoch(lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([nn.Parameter(torch.zeros(1))])))
    stalling = RATES
    assert_halves_every_two_epochs(Training(OnPlateau, MEMBERS))
    stalling = RATES[:1]
    histories = [Training(OnPlateau, MEMBERS).outcome(member).history for member in MEMBERS]
    expected = [2 * STEPS * RATES[0] * (1 + 0.5 + 0.25), EPOCHS * STEPS * RATES[1]]
    assert [history[-1]["distance"] for history in histories] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments", "suspect"),
    [
        (lr_scheduler.CosineAnnealingLR, {"T_max": EPOCHS}, "T_max"),
        (lr_scheduler.CosineAnnealingLR, {"T_max": EPOCHS * STEPS}, None),
        (lr_scheduler.StepLR, {"step_size": 2}, "step_size"),
        (lr_scheduler.MultiStepLR, {"milestones": [2, 4]}, "milestones"),
        (lr_scheduler.MultiStepLR, {"milestones": [2, 40]}, None),
        (lr_scheduler.ExponentialLR, {"gamma": 0.7}, "gamma"),
        (lr_scheduler.ExponentialLR, {"gamma": 0.99}, None),
        (lr_scheduler.PolynomialLR, {"total_iters": EPOCHS}, "total_iters"),
        (lr_scheduler.LinearLR, {"total_iters": 3}, None),
        (warm_up_and_cosine, {"length": EPOCHS - 2}, "T_max"),
    ],
)
def test_a_scheduler_for_epochs_that_steps_after_every_batch_is_pointed_out(kind, arguments, suspect):
    notices = Training(odometer(lambda optimizer: kind(optimizer, **arguments)), MEMBERS[:1]).notices
    assert [f"`{suspect}`" in text and "EachEpoch" in text for text in notices] == ([True] if suspect else [])
