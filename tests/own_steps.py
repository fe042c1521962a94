"""A model with its own optimisers and step, for the tests of the engine and of launches."""

import torch
from packs import ToyConfig
from torch import nn
from torch.distributions import Normal
from torch.optim.swa_utils import AveragedModel

from catsweep.trainables import Data, Packable


class Averaging(Packable):
    """It has two optimisers, clips, samples, counts in Python, and keeps an average that `__init__` doesn't make."""

    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
        self.steps, self.smoothed = 0, 0.0

    @staticmethod
    def data(config, device):
        x = torch.randn(32, 3).to(device)
        return Data({"x": x, "y": x.sum(1)})

    def build_optimizers(self, numbers):
        self.average = AveragedModel(self.net)
        first = torch.optim.AdamW(self.net[0].parameters(), numbers["lr"])
        last = torch.optim.RMSprop(self.net[2].parameters(), numbers["lr"])
        return [first, last, torch.optim.lr_scheduler.ExponentialLR(first, 0.9)]

    def train_step(self, batch, numbers, optimizers):
        outputs = self.net(batch["x"])
        chosen = outputs.gather(1, torch.multinomial(outputs.softmax(1), 1))[:, 0]
        loss = -Normal(Normal(chosen, 0.1).rsample(), 1.0).log_prob(batch["y"]).mean()
        self.zero_grad()
        (loss * (1 - numbers["penalty"]).sqrt()).backward()  # a penalty above 1 makes the gradients NaN
        nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
        self.average.update_parameters(self.net)
        self.steps, self.smoothed = self.steps + 1, 0.5 * self.smoothed + 0.5 * loss.item()
        return loss

    def evaluate(self, data, config):
        error = (self.average(data.train["x"]).mean(1) - data.train["y"]).square().mean()
        return {"error": error, "steps": self.steps, "smoothed": self.smoothed}
