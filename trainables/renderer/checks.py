"""Measures a support without training on it: its coverage, and the paper's Definitions 2 and 3.

All of it is on the CPU, in unit latents. Probes and scenes are (count, 2, 5).
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.quasirandom import SobolEngine

from ..engine.draws import generator
from .geometry import BACK, FRONT, Geometry
from .sprites import SHAPE, X, Y, masks, raw_latents
from .supports import pinned

#: Euclidean, over all ten latents. Much less and thin planes reach almost no probe; much more and diagonals reach all.
COVERAGE_DISTANCE = 0.4
#: Measures that search the scenes, or draw sprites, can afford only the first of the probes.
PROBES, SEARCHED_PROBES, DRAWN_PROBES = 2**16, 2**12, 2**10

#: The least and the greatest value of each of a sprite's latents, (..., 5) each.
Box = tuple[Tensor, Tensor]


def check_support(geometry: Geometry, scenes: Tensor) -> dict[str, float]:
    probes = uniform_probes(PROBES)
    of_support, of_scenes = coverages(geometry, scenes, probes)
    sprites, pixels = hidden_shares(geometry, probes[:DRAWN_PROBES, BACK])
    radius = hole_radius(scenes, probes[:SEARCHED_PROBES])
    return {
        "coverage": of_support,
        "scene_coverage": of_scenes,
        "hole_radius": radius,
        "hole_ratio": radius / uniform_hole_radius(len(scenes)),
        "hidden_sprites": sprites,
        "hidden_pixels": pixels,
    }


def uniform_probes(count: int) -> Tensor:
    """The same for every run. A Sobol sequence fills the cube more evenly than independent draws do."""
    return SobolEngine(10, scramble=True, seed=0).draw(count).view(count, 2, 5)


def coverages(geometry: Geometry, scenes: Tensor, probes: Tensor) -> tuple[float, float]:
    """The shares of probes near the support, and near a scene. Only a probe near the support can be near a scene."""
    near = probes[distance_to_support(geometry, probes) <= COVERAGE_DISTANCE]
    searched = left = near[:SEARCHED_PROBES].flatten(1)
    # In ten dimensions, matrix products beat a tree.
    for part in scenes.flatten(1).split(256):
        left = left[torch.cdist(left, part).amin(1) > COVERAGE_DISTANCE]
    share = len(near) / len(probes)
    return share, share * (1 - len(left) / max(1, len(searched)))


def hole_radius(scenes: Tensor, probes: Tensor) -> float:
    """Definition 2: the farthest that a probe's sprite is from that sprite in any scene, by the maximum norm."""
    radii = []
    for sprite in (FRONT, BACK):
        # A tree can't split the copies of a pinned sprite, and would read them all.
        tree = KDTree(np.unique(scenes[:, sprite].numpy(), axis=0))
        radii.append(tree.query(probes[:, sprite].numpy(), p=math.inf)[0].max())
    return float(max(radii))


@functools.cache
def uniform_hole_radius(count: int) -> float:
    """What so many scenes leave by chance alone."""
    scenes = torch.rand(count, 2, 5, generator=generator("cpu", "renderer", "uniform holes"))
    return hole_radius(scenes, uniform_probes(SEARCHED_PROBES))


def hidden_shares(geometry: Geometry, backs: Tensor) -> tuple[float, float]:
    """Definition 3: the shares of back sprites (count, 5) with a pixel that is never seen, and of such pixels."""
    hidden = masks(raw_latents(backs))
    pixels = hidden.count_nonzero()
    unseen = torch.ones(len(backs), dtype=torch.bool)
    for (low, high), occurs in _fronts_given(geometry, backs):
        for front in _least_covering(low.expand_as(backs), high.expand_as(backs)):
            rows = occurs & unseen
            if not rows.any():
                break
            hidden[rows] = still = hidden[rows] & masks(raw_latents(front[rows]))
            unseen[rows] = still.flatten(1).view(torch.uint8).amax(1).bool()
    return unseen.double().mean().item(), (hidden.count_nonzero() / pixels).item()


def distance_to_support(geometry: Geometry, probes: Tensor) -> Tensor:
    """(count,): exact and Euclidean."""
    if geometry.diagonal_delta is not None:
        squares = (_squared_to_band(probes, geometry.diagonal_delta, *span) for span in geometry.x_ranges())
    else:
        squares = (
            _squared_to_box(probes[:, FRONT], front) + _squared_to_box(probes[:, BACK], back)
            for front, back in _boxes(geometry)
        )
    return torch.stack(list(squares)).amin(0).sqrt()


def _boxes(geometry: Geometry) -> Iterator[tuple[Box, Box]]:
    """Any support but the diagonal is a union of products: a box for the front sprite, and one for the back."""
    free = torch.zeros(5), torch.ones(5)
    products = [] if geometry.planes else [(free, free)]
    for plane in geometry.planes:
        slab = pinned(free[0], plane.pin, geometry.thickness), pinned(free[1], plane.pin, geometry.thickness)
        products.append((slab, free) if plane.sprite == FRONT else (free, slab))
    for front, back in products:
        yield from ((part, back) for part, exists in _outside_gap(geometry, front) if exists)


def _outside_gap(geometry: Geometry, front: Box) -> Iterator[tuple[Box, Tensor]]:
    """The part of a box on each side of the gap, and whether there is any. The gap's own ends belong to the gap."""
    for start, end in geometry.x_ranges():
        low, high = front[0].clone(), front[1].clone()
        low[..., X].clamp_(min=start)
        high[..., X].clamp_(max=end)
        exists = low[..., X] <= high[..., X]
        if geometry.gap is not None:
            exists &= (low[..., X] < geometry.gap[0]) | (high[..., X] > geometry.gap[1])
        yield (low, high), exists


def _squared_to_box(points: Tensor, box: Box) -> Tensor:
    return (points - points.clamp(*box)).square().sum(1)


def _squared_to_band(probes: Tensor, delta: float, start: float, end: float) -> Tensor:
    """To the diagonal band, where the front sprite's x is between `start` and `end`."""
    front, back = probes.unbind(1)
    reach = delta * math.sqrt(2)
    nearest_front = front - (front - back - (front - back).clamp(-reach, reach)) / 2
    # The band is convex, so if its nearest point is out of range, the nearest in range is on that end.
    nearest_front[:, X].clamp_(start, end)
    nearest_back = back.clamp(nearest_front - reach, nearest_front + reach)
    return ((front - nearest_front).square() + (back - nearest_back).square()).sum(1)


def _fronts_given(geometry: Geometry, backs: Tensor) -> Iterator[tuple[Box, Tensor]]:
    """Boxes of front sprites, each with the back sprites (count,) that it occurs with."""
    if geometry.diagonal_delta is None:
        return ((front, _squared_to_box(backs, back) == 0) for front, back in _boxes(geometry))
    reach = geometry.diagonal_delta * math.sqrt(2)
    return _outside_gap(geometry, ((backs - reach).clamp(min=0), (backs + reach).clamp(max=1)))


def _least_covering(low: Tensor, high: Tensor) -> Iterator[Tensor]:
    """The smallest sprite of each shape at each corner of a box's positions.

    Sprites are convex, so a pixel that all of these cover is covered throughout the box, up to the snapping to pixels.
    """
    if torch.equal(low, high):
        yield low
        return
    square = torch.full_like(low, 0.5).clamp(low, high)
    for shape, (x, y) in itertools.product((low, high, square), ((low, low), (high, high), (low, high), (high, low))):
        front = low.clone()
        front[:, X], front[:, Y], front[:, SHAPE] = x[:, X], y[:, Y], shape[:, SHAPE]
        yield front
