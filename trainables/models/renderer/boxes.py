"""A support as a set in unit latents: the boxes that it is made of, and exact distances to it."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .geometry import FRONT, SupportGeometry
from .sprites import X
from .supports import pinned

#: The least and the greatest value of each of a sprite's latents, (..., 5) each.
Box = tuple[Tensor, Tensor]
#: Enough for float32.
BISECTIONS = 24


def distance_to_support(geometry: SupportGeometry, probes: Tensor) -> Tensor:
    """Returns the Euclidean distance from each probe, (sprites, 5), to the support."""
    if geometry.diagonal_delta is not None:
        squares = [_squared_to_band(probes, geometry.diagonal_delta, *span) for span in geometry.x_ranges()]
    else:
        squares = [torch.stack(list(map(squared_to_box, probes.unbind(1), own))).sum(0) for own in products(geometry)]
    return torch.stack(squares).amin(0).sqrt()


def products(geometry: SupportGeometry) -> Iterator[list[Box]]:
    """Yields the products, each with a box for every sprite, whose union is any support but the diagonal."""
    free, sprites = (torch.zeros(5), torch.ones(5)), range(geometry.sprites)

    def slab(pin: float) -> Box:
        return pinned(free[0], pin, geometry.thickness), pinned(free[1], pin, geometry.thickness)

    planes = [[free if k == plane.free else slab(plane.pin(k)) for k in sprites] for plane in geometry.planes]
    for front, *others in planes or [[free for _ in sprites]]:
        yield from ([part, *others] for part, exists in outside_gap(geometry, front) if exists)


def outside_gap(geometry: SupportGeometry, front: Box) -> Iterator[tuple[Box, Tensor]]:
    """Yields the part of a box on each side of the gap, and whether there is any. The gap includes its ends."""
    for start, end in geometry.x_ranges():
        low, high = front[0].clone(), front[1].clone()
        low[..., X].clamp_(min=start)
        high[..., X].clamp_(max=end)
        exists = low[..., X] <= high[..., X]
        if geometry.gap is not None:
            exists &= (low[..., X] < geometry.gap[0]) | (high[..., X] > geometry.gap[1])
        yield (low, high), exists


def squared_to_box(points: Tensor, box: Box) -> Tensor:
    return (points - points.clamp(*box)).square().sum(1)


def _squared_to_band(probes: Tensor, delta: float, start: float, end: float) -> Tensor:
    """Returns the squared distance to the part of the diagonal band where the front x is between `start` and `end`.

    In each latent, the nearest point has every sprite clamped to one window. The distance is convex in the window's
    place, so bisection on its slope finds that.
    """
    reach, points = delta * math.sqrt(2), probes.permute(1, 2, 0).contiguous()
    wanted, low, span = points.clone(), torch.full_like(points[0], -reach), torch.full((5, 1), 1 + reach)
    wanted[FRONT, X].clamp_(start, end)
    low[X], span[X] = start - reach, end - start + reach
    for _ in range(BISECTIONS):
        span /= 2
        window = low + span
        nearest = wanted.clamp(window, window + reach)
        slope = ((nearest - points) * (nearest != wanted)).sum(0)
        low = window.where(slope < 0, low)
    return (points - nearest).square().sum((0, 1))
