"""Faster forms of `decoder` and `slots`, with the same parameters. A test holds values and gradients equal to theirs.

Runs use these classes. They keep `render` and the composition functions, and the plain and the fused classes load each
other's `state_dict`. Inside, images are laid out as (rows, channels, columns, batch).
"""

from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import elu, mse_loss

from .config import SlotsConfig
from .decoder import START, Decoder, Stage
from .doubling import TILE, apply_stages, has_kernel
from .slots import SlotModel

#: Images smaller than this gain nothing from the CPU's kernel.
KERNEL_FROM = 32
#: A CPU takes a batch in parts whose largest activation has this many numbers, so that it stays in the cache.
NUMBERS_AT_ONCE = 2**22


def doubling_with_taps(size: int) -> Tensor:
    """Returns (2·size, size, 2): bilinear doubling along one axis, corners aligned, for each of a kernel's two taps.

    The second tap reads the next position, which at the end is the zero padding.
    """
    position = torch.linspace(0, size - 1, 2 * size, dtype=torch.float64)
    doubling = (1 - (position[:, None] - torch.arange(size)).abs()).clamp(min=0)
    shifted = torch.cat([doubling[1:], torch.zeros(1, size)])
    return torch.stack([doubling, shifted], 2).float()


def with_batch_last(images: Tensor) -> Tensor:
    """Copies (batch, channels, rows, columns) into the layout inside. Two near moves are faster than one far one."""
    return images.permute(2, 1, 0, 3).contiguous().mT.contiguous()


class FusedStage(Stage):
    """A stage as three matrix products.

    Doubling treats each channel alone, so the channels can be mixed first, at the low resolution, once for each tap.
    With the channels between the rows and the columns, each tap comes out beside the axis that it shifts, and nothing
    has to be transposed.
    """

    down: Tensor
    across: Tensor

    def __init__(self, inputs: int, outputs: int, last: bool, size: int) -> None:
        super().__init__(inputs, outputs, last)
        self.register_buffer("down", doubling_with_taps(size).flatten(1), persistent=False)
        self.register_buffer("across", doubling_with_taps(size).mT.flatten(1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Maps (size, inputs, size, batch) to (2·size, outputs, 2·size, batch)."""
        size, inputs, _, batch = x.shape
        mixing = self.weight.permute(2, 0, 3, 1).reshape(-1, inputs)
        taps = mixing.expand(size, -1, -1) @ x.flatten(2)  # (row, tap down, outputs, tap right, column, batch)
        wide = self.across @ taps.view(-1, 2 * size, batch)
        # In place before the view: autograd would copy the image for each change to a view of it.
        full = (self.down @ wide.view(2 * size, -1)).add_(self.bias[:, None].expand(-1, 2 * size * batch).flatten())
        return (full if self.last else elu(full, inplace=True)).view(2 * size, -1, 2 * size, batch)


class FusedDecoder(Decoder):
    """On a CPU, all the stages of a large image are one compiled kernel."""

    def build_stage(self, inputs: int, outputs: int, last: bool, size: int) -> Stage:
        return FusedStage(inputs, outputs, last, size)

    def forward(self, latents: Tensor) -> Tensor:
        """Maps (batch, latents) to (rows, outputs, columns, batch)."""
        x = self.smallest_image(latents).permute(2, 1, 3, 0).contiguous()
        if START * 2 ** len(self.stages) >= KERNEL_FROM and has_kernel(x):
            return apply_stages(x, [(stage.weight, stage.bias) for stage in cast(Iterable[Stage], self.stages)])
        return self.stages(x).float()


class FusedSlotModel(SlotModel):
    """Takes and gives what `SlotModel` does. Only `render` has the layout of the fused decoders."""

    decoder_class = FusedDecoder

    def __init__(self, config: SlotsConfig, slots: int, latents: int, image_size: int) -> None:
        super().__init__(config, slots, latents, image_size)
        scenes = max(1, NUMBERS_AT_ONCE // (self.channels * (image_size // 2) ** 2))
        self.scenes_at_once = scenes - scenes % TILE if scenes > TILE else scenes

    def parts(self, batch: Tensor) -> tuple[Tensor, ...]:
        """Splits a batch into parts that fit a CPU's cache. A GPU takes it whole."""
        return batch.split(self.scenes_at_once) if batch.is_cpu else (batch,)

    def forward(self, latents: Tensor) -> Tensor:
        return torch.cat([self.render(part) for part in self.parts(latents)], 3).permute(3, 1, 0, 2)

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        errors = [
            mse_loss(self.render(latents), with_batch_last(images) / 255, reduction="sum")
            for latents, images in zip(self.parts(batch["latents"]), self.parts(batch["images"]), strict=True)
        ]
        return torch.stack(errors).sum() / batch["images"].numel()
