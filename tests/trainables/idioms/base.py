"""What an idiom is: a module that takes part in a model's step, at any of a few fixed places."""

from dataclasses import dataclass, field
from types import MappingProxyType

import torch
from torch import Tensor, nn

from catsweep.trainables import Config, EachEpoch

INPUTS, WIDTH, CLASSES = 3, 8, 4
#: An epoch has four steps, of which the last is short.
EXAMPLES, BATCH_SIZE, EPOCHS, STEPS_PER_EPOCH = 28, 8, 2, 4
STEPS = EPOCHS * STEPS_PER_EPOCH
#: A step after the pause, and after the first few that the engine checks. Some idioms change their ways there.
LATE = 6


class SmallConfig(Config):
    epochs: int = EPOCHS
    batch_size: int = BATCH_SIZE


@dataclass
class Pass:
    """What one forward pass has seen and made. Whatever is put in `logged` is returned beside the loss."""

    model: nn.Module
    batch: dict[str, Tensor]
    numbers: dict[str, Tensor]
    features: Tensor
    prediction: Tensor
    logged: dict[str, Tensor] = field(default_factory=dict)


class Idiom(nn.Module):
    """Each method is a place in the step, and does nothing until it is overridden.

    An idiom may also define `build_optimizers(model, numbers)`, `train_step(model, batch, numbers, optimizers)`, or
    `examples()` in place of the model's data. A model can have only one of each.
    """

    #: False if the engine may train it alone. The result must be right either way.
    packs = True
    #: False if its state may be out of a checkpoint's reach.
    checkpoints = True
    #: Whether its step draws from a torch generator.
    draws = False
    #: False if it would clash with other idioms in a plain loop too.
    composes = True
    #: How far rounding may move a number, as a share of 1 + its size.
    tolerance = 1e-4

    config_class = SmallConfig
    params = MappingProxyType({})
    #: For each name, its values at the lower and at the higher rate.
    varied = MappingProxyType({})
    noise = MappingProxyType({})

    def setup(self, model, config):
        """Runs in the model's constructor, once `model.first` and `model.last` exist."""

    @staticmethod
    def change_data(train, config):
        return train

    def before_forward(self, model, batch):
        return batch

    def change_loss(self, loss, seen):
        return loss

    def after_backward(self, model):
        """To override this, or `after_step`, gives the model a `train_step`."""

    def after_step(self, model):
        pass

    def scores(self, model, error):
        return {}


class Layer(Idiom):
    """Its `forward` is a residual branch of the model: (batch, WIDTH) to (batch, WIDTH)."""


class Dense(Layer):
    """A layer that has one linear map to work with."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, h):
        return self.linear(h)


class Drawing(Dense):
    draws = True


def settings(**values):
    return MappingProxyType(values)


def as_list(optimizers):
    return optimizers if isinstance(optimizers, list) else [optimizers]


def zero_grads(optimizers, set_to_none=True):
    for each in as_list(optimizers):
        if isinstance(each, torch.optim.Optimizer):
            each.zero_grad(set_to_none)


def step_all(optimizers):
    for each in as_list(optimizers):
        if not isinstance(each, EachEpoch):
            each.step()


def labelled(x):
    """The batch that belongs to these inputs."""
    y = (2 * x[:, :1]).sin() + 0.5 * x[:, 1:2] * x[:, 2:]
    return {"x": x, "y": y, "label": (x[:, 0] > 0).long() + 2 * (x[:, 1] > 0).long()}
