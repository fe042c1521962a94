"""A component decoder: four dense layers, then stages that each double the image."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

START = 4  # the side of the image that the dense layers give


def doubling_with_taps(size: int) -> Tensor:
    """(2·size, size·2): bilinear doubling along one axis, corners aligned, for each of a kernel's two taps.

    The second tap reads the next position, which at the end is the zero padding.
    """
    position = torch.linspace(0, size - 1, 2 * size, dtype=torch.float64)
    doubling = (1 - (position[:, None] - torch.arange(size)).abs()).clamp(min=0)
    shifted = torch.cat([doubling[1:], torch.zeros(1, size)])
    return torch.stack([doubling, shifted], 2).flatten(1).float()


class Stage(nn.Module):
    """Bilinear doubling and then a 2×2 convolution, as three matrix products.

    Doubling treats each channel alone, so the channels can be mixed first, at the low resolution, once for each tap.
    With the batch last, every product is a large one.
    """

    doubling: Tensor

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(4 * inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 2, 2).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.register_buffer("doubling", doubling_with_taps(size), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(height, width, inputs, batch) to (2·height, 2·width, outputs, batch)."""
        size, _, inputs, batch = x.shape
        outputs = len(self.bias)
        taps = self.weight.permute(2, 3, 0, 1).reshape(4 * outputs, inputs) @ x.permute(2, 0, 1, 3).flatten(1)
        taps = taps.view(2, 2, outputs, size, size, batch).permute(4, 1, 3, 0, 2, 5)  # w, right, h, down, o, batch
        wide = (self.doubling @ taps.reshape(2 * size, -1)).view(2 * size, 2 * size, -1)
        full = self.doubling @ wide.transpose(0, 1).flatten(1)
        return full.view(2 * size, 2 * size, outputs, batch) + self.bias[:, None]


class Decoder(nn.Module):
    def __init__(self, latents: int, width: int, channels: int, outputs: int, image_size: int) -> None:
        super().__init__()
        widths = [latents, width, width, width, channels * START**2]
        self.dense = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(4))
        sizes = [START << i for i in range((image_size // START).bit_length() - 1)]
        self.stages = nn.ModuleList(Stage(channels, outputs if s == sizes[-1] else channels, s) for s in sizes)

    def forward(self, latents: Tensor) -> Tensor:
        """(batch, latents) to (batch, outputs, size, size)."""
        x = latents
        for layer in self.dense:
            x = elu(layer(x))
        x = x.view(len(x), -1, START, START).permute(2, 3, 1, 0)
        for i, stage in enumerate(self.stages):
            x = stage(elu(x) if i else x)
        return x.permute(3, 2, 0, 1).float()
