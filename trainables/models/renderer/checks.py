"""Measures a support without training on it: its coverage, and the paper's Definitions 2 and 3.

These metrics describe the training data, so they are the same for every seed and epoch, and have no `val_` form. One
epoch of a tiny model is enough to get them. Lower is better for all six.

coverage        The share of uniform probes within a Euclidean distance of 0.4 of the support, over all latents. It
                depends on the support's shape alone: not on `train_scenes`, `density`, `latent_std` or `data_seed`.
                For K > 2 sprites the distance is 0.4·√(K − 1), so compare it at equal K.
scene_coverage  The share within that distance of a training scene, which does depend on those. It is at most
                `coverage`, and is estimated from the first of the probes that the support covers.
hole_radius     Compositional support (Definition 2): the farthest that any sprite of a probe is from that sprite in the
                nearest training scene, by the largest difference in one latent. It shrinks with more scenes, so compare
                it at equal numbers of distinct scenes. With a gap inside the range it approaches half the gap's width.
hole_ratio      `hole_radius` over that of as many uniform scenes. Without a gap it stays near 1 at any size.
hidden_sprites  Sufficient support (Definition 3), which holds at 0: of the probes' sprites behind the first, the share
                with a pixel that those in front cover everywhere on the support, at 64×64. A sprite that the support
                lacks is wholly hidden.
hidden_pixels   The share of those sprites' pixels that are hidden in that way.

All of it is on the CPU, in unit latents. Probes and scenes are (count, sprites, 5).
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

from ...engine.draws import generator
from .boxes import Box, distance_to_support, outside_gap, products, squared_to_box
from .geometry import SupportGeometry
from .sprites import SHAPE, X, Y, masks, raw_latents

#: Euclidean, for two sprites. Much less and thin planes reach almost no probe; much more and diagonals reach all.
COVERAGE_DISTANCE = 0.4
#: Measures that search the scenes, or draw sprites, can afford only the first of the probes.
PROBES, SEARCHED_PROBES, DRAWN_PROBES = 2**16, 2**12, 2**10


def check_support(geometry: SupportGeometry, scenes: Tensor) -> dict[str, float]:
    probes = uniform_probes(PROBES, geometry.sprites)
    of_support, of_scenes = coverages(geometry, scenes, probes)
    sprites, pixels = hidden_shares(geometry, probes[:DRAWN_PROBES])
    radius = hole_radius(scenes, probes[:SEARCHED_PROBES])
    return {
        "coverage": of_support,
        "scene_coverage": of_scenes,
        "hole_radius": radius,
        "hole_ratio": radius / uniform_hole_radius(len(scenes), geometry.sprites),
        "hidden_sprites": sprites,
        "hidden_pixels": pixels,
    }


def uniform_probes(count: int, sprites: int) -> Tensor:
    """Returns the same probes for every run. A Sobol sequence fills the cube more evenly than independent draws do."""
    return SobolEngine(5 * sprites, scramble=True, seed=0).draw(count).view(count, sprites, 5)


def coverages(geometry: SupportGeometry, scenes: Tensor, probes: Tensor) -> tuple[float, float]:
    """The shares of probes near the support, and near a scene. Only a probe near the support can be near a scene."""
    distance = COVERAGE_DISTANCE * math.sqrt(max(1, geometry.sprites - 1))  # the same for each pinned sprite
    near = probes[distance_to_support(geometry, probes) <= distance]
    searched = left = near[:SEARCHED_PROBES].flatten(1)
    # In so many dimensions, matrix products beat a tree.
    for part in scenes.flatten(1).split(256):
        left = left[torch.cdist(left, part).amin(1) > distance]
    share = len(near) / len(probes)
    return share, share * (1 - len(left) / max(1, len(searched)))


def hole_radius(scenes: Tensor, probes: Tensor) -> float:
    """Definition 2: the farthest that a probe's sprite is from that sprite in any scene, by the maximum norm."""
    radii = []
    for sprite in range(scenes.shape[1]):
        # A tree can't split the copies of a pinned sprite, and would read them all.
        tree = KDTree(np.unique(scenes[:, sprite].numpy(), axis=0))
        radii.append(tree.query(probes[:, sprite].numpy(), p=math.inf)[0].max())
    return float(max(radii))


@functools.cache
def uniform_hole_radius(count: int, sprites: int) -> float:
    """Returns the `hole_radius` that `count` uniform scenes leave by chance alone."""
    scenes = torch.rand(count, sprites, 5, generator=generator("cpu", "renderer", "uniform holes"))
    return hole_radius(scenes, uniform_probes(SEARCHED_PROBES, sprites))


def hidden_shares(geometry: SupportGeometry, probes: Tensor) -> tuple[float, float]:
    """Definition 3: of all sprites behind the first, the shares with a pixel that is never seen, and of such pixels."""
    if geometry.sprites == 1:
        return 0.0, 0.0
    own = [masks(raw_latents(probes[:, k])) for k in range(1, geometry.sprites)]
    hidden = torch.cat([_never_seen(geometry, k, probes[:, k], pixels) for k, pixels in enumerate(own, 1)])
    return _any(hidden).double().mean().item(), (hidden.count_nonzero() / torch.cat(own).count_nonzero()).item()


def _never_seen(geometry: SupportGeometry, slot: int, sprites: Tensor, pixels: Tensor) -> Tensor:
    """Those of the sprites' pixels (count, 64, 64) that are covered wherever the support has them in this slot."""
    hidden = pixels.clone()
    for fronts, occurs in _fronts_given(geometry, slot, sprites):
        rows = occurs & _any(hidden)
        # Each sprite in front moves by itself, so a pixel stays hidden only if one of them can't get off it.
        boxes = ((low.expand_as(sprites)[rows], high.expand_as(sprites)[rows]) for low, high in fronts)
        hidden[rows] = functools.reduce(torch.logical_or, (_always_covered(box, hidden[rows]) for box in boxes))
    return hidden


def _always_covered(box: Box, pixels: Tensor) -> Tensor:
    """Clears the pixels that some sprite in the box leaves free."""
    for front in _least_covering(*box):
        if not (rows := _any(pixels)).any():
            break
        pixels[rows] &= masks(raw_latents(front[rows]))
    return pixels


def _any(pixels: Tensor) -> Tensor:
    """Says whether each image has a pixel set, several times faster than `any` does."""
    return pixels.flatten(1).view(torch.uint8).amax(1).bool()


def _fronts_given(geometry: SupportGeometry, slot: int, sprites: Tensor) -> Iterator[tuple[list[Box], Tensor]]:
    """A box for each sprite in front of a slot, and which of the slot's sprites (count,) these occur with."""
    if geometry.diagonal_delta is None:
        return ((boxes[:slot], squared_to_box(sprites, boxes[slot]) == 0) for boxes in products(geometry))
    # On the diagonal, all of them can be where the first one is.
    reach = geometry.diagonal_delta * math.sqrt(2)
    around = (sprites - reach).clamp(min=0), (sprites + reach).clamp(max=1)
    return (([box], exists) for box, exists in outside_gap(geometry, around))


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
