"""Our encoder and decoder, whose programs transfer. They build in that a transformation moves cells.

The encoder reads the table of which cells of y hold the same symbol as which cells of x. The decoder turns z alone into
an attention over the cells of x, and each cell of its output is that mixture of them. Neither network sees a symbol, so
a latent can't carry the answer. The composer, the losses and the metrics are those of the paper's architecture.
"""

import torch
from torch import Tensor

from .config import CatLPNConfig
from .layers import MLP

#: A symbol that x lacks has probability 0, whose logarithm would turn the loss into NaN.
FLOOR = 1e-9


def match_table(x: Tensor, y: Tensor) -> Tensor:
    """Returns (cells of x, cells of y, batch), with 1 where two one-hot grids hold the same symbol."""
    # Comparing the symbols' numbers is several times faster than a small matrix product for each example.
    numbers = torch.arange(len(x), dtype=x.dtype, device=x.device)[:, None, None]
    return ((x * numbers).sum(0)[:, None] == (y * numbers).sum(0)).float()


def attend(x: Tensor, attention: Tensor) -> Tensor:
    """Returns the soft grid in which each cell is a mixture of the cells of x."""
    # This makes x's gradient contiguous. torch.compile mistakes the strides of a log-softmax's if it isn't.
    x = x.flatten().view(x.shape)
    return (x.permute(2, 0, 1).contiguous() @ attention).float().permute(1, 2, 0)


def as_logits(probabilities: Tensor) -> Tensor:
    return (probabilities + FLOOR).log()


class MatchEncoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config.grid_size**4, config.width, 2 * config.latents)

    def read(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns μ and then log σ² in one tensor, from the table of cells that match."""
        return self(match_table(x, y).flatten(0, 1)).float()


class AttentionDecoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config.latents, config.width, config.grid_size**4)
        self.cells = config.grid_size**2

    def attention(self, z: Tensor) -> Tensor:
        """Returns (batch, cells of x, cells of y): the share of each cell of y that comes from each cell of x."""
        # On a CPU the softmax is several times faster with the batch last, but products need it first.
        return self(z).float().view(self.cells, self.cells, -1).softmax(0).permute(2, 0, 1).contiguous()

    def logits(self, x: Tensor, z: Tensor) -> Tensor:
        """Returns the logits of each cell's symbol, after z has moved the cells of x."""
        return as_logits(attend(x, self.attention(z)))
