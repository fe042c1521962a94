"""Models of physical systems: a differential equation, and molecules as graphs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from catsweep.trainables import Config, Data, Packable

from .common import EXAMPLES, HELD_OUT, Batch, Numbers, Terms, split


def derivative(output: Tensor, variable: Tensor) -> Tensor:
    return torch.autograd.grad(output, variable, torch.ones_like(output), create_graph=True)[0]


class PinnConfig(Config):
    width: int = 32
    depth: int = 3
    viscosity: float = 0.01 / math.pi
    batch_size: int = 128


class BurgersPinn(Packable):
    """Burgers' equation, u_t + u u_x = ν u_xx, at collocation points that each step draws anew."""

    config_class = PinnConfig

    def __init__(self, config: PinnConfig) -> None:
        super().__init__(config)
        self.points, self.viscosity = config.batch_size, config.viscosity
        layers = [nn.Linear(2, config.width), nn.Tanh()]
        for _ in range(config.depth - 1):
            layers += [nn.Linear(config.width, config.width), nn.Tanh()]
        self.net = nn.Sequential(*layers, nn.Linear(config.width, 1))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.net(torch.cat([x, t], dim=1))

    def draw_points(self, count: int) -> tuple[Tensor, Tensor]:
        device = self.net[0].weight.device
        return 2 * torch.rand(count, 1, device=device) - 1, torch.rand(count, 1, device=device)

    def residual(self) -> Tensor:
        x, t = (coordinate.requires_grad_() for coordinate in self.draw_points(self.points))
        u = self(x, t)
        u_x = derivative(u, x)
        return (derivative(u, t) + u * u_x - self.viscosity * derivative(u_x, x)).pow(2).mean()

    def loss(self, batch: Batch, numbers: Numbers) -> Terms:
        x, t = self.draw_points(self.points // 4)
        initial = F.mse_loss(self(x, torch.zeros_like(t)), -torch.sin(math.pi * x))
        boundary = self(x.sign(), t).pow(2).mean()
        residual = self.residual()
        return {"loss": residual + initial + boundary, "residual": residual}

    def evaluate(self, data: Data, config: PinnConfig) -> Terms:
        with torch.enable_grad():
            return {"val_residual": self.residual().detach()}


class MessagePassing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = nn.Linear(width, width)
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        received = torch.zeros_like(nodes).index_add_(0, receivers, self.message(nodes)[senders])
        return self.norm(nodes + self.update(torch.cat([nodes, received], dim=1)))


class GraphConfig(Config):
    width: int = 32
    layers: int = 3
    atoms: int = 12
    bonds: int = 24
    elements: int = 8
    batch_size: int = 32


class GraphNetwork(Packable):
    """Passes messages along a list of edges, with a batch's graphs joined into one."""

    config_class = GraphConfig

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.elements, config.width)
        self.layers = nn.ModuleList(MessagePassing(config.width) for _ in range(config.layers))
        self.readout = nn.Linear(config.width, 1)

    @staticmethod
    def data(config: GraphConfig, device: torch.device) -> Data:
        atoms = torch.randint(config.elements, (EXAMPLES + HELD_OUT, config.atoms))
        bonds = torch.randint(config.atoms, (len(atoms), 2, config.bonds))
        energies = torch.randn(config.elements, config.elements)
        energy = energies[atoms.gather(1, bonds[:, 0]), atoms.gather(1, bonds[:, 1])].mean(1)
        return split(device, atoms=atoms, bonds=bonds, energy=energy)

    def error(self, batch: Batch) -> Tensor:
        graphs, size = batch["atoms"].shape
        offsets = size * torch.arange(graphs, device=batch["atoms"].device)
        senders, receivers = (batch["bonds"] + offsets[:, None, None]).transpose(0, 1).flatten(1)
        nodes = self.embedding(batch["atoms"].flatten())
        for layer in self.layers:
            nodes = layer(nodes, senders, receivers)
        return F.l1_loss(self.readout(nodes.view(graphs, size, -1).mean(1)).squeeze(1), batch["energy"])

    def loss(self, batch: Batch, numbers: Numbers) -> Tensor:
        return self.error(batch)

    def evaluate(self, data: Data, config: GraphConfig) -> Terms:
        return {"val_mae": self.error(data.held_out)}
