"""The networks of the paper's Appendix A: the encoder q, the decoder f, the composer C and the identity z_id."""

import torch
from torch import Tensor, nn

from ...packable import Packable
from .attention import AttentionDecoder, MatchEncoder
from .config import CatLPNConfig
from .layers import MLP
from .mlp import GridDecoder, GridEncoder


class Networks(Packable):
    """With `composer: false` there is neither C nor z_id, as in the paper's sequential VAE."""

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__(config)
        self.config = config
        attends = config.architecture == "attention"
        self.encoder = MatchEncoder(config) if attends else GridEncoder(config)
        self.decoder = AttentionDecoder(config) if attends else GridDecoder(config)
        if config.composer:
            self.composer = MLP(2 * config.latents, config.width, config.latents)
            self.z_id = nn.Parameter(torch.zeros(config.latents, 1))

    def one_hot(self, grids: Tensor) -> Tensor:
        """Turns symbols, (batch, cells), into the grids that the networks take, (symbols, cells, batch)."""
        symbols = torch.arange(self.config.symbols, dtype=grids.dtype, device=grids.device)
        return (grids.T.contiguous() == symbols[:, None, None]).float()

    def encode(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns μ and log σ² of q(z | x, y)."""
        mu, log_variance = self.encoder.read(x, y).chunk(2)
        return mu, log_variance

    def decode(self, x: Tensor, z: Tensor) -> Tensor:
        """Returns f(x, z): the logits of the grid that the program z makes of x."""
        return self.decoder.logits(x, z)

    def compose(self, z1: Tensor, z2: Tensor) -> Tensor:
        """Returns C(z₁, z₂): the program "first z₁, then z₂"."""
        return self.composer(torch.cat([z1, z2])).float()


def sample(mu: Tensor, log_variance: Tensor, epsilon: Tensor) -> Tensor:
    """Draws z = μ + σ·ε from q, given standard normal noise ε."""
    return mu + (log_variance / 2).exp() * epsilon
