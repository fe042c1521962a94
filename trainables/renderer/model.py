"""The paper's three models, from two sprites' latents (batch, 2, 5) to an image (batch, 3, size, size).

Inside, images are (rows, channels, columns, batch), as the decoders give them.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ..packable import Data, Packable
from .config import RendererConfig
from .decoder import Decoder
from .pictures import error_map, examples
from .scenes import build_data
from .scores import score

#: A CPU takes a batch in parts whose largest activation has this many numbers, so that it stays in the cache.
NUMBERS_AT_ONCE = 2**22


def sigmoid_occlusion(front: Tensor, back: Tensor) -> Tensor:
    gate = front.sum(1, keepdim=True).sigmoid()
    return back.addcmul(gate, front - back)


def alpha_compositing(front: Tensor, back: Tensor) -> Tensor:
    """Each has three channels of colour, then α."""
    alpha1, alpha2 = front[:, 3:].clamp(0, 1), back[:, 3:].clamp(0, 1)
    return alpha1 * front[:, :3] + (1 - alpha1) * alpha2 * back[:, :3]


class Renderer(Packable):
    config_class = RendererConfig

    def __init__(self, config: RendererConfig) -> None:
        super().__init__(config)
        self.form = config.model
        self.scenes_at_once = max(1, NUMBERS_AT_ONCE // (config.channels * (config.image_size // 2) ** 2))
        count, latents, outputs = {"compositional": (2, 5, 3), "monolithic": (1, 10, 3), "rgba": (1, 5, 4)}[self.form]
        self.decoders = nn.ModuleList(
            Decoder(latents, config.width, config.channels, outputs, config.image_size) for _ in range(count)
        )

    @staticmethod
    def data(config: RendererConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def forward(self, latents: Tensor) -> Tensor:
        return torch.cat([self.render(part) for part in self.parts(latents)], 3).permute(3, 1, 0, 2)

    def parts(self, batch: Tensor) -> tuple[Tensor, ...]:
        return batch.split(self.scenes_at_once) if batch.is_cpu else (batch,)

    def render(self, latents: Tensor) -> Tensor:
        if self.form == "monolithic":
            return self.decoders[0](latents.flatten(1))
        front, back = self.decoders[0](latents[:, 0]), self.decoders[-1](latents[:, 1])
        return alpha_compositing(front, back) if self.form == "rgba" else sigmoid_occlusion(front, back)

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        errors = [
            mse_loss(self.render(latents), images.permute(2, 1, 3, 0).contiguous() / 255, reduction="sum")
            for latents, images in zip(self.parts(batch["latents"]), self.parts(batch["images"]), strict=True)
        ]
        return torch.stack(errors).sum() / batch["images"].numel()

    def evaluate(self, data: Data, config: RendererConfig) -> dict[str, Tensor | float]:
        metrics: dict[str, Tensor | float] = dict(data.held_out.checks)
        for split, prefix in (("test", ""), ("val", "val_")):
            for part, scenes in data.held_out.scenes[split].items():
                r2, batched, mse = score(self, scenes["latents"], scenes["images"])
                metrics |= {f"{prefix}r2_{part}": r2, f"{prefix}r2_{part}_batched": batched, f"{prefix}mse_{part}": mse}
            metrics[f"{prefix}r2_gap"] = metrics[f"{prefix}r2_id"] - metrics[f"{prefix}r2_all"]
        held_out = data.held_out
        arrays = {"support": held_out.support.half(), "error_map": error_map(self, held_out.grid)}
        return metrics | arrays | examples(self, held_out.scenes["test"]["id"], held_out.scenes["test"]["all"])
