"""The renderer's parameters, whose defaults are the paper's, and the names of its metrics."""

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

from ..config import Config, Neutral, SelectsData
from .geometry import Geometry, lay_out_planes

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

Support = Literal["random", "orthogonal", "orthogonal_normal", "orthogonal_broad", "orthogonal_gap", "diagonal"]

#: Scenes in a gap are drawn again, which takes too long if it leaves less than this share of them.
LEAST_OUTSIDE_GAP = 0.05


def _metrics() -> dict[str, Literal["higher", "lower"]]:
    metrics: dict[str, Literal["higher", "lower"]] = {}
    for prefix in ("", "val_"):
        metrics |= {prefix + name: "higher" for name in ("r2_id", "r2_all", "r2_id_batched", "r2_all_batched")}
        metrics |= {prefix + name: "lower" for name in ("r2_gap", "mse_id", "mse_all")}
    checks = ("coverage", "scene_coverage", "hole_radius", "hole_ratio", "hidden_sprites", "hidden_pixels")
    return metrics | dict.fromkeys(checks, "lower")


class RendererConfig(Config):
    metrics: ClassVar[dict[str, Literal["higher", "lower"]]] = _metrics()

    support: Annotated[Support, SelectsData] = "orthogonal"
    diagonal_delta: Annotated[float, Field(ge=0, le=1), SelectsData] = 0.1
    planes: Annotated[int | None, Field(ge=1, le=32), SelectsData, Neutral(None)] = None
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

    model: Literal["compositional", "monolithic", "rgba"] = "compositional"
    width: PositiveInt = Field(default_factory=lambda given: 320 if given.get("model") == "monolithic" else 256)
    channels: PositiveInt = Field(default_factory=lambda given: 64 if given.get("model") == "monolithic" else 32)
    inputs: Literal["raw", "scaled"] = "raw"

    epochs: PositiveInt = 2_000
    batch_size: PositiveInt = 512
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    lr_schedule: Literal["constant", "cosine"] = "cosine"
    lr_final: NonNegativeFloat = 1e-5
    weight_decay: NonNegativeFloat = 1e-5
    eval_every: PositiveInt = 100

    def geometry(self) -> Geometry:
        """The named support, with the geometry fields applied to it."""
        ends = self.gap_position - self.gap_width / 2, self.gap_position + self.gap_width / 2
        # Rounded as the pins are, so that an end that is meant to touch a pin does.
        gap = (round(ends[0], 9), round(ends[1], 9)) if self.gap or self.support == "orthogonal_gap" else None
        std = self.latent_std or (1.0 if self.support == "orthogonal_normal" else None)
        if self.support == "random":
            return Geometry(gap=gap, latent_std=std)
        if self.support == "diagonal":
            return Geometry(diagonal_delta=self.diagonal_delta, gap=gap, latent_std=std)
        count, spacing = (4, 0.3) if self.support == "orthogonal_broad" else (3, None)
        planes = lay_out_planes(self.planes or count, self.plane_position, self.plane_spacing or spacing)
        return Geometry(planes, self.plane_thickness, gap=gap, latent_std=std)

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("planes", "plane_position", "plane_spacing", "plane_thickness", "gap", "gap_position", "gap_width")
    @classmethod
    def _has_an_effect(cls, value: object, info: ValidationInfo) -> object:
        name, support = str(info.field_name), info.data.get("support")
        if support is None or value == cls.model_fields[name].default:
            return value
        if name.startswith("plane") and support in ("random", "diagonal"):
            reason = f"with support: {support}, which has no planes"
        elif name == "plane_spacing" and info.data.get("planes") in (1, 2):
            reason = "with fewer than 3 planes"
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
        if outside := [plane.pin for plane in geometry.planes if not 0 <= plane.pin <= 1]:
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
        # Memory goes with the pixels of a batch. At the paper's size a GPU takes five runs, and a CPU one.
        budget = 5 * 512 * 64**2 if gpu else 8 * 32 * 16**2
        return max(1, min(budget // (self.batch_size * self.image_size**2), super().pack_limit(gpu)))
