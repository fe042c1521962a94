"""Our encoder and decoder, whose programs transfer. They build in that a transformation moves cells.

Neither network sees a symbol, so a latent can't carry the answer. Shapes and methods are those of `mlp`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .config import CatLPNConfig
from .mlp import MLP

#: A symbol that x lacks has probability 0, whose logarithm would turn the loss into NaN.
FLOOR = 1e-9


def match_table(x: Tensor, y: Tensor) -> Tensor:
    """(cells of x, cells of y, batch): 1 where two one-hot grids hold the same symbol."""
    # Comparing the symbols' numbers is several times faster than a small matrix product for each example.
    numbers = torch.arange(len(x), dtype=x.dtype, device=x.device)[:, None, None]
    return ((x * numbers).sum(0)[:, None] == (y * numbers).sum(0)).float()


class MatchEncoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config.grid_size**4, config.width, 2 * config.latents)

    def read(self, x: Tensor, y: Tensor) -> Tensor:
        return self(match_table(x, y).flatten(0, 1)).float()


class AttentionDecoder(MLP):
    """An action is (batch, cells of x, cells of y): the share of each cell of y that comes from each cell of x."""

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config.latents, config.width, config.grid_size**4)
        self.cells = config.grid_size**2

    def action(self, z: Tensor) -> Tensor:
        # On a CPU the softmax is several times faster with the batch last, but products need it first.
        return self(z).float().view(self.cells, self.cells, -1).softmax(0).permute(2, 0, 1).contiguous()

    def rolled_actions(self, action: Tensor, zs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [action.roll(k + 1, 0) for k in range(len(zs))]

    def logits(self, x: Tensor, action: Tensor) -> Tensor:
        return (self.probabilities(x, action) + FLOOR).log()

    def probabilities(self, x: Tensor, action: Tensor) -> Tensor:
        # This makes x's gradient contiguous. torch.compile mistakes the strides of a log-softmax's if it isn't.
        x = x.flatten().view(x.shape)
        return (x.permute(2, 0, 1).contiguous() @ action).float().permute(1, 2, 0)

    def from_one_grid(self, x: Tensor, action: Tensor, zs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return self.logits(x, action), [self.probabilities(x, self.action(z)) for z in zs]
