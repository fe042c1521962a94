"""Random grids and their transformations. A grid is (cells,) symbols, row by row; a transformation moves cells.

Training shows single steps of six transformations. These aren't closed under composition: 8 of their 36 pairs give a
transpose, which single steps never show.

`two_step_data` gives `two_step_share` of the training examples a second step. The number of examples and of training
steps stays the same. Both kinds show transposes, so the `_unseen` metrics then score results that are merely rarer.

pairs    (x, τ₂τ₁x) replaces a single step. The composer still learns only through the structure losses.
triples  (x, y₁, y₂), where y₁ = τ₁x and y₂ = τ₂y₁. `losses.two_step_loss` is added to the example's usual loss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...engine.draws import generator
from ...packable import Data
from .config import LONGEST_CHAIN, PAPER_CHAIN, CatLPNConfig

IDENTITY = 0


def transformations(size: int) -> Tensor:
    """Returns the identity, two flips and three rotations, each as the cell of x that each cell of τ(x) comes from."""
    cells = torch.arange(size * size).view(size, size)
    return torch.stack([cells, cells.flip(1), cells.flip(0), *(cells.rot90(k) for k in (1, 2, 3))]).flatten(1)


@dataclass(frozen=True)
class Chains:
    """Held-out examples. x, other: (examples, cells). steps: (examples, length), indices into `moves`."""

    x: Tensor
    other: Tensor
    steps: Tensor
    moves: Tensor

    def apply(self, k: int, grids: Tensor) -> Tensor:
        """Applies each example's step τ_k to its grid, with k from 1."""
        return grids.gather(1, self.moves[self.steps[:, k - 1]])

    def transposed(self, grids: Tensor) -> Tensor:
        """Gives each example's grid one of the two transposes, which are a quarter turn and then a flip."""
        transposes = self.moves[3][self.moves[1:3]]
        return grids.gather(1, transposes[self.steps[:, 0] % 2])

    def seen(self, k: int) -> Tensor:
        """Says for each example whether its first k steps amount to one of training's six, and not to a transpose."""
        net = self.moves[IDENTITY].expand_as(self.x)
        for step in range(1, k + 1):
            net = self.apply(step, net)
        return (net[:, None] == self.moves).all(2).any(1)


def build_data(config: CatLPNConfig, device: torch.device) -> Data:
    """Draws examples for training, and chains for "val" and "test". Each split has a random stream of its own."""
    moves = transformations(config.grid_size)

    def draw(split: str, examples: int) -> Chains:
        rng = generator("cpu", "catlpn", split, config.data_seed)
        x, other = torch.randint(config.symbols, (2, examples, moves.shape[1]), generator=rng, dtype=torch.uint8)
        # Drawn in two parts, so that a longer chain goes on from the shorter one.
        parts = [
            torch.randint(len(moves), (examples, n), generator=rng) for n in (PAPER_CHAIN, LONGEST_CHAIN - PAPER_CHAIN)
        ]
        steps = torch.cat(parts, 1)[:, : config.longest_chain]
        return Chains(x.to(device), other.to(device), steps.to(device), moves.to(device))

    train = draw("train", config.train_examples)
    held_out = {split: draw(split, config.eval_examples) for split in ("val", "test")}
    return Data(training_examples(train, config), held_out)


def training_examples(chains: Chains, config: CatLPNConfig) -> dict[str, Tensor]:
    """Makes pairs (x, y). In a pair of two steps y is τ₂τ₁x. A triple keeps y = τ₁x, and has y₂ = τ₂y as well."""
    x = chains.x
    y = chains.apply(1, x)
    if config.two_step_data == "none":
        return {"x": x, "y": y}
    y2, two_steps = chains.apply(2, y), torch.arange(len(x), device=x.device) < config.two_step_share * len(x)
    if config.two_step_data == "pairs":
        return {"x": x, "y": y2.where(two_steps[:, None], y)}
    return {"x": x, "y": y, "y2": y2, "is_triple": two_steps}
