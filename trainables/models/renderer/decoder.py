"""A component decoder: four dense layers, then stages that each double the image."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from .doubling import Doubling, has_kernel

START = 4  # the side of the image that the dense layers give
FUSED_FROM = 32  # smaller images gain nothing from the kernel


def doubling_with_taps(size: int) -> Tensor:
    """(2·size, size, 2): bilinear doubling along one axis, corners aligned, for each of a kernel's two taps.

    The second tap reads the next position, which at the end is the zero padding.
    """
    position = torch.linspace(0, size - 1, 2 * size, dtype=torch.float64)
    doubling = (1 - (position[:, None] - torch.arange(size)).abs()).clamp(min=0)
    shifted = torch.cat([doubling[1:], torch.zeros(1, size)])
    return torch.stack([doubling, shifted], 2).float()


class Stage(nn.Module):
    """Bilinear doubling, a 2×2 convolution and, unless it is the last, ELU.

    Doubling treats each channel alone, so the channels can be mixed first, at the low resolution, once for each tap.
    That leaves three matrix products. With the channels between the rows and the columns, each tap comes out beside
    the axis that it shifts, and nothing has to be transposed. If `fused`, a CPU does all that follows the first product
    in one kernel.
    """

    down: Tensor
    across: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, last: bool, fused: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(4 * inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 2, 2).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.last, self.fused = last, fused
        self.register_buffer("down", doubling_with_taps(size).flatten(1), persistent=False)
        self.register_buffer("across", doubling_with_taps(size).mT.flatten(1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(size, inputs, size, batch) to (2·size, outputs, 2·size, batch)."""
        size, inputs, _, batch = x.shape
        mixing = self.weight.permute(2, 0, 3, 1).reshape(-1, inputs)
        taps = mixing.expand(size, -1, -1) @ x.flatten(2)  # (row, tap down, outputs, tap right, column, batch)
        if self.fused and has_kernel(taps):
            return Doubling.apply(taps.view(size, 2, -1, 2, size, batch), self.bias, not self.last)
        wide = self.across @ taps.view(-1, 2 * size, batch)
        # In place before the view: autograd would copy the image for each change to a view of it.
        full = (self.down @ wide.view(2 * size, -1)).add_(self.bias[:, None].expand(-1, 2 * size * batch).flatten())
        return (full if self.last else elu(full, inplace=True)).view(2 * size, -1, 2 * size, batch)


class Decoder(nn.Module):
    def __init__(self, latents: int, width: int, channels: int, outputs: int, image_size: int) -> None:
        super().__init__()
        widths = [latents, width, width, width, channels * START**2]
        self.dense = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(4))
        *sizes, last = (START << i for i in range((image_size // START).bit_length() - 1))
        fused = image_size >= FUSED_FROM
        stages = [Stage(channels, channels, size, last=False, fused=fused) for size in sizes]
        self.stages = nn.Sequential(*stages, Stage(channels, outputs, last, last=True, fused=fused))

    def forward(self, latents: Tensor) -> Tensor:
        """(batch, latents) to (rows, outputs, columns, batch)."""
        x = latents
        for layer in self.dense:
            x = elu(layer(x))
        return self.stages(x.view(len(x), -1, START, START).permute(2, 1, 3, 0).contiguous()).float()
