import torch

from catsweep.trainables import Config, Data, Packable


class Line(Packable):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.slope = torch.nn.Parameter(torch.zeros(()))

    @staticmethod
    def data(config, device):
        return Data({"y": torch.ones(1, device=device)})

    def loss(self, batch, numbers):
        return (self.slope - batch["y"]).square().mean() / 2

    def evaluate(self, data, config):
        return {"slope": self.slope, "pair": torch.stack([self.slope, -self.slope])}
