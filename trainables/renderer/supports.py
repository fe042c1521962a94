"""The parts of the latent space that a model may train on. Each sampler gives unit latents, (scenes, 2, 5)."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .config import Support
from .sprites import SCALE, X

#: A plane leaves one sprite free and pins the other: (the pinned sprite, its value).
Planes = tuple[tuple[int, float], ...]
ORTHOGONAL: Planes = ((1, 1.0), (0, 0.0), (0, 0.5))
BROAD: Planes = ((1, 1.0), (1, 0.7), (0, 0.0), (0, 0.3))
GAP = (0.05, 0.45)


def sample_support(support: Support, scenes: int, rng: Generator, diagonal_delta: float) -> Tensor:
    match support:
        case "random":
            return uniform(scenes, rng)
        case "orthogonal":
            return on_planes(uniform(scenes, rng), ORTHOGONAL, rng)
        case "orthogonal_normal":
            return on_planes(normal(scenes, rng), ORTHOGONAL, rng)
        case "orthogonal_broad":
            return on_planes(uniform(scenes, rng), BROAD, rng)
        case "orthogonal_gap":
            return gap_support(scenes, rng)
        case "diagonal":
            return diagonal_support(scenes, diagonal_delta, rng)


def uniform(scenes: int, rng: Generator) -> Tensor:
    return torch.rand(scenes, 2, 5, generator=rng)


def normal(scenes: int, rng: Generator) -> Tensor:
    """N(0.5, 1), drawn again outside [0, 1]."""
    values = _accepted(scenes * 10, lambda n: 0.5 + torch.randn(n, generator=rng), lambda u: (u >= 0) & (u <= 1))
    return values.view(scenes, 2, 5)


def on_planes(free: Tensor, planes: Planes, rng: Generator) -> Tensor:
    """Moves each point onto one of the planes, all equally likely. A sprite pinned at c is (c, c, c, 0, c)."""
    choice = torch.randint(len(planes), (len(free),), generator=rng)
    for plane, (sprite, value) in enumerate(planes):
        free[choice == plane, sprite] = value
        free[choice == plane, sprite, SCALE] = 0
    return free


def gap_support(scenes: int, rng: Generator) -> Tensor:
    """The orthogonal planes, where a point whose first sprite has x in the gap is drawn again, plane included."""
    return _accepted(
        scenes,
        lambda n: on_planes(uniform(n, rng), ORTHOGONAL, rng),
        lambda u: (u[:, 0, X] < GAP[0]) | (u[:, 0, X] > GAP[1]),
    )


def diagonal_support(scenes: int, delta: float, rng: Generator) -> Tensor:
    """Each latent of the two sprites lies within `delta` of the diagonal u₁ = u₂."""

    def pairs(n: int) -> Tensor:
        t, e = torch.rand(2, n, generator=rng)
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
