"""The paper's encoder and decoder, which read and write whole grids."""

import torch
from torch import Tensor

from .config import CatLPNConfig
from .layers import MLP


class GridEncoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(2 * config.symbols * config.grid_size**2, config.width, 2 * config.latents)

    def read(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns μ and then log σ² in one tensor, from the two grids side by side."""
        return self(torch.cat([x, y]).flatten(0, 1)).float()


class GridDecoder(MLP):
    def __init__(self, config: CatLPNConfig) -> None:
        features = config.symbols * config.grid_size**2
        super().__init__(features + config.latents, config.width, features)

    def logits(self, x: Tensor, z: Tensor) -> Tensor:
        """Returns the logits of each cell's symbol, from the grid and the latent side by side."""
        return self(torch.cat([x.flatten(0, 1), z])).float().view(x.shape)
