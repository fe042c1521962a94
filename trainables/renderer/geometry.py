"""A support as plain numbers, in unit latents. Free of torch, so that a config can be checked without it."""

from dataclasses import dataclass
from statistics import NormalDist

FRONT, BACK = range(2)


@dataclass(frozen=True)
class Plane:
    """Leaves one sprite free, and pins `sprite` at (pin, pin, pin, 0, pin)."""

    sprite: int
    pin: float


@dataclass(frozen=True)
class Geometry:
    """Planes, or a diagonal band, or with neither the whole space."""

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


def lay_out_planes(count: int, position: float, spacing: float | None) -> tuple[Plane, ...]:
    """The front sprite's pins rise from `position`, and the back one's fall from 1 − `position`.

    The front gets an odd plane, as it takes two of its pins to uncover the back sprite. A lone plane leaves the front
    free, so that no gap can swallow every plane.
    """
    back = max(1, count // 2)
    if spacing is None:
        spacing = (1 - position) / max(back, count - back)
    # Rounded, so that 0.1 + 3 × 0.3 is on the edge of the cube and not just inside or outside it.
    steps = [round(position + i * spacing, 9) for i in range(count)]
    return (*(Plane(BACK, 1 - s) for s in steps[:back]), *(Plane(FRONT, s) for s in steps[: count - back]))
