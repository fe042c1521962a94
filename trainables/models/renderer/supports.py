"""Draws from the part of the latent space that a model may train on, as unit latents (scenes, sprites, 5)."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .geometry import FRONT, Plane, SupportGeometry
from .sprites import SCALE, X


def sample_support(geometry: SupportGeometry, scenes: int, rng: Generator) -> Tensor:
    """Draws scenes from a support. One whose front sprite has its x in the gap is drawn again, plane included."""

    def draw(n: int) -> Tensor:
        shape = n, geometry.sprites, 5
        if geometry.diagonal_delta is not None:
            return diagonal_support(shape, geometry.diagonal_delta, geometry.latent_std, rng)
        free = free_latents(math.prod(shape), geometry.latent_std, rng).view(shape)
        return on_planes(free, geometry.planes, geometry.thickness, rng) if geometry.planes else free

    if geometry.gap is None:
        return draw(scenes)
    start, end = geometry.gap
    return _accepted(scenes, draw, lambda u: (u[:, FRONT, X] < start) | (u[:, FRONT, X] > end))


def free_latents(count: int, std: float | None, rng: Generator) -> Tensor:
    """Draws `count` latents: uniform, or from N(0.5, std²) and drawn again outside [0, 1]."""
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
        for sprite in (sprite for sprite in range(free.shape[1]) if sprite != plane.free):
            free[rows, sprite] = pinned(free[rows, sprite], plane.pin(sprite), thickness)
    return free


def diagonal_support(shape: tuple[int, int, int], delta: float, std: float | None, rng: Generator) -> Tensor:
    """Draws (scenes, slots, latents). In each latent, any two slots lie within `delta` of their diagonal u₁ = u₂."""
    scenes, slots, latents = shape

    def draw(n: int) -> Tensor:
        return free_latents(n, std, rng)[:, None] + _across_diagonal(n, slots, delta, rng)

    inside = _accepted(scenes * latents, draw, lambda u: ((u >= 0) & (u <= 1)).all(1))
    return inside.view(scenes, latents, slots).transpose(1, 2).contiguous()


def _across_diagonal(count: int, slots: int, delta: float, rng: Generator) -> Tensor:
    """Draws (count, slots), uniformly among the offsets that sum to 0 and differ by at most √2·δ."""
    if slots == 2:
        offset = (2 * torch.rand(count, generator=rng) - 1) * delta / math.sqrt(2)
        return torch.stack([offset, -offset], 1)
    # Each slot is the lowest equally often, and the others are then uniform above it. The cube holds no spread over 1.
    above = torch.rand(count, slots, generator=rng) * min(1, delta * math.sqrt(2))
    above.scatter_(1, torch.randint(slots, (count, 1), generator=rng), 0)
    return above - above.mean(1, keepdim=True)


def _accepted(count: int, draw: Callable[[int], Tensor], accept: Callable[[Tensor], Tensor]) -> Tensor:
    """Draws until `count` points are accepted, and returns those."""
    kept: list[Tensor] = []
    while sum(map(len, kept)) < count:
        points = draw(count)
        kept.append(points[accept(points)])
    return torch.cat(kept)[:count]
