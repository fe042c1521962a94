"""Random grids and their transformations. A grid is (cells,) symbols, row by row; a transformation moves cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..engine.draws import generator
from ..packable import Data
from .config import LONGEST_CHAIN, CatLPNConfig

IDENTITY = 0


def transformations(size: int) -> Tensor:
    """(6, cells): for the identity, two flips and three rotations, the cell of x that each cell of τ(x) comes from."""
    cells = torch.arange(size * size).view(size, size)
    return torch.stack([cells, cells.flip(1), cells.flip(0), *(cells.rot90(k) for k in (1, 2, 3))]).flatten(1)


@dataclass(frozen=True)
class Chains:
    """Held-out examples. x, other: (examples, cells). steps: (examples, LONGEST_CHAIN), indices into `moves`."""

    x: Tensor
    other: Tensor
    steps: Tensor
    moves: Tensor

    def apply(self, k: int, grids: Tensor) -> Tensor:
        """τ_k of each example's grid, with k from 1."""
        return grids.gather(1, self.moves[self.steps[:, k - 1]])

    def seen(self, k: int) -> Tensor:
        """(examples,): whether the first k steps amount to one of the six that training shows, not to a transpose."""
        net = self.moves[IDENTITY].expand_as(self.x)
        for step in range(1, k + 1):
            net = self.apply(step, net)
        return (net[:, None] == self.moves).all(2).any(1)


def build_data(config: CatLPNConfig, device: torch.device) -> Data:
    """Single steps for training, and chains for "val" and "test". Each split has a random stream of its own."""
    moves = transformations(config.grid_size)

    def draw(split: str, examples: int) -> Chains:
        rng = generator("cpu", "catlpn", split, config.data_seed)
        x, other = torch.randint(config.symbols, (2, examples, moves.shape[1]), generator=rng, dtype=torch.uint8)
        steps = torch.randint(len(moves), (examples, LONGEST_CHAIN), generator=rng)
        return Chains(x.to(device), other.to(device), steps.to(device), moves.to(device))

    train = draw("train", config.train_examples)
    held_out = {split: draw(split, config.eval_examples) for split in ("val", "test")}
    return Data({"x": train.x, "y": train.apply(1, train.x)}, held_out)
