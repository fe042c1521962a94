"""The paper's encoder and decoder, which read and write whole grids.

Grids are one-hot or soft, (symbols, cells, batch), and latents are (latents, batch). The batch comes last because a
product or a softmax whose last dimension is short, such as four symbols, is slow on a CPU.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .config import CatLPNConfig


class Dense(nn.Linear):
    """A linear layer from (inputs, batch) to (outputs, batch)."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(input.device.type):
            return (self.weight @ input).add_(self.bias[:, None])
        # A GPU's fastest bfloat16 products need sides that are multiples of 8. Compiled, padding is part of the cast.
        outputs, inputs = self.weight.shape
        weight = pad(self.weight, (0, -inputs % 8, 0, -outputs % 8))
        product = weight @ pad(input, (0, 0, 0, -inputs % 8))
        return product[:outputs] + self.bias[:, None].to(product.dtype)


class MLP(nn.Sequential):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(
            Dense(inputs, width),
            nn.ReLU(inplace=True),
            Dense(width, width),
            nn.ReLU(inplace=True),
            Dense(width, outputs),
        )


class GridEncoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(2 * config.symbols * config.grid_size**2, config.width, 2 * config.latents)

    def read(self, x: Tensor, y: Tensor) -> Tensor:
        return self(torch.cat([x, y]).flatten(0, 1)).float()


class GridDecoder(MLP):
    """An *action* is as much of f(x, z) as can be computed without x. Here that is only z."""

    def __init__(self, config: CatLPNConfig) -> None:
        features = config.symbols * config.grid_size**2
        super().__init__(features + config.latents, config.width, features)

    def action(self, z: Tensor) -> Tensor:
        return z

    def rolled_actions(self, action: Tensor, zs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The actions of zs, which are the latents behind `action` with their batch rolled by one, by two, …."""
        return zs

    def logits(self, x: Tensor, action: Tensor) -> Tensor:
        return self(torch.cat([x.flatten(0, 1), action])).float().view(x.shape)

    def probabilities(self, x: Tensor, action: Tensor) -> Tensor:
        return self.logits(x, action).softmax(0)

    def from_one_grid(self, x: Tensor, action: Tensor, zs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The logits of `action` and the probabilities of each of zs, all applied to x, in one pass."""
        count = 1 + len(zs)
        first, *others = self.logits(torch.cat([x] * count, 2), torch.cat([action, *zs], 1)).chunk(count, 2)
        return first, [logits.softmax(0) for logits in others]
