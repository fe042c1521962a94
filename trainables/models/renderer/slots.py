"""The paper's three models, from the latents of some slots (batch, slots, latents) to images (batch, 3, size, size).

Slots are in order from the front. Inside, images are (rows, channels, columns, batch), as the decoders give them.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ...packable import Packable
from .config import SlotsConfig
from .decoder import Decoder

#: A CPU takes a batch in parts whose largest activation has this many numbers, so that it stays in the cache.
NUMBERS_AT_ONCE = 2**22


def sigmoid_occlusion(layers: Sequence[Tensor]) -> Tensor:
    def over(back: Tensor, front: Tensor) -> Tensor:
        return back.addcmul(front.sum(1, keepdim=True).sigmoid(), front - back)

    return functools.reduce(over, reversed(layers))


def alpha_compositing(layers: Sequence[Tensor]) -> Tensor:
    """Each has three channels of colour, then α."""
    alphas = [layer[:, 3:].clamp(0, 1) for layer in layers]
    image, clear = alphas[0] * layers[0][:, :3], 1 - alphas[0]
    for alpha, layer in zip(alphas[1:], layers[1:], strict=True):
        shown = clear * alpha
        image, clear = image + shown * layer[:, :3], clear - shown
    return image


class SlotModel(Packable):
    """Its data are {"latents": …, "images": … in 0 to 255}."""

    def __init__(self, config: SlotsConfig, slots: int, latents: int, image_size: int) -> None:
        super().__init__(config)
        self.form, width, channels = config.model, config.width, config.channels
        if self.form == "monolithic":  # it keeps about as many parameters as a decoder for each slot has
            width, channels = (round(size * math.sqrt(slots / 2)) for size in (width, channels))
        self.scenes_at_once = max(1, NUMBERS_AT_ONCE // (channels * (image_size // 2) ** 2))
        forms = {"compositional": (slots, latents, 3), "monolithic": (1, slots * latents, 3), "rgba": (1, latents, 4)}
        count, inputs, outputs = forms[self.form]
        self.decoders = nn.ModuleList(Decoder(inputs, width, channels, outputs, image_size) for _ in range(count))

    def forward(self, latents: Tensor) -> Tensor:
        return torch.cat([self.render(part) for part in self.parts(latents)], 3).permute(3, 1, 0, 2)

    def parts(self, batch: Tensor) -> tuple[Tensor, ...]:
        return batch.split(self.scenes_at_once) if batch.is_cpu else (batch,)

    def render(self, latents: Tensor) -> Tensor:
        if self.form == "monolithic":
            return self.decoders[0](latents.flatten(1))
        if self.form == "rgba":
            return alpha_compositing([self.decoders[0](own) for own in latents.unbind(1)])
        return sigmoid_occlusion([decoder(own) for decoder, own in zip(self.decoders, latents.unbind(1), strict=True)])

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        errors = [
            mse_loss(self.render(latents), images.permute(2, 1, 3, 0).contiguous() / 255, reduction="sum")
            for latents, images in zip(self.parts(batch["latents"]), self.parts(batch["images"]), strict=True)
        ]
        return torch.stack(errors).sum() / batch["images"].numel()
