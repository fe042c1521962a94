"""The papers' models in their ordinary form: nn.Linear, nn.Upsample and nn.Conv2d, with the batch first.

Their parameters have the names and shapes of the shipped models', so that both can start from the same weights.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from catsweep.trainables.models.catlpn.config import CatLPNConfig
from catsweep.trainables.models.renderer.config import RendererConfig


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, outputs),
    )


class PlainCatLPN(nn.Module):
    """Grids are (batch, symbols, cells), since a softmax over a short last dimension is slow."""

    def __init__(self, config: CatLPNConfig) -> None:
        super().__init__()
        features = config.symbols * config.grid_size**2
        self.encoder = mlp(2 * features, config.width, 2 * config.latents)
        self.decoder = mlp(features + config.latents, config.width, features)
        self.composer = mlp(2 * config.latents, config.width, config.latents)
        self.z_id = nn.Parameter(torch.zeros(config.latents, 1))

    @staticmethod
    def prepare(train: Mapping[str, Tensor], config: CatLPNConfig) -> dict[str, Tensor]:
        x, y = (F.one_hot(train[name].long(), config.symbols).mT.float().contiguous() for name in "xy")
        return {"x": x, "y": y, "symbols": train["y"].long()}

    def decode(self, x: Tensor, z: Tensor) -> Tensor:
        return self.decoder(torch.cat([x.flatten(1), z], 1)).view(x.shape)

    def compose(self, z1: Tensor, z2: Tensor) -> Tensor:
        return self.composer(torch.cat([z1, z2], 1))

    def forward(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor | float]) -> Tensor:
        x = batch["x"]
        mu, log_variance = self.encoder(torch.cat([x, batch["y"]], 1).flatten(1)).chunk(2, 1)
        z1 = mu + (log_variance / 2).exp() * batch["epsilon"]
        z2, z3, z_id = z1.roll(1, 0), z1.roll(2, 0), self.z_id.T.expand_as(z1)
        logits, z12 = self.decode(x, z1), self.compose(z1, z2)
        kl = (mu.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        assoc = F.mse_loss(self.compose(z1, self.compose(z2, z3)), self.compose(z12, z3))
        identity = F.mse_loss(self.compose(z1, z_id), z1) + F.mse_loss(self.compose(z_id, z1), z1)
        closure = F.mse_loss(self.decode(logits.softmax(1), z2).softmax(1), self.decode(x, z12).softmax(1))
        return (
            F.cross_entropy(logits, batch["symbols"])
            + numbers["beta"] * kl
            + numbers["lambda_assoc"] * assoc
            + numbers["lambda_identity"] * identity
            + numbers["lambda_closure"] * closure
        )


class PlainDecoder(nn.Module):
    """Channels come last in memory, which speeds up both the doubling and the convolutions."""

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        widths = [5, config.width, config.width, config.width, config.channels * 16]
        self.dense = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(4))
        channels = [config.channels] * ((config.image_size // 4).bit_length() - 2) + [3]
        # Padding all round and dropping the first row and column saves copying the doubled image to pad it.
        self.stages = nn.ModuleList(nn.Conv2d(config.channels, outputs, 2, padding=1) for outputs in channels)
        self.stages.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.dense:
            x = F.elu(layer(x))
        x = x.view(len(x), -1, 4, 4).contiguous(memory_format=torch.channels_last)
        for stage in self.stages:
            x = stage(F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True))[..., 1:, 1:]
            x = x if stage is self.stages[-1] else F.elu(x)
        return x


class PlainRenderer(nn.Module):
    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        self.decoders = nn.ModuleList(PlainDecoder(config) for _ in range(2))

    @staticmethod
    def prepare(train: Mapping[str, Tensor], config: RendererConfig) -> dict[str, Tensor]:
        return {"latents": train["latents"], "images": train["images"].contiguous(memory_format=torch.channels_last)}

    def forward(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor | float]) -> Tensor:
        front, back = (decoder(batch["latents"][:, i]) for i, decoder in enumerate(self.decoders))
        gate = front.sum(1, keepdim=True).sigmoid()
        return F.mse_loss(gate * front + (1 - gate) * back, batch["images"] / 255)
