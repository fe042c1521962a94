"""Small models and configs for the engine's tests, and the plain PyTorch loop that is their oracle."""

import itertools
import json
import math
from typing import Annotated

import torch
from torch import nn

from catsweep.trainables import Config, Data, Packable, SelectsData, Varies
from catsweep.trainables.engine import draws, train_pack
from catsweep.trainables.engine.building import initial_model
from catsweep.trainables.events import Finished, Member, Notice

CPU = torch.device("cpu")

# Both have a short last batch, and take 50 steps.
CATLPN = {
    "grid_size": 3,
    "symbols": 4,
    "width": 32,
    "latents": 8,
    "train_examples": 70,
    "eval_examples": 200,
    "batch_size": 16,
    "lr": 3e-3,
    "beta": 0.5,
    "epochs": 10,
    "warmup_epochs": 3,
    "eval_every": 1,
}
RENDERER = {
    "image_size": 16,
    "inputs": "scaled",
    "width": 16,
    "channels": 4,
    "train_scenes": 36,
    "eval_scenes": 20,
    "batch_size": 8,
    "lr": 3e-3,
    "weight_decay": 0.1,
    "epochs": 10,
    "eval_every": 1,
}
ATTRIBUTES = {name: value for name, value in RENDERER.items() if name != "inputs"}
#: All of CatLPN's additions to the loss at once.
TAUGHT = CATLPN | {"weighting": "learned_all", "two_step_data": "triples"}


class ToyConfig(Config):
    penalty: Annotated[float, Varies] = 0.0
    slope: Annotated[float, SelectsData] = 1.0
    epochs: int = 6
    batch_size: int = 16
    lr: float = 1e-2


class Toy(Packable):
    """Has buffers that training changes, noise, a frozen parameter and an unused one."""

    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
        self.frozen = nn.Parameter(torch.ones(()), requires_grad=False)
        self.unused = nn.Parameter(torch.ones(2))

    @staticmethod
    def data(config, device):
        x = torch.randn(40, 3).to(device)
        return Data({"x": x, "y": config.slope * x.sum(1, keepdim=True)})

    def noise(self):
        return {"jitter": (3,)}

    def loss(self, batch, numbers):
        prediction = self.frozen * self.net(batch["x"] + 0.1 * batch["jitter"])
        return (prediction - batch["y"]).square().mean() + numbers["penalty"] * prediction.square().mean()

    def evaluate(self, data, config):
        error = (self.net(data.train["x"]) - data.train["y"]).square().mean()
        return {"error": error, "unused": self.unused.sum(), "head": self.net[3].weight}


class NotesItsTypes(Toy):
    """Logs the bytes of a number in three results."""

    def loss(self, batch, numbers):
        x = self.net[0](batch["x"])
        results = {"product": x, "softmax": x.softmax(1), "norm": nn.functional.group_norm(x, 2)}
        return {"loss": super().loss(batch, numbers)} | {name: t.dtype.itemsize for name, t in results.items()}


def members(base, *runs):
    """Each run is (seed, changes). Its id is its position."""
    return [Member(str(i), base | changes, seed) for i, (seed, changes) in enumerate(runs)]


def train(model, pack, device=CPU, **options):
    """The `Finished` events by run id, and all events."""
    events = list(train_pack(model, pack, device, **options))
    return {event.run_id: event for event in events if isinstance(event, Finished)}, events


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def curve(finished, metric="train_loss"):
    return [evaluation.metrics[metric] for evaluation in finished.history]


def batches(model, data, config, seed, device=CPU):
    """Without end: each step's batch and key, in one shuffled pass over the data after another."""
    examples = len(next(iter(data.train.values())))
    for lap in itertools.count():
        blocks = draws.order(seed, lap, examples, device).split(draws.NOISE_BLOCK * config.batch_size)
        shuffled = {name: tensor[torch.cat(blocks)] for name, tensor in data.train.items()}
        for name, shape in model.noise().items():
            drawn = [draws.noise(seed, lap, i, name, (len(b), *shape), device) for i, b in enumerate(blocks)]
            shuffled[name] = torch.cat(drawn)
        starts = range(0, examples, config.batch_size)
        for start, key in zip(starts, draws.keys(seed, lap, len(starts)), strict=True):
            yield {name: tensor[start : start + config.batch_size] for name, tensor in shuffled.items()}, key


def plain_loop(model_class, member, each_step=lambda key: None, device=CPU):
    """Each epoch's mean loss, and the last evaluation, from torch.optim. Only the random draws are the engine's."""
    config = model_class.config_class.model_validate_json(json.dumps(member.params))
    model = initial_model(model_class, config, member.seed).to(device)
    with draws.seeded(device, "data"):
        data = model_class.data(config, device)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[config.optimizer]
    own = {"momentum": config.sgd_momentum}
    own = own if config.optimizer == "sgd" else {"betas": (config.adam_beta1, config.adam_beta2)}
    optimizer = kind(model.parameters(), lr=config.lr, weight_decay=config.weight_decay, **own)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, config.epochs, config.lr_final)
    steps = config.steps_per_epoch or math.ceil(len(next(iter(data.train.values()))) / config.batch_size)
    losses, stream = [], enumerate(batches(model, data, config, member.seed, device))
    for _ in range(config.epochs):
        total = examples = 0
        for step, (batch, key) in itertools.islice(stream, steps):
            numbers = dict(config)
            if "warmup_epochs" in numbers:
                numbers["beta"] *= min(1, step / (steps * config.warmup_epochs))
            each_step(key)
            loss = model.loss(batch, numbers)
            optimizer.zero_grad()
            loss.backward()
            if config.clip_norm:
                nn.utils.clip_grad_norm_(model.parameters(), config.clip_norm)
            optimizer.step()
            size = len(next(iter(batch.values())))
            total, examples = total + loss.item() * size, examples + size
        if config.lr_schedule == "cosine":
            cosine.step()
        losses.append(total / examples)
    with torch.no_grad():
        return losses, model.eval().evaluate(data, config)


def around(make):
    """Toy, with another network."""

    class Model(Toy):
        def __init__(self, config):
            super().__init__(config)
            self.net = make()

        def evaluate(self, data, config):
            return {"error": (self.net(data.train["x"]) - data.train["y"]).square().mean()}

    return Model


class Apply(nn.Module):
    """A layer made of a function of itself and its input, and of any attributes."""

    def __init__(self, function, buffer=None, **attributes):
        super().__init__()
        self.function, self.head = function, nn.Linear(3, 1)
        self.register_buffer("buffer", buffer)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.head(self.function(self, x))
