"""Schedulers that step between epochs, and those that were probably meant to."""

from dataclasses import replace

import pytest
import torch
from idioms.training import Training
from torch import nn
from torch.optim import lr_scheduler

from catsweep.trainables import EachEpoch, Packable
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


@pytest.mark.parametrize(("kind", "has_own_step"), [(torch.optim.SGD, False), (OwnDescent, False), (OwnDescent, True)])
def test_a_wrapped_scheduler_steps_once_between_epochs_also_across_a_pause(kind, has_own_step, device):
    model = odometer(lambda optimizer: EachEpoch(lr_scheduler.StepLR(optimizer, 2, 0.5)), kind, has_own_step)
    whole, alone = Training(model, MEMBERS, device), Training(model, MEMBERS, device, speed_ups=False)
    states = {event.run_id: event.dump() for event in Training(model, MEMBERS, device, pause_at=2).of(Checkpointed)}
    resumed = Training(model, [replace(member, checkpoint=states[member.run_id]) for member in MEMBERS], device)
    whole.assert_packed()
    assert whole.notices == []
    for member, lr in zip(MEMBERS, RATES, strict=True):
        expected = torch.tensor([STEPS * lr * 0.5 ** (epoch // 2) for epoch in range(EPOCHS)]).cumsum(0).tolist()
        for training in (whole, alone, resumed):
            assert [epoch["distance"] for epoch in training.outcome(member).history] == pytest.approx(expected, 1e-5)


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
    ],
)
def test_a_scheduler_for_epochs_that_steps_after_every_batch_is_pointed_out(kind, arguments, suspect):
    notices = Training(odometer(lambda optimizer: kind(optimizer, **arguments)), MEMBERS[:1]).notices
    assert [f"`{suspect}`" in text and "EachEpoch" in text for text in notices] == ([True] if suspect else [])
