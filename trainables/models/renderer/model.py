"""The sprite renderer: a model of slots, its scenes and its metrics.

Each of these metrics also exists with `val_` before it, on separate scenes. `checks` has those of the support itself.

r2_id, r2_all    Variance-weighted R², on fresh scenes from the support and on uniform ones. Each also has a `_clipped`
                 and a `_batched` form, which `scores.Scores` defines.
r2_gap           r2_id − r2_all.
mse_id, mse_all  The pixel MSE on the same two sets.
"""

import torch
from torch import Tensor

from ...packable import Data
from .config import RendererConfig
from .fused import FusedSlotModel
from .pictures import error_map, examples
from .scenes import build_data
from .scores import score


class Renderer(FusedSlotModel):
    config_class = RendererConfig

    def __init__(self, config: RendererConfig) -> None:
        super().__init__(config, config.sprites, 5, config.image_size)

    @staticmethod
    def data(config: RendererConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def evaluate(self, data: Data, config: RendererConfig) -> dict[str, Tensor | float]:
        metrics: dict[str, Tensor | float] = dict(data.held_out.checks)
        for split, prefix in (("test", ""), ("val", "val_")):
            for part, scenes in data.held_out.scenes[split].items():
                r2, batched, clipped, mse = score(self, scenes["latents"], scenes["images"])
                metrics |= {f"{prefix}r2_{part}": r2, f"{prefix}r2_{part}_batched": batched, f"{prefix}mse_{part}": mse}
                metrics[f"{prefix}r2_{part}_clipped"] = clipped
            metrics[f"{prefix}r2_gap"] = metrics[f"{prefix}r2_id"] - metrics[f"{prefix}r2_all"]
        held_out = data.held_out
        arrays = {"support": held_out.support.half()}
        if held_out.grid:
            arrays["error_map"] = error_map(self, held_out.grid)
        return metrics | arrays | examples(self, held_out.scenes["test"]["id"], held_out.scenes["test"]["all"])
