"""The parameters of the model of attributes, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from ...config import Better, SelectsData
from ..renderer.config import TrainingConfig

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

#: The range of rotations is also scored in this many equal parts.
PARTS = 4

#: The parameters' descriptions, which `catsweep list attributes` prints.
_ABOUT = {
    "support": (
        "How a training scene's rotation, colour and blur are drawn: with random, all three are uniform. diagonal "
        "keeps every two near their diagonal, so the blur grows with the angle. With orthogonal, one is uniform, and "
        "the others are those of the scene (0, 0, pinned_blur)."
    ),
    "diagonal_delta": (
        "Half the width of the diagonal support, which is the whole space from 0.71 up. It needs support: diagonal."
    ),
    "pinned_blur": (
        "The blur at which the orthogonal support shows its rotations and colours. At 1 the blur hides the rotation. "
        "It needs support: orthogonal."
    ),
    "data_seed": "The seed that draws the data. It is separate from the run's seed.",
    "train_scenes": "The number of training scenes.",
    "eval_scenes": "The number of scenes in each held-out set.",
    "image_size": "The side of an image in pixels.",
    "width": "The width of the dense layers in all three components.",
    "channels": "The channels of the convolutions that draw the square.",
}


def _metrics() -> dict[str, Better]:
    metrics: dict[str, Better] = {}
    errors = ("r2_gap", "mse_id", "mse_all", "mse_sharp", "mse_rotation", "mse_colour", "mse_brightness", "angle_error")
    parts = [f"angle_error_part_{part}" for part in range(1, PARTS + 1)]
    for prefix in ("", "val_"):
        metrics |= {prefix + name: "higher" for name in ("r2_id", "r2_all", "r2_sharp")}
        metrics |= {prefix + name: "lower" for name in (*errors, *parts)}
    return metrics


class AttributesConfig(TrainingConfig):
    metrics: ClassVar[dict[str, Better]] = _metrics()

    support: Annotated[
        Literal["random", "orthogonal", "diagonal"], Field(description=_ABOUT["support"]), SelectsData
    ] = "diagonal"
    diagonal_delta: Annotated[float, Field(ge=0, le=1, description=_ABOUT["diagonal_delta"]), SelectsData] = 0.1
    pinned_blur: Annotated[float, Field(ge=0, le=1, description=_ABOUT["pinned_blur"]), SelectsData] = 1.0
    data_seed: Annotated[NonNegativeInt, Field(description=_ABOUT["data_seed"]), SelectsData] = 0
    train_scenes: Annotated[PositiveInt, Field(description=_ABOUT["train_scenes"])] = 100_000
    eval_scenes: Annotated[int, Field(ge=2, description=_ABOUT["eval_scenes"])] = 10_000
    image_size: Annotated[Literal[16, 32, 64], Field(description=_ABOUT["image_size"])] = 64

    width: Annotated[PositiveInt, Field(description=_ABOUT["width"])] = 256
    channels: Annotated[PositiveInt, Field(description=_ABOUT["channels"])] = 32

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("diagonal_delta", "pinned_blur")
    @classmethod
    def _has_an_effect(cls, value: float, info: ValidationInfo) -> float:
        name = str(info.field_name)
        needed = "diagonal" if name == "diagonal_delta" else "orthogonal"
        if value != cls.model_fields[name].default and info.data.get("support", needed) != needed:
            raise ValueError(f"{name} has no effect without support: {needed}. It should be left out")
        return value

    def pack_limit(self, gpu: bool) -> int:
        return self.runs_that_fit(gpu, 1, self.image_size)
