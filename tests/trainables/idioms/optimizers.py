"""Optimisers and schedulers: those that a config names, torch's, and hand-written ones."""

import math

import torch
from torch import nn, optim
from torch.optim import lr_scheduler

from catsweep.trainables import EachEpoch

from .base import CLASSES, STEPS, WIDTH, Idiom, Layer, settings


class ConfiguredAdam(Idiom):
    params = settings(optimizer="adam", adam_beta1=0.8, adam_beta2=0.95)
    varied = settings(lr=(0.005, 0.01), weight_decay=(0.1, 0.0))


class ConfiguredAdamWWithCosine(Idiom):
    params = settings(optimizer="adamw", lr_schedule="cosine", lr_final=0.001)
    varied = settings(lr=(0.005, 0.01), weight_decay=(0.5, 1.0))


class ConfiguredMomentum(Idiom):
    params = settings(optimizer="sgd")
    varied = settings(sgd_momentum=(0.8, 0.0), weight_decay=(0.0, 0.1))


class ConfiguredClipping(Idiom):
    params = settings(clip_norm=0.5)


def _stock(name, kind, factor, marks=None, **options):
    """An idiom that trains every parameter with `kind`, at `factor` times the run's rate."""

    def build_optimizers(self, model, numbers):
        return kind(model.parameters(), lr=factor * numbers["lr"], **options)

    return type(name, (Idiom,), {"build_optimizers": build_optimizers, "__module__": __name__, **(marks or {})})


Nesterov = _stock("Nesterov", optim.SGD, 0.5, momentum=0.8, nesterov=True, weight_decay=0.1)
Amsgrad = _stock("Amsgrad", optim.Adam, 0.2, amsgrad=True, betas=(0.9, 0.7))
ForeachAdamW = _stock("ForeachAdamW", optim.AdamW, 0.2, foreach=True, weight_decay=0.5)
FusedAdamW = _stock("FusedAdamW", optim.AdamW, 0.2, fused=True, weight_decay=0.5)
Adadelta = _stock("Adadelta", optim.Adadelta, 20, eps=1e-4)
Adagrad = _stock("Adagrad", optim.Adagrad, 0.5, lr_decay=0.1, initial_accumulator_value=0.01)
Adamax = _stock("Adamax", optim.Adamax, 0.2)
NAdam = _stock("NAdam", optim.NAdam, 0.2)
RAdam = _stock("RAdam", optim.RAdam, 1, betas=(0.9, 0.99))
RMSprop = _stock("RMSprop", optim.RMSprop, 0.05, momentum=0.5, centered=True, eps=1e-5)
Rprop = _stock("Rprop", optim.Rprop, 0.2)
# These two read numbers back from their state, which differ between members.
Asgd = _stock("Asgd", optim.ASGD, 1, {"packs": False}, lambd=0.5, t0=3)
Adafactor = _stock("Adafactor", optim.Adafactor, 0.5, {"packs": False})


class MuonBesideAdamW(Idiom):
    """Muon orthogonalises in bfloat16, where one rounding that falls the other way is a change of 0.4%."""

    composes = False
    tolerance = 2e-3

    def build_optimizers(self, model, numbers):
        others = [model.first.bias, *model.last.parameters()]
        return [optim.Muon([model.first.weight], lr=numbers["lr"] / 3), optim.AdamW(others, lr=numbers["lr"] / 5)]


class SparseAdamOnAnEmbedding(Layer):
    packs = False
    composes = False

    def setup(self, model, config):
        self.table = nn.Embedding(CLASSES, WIDTH, sparse=True)

    def forward(self, h):
        return self.table(h[:, :CLASSES].argmax(1))

    def build_optimizers(self, model, numbers):
        dense = [*model.first.parameters(), *model.last.parameters()]
        return [optim.SparseAdam(self.parameters(), lr=numbers["lr"]), optim.SGD(dense, lr=numbers["lr"])]


class DecayGroups(Idiom):
    varied = settings(weight_decay=(1.0, 0.3))

    def build_optimizers(self, model, numbers):
        named = dict(model.named_parameters())
        decayed = {name for name, parameter in named.items() if parameter.dim() > 1}
        groups = [
            {"params": [named[name] for name in sorted(decayed)], "weight_decay": numbers["weight_decay"]},
            {"params": [named[name] for name in sorted(named.keys() - decayed)], "weight_decay": 0.0, "lr": 0.02},
        ]
        return optim.AdamW(groups, lr=numbers["lr"] / 5)


class TwoOptimizers(Idiom):
    def build_optimizers(self, model, numbers):
        body = [*model.first.parameters(), *model.parts.parameters()]
        return [optim.SGD(body, lr=numbers["lr"], momentum=0.5), optim.Adam(model.last.parameters(), numbers["lr"] / 5)]


class SchedulerForEachEpoch(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"], momentum=0.5)
        return [optimizer, EachEpoch(lr_scheduler.StepLR(optimizer, 1, gamma=0.3))]


class RateWorkedOutInPython(Idiom):
    """`numbers` holds plain floats here, so `math` and comparisons work on them."""

    def build_optimizers(self, model, numbers):
        rate = min(math.sqrt(numbers["lr"]) / 4, 0.055)
        return optim.SGD(model.parameters(), lr=rate, momentum=1 - 10 * rate)


class OptimizerForEachRate(Idiom):
    packs = False

    def build_optimizers(self, model, numbers):
        kind = optim.Adagrad if numbers["lr"] < 0.04 else optim.SGD
        return kind(model.parameters(), lr=numbers["lr"] / 2)


class _Lion(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.99), "weight_decay": 0.5})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            fast, slow = group["betas"]
            for p in (p for p in group["params"] if p.grad is not None):
                if not self.state[p]:
                    self.state[p]["mean"] = torch.zeros_like(p)
                mean = self.state[p]["mean"]
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.add_((fast * mean + (1 - fast) * p.grad).sign_(), alpha=-group["lr"])
                mean.mul_(slow).add_(p.grad, alpha=1 - slow)


class _OldStyleAdam(optim.Optimizer):
    """Written on `.data`, with its count in a Python number."""

    def __init__(self, params, lr):
        if lr <= 0:
            raise ValueError(f"invalid learning rate: {lr}")
        super().__init__(params, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                state, grad = self.state[p], p.grad.data
                state["step"] = state.get("step", 0) + 1
                square = state.setdefault("square", torch.zeros(p.shape, dtype=p.dtype, device=p.device))
                square.mul_(0.9).addcmul_(grad, grad, value=0.1)
                size = group["lr"] * math.sqrt(1 - 0.9 ** state["step"])
                p.data.addcdiv_(grad, square.sqrt().add_(1e-5), value=-size)


class _Lookahead(optim.SGD):
    """It keeps its state in attributes, where `state_dict` doesn't look."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.steps, self.slow = 0, [p.detach().clone() for p in self.param_groups[0]["params"]]

    @torch.no_grad()
    def step(self):
        super().step()
        self.steps += 1
        if self.steps % 3 == 0:
            for slow, fast in zip(self.slow, self.param_groups[0]["params"], strict=True):
                fast.copy_(slow.lerp_(fast, 0.5))


Lion = _stock("Lion", _Lion, 0.1)
OldStyleAdam = _stock("OldStyleAdam", _OldStyleAdam, 0.2)
Lookahead = _stock("Lookahead", _Lookahead, 1)


class WarmUpByLambda(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        return [optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 4, 2 / math.sqrt(step + 1)))]


class OneCycle(Idiom):
    """It moves Adam's first beta too."""

    def build_optimizers(self, model, numbers):
        optimizer = optim.Adam(model.parameters())
        return [optimizer, lr_scheduler.OneCycleLR(optimizer, numbers["lr"] / 3, total_steps=STEPS, pct_start=0.4)]


class CosineAnnealing(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        return [optimizer, lr_scheduler.CosineAnnealingLR(optimizer, STEPS, eta_min=numbers["lr"] / 10)]


class WarmRestarts(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        return [optimizer, lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 3)]


class SchedulersInSequence(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        phases = [lr_scheduler.LinearLR(optimizer, 0.2, total_iters=4), lr_scheduler.ExponentialLR(optimizer, 0.6)]
        return [optimizer, lr_scheduler.SequentialLR(optimizer, phases, milestones=[5])]


class TwoSchedulersAtOnce(Idiom):
    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        return [optimizer, lr_scheduler.StepLR(optimizer, 3, 0.7), lr_scheduler.MultiStepLR(optimizer, [6], 0.1)]
