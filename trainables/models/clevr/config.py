"""The parameters of the model of CLEVR, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, ValidationInfo, field_validator

from ...config import Better, Folder, SelectsData
from ..renderer.config import SlotsConfig
from .folder import DOWNLOAD, OBJECTS, fingerprint

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

_ABOUT_FOLDER = f"It is CLEVR's folder, as in --set params.folder=CLEVR_v1.0. {DOWNLOAD}"


class ClevrConfig(SlotsConfig):
    metrics: ClassVar[dict[str, Better]] = {
        **dict.fromkeys(("r2_id", "r2_ood", "r2_id_batched", "r2_ood_batched"), "higher"),
        **dict.fromkeys(("r2_gap", "mse_id", "mse_ood"), "lower"),
        **dict.fromkeys(("train_scenes", "id_scenes", "ood_scenes"), "neither"),
    }

    folder: Annotated[str, Field(description=_ABOUT_FOLDER), Folder(fingerprint)]
    delta: PositiveFloat = 0.495
    distance: Literal["maximum", "euclidean"] = "maximum"
    gap: bool = False
    gap_position: Annotated[float, Field(ge=0, le=1)] = 0.5
    gap_width: Annotated[float, Field(gt=0, le=0.9)] = 0.4
    data_seed: Annotated[NonNegativeInt, SelectsData] = 0
    image_size: Literal[8, 16, 32, 64, 128] = 128

    # A stored config has every default written out, so only another value shows that a field was set.
    @field_validator("gap_position", "gap_width")
    @classmethod
    def _has_an_effect(cls, value: float, info: ValidationInfo) -> float:
        if value != cls.model_fields[str(info.field_name)].default and info.data.get("gap") is False:
            raise ValueError(f"{info.field_name} has no effect without gap: true. It should be left out")
        return value

    def pack_limit(self, gpu: bool) -> int:
        return self.runs_that_fit(gpu, OBJECTS, self.image_size)
