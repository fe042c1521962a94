"""Draws sprites as Spriteworld does, pixel for pixel, with tensor operations.

A sprite's latents are x, y, shape, size and hue: in [0, 1] as *unit* latents, or as the *raw* values that are drawn.
"""

import functools
import math

import torch
from torch import Tensor

SIZE = 64
X, Y, SHAPE, SCALE, HUE = range(5)
_LOW = (0.1, 0.2, 0.0, 0.09, 0.05)
_SPAN = (0.8, 0.6, 2.0, 0.13, 0.9)
#: Corners and the first one's angle, for the triangle, the square and the circle.
_POLYGONS = ((3, math.pi / 2), (4, math.pi / 4), (30, 0.0))
_TALLEST = 21  # lines that the largest triangle can meet


def raw_latents(unit: Tensor) -> Tensor:
    """Turns unit latents, (..., 5) in float32, into the raw values that are drawn."""
    raw = unit * unit.new_tensor(_SPAN) + unit.new_tensor(_LOW)
    raw[..., SHAPE] = raw[..., SHAPE].round()
    return raw


def scaled_latents(raw: Tensor) -> Tensor:
    """Stretches raw latents to [−2, 2], which a small network learns from faster."""
    return (raw - raw.new_tensor(_LOW)) / raw.new_tensor(_SPAN) * 4 - 2


def colours(raw: Tensor) -> Tensor:
    """Returns the red, green and blue bytes of each sprite's hue, as (..., 3)."""
    k = (raw.new_tensor([5, 3, 1], dtype=torch.float64) + 6 * raw[..., HUE, None].double()) % 6
    return (255 * (1 - torch.minimum(k, 4 - k).clamp(0, 1))).to(torch.uint8)


def masks(raw: Tensor) -> Tensor:
    """Returns the pixels that each sprite covers, as (sprites, 64, 64)."""
    first = torch.full((len(raw), SIZE), SIZE, dtype=torch.int8, device=raw.device)
    last = torch.zeros_like(first)
    for shape, (corners, angle) in enumerate(_POLYGONS):
        chosen = raw[:, SHAPE] == shape
        first[chosen], last[chosen] = _spans(*_vertices(raw[chosen], corners, angle))
    # Looking a row up by its ends is several times faster than comparing each pixel with them.
    span = first.int().clamp(0, SIZE) * (SIZE + 1) + (last.int() + 1).clamp(0, SIZE)
    return _rows(raw.device).index_select(0, span.flatten()).view(torch.bool).view(len(raw), SIZE, SIZE)


def occlude(raw: Tensor) -> Tensor:
    """Draws (scenes, sprites, 5) as (scenes, 3, 64, 64) bytes. Earlier sprites are in front, on black."""
    scenes = torch.zeros(len(raw), 3, SIZE, SIZE, dtype=torch.uint8, device=raw.device)
    for sprite in reversed(raw.unbind(1)):
        covered = masks(sprite)[:, None].view(torch.uint8)
        scenes.mul_(1 - covered).addcmul_(covered, colours(sprite)[..., None, None])
    return scenes


@functools.cache
def _rows(device: torch.device) -> Tensor:
    """For each start and stop from 0 to 64, the row filled between them, as eight words of eight pixels."""
    ends = torch.arange(SIZE + 1, device=device)
    return ((ends[:SIZE] >= ends[:, None, None]) & (ends[:SIZE] < ends[:, None])).view(-1, SIZE).view(torch.int64)


def _vertices(raw: Tensor, corners: int, angle: float) -> tuple[Tensor, Tensor]:
    """The x and y, each (sprites, corners), of a regular polygon of area size², snapped to whole pixels."""
    radius = (corners / 2 * math.sin(2 * math.pi / corners)) ** -0.5
    angles = [angle + 2 * math.pi * i / corners for i in range(corners)]
    raw = raw.double()
    outline = raw.new_tensor([[radius * wave(a) for a in angles] for wave in (math.cos, math.sin)])
    snapped = (SIZE * (outline * raw[:, SCALE, None, None] + raw[:, [X, Y], None])).trunc().float()
    return snapped[:, 0], snapped[:, 1]


def _spans(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last filled column, each (sprites, 64), of every image row. An empty row ends before it starts."""
    lines = y.amin(1, keepdim=True) + torch.arange(_TALLEST, device=y.device)
    x0, y0, j = x[:, None], y[:, None], lines[..., None]
    dx, dy = x0.roll(-1, 2) - x0, y0.roll(-1, 2) - y0
    rise = j - y0
    meets = rise * (rise - dy) <= 0
    # A level edge counts as its first end; the next edge brings the other. One division of small whole numbers is
    # exact at halves, where the rounding below turns.
    dy = dy.where(dy != 0, 1)
    crossing = (x0 * dy + rise * dx) / dy
    first = (crossing.where(meets, SIZE).amin(2) + 0.5).floor()
    last = (crossing.where(meets, -SIZE).amax(2) - 0.5).ceil()

    line_of_row = SIZE - 1 - torch.arange(SIZE, device=y.device) - lines[:, :1].long()
    inside = (line_of_row >= 0) & (line_of_row < _TALLEST)
    line_of_row = line_of_row.clamp(0, _TALLEST - 1)
    return first.gather(1, line_of_row).where(inside, 127).to(torch.int8), last.gather(1, line_of_row).to(torch.int8)
