"""The paper's component function φ: four dense layers, then stages that each double the image."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, elu, interpolate, pad

#: The side of the image that the dense layers give.
START = 4


class Stage(nn.Module):
    """Bilinear doubling, a 2×2 convolution and, unless it is the last stage, ELU."""

    def __init__(self, inputs: int, outputs: int, last: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(4 * inputs)  # as nn.Conv2d starts
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 2, 2).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.last = last

    def forward(self, x: Tensor) -> Tensor:
        """Maps (batch, inputs, size, size) to (batch, outputs, 2·size, 2·size)."""
        x = interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        x = conv2d(pad(x, (0, 1, 0, 1)), self.weight, self.bias)
        return x if self.last else elu(x)


class Decoder(nn.Module):
    def __init__(self, latents: int, width: int, channels: int, outputs: int, image_size: int) -> None:
        super().__init__()
        widths = [latents, width, width, width, channels * START**2]
        self.dense = nn.ModuleList(nn.Linear(widths[i], widths[i + 1]) for i in range(4))
        self.stages = nn.Sequential()
        size = START
        while size < image_size:
            last = 2 * size == image_size
            self.stages.append(self.build_stage(channels, outputs if last else channels, last, size))
            size *= 2

    def build_stage(self, inputs: int, outputs: int, last: bool, size: int) -> Stage:
        """Builds the stage that doubles an image of `size`."""
        return Stage(inputs, outputs, last)

    def forward(self, latents: Tensor) -> Tensor:
        """Maps (batch, latents) to (batch, outputs, rows, columns)."""
        return self.stages(self.smallest_image(latents))

    def smallest_image(self, latents: Tensor) -> Tensor:
        """Applies the dense layers, which give (batch, channels, 4, 4)."""
        x = latents
        for layer in self.dense:
            x = elu(layer(x))
        return x.view(len(x), -1, START, START)
