"""Makes a `Packable`, and the runs to train it on, out of any idioms that fit together."""

import functools
import random
from dataclasses import dataclass

import pydantic
import torch
from torch import nn
from torch.nn import functional as F

from catsweep.trainables import Data, Packable
from catsweep.trainables.events import Member

from . import draws, gradients, layers, losses, optimizers, state, steps
from .base import EXAMPLES, INPUTS, WIDTH, Idiom, Layer, Pass, SmallConfig, labelled, step_all, zero_grads

RATES, SEEDS = (0.03, 0.06), (0, 1)

CATALOGUE = [
    value
    for module in (layers, gradients, losses, state, draws, optimizers, steps)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, Idiom) and value.__module__ == module.__name__
]


def defines(idiom, method):
    return getattr(idiom, method, None) is not getattr(Idiom, method, None)


class Host(Packable):
    """A small regression network, which gives each of its idioms a turn at every place in the step."""

    idioms = ()

    def __init__(self, config):
        super().__init__(config)
        self.first, self.last = nn.Linear(INPUTS, WIDTH), nn.Linear(WIDTH, 1)
        self.parts = nn.ModuleList(idiom() for idiom in self.idioms)
        for part in self.parts:
            part.setup(self, config)

    def part_with(self, method):
        return next((part for part in self.parts if hasattr(part, method)), None)

    def noise(self):
        return {name: shape for part in self.parts for name, shape in part.noise.items()}

    def features(self, x):
        h = self.first(x).tanh()
        for part in self.parts:
            if isinstance(part, Layer):
                h = 0.8 * h + 0.6 * part(h).tanh()
        return h

    def forward(self, x):
        return self.last(self.features(x))

    def examples(self, batch):
        source = self.part_with("examples")
        if source is None:
            return dict(batch)
        return {name: column.to(self.first.weight.device) for name, column in source.examples().items()}

    def terms(self, batch, numbers):
        for part in self.parts:
            batch = part.before_forward(self, batch)
        features = self.features(batch["x"])
        seen = Pass(self, batch, numbers, features, self.last(features))
        loss = F.mse_loss(seen.prediction, batch["y"])
        for part in self.parts:
            loss = part.change_loss(loss, seen)
        return {"loss": loss, **seen.logged}

    def evaluate(self, data, config):
        batch = labelled(torch.linspace(-1, 1, 4 * INPUTS, device=self.first.weight.device).view(4, INPUTS))
        scores = {"error": F.mse_loss(self(batch["x"]), batch["y"])}
        for part in self.parts:
            scores |= part.scores(self, scores["error"])
        return scores


class WithLoss:
    def loss(self, batch, numbers):
        terms = self.terms(self.examples(batch), numbers)
        return terms if len(terms) > 1 else terms["loss"]


class WithStep:
    def train_step(self, batch, numbers, optimizers):
        batch, stepper = self.examples(batch), self.part_with("train_step")
        if stepper is not None:
            result = stepper.train_step(self, batch, numbers, optimizers)
        else:
            result = self.terms(batch, numbers)
            zero_grads(optimizers)
            result["loss"].backward()
            for part in self.parts:
                part.after_backward(self)
            step_all(optimizers)
        for part in self.parts:
            part.after_step(self)
        return result


class WithOptimizers:
    def build_optimizers(self, numbers):
        return self.part_with("build_optimizers").build_optimizers(self, numbers)


@dataclass(frozen=True)
class Recipe:
    """The idioms of one model, in the order in which they take their turns."""

    idioms: tuple[type[Idiom], ...]

    def __str__(self):
        return "+".join(idiom.__name__ for idiom in self.idioms)

    @property
    def packs(self):
        return all(idiom.packs for idiom in self.idioms)

    @property
    def checkpoints(self):
        return all(idiom.checkpoints for idiom in self.idioms)

    @property
    def draws(self):
        return any(idiom.draws for idiom in self.idioms)

    @property
    def tolerance(self):
        return max(idiom.tolerance for idiom in (Idiom, *self.idioms))

    def having(self, *methods):
        return [idiom for idiom in self.idioms if any(defines(idiom, method) for method in methods)]

    def setting(self, name):
        return [idiom for idiom in self.idioms if name in idiom.params]

    def fits_together(self):
        """Whether no two idioms want the same job, and none depends on a place that another takes away."""
        jobs = [
            self.having("build_optimizers") + self.setting("optimizer"),
            self.having("train_step") + self.having("after_backward")[:1],
            self.having("train_step", "after_backward", "after_step")[:1] + self.setting("clip_norm"),
            self.having("examples") + [i for i in self.idioms if i.noise or defines(i, "change_data")][:1],
            self.setting("steps_per_epoch"),
        ]
        return all(len(idioms) <= 1 for idioms in jobs)

    def model(self):
        """A new class each time, so that nothing the engine has learned about an earlier one applies to it."""
        mixins = [WithStep if self.having("train_step", "after_backward", "after_step") else WithLoss]
        mixins += [WithOptimizers] if self.having("build_optimizers") else []
        mixins += [] if self.having("examples") else [_with_data(self.idioms)]

        class Model(*mixins, Host):
            idioms = self.idioms
            config_class = _config_class(*dict.fromkeys(idiom.config_class for idiom in self.idioms))

        return Model

    def members(self):
        """Two rates by two seeds. Plain SGD is the default, since Adam would hide a gradient of the wrong size."""
        params = {} if self.having("build_optimizers") else {"optimizer": "sgd"}
        varied = {"lr": RATES}
        for idiom in self.idioms:
            params |= idiom.params
            varied |= idiom.varied
        configs = [params | {name: values[i] for name, values in varied.items()} for i in range(len(RATES))]
        return [Member(f"lr={config['lr']}, seed={seed}", config, seed) for config in configs for seed in SEEDS]


def _with_data(idioms):
    class WithData:
        @staticmethod
        def data(config, device):
            train = labelled(torch.randn(EXAMPLES, INPUTS))
            for idiom in idioms:
                train = idiom.change_data(train, config)
            return Data({name: column.to(device) for name, column in train.items()})

    return WithData


@functools.cache
def _config_class(*classes):
    bases = tuple(each for each in classes if each is not SmallConfig)
    return pydantic.create_model("ComposedConfig", __base__=bases) if bases else SmallConfig


def random_recipe(seed):
    """Three to six idioms. Only every fourth seed may take those that don't pack, or few recipes would pack."""
    generator = random.Random(seed)
    choices = [idiom for idiom in CATALOGUE if idiom.composes and (idiom.packs or seed % 4 == 3)]
    while True:
        recipe = Recipe(tuple(generator.sample(choices, generator.randint(3, 6))))
        if recipe.fits_together():
            return recipe
