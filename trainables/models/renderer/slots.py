"""The paper's three models, from the latents of some slots (batch, slots, latents) to images (batch, 3, size, size).

Slots are in order from the front.
"""

import math
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ...packable import Packable
from .composition import alpha_compositing, sigmoid_occlusion
from .config import SlotsConfig
from .decoder import Decoder


class SlotModel(Packable):
    """Its data are {"latents": …, "images": … in 0 to 255}."""

    decoder_class: ClassVar[type[Decoder]] = Decoder
    suits_bfloat16 = True

    def __init__(self, config: SlotsConfig, slots: int, latents: int, image_size: int) -> None:
        super().__init__(config)
        self.form = config.model
        width, self.channels = config.width, config.channels
        if self.form == "monolithic":
            count, inputs, outputs = 1, slots * latents, 3
            # It keeps about as many parameters as a decoder for each slot has.
            width, self.channels = (round(size * math.sqrt(slots / 2)) for size in (width, self.channels))
        elif self.form == "rgba":
            count, inputs, outputs = 1, latents, 4
        else:
            count, inputs, outputs = slots, latents, 3
        self.decoders = nn.ModuleList(
            self.decoder_class(inputs, width, self.channels, outputs, image_size) for _ in range(count)
        )

    def render(self, latents: Tensor) -> Tensor:
        """Equation 1, f(z) = C(φ₁(z₁), …, φ_K(z_K)). The monolithic model has one φ for all of z, and no C."""
        if self.form == "monolithic":
            return self.decoders[0](latents.flatten(1))
        zs = latents.unbind(1)
        if self.form == "rgba":
            return alpha_compositing([self.decoders[0](z) for z in zs])
        return sigmoid_occlusion([phi(z) for phi, z in zip(self.decoders, zs, strict=True)])

    def forward(self, latents: Tensor) -> Tensor:
        return self.render(latents)

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        return mse_loss(self(batch["latents"]), batch["images"] / 255)
