"""The renderer's models with three slots, and their scores on and off the support.

The metrics are as for the renderer: `_id` on the held-out tenth of the support, and `_ood` on every scene off it.
`train_scenes`, `id_scenes` and `ood_scenes` are the sizes of the three sets. The paper's are 4,523, 502 and 8,120.

As in the paper there is no validation set, so a search selects on the scenes that it reports.
"""

import torch
from torch import Tensor

from ...packable import Data
from ..renderer.fused import FusedSlotModel
from ..renderer.pictures import examples
from ..renderer.scores import score
from .config import ClevrConfig
from .folder import LATENTS, OBJECTS
from .scenes import build_data


class Clevr(FusedSlotModel):
    config_class = ClevrConfig

    def __init__(self, config: ClevrConfig) -> None:
        super().__init__(config, OBJECTS, len(LATENTS), config.image_size)

    @staticmethod
    def data(config: ClevrConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def evaluate(self, data: Data, config: ClevrConfig) -> dict[str, Tensor | float]:
        metrics: dict[str, Tensor | float] = {"train_scenes": len(data.train["latents"])}
        for part, scenes in data.held_out.items():
            r2, batched, _, mse = score(self, scenes["latents"], scenes["images"])
            metrics |= {f"r2_{part}": r2, f"r2_{part}_batched": batched, f"mse_{part}": mse}
            metrics[f"{part}_scenes"] = len(scenes["latents"])
        metrics["r2_gap"] = metrics["r2_id"] - metrics["r2_ood"]
        return metrics | examples(self, data.held_out["id"], data.held_out["ood"])
