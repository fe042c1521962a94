"""The true components of the paper's Equation 30, f(z) = φ₁(rotation) ∗ φ₂(colour) ∗ φ₃(blur).

Latents are in [0, 1]. A shape is (scenes, size, size), a colour (scenes, 3), and an image (scenes, 3, size, size). A
blur is the same filter along rows and columns, and is given by its taps at the distances 0, 1, …: (scenes, size).
"""

import math

import torch
from torch import Tensor

from ..renderer.sprites import colours, raw_latents

ROTATION, COLOUR, BLUR = range(3)
#: As shares of the image's side. Under the strongest blur, turning the square changes no pixel by a 255th.
SIDE, STRONGEST_BLUR = 0.4, 0.2
#: A square that is turned further repeats itself.
QUARTER_TURN = 90


def square(rotation: Tensor, size: int) -> Tensor:
    """φ₁: draws a white square in the middle, turned anticlockwise. An edge fades over one pixel."""
    angle = rotation[:, None, None] * math.radians(QUARTER_TURN)
    right = torch.arange(size, device=rotation.device) - (size - 1) / 2
    up = -right[:, None]
    along, across = right * angle.cos() + up * angle.sin(), up * angle.cos() - right * angle.sin()
    return ((SIDE * size + 1) / 2 - torch.stack([along, across]).abs()).clamp(0, 1).prod(0)


def hue(colour: Tensor) -> Tensor:
    """φ₂: returns the colour that a sprite with this hue has."""
    return colours(raw_latents(colour[:, None].expand(-1, 5))) / 255


def gaussian(blur: Tensor, size: int) -> Tensor:
    """φ₃: returns the taps of a Gaussian blur."""
    sigma = (blur[:, None] * STRONGEST_BLUR * size).clamp(min=1e-3)
    return normalised((-(torch.arange(size, device=blur.device) / sigma).square() / 2).exp())


def normalised(taps: Tensor) -> Tensor:
    """Scales the taps so that the filter, which has every tap but the first twice, sums to 1."""
    return taps / (2 * taps.sum(1, keepdim=True) - taps[:, :1])


def convolve(shape: Tensor, colour: Tensor, taps: Tensor) -> Tensor:
    """Equation 30, with zero padding. The colour is a 1×1 filter from one channel to three, so it can come last."""
    place = torch.arange(shape.shape[1], device=shape.device)
    blurring = taps[:, (place[:, None] - place).abs()]
    return (blurring @ shape @ blurring)[:, None] * colour[:, :, None, None]


def draw(latents: Tensor, size: int) -> Tensor:
    """Draws the true images of latents (scenes, 3), as bytes."""
    parts = (
        convolve(square(part[:, ROTATION], size), hue(part[:, COLOUR]), gaussian(part[:, BLUR], size))
        for part in latents.split(1024)
    )
    return torch.cat([(255 * part).round().to(torch.uint8) for part in parts])
