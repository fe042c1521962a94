"""State that lasts from one step to the next: in tensors, in Python objects, and outside the module."""

import copy
import itertools
from collections import deque
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from .base import CLASSES, LATE, STEPS, WIDTH, Dense, Idiom, Layer


class AssignsData(Dense):
    def before_forward(self, model, batch):
        self.linear.weight.data = F.normalize(self.linear.weight.data, dim=1)
        return batch


class ClampsDataInPlace(Dense):
    def before_forward(self, model, batch):
        for parameter in self.linear.parameters():
            parameter.data.clamp_(-0.2, 0.2)
        return batch


class InitialisedFromTheFirstBatch(Layer):
    """ActNorm: the parameter is the same in all members until a flag in a buffer flips."""

    def setup(self, model, config):
        self.shift = nn.Parameter(torch.zeros(WIDTH))
        self.register_buffer("ready", torch.tensor(False))

    def forward(self, h):
        if not self.ready:
            self.shift.data.copy_(-h.mean(0))
            self.ready.fill_(True)
        return h + self.shift


class ReboundParameter(Idiom):
    def setup(self, model, config):
        self.centre = nn.Parameter(torch.zeros(WIDTH), requires_grad=False)

    def change_loss(self, loss, seen):
        self.centre = nn.Parameter(torch.lerp(self.centre, seen.features.detach().mean(0), 0.5), requires_grad=False)
        return loss + (seen.features - self.centre).square().mean()


class ReboundBuffer(Layer):
    def setup(self, model, config):
        self.register_buffer("mean", torch.zeros(WIDTH))

    def forward(self, h):
        if self.training:
            self.mean = 0.7 * self.mean + 0.3 * h.detach().mean(0)
        return h - self.mean


class BufferThatStartsAsNone(Layer):
    def setup(self, model, config):
        self.register_buffer("previous", None)

    def forward(self, h):
        out = h if self.previous is None else h - self.previous
        if self.training:
            self.previous = h.detach().mean(0)
        return out


class TensorInAPlainAttribute(Dense):
    """A hidden state that is carried over, as in truncated backpropagation through time."""

    def setup(self, model, config):
        self.carried = torch.zeros(WIDTH)

    def forward(self, h):
        out = self.linear(h + self.carried)
        if self.training:
            self.carried = out.detach().mean(0) + 0.5 * self.carried
        return out


class ConstantDrawnAtTheStart(Dense):
    """Members differ in a tensor that is neither a parameter nor a buffer."""

    def setup(self, model, config):
        self.frequencies = torch.randn(WIDTH)

    def forward(self, h):
        return self.linear((h * self.frequencies).sin())


class QueueWithAPointer(Idiom):
    """As in MoCo."""

    def setup(self, model, config):
        self.register_buffer("queue", torch.zeros(6, WIDTH))
        self.register_buffer("pointer", torch.zeros(1, dtype=torch.long))

    def change_loss(self, loss, seen):
        loss = loss + 0.3 * (seen.features @ self.queue.clone().T / WIDTH).logsumexp(1).mean()
        start = int(self.pointer)
        self.queue[start : start + 2] = seen.features[:2].detach()
        self.pointer[0] = (start + 2) % len(self.queue)
        return loss


class MovingCodebook(Layer):
    def setup(self, model, config):
        self.register_buffer("codes", 0.5 * torch.randn(CLASSES, WIDTH))
        self.register_buffer("uses", torch.zeros(CLASSES))

    def forward(self, h):
        nearest = torch.cdist(h.detach(), self.codes).argmin(1)
        quantised = self.codes[nearest]
        if self.training:
            self.uses.mul_(0.9).add_(F.one_hot(nearest, CLASSES).sum(0), alpha=0.1)
            self.codes.index_add_(0, nearest, 0.05 * (h.detach() - quantised))
        return h + (quantised - h).detach()


class CachedParameters(Dense):
    def setup(self, model, config):
        self.decayed = [self.linear.weight, model.first.weight]
        self.by_name = {"last": model.last.weight}

    def change_loss(self, loss, seen):
        return loss + 0.1 * sum(weight.square().sum() for weight in [*self.decayed, self.by_name["last"]])


class CachedView(Dense):
    """The view shares the parameter's memory, and so follows its updates."""

    packs = False

    def setup(self, model, config):
        self.row = model.last.weight.detach()[0]

    def forward(self, h):
        return self.linear(h) + 3 * self.row


class CounterAttribute(Idiom):
    def setup(self, model, config):
        self.steps = 0

    def change_loss(self, loss, seen):
        self.steps += 1
        return loss + self.steps / STEPS * seen.features.square().mean()


class CounterDeepInside(Idiom):
    def setup(self, model, config):
        self.progress = SimpleNamespace(counts={"steps": [0]})

    def change_loss(self, loss, seen):
        self.progress.counts["steps"][0] += 1
        return loss * (2.0 if self.progress.counts["steps"][0] >= LATE else 1.0)


class LayerThatJoinsLate(Dense):
    """Until then it has no gradient, so an optimiser neither decays it nor counts its steps."""

    def setup(self, model, config):
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, h):
        if self.training:
            self.steps += 1
        return self.linear(h) if self.steps >= LATE else h


class RecentTensors(Idiom):
    def setup(self, model, config):
        self.recent = deque(maxlen=3)

    def change_loss(self, loss, seen):
        self.recent.append(seen.features.detach().mean(0))
        return loss + (seen.features - torch.stack(list(self.recent)).mean(0)).square().mean()


class CyclingIterator(Idiom):
    checkpoints = False

    def setup(self, model, config):
        self.weights = itertools.cycle([0.5, 1.0, 1.5])

    def change_loss(self, loss, seen):
        return next(self.weights) * loss


class GeneratorExpression(Idiom):
    """It can be neither copied nor pickled."""

    checkpoints = False

    def setup(self, model, config):
        self.weights = (1.5 * 0.8**step for step in itertools.count())

    def change_loss(self, loss, seen):
        return next(self.weights) * loss


class CounterInAClosure(Idiom):
    checkpoints = False

    def setup(self, model, config):
        steps = 0

        def warm_up():
            nonlocal steps
            steps += 1
            return min(1.0, steps / LATE)

        self.warm_up = warm_up

    def change_loss(self, loss, seen):
        return self.warm_up() * loss


class CounterOnTheClass(Idiom):
    checkpoints = False
    steps = 0

    def setup(self, model, config):
        CounterOnTheClass.steps = 0

    def change_loss(self, loss, seen):
        CounterOnTheClass.steps += 1
        return loss * min(1.0, CounterOnTheClass.steps / LATE)


global_step = 0


class CounterInAGlobal(Idiom):
    checkpoints = False

    def setup(self, model, config):
        global global_step
        global_step = 0

    def change_loss(self, loss, seen):
        global global_step
        global_step += 1
        return loss * min(1.0, global_step / LATE)


class TeacherByDeepcopy(Idiom):
    def setup(self, model, config):
        self.teacher = copy.deepcopy(model.last).requires_grad_(False)

    def change_loss(self, loss, seen):
        with torch.no_grad():
            for average, current in zip(self.teacher.parameters(), seen.model.last.parameters(), strict=True):
                average.mul_(0.7).add_(current, alpha=0.3)
            target = self.teacher(seen.features)
        return loss + F.mse_loss(seen.prediction, target)


class TargetCopiedInTheStep(Idiom):
    def setup(self, model, config):
        self.steps, self.target = 0, copy.deepcopy(model.last).requires_grad_(False)

    def change_loss(self, loss, seen):
        self.steps += 1
        if self.steps % 3 == 0:
            self.target = copy.deepcopy(seen.model.last).requires_grad_(False)
        return loss + 0.5 * F.mse_loss(seen.prediction, self.target(seen.features).detach())


class TargetByStateDict(Idiom):
    def setup(self, model, config):
        self.steps, self.target = 0, nn.Linear(WIDTH, 1).requires_grad_(False)

    def change_loss(self, loss, seen):
        if self.steps % 3 == 0:
            self.target.load_state_dict(seen.model.last.state_dict())
        self.steps += 1
        return loss + 0.5 * F.mse_loss(seen.prediction, self.target(seen.features).detach())


class WeightAveraging(Idiom):
    def setup(self, model, config):
        self.mean = AveragedModel(model.last)
        self.moving = AveragedModel(model.first, multi_avg_fn=get_ema_multi_avg_fn(0.7))

    def after_step(self, model):
        self.mean.update_parameters(model.last)
        self.moving.update_parameters(model.first)


class ShadowInADict(Idiom):
    """Only the evaluation shows the average."""

    def setup(self, model, config):
        self.shadow = {name: parameter.detach().clone() for name, parameter in model.last.named_parameters()}

    def after_step(self, model):
        for name, parameter in model.last.named_parameters():
            self.shadow[name] = 0.7 * self.shadow[name] + 0.3 * parameter.data

    def scores(self, model, error):
        return {"shadow": self.shadow["weight"].sum() + self.shadow["bias"].sum()}


class EvaluationSteersTraining(Idiom):
    packs = False

    def setup(self, model, config):
        self.last_error = None

    def change_loss(self, loss, seen):
        return loss if self.last_error is None else loss / (1.5 + self.last_error)

    def scores(self, model, error):
        self.last_error = error.item()
        return {}
