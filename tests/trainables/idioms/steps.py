"""Models that write their own training step."""

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from .base import INPUTS, LATE, WIDTH, Dense, Idiom, step_all, zero_grads


class ClipsByNorm(Idiom):
    def train_step(self, model, batch, numbers, optimizers):
        terms = model.terms(batch, numbers)
        zero_grads(optimizers)
        terms["loss"].backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        step_all(optimizers)
        return terms | {"grad_norm": norm}


class ClipsByValue(Idiom):
    def after_backward(self, model):
        nn.utils.clip_grad_value_(model.parameters(), 0.05)


class ReplacesGradients(Idiom):
    def after_backward(self, model):
        weight = model.first.weight
        weight.grad = weight.grad - weight.grad.mean(1, keepdim=True)
        model.last.bias.grad = None


class RenormalisesAfterTheStep(Dense):
    def after_step(self, model):
        with torch.no_grad():
            self.linear.weight /= self.linear.weight.norm(dim=0, keepdim=True)


class PrunesByMagnitude(Dense):
    def after_step(self, model):
        sizes = self.linear.weight.data.abs()
        self.linear.weight.data[sizes < sizes.mean() / 2] = 0


class ShrinksAsOneVector(Dense):
    """Afterwards each parameter is a view of that vector."""

    def after_step(self, model):
        vector_to_parameters(0.9 * parameters_to_vector(self.parameters()).detach(), self.parameters())


class AccumulatesWithinAStep(Idiom):
    def train_step(self, model, batch, numbers, optimizers):
        zero_grads(optimizers, set_to_none=False)
        total = 0
        for weight, rows in ((0.8, slice(None)), (0.4, slice(4))):
            loss = weight * model.terms({name: column[rows] for name, column in batch.items()}, numbers)["loss"]
            loss.backward()
            total += loss.detach()
        step_all(optimizers)
        return total


class AccumulatesOverSteps(Idiom):
    """An epoch ends with gradients that are yet to be applied, so a checkpoint must hold them."""

    def setup(self, model, config):
        self.steps = 0

    def train_step(self, model, batch, numbers, optimizers):
        terms = model.terms(batch, numbers)
        (terms["loss"] / 3).backward()
        self.steps += 1
        if self.steps % 3 == 0:
            step_all(optimizers)
            model.zero_grad()
        return terms


class BackwardTwice(Idiom):
    def train_step(self, model, batch, numbers, optimizers):
        loss = model.terms(batch, numbers)["loss"]
        loss.backward(loss.new_tensor(0.5), retain_graph=True)
        (0.1 * loss.square()).backward()
        step_all(optimizers)
        zero_grads(optimizers)
        return loss


class SharpnessAware(Idiom):
    def train_step(self, model, batch, numbers, optimizers):
        zero_grads(optimizers)
        terms = model.terms(batch, numbers)
        terms["loss"].backward()
        weight = model.first.weight
        ascent = 0.3 * weight.grad / (weight.grad.norm() + 1e-3)
        weight.data.add_(ascent)
        zero_grads(optimizers)
        model.terms(batch, numbers)["loss"].backward()
        weight.data.sub_(ascent)
        step_all(optimizers)
        return terms


class AdversarialExamples(Idiom):
    def train_step(self, model, batch, numbers, optimizers):
        x = batch["x"].clone().requires_grad_()
        F.mse_loss(model(x), batch["y"]).backward()
        zero_grads(optimizers)
        terms = model.terms(batch | {"x": x.detach() + 0.2 * (50 * x.grad).tanh()}, numbers)
        terms["loss"].backward()
        step_all(optimizers)
        return terms


class SetsTheRateByHand(Idiom):
    def setup(self, model, config):
        self.steps = 0

    def build_optimizers(self, model, numbers):
        return optim.AdamW(model.parameters(), lr=1.0)

    def train_step(self, model, batch, numbers, optimizer):
        self.steps += 1
        for group in optimizer.param_groups:
            group["lr"] = numbers["lr"] / 4 * min(1.0, self.steps / LATE)
        terms = model.terms(batch, numbers)
        optimizer.zero_grad()
        terms["loss"].backward()
        optimizer.step()
        return terms


class UpdatesWithNoOptimizer(Idiom):
    composes = False

    def train_step(self, model, batch, numbers, optimizers):
        loss = model.terms(batch, numbers)["loss"]
        parameters = list(model.parameters())
        grads = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter -= 2 * numbers["lr"] * grad
        return loss


class AddsAGroupLate(Idiom):
    """A resumed optimiser has more groups than the one that `build_optimizers` makes."""

    composes = False

    def setup(self, model, config):
        self.steps = 0

    def build_optimizers(self, model, numbers):
        return optim.SGD(model.last.parameters(), lr=numbers["lr"], momentum=0.5)

    def train_step(self, model, batch, numbers, optimizer):
        self.steps += 1
        if self.steps == 3:
            optimizer.add_param_group({"params": model.first.parameters(), "momentum": 0.8})
        loss = model.terms(batch, numbers)["loss"]
        model.zero_grad()
        loss.backward()
        optimizer.step()
        return loss


class GanWithAPenalty(Idiom):
    """The model is the generator, and takes its turn at every third step."""

    draws = True

    def setup(self, model, config):
        self.steps = 0
        self.critic = nn.Sequential(nn.Linear(INPUTS + 1, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1, bias=False))

    def build_optimizers(self, model, numbers):
        critics = {id(parameter) for parameter in self.critic.parameters()}
        others = [parameter for parameter in model.parameters() if id(parameter) not in critics]
        return [optim.Adam(own, numbers["lr"] / 5, (0.5, 0.9), eps=1e-5) for own in (self.critic.parameters(), others)]

    def train_step(self, model, batch, numbers, optimizers):
        of_critic, of_generator = optimizers
        real, fake = (torch.cat([batch["x"], y], dim=1) for y in (batch["y"], model(batch["x"])))
        between = torch.lerp(real, fake.detach(), torch.rand(len(real), 1, device=real.device)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
        penalty = (slope.norm(dim=1) - 1).square().mean()
        loss = self.critic(fake.detach()).mean() - self.critic(real).mean() + penalty
        of_critic.zero_grad()
        loss.backward()
        of_critic.step()
        self.steps += 1
        if self.steps % 3 == 0:
            of_generator.zero_grad()
            (-self.critic(fake).mean()).backward()
            of_generator.step()
        return {"loss": loss, "penalty": penalty}


class StepsWithAClosure(Idiom):
    def build_optimizers(self, model, numbers):
        return optim.SGD(model.parameters(), lr=numbers["lr"], momentum=0.5)

    def train_step(self, model, batch, numbers, optimizer):
        def closure():
            optimizer.zero_grad()
            loss = model.terms(batch, numbers)["loss"]
            loss.backward()
            return loss

        return optimizer.step(closure)


class Lbfgs(StepsWithAClosure):
    packs = False
    composes = False

    def build_optimizers(self, model, numbers):
        return optim.LBFGS(model.parameters(), lr=2 * numbers["lr"], max_iter=2, history_size=3)


class ReducesOnAPlateau(Idiom):
    packs = False

    def build_optimizers(self, model, numbers):
        optimizer = optim.SGD(model.parameters(), lr=numbers["lr"])
        return [optimizer, optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.6, patience=0)]

    def train_step(self, model, batch, numbers, optimizers):
        optimizer, scheduler = optimizers
        terms = model.terms(batch, numbers)
        optimizer.zero_grad()
        terms["loss"].backward()
        optimizer.step()
        scheduler.step(terms["loss"].detach())
        return terms


class SkipsLargeGradients(Idiom):
    packs = False

    def train_step(self, model, batch, numbers, optimizers):
        zero_grads(optimizers)
        terms = model.terms(batch, numbers)
        terms["loss"].backward()
        if model.last.weight.grad.norm() < 0.8:
            step_all(optimizers)
        return terms
