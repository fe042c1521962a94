"""The renderer's parameters, whose defaults are the paper's, and the names of its metrics."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ...config import Better, Config, Neutral, SelectsData
from .geometry import SupportGeometry, lay_out_planes

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

Support = Literal["random", "orthogonal", "orthogonal_normal", "orthogonal_broad", "orthogonal_gap", "diagonal"]

#: Scenes in a gap are drawn again, which takes too long if it leaves less than this share of them.
LEAST_OUTSIDE_GAP = 0.05
MOST_PLANES_PER_SPRITE = 16


def _metrics() -> dict[str, Better]:
    metrics: dict[str, Better] = {}
    for prefix in ("", "val_"):
        metrics |= {
            f"{prefix}r2_{part}{kind}": "higher" for kind in ("", "_batched", "_clipped") for part in ("id", "all")
        }
        metrics |= {prefix + name: "lower" for name in ("r2_gap", "mse_id", "mse_all")}
    checks = ("coverage", "scene_coverage", "hole_radius", "hole_ratio", "hidden_sprites", "hidden_pixels")
    return metrics | dict.fromkeys(checks, "lower")


class TrainingConfig(Config):
    """How the paper trains each of its models."""

    epochs: PositiveInt = 2_000
    batch_size: PositiveInt = 512
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    lr_schedule: Literal["constant", "cosine"] = "cosine"
    lr_final: NonNegativeFloat = 1e-5
    weight_decay: NonNegativeFloat = 1e-5
    eval_every: PositiveInt = 100

    def runs_that_fit(self, gpu: bool, decoders: int, image_size: int) -> int:
        # Memory goes with the pixels of a batch. With the paper's two sprites a GPU takes five runs, and a CPU one.
        budget = 2 * (5 * 512 * 64**2 if gpu else 8 * 32 * 16**2)
        return max(1, min(budget // (decoders * self.batch_size * image_size**2), super().pack_limit(gpu)))


class SlotsConfig(TrainingConfig):
    model: Literal["compositional", "monolithic", "rgba"] = "compositional"
    width: PositiveInt = Field(default_factory=lambda given: 320 if given.get("model") == "monolithic" else 256)
    channels: PositiveInt = Field(default_factory=lambda given: 64 if given.get("model") == "monolithic" else 32)


class RendererConfig(SlotsConfig):
    metrics: ClassVar[dict[str, Better]] = _metrics()

    sprites: Annotated[PositiveInt, Neutral(2)] = 2
    support: Annotated[Support, SelectsData] = "orthogonal"
    diagonal_delta: Annotated[float, Field(ge=0, le=1), SelectsData] = 0.1
    planes: Annotated[int | None, Field(ge=1), SelectsData, Neutral(None)] = None
    plane_position: Annotated[float, Field(ge=0, le=1), SelectsData, Neutral(0.0)] = 0.0
    plane_spacing: Annotated[float | None, Field(gt=0, le=1), SelectsData, Neutral(None)] = None
    plane_thickness: Annotated[float, Field(ge=0, le=1), SelectsData, Neutral(0.0)] = 0.0
    gap: Annotated[bool, SelectsData, Neutral(False)] = False
    gap_position: Annotated[float, Field(ge=0, le=1), SelectsData, Neutral(0.25)] = 0.25
    gap_width: Annotated[float, Field(gt=0, le=0.9), SelectsData, Neutral(0.4)] = 0.4
    latent_std: Annotated[float | None, Field(ge=0.05, le=1), SelectsData, Neutral(None)] = None
    density: Annotated[float, Field(gt=0, le=1), SelectsData, Neutral(1.0)] = 1.0
    data_seed: Annotated[NonNegativeInt, SelectsData] = 0
    train_scenes: PositiveInt = 100_000
    eval_scenes: Annotated[int, Field(ge=2)] = 10_000
    image_size: Literal[8, 16, 32, 64] = 64
    inputs: Literal["raw", "scaled"] = "raw"

    def geometry(self) -> SupportGeometry:
        """The named support, with the geometry fields applied to it."""
        ends = self.gap_position - self.gap_width / 2, self.gap_position + self.gap_width / 2
        # Rounded as the pins are, so that an end that is meant to touch a pin does.
        gap = (round(ends[0], 9), round(ends[1], 9)) if self.gap or self.support == "orthogonal_gap" else None
        std = self.latent_std or (1.0 if self.support == "orthogonal_normal" else None)
        if self.support == "random" or self.sprites == 1:
            return SupportGeometry(self.sprites, gap=gap, latent_std=std)
        if self.support == "diagonal":
            return SupportGeometry(self.sprites, diagonal_delta=self.diagonal_delta, gap=gap, latent_std=std)
        count, spacing = (2 * self.sprites, 0.3) if self.support == "orthogonal_broad" else (2 * self.sprites - 1, None)
        planes = lay_out_planes(self.planes or count, self.sprites, self.plane_position, self.plane_spacing or spacing)
        return SupportGeometry(self.sprites, planes, self.plane_thickness, gap=gap, latent_std=std)

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("planes", "plane_position", "plane_spacing", "plane_thickness", "gap", "gap_position", "gap_width")
    @classmethod
    def _has_an_effect(cls, value: object, info: ValidationInfo) -> object:
        name, support, sprites = str(info.field_name), info.data.get("support"), info.data.get("sprites")
        if support is None or sprites is None or value == cls.model_fields[name].default:
            return value
        if name == "planes" and isinstance(value, int) and value > MOST_PLANES_PER_SPRITE * sprites:
            raise ValueError(f"it should be at most {MOST_PLANES_PER_SPRITE * sprites}, for {sprites} sprites")
        if name.startswith("plane") and support in ("random", "diagonal"):
            reason = f"with support: {support}, which has no planes"
        elif name.startswith("plane") and sprites == 1:
            reason = "with one sprite, which is always free"
        elif name == "plane_spacing" and (info.data.get("planes") or math.inf) <= sprites:
            reason = f"with fewer than {sprites + 1} planes"
        elif name == "gap" and support == "orthogonal_gap":
            reason = "with support: orthogonal_gap, which always has one"
        elif name.startswith("gap_") and support != "orthogonal_gap" and not info.data.get("gap"):
            reason = "without gap: true"
        else:
            return value
        raise ValueError(f"{name} has no effect {reason}. It should be left out")

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        geometry = self.geometry()
        if outside := [plane.step for plane in geometry.planes if plane.step > 1]:
            raise ValueError(
                f"a plane would be pinned at {outside[-1]:g}, outside [0, 1]. "
                "Lower planes, plane_position or plane_spacing."
            )
        if len(set(geometry.planes)) < len(geometry.planes):
            raise ValueError("two planes would coincide. Lower plane_position, or raise plane_spacing.")
        if (left := geometry.share_outside_gap()) < LEAST_OUTSIDE_GAP:
            raise ValueError(
                f"the gap leaves {left:.1%} of the front sprite's x, and must leave {LEAST_OUTSIDE_GAP:.0%}. "
                "Lower gap_width, move gap_position away from 0.5, or raise latent_std."
            )
        return self

    def pack_limit(self, gpu: bool) -> int:
        return self.runs_that_fit(gpu, self.sprites, self.image_size)
