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
    With the batch last, only one step has to move memory.
    """

    doubling: Tensor

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(4 * inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 2, 2).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.register_buffer("doubling", doubling_with_taps(size), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(inputs, size, size, batch) to (outputs, 2·size, 2·size, batch)."""
        inputs, size, _, batch = x.shape
        outputs = len(self.bias)
        taps = self.weight.permute(0, 2, 3, 1).reshape(4 * outputs, inputs) @ x.flatten(1)
        # Each tap goes beside the axis that it shifts: (outputs, row, tap down, column, tap right, batch).
        taps = taps.view(outputs, 2, 2, size, size, batch).permute(0, 3, 1, 4, 2, 5)
        wide = self.doubling @ taps.reshape(outputs * 2 * size, 2 * size, batch)
        full = self.doubling @ wide.view(outputs, 2 * size, 2 * size * batch)
        return (full + self.bias[:, None, None]).view(outputs, 2 * size, 2 * size, batch)


class Decoder(nn.Module):
    def __init__(self, latents: int, width: int, channels: int, outputs: int, image_size: int) -> None:
        super().__init__()
        widths = [latents, width, width, width, channels * START**2]
        self.dense = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(4))
        sizes = [START << i for i in range((image_size // START).bit_length() - 1)]
        self.stages = nn.ModuleList(Stage(channels, outputs if s == sizes[-1] else channels, s) for s in sizes)

    def forward(self, latents: Tensor) -> Tensor:
        """(batch, latents) to (batch, outputs, size, size)."""
        x = self.dense[0](latents)
        for layer in self.dense[1:]:
            x = layer(elu(x))
        x = x.T.contiguous().view(-1, START, START, len(x))
        for stage in self.stages:
            x = stage(elu(x))
        return x.permute(3, 0, 1, 2).float()
