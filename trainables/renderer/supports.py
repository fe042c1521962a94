"""Draws from the part of the latent space that a model may train on, as unit latents (scenes, 2, 5)."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .geometry import FRONT, Geometry, Plane
from .sprites import SCALE, X


def sample_support(geometry: Geometry, scenes: int, rng: Generator) -> Tensor:
    """A point whose front sprite has its x in the gap is drawn again, plane included."""

    def draw(n: int) -> Tensor:
        if geometry.diagonal_delta is not None:
            return diagonal_support(n, geometry.diagonal_delta, geometry.latent_std, rng)
        free = free_latents(n * 10, geometry.latent_std, rng).view(n, 2, 5)
        return on_planes(free, geometry.planes, geometry.thickness, rng) if geometry.planes else free

    if geometry.gap is None:
        return draw(scenes)
    start, end = geometry.gap
    return _accepted(scenes, draw, lambda u: (u[:, FRONT, X] < start) | (u[:, FRONT, X] > end))


def free_latents(count: int, std: float | None, rng: Generator) -> Tensor:
    """(count,): uniform, or from N(0.5, std²) and drawn again outside [0, 1]."""
    if std is None:
        return torch.rand(count, generator=rng)
    return _accepted(count, lambda n: 0.5 + std * torch.randn(n, generator=rng), lambda u: (u >= 0) & (u <= 1))


def pinned(free: Tensor, pin: float, thickness: float) -> Tensor:
    """Shrinks a sprite's latents (..., 5) towards (pin, pin, pin, 0, pin), until each spans `thickness`.

    So a thick plane stays in the cube, and holds every thinner one.
    """
    point = free.new_full((5,), pin)
    point[SCALE] = 0
    return (1 - thickness) * point + thickness * free


def on_planes(free: Tensor, planes: tuple[Plane, ...], thickness: float, rng: Generator) -> Tensor:
    """Moves each point onto one of the planes, all equally likely."""
    choice = torch.randint(len(planes), (len(free),), generator=rng)
    for index, plane in enumerate(planes):
        rows = (choice == index).nonzero()[:, 0]
        free[rows, plane.sprite] = pinned(free[rows, plane.sprite], plane.pin, thickness)
    return free


def diagonal_support(scenes: int, delta: float, std: float | None, rng: Generator) -> Tensor:
    """Each latent of the two sprites lies within `delta` of the diagonal u₁ = u₂."""

    def pairs(n: int) -> Tensor:
        t, e = free_latents(n, std, rng), torch.rand(n, generator=rng)
        offset = (2 * e - 1) * delta / math.sqrt(2)
        return torch.stack([t + offset, t - offset], 1)

    inside = _accepted(scenes * 5, pairs, lambda u: ((u >= 0) & (u <= 1)).all(1))
    return inside.view(scenes, 5, 2).transpose(1, 2).contiguous()


def _accepted(count: int, draw: Callable[[int], Tensor], accept: Callable[[Tensor], Tensor]) -> Tensor:
    """Rejection sampling."""
    kept: list[Tensor] = []
    while sum(map(len, kept)) < count:
        points = draw(count)
        kept.append(points[accept(points)])
    return torch.cat(kept)[:count]
