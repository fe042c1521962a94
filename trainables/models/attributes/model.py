"""A learned component for each attribute, from latents (batch, 3) to an image (batch, 3, size, size).

φ₁ is the renderer's decoder, with one output channel. φ₂ and φ₃ each have three dense layers. φ₃ can give any symmetric
filter that falls with distance and sums to 1, which acts along rows and columns.

The metrics that end in `_id` and `_all`, and `r2_gap`, are as for the renderer. `r2_sharp` and `mse_sharp` are on
uniform rotations and colours with no blur, as are those of `scores`. Each also exists with `val_` before it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, mse_loss, pad

from ...packable import Data, Packable
from ..renderer.fused import FusedDecoder
from ..renderer.pictures import examples
from ..renderer.scores import score
from .config import AttributesConfig
from .drawing import convolve, normalised
from .scenes import build_data
from .scores import errors_by_attribute


def filter_network(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(1, width), nn.ELU(), nn.Linear(width, width), nn.ELU(), nn.Linear(width, outputs))


class Attributes(Packable):
    config_class = AttributesConfig
    suits_bfloat16 = True

    def __init__(self, config: AttributesConfig) -> None:
        super().__init__(config)
        self.shape = FusedDecoder(1, config.width, config.channels, 1, config.image_size)
        self.colour = filter_network(config.width, 3)
        self.blur = filter_network(config.width, config.image_size - 1)

    @staticmethod
    def data(config: AttributesConfig, device: torch.device) -> Data:
        return build_data(config, device)

    def forward(self, latents: Tensor) -> Tensor:
        rotation, colour, blur = (4 * latents - 2).split(1, 1)
        shape = self.shape(rotation).squeeze(1).permute(2, 0, 1)
        # Each tap is a share of the one before. A free filter can move the square out of sight, and stay there.
        taps = pad(logsigmoid(self.blur(blur).float()), (1, 0)).cumsum(1).exp()
        return convolve(shape, self.colour(colour), normalised(taps)).float()

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        return mse_loss(self(batch["latents"]), batch["images"] / 255)

    def evaluate(self, data: Data, config: AttributesConfig) -> dict[str, Tensor]:
        metrics: dict[str, Tensor] = {}
        for split, prefix in (("test", ""), ("val", "val_")):
            sets = data.held_out[split]
            own = errors_by_attribute(self, sets["sharp"]["latents"], sets["sharp"]["images"])
            for part, scenes in sets.items():
                own[f"r2_{part}"], _, _, own[f"mse_{part}"] = score(self, scenes["latents"], scenes["images"])
            own["r2_gap"] = own["r2_id"] - own["r2_all"]
            metrics |= {prefix + name: value for name, value in own.items()}
        return metrics | examples(self, data.held_out["test"]["id"], data.held_out["test"]["sharp"])
