"""The renderer's parameters, whose defaults are the paper's, and the names of its metrics."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from ..config import Config, SelectsData

#: Part of every run's id. Raise it whenever a seeded run's numbers change.
VERSION = "1"

Support = Literal["random", "orthogonal", "orthogonal_normal", "orthogonal_broad", "orthogonal_gap", "diagonal"]


def _metrics() -> dict[str, Literal["higher", "lower"]]:
    metrics: dict[str, Literal["higher", "lower"]] = {}
    for prefix in ("", "val_"):
        metrics |= {prefix + name: "higher" for name in ("r2_id", "r2_all", "r2_id_batched", "r2_all_batched")}
        metrics |= {prefix + name: "lower" for name in ("r2_gap", "mse_id", "mse_all")}
    return metrics


class RendererConfig(Config):
    metrics: ClassVar[dict[str, Literal["higher", "lower"]]] = _metrics()

    support: Annotated[Support, SelectsData] = "orthogonal"
    diagonal_delta: Annotated[float, Field(ge=0, le=1), SelectsData] = 0.1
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

    def pack_limit(self, gpu: bool) -> int:
        # Memory goes with the pixels of a batch. At the paper's size a GPU takes five runs, and a CPU one.
        budget = 5 * 512 * 64**2 if gpu else 8 * 32 * 16**2
        return max(1, min(budget // (self.batch_size * self.image_size**2), super().pack_limit(gpu)))
