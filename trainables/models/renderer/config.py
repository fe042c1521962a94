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

#: The parameters' descriptions, which `catsweep list renderer` prints.
_ABOUT = {
    "model": (
        "compositional has a decoder for each sprite or object, and a sigmoid gate for occlusion. monolithic has one "
        "decoder for all the latents. rgba shares one decoder among the sprites or objects, and uses alpha "
        "compositing."
    ),
    "width": (
        "The width of a decoder's dense layers: 256 by default, or 320 for monolithic. A monolithic model of K "
        "sprites or objects multiplies it by sqrt(K / 2)."
    ),
    "channels": (
        "The channels of a decoder's convolutions: 32 by default, or 64 for monolithic. A monolithic model of K "
        "sprites or objects multiplies them by sqrt(K / 2)."
    ),
    "sprites": (
        "The number of sprites in a scene, with earlier ones in front. Each has five latents in [0, 1]: x, y, shape, "
        "size and hue."
    ),
    "support": (
        "Where training scenes are drawn: random is everywhere, and diagonal keeps the sprites' latents close to each "
        "other. orthogonal is a set of planes, each with one sprite free and the rest pinned (of two sprites, the "
        "second at 1, or the first at 0 or 0.5). orthogonal_normal draws the free latents from N(0.5, 1), "
        "orthogonal_broad pins the second at 1 or 0.7 or the first at 0 or 0.3, and orthogonal_gap leaves out scenes "
        "whose first sprite has its x in the gap, [0.05, 0.45] by default."
    ),
    "diagonal_delta": (
        "Half the width of the diagonal support, which is the whole space from 0.71 up. The paper uses 0.05, 0.1 and "
        "0.2. Other supports ignore it."
    ),
    "planes": (
        "The number of planes of an orthogonal support, at most 16 for each sprite. null means 2 * sprites - 1, or "
        "2 * sprites for orthogonal_broad. The sprites are free in equal shares of them: leftover planes free the "
        "back sprites, and with fewer planes than sprites only the front ones are ever free."
    ),
    "plane_position": (
        "The pins of sprites in front of the free one rise from here, and those behind it fall from 1 minus this. A "
        "sprite pinned at c has the latents (c, c, c, 0, c). For example, 5 planes at 0.1 pin the first sprite at "
        "0.1, 0.4 or 0.7, or the second at 0.9 or 0.6."
    ),
    "plane_spacing": (
        "The step between a sprite's pins, which needs more planes than sprites. null means "
        "(1 - plane_position) / ceil(planes / sprites), or 0.3 for orthogonal_broad. Pins must stay in [0, 1]."
    ),
    "plane_thickness": (
        "The span w of each pinned latent, which becomes (1 - w) * pin + w * u for a free u. At 1 a plane is the "
        "whole space."
    ),
    "gap": (
        "With any support, leaves out scenes whose first sprite has its x in the gap. A gap that holds a pin of that "
        "sprite removes the plane, unless its thickness reaches out of the gap. orthogonal_gap always has a gap."
    ),
    "gap_position": "The centre of the gap. The gap includes both of its ends, and may reach past 0 or 1.",
    "gap_width": "The width of the gap. At least 5% of the draws of a free x must miss the gap.",
    "latent_std": (
        "Draws free latents, or the place along the diagonal, from a normal distribution around 0.5 with this "
        "standard deviation, truncated to [0, 1]. null means uniform, or 1 for orthogonal_normal."
    ),
    "density": (
        "The share of train_scenes that are distinct. They are repeated to fill the set, so the number of steps stays "
        "the same."
    ),
    "data_seed": "The seed that draws the data. It is separate from the run's seed.",
    "train_scenes": "The number of training scenes.",
    "eval_scenes": (
        "The number of scenes in each of four held-out sets: on the support and uniform, for test and for val."
    ),
    "image_size": "The side of an image in pixels. Scenes are drawn at 64, and averaged down.",
    "inputs": (
        "raw gives the model each latent in its own range, as Spriteworld takes it. scaled stretches each to [-2, 2], "
        "which a small network learns from faster."
    ),
}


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
    model: Annotated[Literal["compositional", "monolithic", "rgba"], Field(description=_ABOUT["model"])] = (
        "compositional"
    )
    width: Annotated[PositiveInt, Field(description=_ABOUT["width"])] = Field(
        default_factory=lambda given: 320 if given.get("model") == "monolithic" else 256
    )
    channels: Annotated[PositiveInt, Field(description=_ABOUT["channels"])] = Field(
        default_factory=lambda given: 64 if given.get("model") == "monolithic" else 32
    )


class RendererConfig(SlotsConfig):
    metrics: ClassVar[dict[str, Better]] = _metrics()

    sprites: Annotated[PositiveInt, Field(description=_ABOUT["sprites"]), Neutral(2)] = 2
    support: Annotated[Support, Field(description=_ABOUT["support"]), SelectsData] = "orthogonal"
    diagonal_delta: Annotated[float, Field(ge=0, le=1, description=_ABOUT["diagonal_delta"]), SelectsData] = 0.1
    planes: Annotated[int | None, Field(ge=1, description=_ABOUT["planes"]), SelectsData, Neutral(None)] = None
    plane_position: Annotated[
        float, Field(ge=0, le=1, description=_ABOUT["plane_position"]), SelectsData, Neutral(0.0)
    ] = 0.0
    plane_spacing: Annotated[
        float | None, Field(gt=0, le=1, description=_ABOUT["plane_spacing"]), SelectsData, Neutral(None)
    ] = None
    plane_thickness: Annotated[
        float, Field(ge=0, le=1, description=_ABOUT["plane_thickness"]), SelectsData, Neutral(0.0)
    ] = 0.0
    gap: Annotated[bool, Field(description=_ABOUT["gap"]), SelectsData, Neutral(False)] = False
    gap_position: Annotated[
        float, Field(ge=0, le=1, description=_ABOUT["gap_position"]), SelectsData, Neutral(0.25)
    ] = 0.25
    gap_width: Annotated[float, Field(gt=0, le=0.9, description=_ABOUT["gap_width"]), SelectsData, Neutral(0.4)] = 0.4
    latent_std: Annotated[
        float | None, Field(ge=0.05, le=1, description=_ABOUT["latent_std"]), SelectsData, Neutral(None)
    ] = None
    density: Annotated[float, Field(gt=0, le=1, description=_ABOUT["density"]), SelectsData, Neutral(1.0)] = 1.0
    data_seed: Annotated[NonNegativeInt, Field(description=_ABOUT["data_seed"]), SelectsData] = 0
    train_scenes: Annotated[PositiveInt, Field(description=_ABOUT["train_scenes"])] = 100_000
    eval_scenes: Annotated[int, Field(ge=2, description=_ABOUT["eval_scenes"])] = 10_000
    image_size: Annotated[Literal[8, 16, 32, 64], Field(description=_ABOUT["image_size"])] = 64
    inputs: Annotated[Literal["raw", "scaled"], Field(description=_ABOUT["inputs"])] = "raw"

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
