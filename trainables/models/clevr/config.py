"""The parameters of the model of CLEVR, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, ValidationInfo, field_validator

from ...config import Better, Folder, SelectsData
from ..renderer.config import SlotsConfig
from .folder import DOWNLOAD, OBJECTS, fingerprint

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

#: The parameters' descriptions, which `catsweep list clevr` prints.
_ABOUT = {
    "folder": (
        "It is the path of CLEVR's folder, as in --set params.folder=CLEVR_v1.0. A path in a sweep file is relative "
        f"to that file. {DOWNLOAD}"
    ),
    "delta": (
        "A scene is on the support if some object is nearer than this to the base object: a small green sphere in the "
        "middle, turned half way. The default is the paper's."
    ),
    "distance": "The distance that delta bounds. maximum is the largest difference in any one latent.",
    "gap": "With true, a scene is off the support if the object nearest to the camera has its x in the gap.",
    "gap_position": "The centre of the gap, for an x in [0, 1]. It needs gap: true.",
    "gap_width": "The width of the gap. It needs gap: true.",
    "data_seed": "The seed that picks the tenth of the support that is held out.",
    "image_size": "The side of an image in pixels. The whole picture is averaged down to a square.",
}


class ClevrConfig(SlotsConfig):
    metrics: ClassVar[dict[str, Better]] = {
        **dict.fromkeys(("r2_id", "r2_ood", "r2_id_batched", "r2_ood_batched"), "higher"),
        **dict.fromkeys(("r2_gap", "mse_id", "mse_ood"), "lower"),
        **dict.fromkeys(("train_scenes", "id_scenes", "ood_scenes"), "neither"),
    }

    folder: Annotated[str, Field(description=_ABOUT["folder"]), Folder(fingerprint)]
    delta: Annotated[PositiveFloat, Field(description=_ABOUT["delta"])] = 0.495
    distance: Annotated[Literal["maximum", "euclidean"], Field(description=_ABOUT["distance"])] = "maximum"
    gap: Annotated[bool, Field(description=_ABOUT["gap"])] = False
    gap_position: Annotated[float, Field(ge=0, le=1, description=_ABOUT["gap_position"])] = 0.5
    gap_width: Annotated[float, Field(gt=0, le=0.9, description=_ABOUT["gap_width"])] = 0.4
    data_seed: Annotated[NonNegativeInt, Field(description=_ABOUT["data_seed"]), SelectsData] = 0
    image_size: Annotated[Literal[8, 16, 32, 64, 128], Field(description=_ABOUT["image_size"])] = 128

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("gap_position", "gap_width")
    @classmethod
    def _has_an_effect(cls, value: float, info: ValidationInfo) -> float:
        if value != cls.model_fields[str(info.field_name)].default and info.data.get("gap") is False:
            raise ValueError(f"{info.field_name} has no effect without gap: true. It should be left out")
        return value

    def pack_limit(self, gpu: bool) -> int:
        return self.runs_that_fit(gpu, OBJECTS, self.image_size)
