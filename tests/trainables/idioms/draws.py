"""Random draws inside a step, from torch's generators and from others."""

import random

import numpy as np
import torch
from torch import distributions, nn
from torch.nn import functional as F

from .base import WIDTH, Dense, Drawing, Idiom


class Dropout(Drawing):
    def setup(self, model, config):
        self.dropout = nn.Dropout(0.4)

    def forward(self, h):
        return self.dropout(self.linear(self.dropout(h)))


class OtherDropouts(Drawing):
    def forward(self, h):
        channels = F.dropout1d(self.linear(h).view(-1, 4, 2), 0.3, self.training).flatten(1)
        return F.rrelu(F.alpha_dropout(channels, 0.2, self.training), training=self.training)


class DropoutInsideLayers(Drawing):
    def setup(self, model, config):
        self.lstm = nn.LSTM(4, 4, num_layers=2, dropout=0.3, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.3, bias=False, batch_first=True)

    def forward(self, h):
        tokens = self.linear(h).view(-1, 2, 4)
        with torch.backends.cudnn.flags(enabled=False):  # with cuDNN's own dropout, runs train alone
            read = self.lstm(tokens)[0]
        return (read + self.attention(tokens, tokens, tokens, need_weights=False)[0]).flatten(1)


class Reparameterised(Drawing):
    """It draws in the evaluation too."""

    def forward(self, h):
        return h + (self.linear(h) / 2 - 1).exp() * torch.randn_like(h)


class DrawsByShape(Drawing):
    """No member's tensor goes into these draws."""

    def forward(self, h):
        return self.linear(h) * torch.rand(len(h), 1, device=h.device) + 0.3 * torch.randn(h.shape).to(h.device)


class DrawsInPlace(Drawing):
    def forward(self, h):
        kept = h.new_empty(len(h), 1).bernoulli_(0.7)
        noise = torch.empty(h.shape, device=h.device).uniform_(-0.3, 0.3)
        return kept * self.linear(h) + noise + torch.zeros(WIDTH, device=h.device).normal_(0, 0.2)


class BernoulliUnits(Drawing):
    def forward(self, h):
        chance = self.linear(h).sigmoid()
        return torch.bernoulli(chance.detach()) + chance - chance.detach()


class DiffusionTimesteps(Drawing):
    def setup(self, model, config):
        self.register_buffer("signal", torch.linspace(0.95, 0.3, 10))

    def forward(self, h):
        signal = self.signal[torch.randint(len(self.signal), (len(h),), device=h.device)][:, None]
        return self.linear(signal.sqrt() * h + (1 - signal).sqrt() * torch.randn_like(h))


class Multinomial(Drawing):
    def forward(self, h):
        chances = self.linear(h).softmax(1)
        return h * chances.gather(1, torch.multinomial(chances, 2)).sum(1, keepdim=True)


class GumbelSoftmax(Drawing):
    def forward(self, h):
        return F.gumbel_softmax(self.linear(h), tau=0.7, hard=True)


class NormalAndPoisson(Drawing):
    def forward(self, h):
        return self.linear(torch.normal(h.detach(), 0.3)) + 0.2 * torch.poisson(
            torch.full(h.shape, 1.5, device=h.device)
        )


class Mixup(Idiom):
    draws = True

    def before_forward(self, model, batch):
        share, partners = distributions.Beta(2.0, 2.0).sample(), torch.randperm(len(batch["x"]))
        return batch | {name: share * batch[name] + (1 - share) * batch[name][partners] for name in ("x", "y")}


class Reinforce(Drawing):
    def change_loss(self, loss, seen):
        policy = distributions.Categorical(logits=seen.features[:, :4])
        action = policy.sample()
        reward = (action == seen.batch["label"]).float() - 0.25
        return loss - (reward * policy.log_prob(action)).mean() - 0.1 * policy.entropy().mean()


class VariationalPosterior(Drawing):
    def change_loss(self, loss, seen):
        mean, spread = seen.features.chunk(2, dim=1)
        posterior = distributions.Normal(mean, F.softplus(spread))
        divergence = distributions.kl_divergence(posterior, distributions.Normal(0.0, 1.0)).mean()
        return loss + 0.3 * (divergence + (posterior.rsample() - seen.batch["y"]).square().mean())


class GammaAndDirichlet(Drawing):
    def forward(self, h):
        concentration = 1 + F.softplus(self.linear(h))
        return distributions.Dirichlet(concentration).rsample() + distributions.Gamma(concentration, 4.0).rsample()


class DrawsOnlyAtSomeSteps(Drawing):
    def setup(self, model, config):
        self.steps = 0

    def change_loss(self, loss, seen):
        self.steps += 1
        return loss * (0.5 + torch.rand(())) if self.steps % 3 != 1 else loss


class NoiseOnGradients(Idiom):
    draws = True

    def after_backward(self, model):
        for parameter in model.first.parameters():
            parameter.grad += 0.1 * torch.randn_like(parameter)


class OwnGenerator(Drawing):
    """All members start it from the same seed."""

    def setup(self, model, config):
        self.generator = torch.Generator().manual_seed(7)

    def before_forward(self, model, batch):
        x = batch["x"]
        return batch | {"x": x + 0.3 * torch.randn(x.shape, generator=self.generator).to(x.device)}


class OwnGeneratorForEachRun(OwnGenerator):
    def setup(self, model, config):
        self.generator = torch.Generator().manual_seed(int(torch.randint(10**6, ())))


class FixedNoiseByForking(Drawing):
    """The first draw is the same at every step and in every run, and the second is the run's own."""

    def forward(self, h):
        with torch.random.fork_rng(devices=[h.device] if h.is_cuda else []):
            (torch.cuda if h.is_cuda else torch.default_generator).manual_seed(0)
            fixed = torch.randn(WIDTH, device=h.device)
        return self.linear(h + 0.3 * fixed) + 0.3 * torch.randn_like(h)


class DrawReadAsAnInt(Drawing):
    packs = False

    def forward(self, h):
        return self.linear(h.roll(int(torch.randint(WIDTH, ())), 1))


class PythonsGenerator(Dense):
    packs = False

    def forward(self, h):
        return self.linear(h) if random.random() < 0.6 else h


class NumpysGenerator(Dense):
    packs = False

    def forward(self, h):
        return self.linear(h) * np.random.beta(2, 2)


class OwnPythonAndNumpyGenerators(Idiom):
    packs = False

    def setup(self, model, config):
        self.python = random.Random(random.random())
        self.numpy = np.random.default_rng(np.random.randint(10**6))

    def change_loss(self, loss, seen):
        return loss * (0.3 + self.python.random() * self.numpy.uniform(0.5, 2))
