"""A support as plain numbers, in unit latents. Free of torch, so that a config can be checked without it.

A plane leaves one sprite free. The sprites in front of it share one pin, and those behind it share another. So a scene
on a thin plane shows at most three sprites, however many there are. The gap is always in the front sprite's x.

A lone sprite is always free, so its supports differ only by the gap and `latent_std`.
"""

from dataclasses import dataclass
from statistics import NormalDist

#: Sprites are numbered from the front.
FRONT = 0


@dataclass(frozen=True)
class Plane:
    """Leaves one sprite free, and pins each other one at (pin, pin, pin, 0, pin)."""

    free: int
    step: float

    def pin(self, sprite: int) -> float:
        return self.step if sprite < self.free else 1 - self.step


@dataclass(frozen=True)
class SupportGeometry:
    """Planes, or a diagonal band, or with neither the whole space."""

    sprites: int
    planes: tuple[Plane, ...] = ()
    thickness: float = 0.0
    diagonal_delta: float | None = None
    #: The interval that the front sprite's x avoids. It may reach past 0 or 1.
    gap: tuple[float, float] | None = None
    #: Of the normal distribution around 0.5 that free latents follow. Without one they are uniform.
    latent_std: float | None = None

    def x_ranges(self) -> list[tuple[float, float]]:
        """What the gap leaves of the front sprite's x."""
        if self.gap is None:
            return [(0.0, 1.0)]
        return [(low, high) for low, high in ((0.0, self.gap[0]), (self.gap[1], 1.0)) if low < high]

    def share_outside_gap(self) -> float:
        """The chance that a free x misses the gap."""
        cdf = float if self.latent_std is None else NormalDist(0.5, self.latent_std).cdf
        return sum(cdf(high) - cdf(low) for low, high in self.x_ranges()) / (cdf(1) - cdf(0))


def lay_out_planes(count: int, sprites: int, position: float, spacing: float | None) -> tuple[Plane, ...]:
    """Shares the planes among the sprites. In a sprite's planes, the pins in front of it rise from `position`.

    Those left over go to the back sprites, as it takes two pins in front of a sprite to uncover it. With fewer planes
    than sprites the front ones get them, so that no gap can swallow every plane.
    """
    each, left = divmod(count, sprites)
    shares = [each + (k >= sprites - left if each else k < left) for k in range(sprites)]
    if spacing is None:
        spacing = (1 - position) / max(shares)
    # Rounded, so that 0.1 + 3 × 0.3 is on the edge of the cube and not just inside or outside it.
    return tuple(Plane(k, round(position + i * spacing, 9)) for k, share in enumerate(shares) for i in range(share))
