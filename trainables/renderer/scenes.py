"""The renderer's data sets. Each is {"latents": (scenes, 2, 5), "images": (scenes, 3, size, size) in 0 to 255}."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..engine.draws import generator
from ..packable import Data
from .config import RendererConfig, Support
from .sprites import SIZE, occlude, raw_latents, scaled_latents
from .supports import sample_support


def build_data(config: RendererConfig, device: torch.device) -> Data:
    """Training scenes from the support. Held out: more of those ("id") and uniform ones ("all"), for test and val."""

    def draw(name: str, support: Support, scenes: int) -> dict[str, Tensor]:
        rng = generator("cpu", "renderer", name, config.data_seed)
        raw = raw_latents(sample_support(support, scenes, rng, config.diagonal_delta)).to(device)
        latents = scaled_latents(raw) if config.inputs == "scaled" else raw
        return {"latents": latents, "images": images(raw, config.image_size)}

    sources: dict[str, Support] = {"id": config.support, "all": "random"}
    held_out = {
        split: {part: draw(f"{split} {part}", support, config.eval_scenes) for part, support in sources.items()}
        for split in ("test", "val")
    }
    return Data(draw("train", config.support, config.train_scenes), held_out)


def images(raw: Tensor, size: int) -> Tensor:
    """Full-size scenes stay bytes. Smaller ones are averaged down from those, and kept as floats."""
    drawn = raw.new_empty((len(raw), 3, size, size), dtype=torch.uint8 if size == SIZE else torch.float32)
    chunk = 8192 if raw.is_cuda else 256
    for part, target in zip(raw.split(chunk), drawn.split(chunk), strict=True):
        scenes = occlude(part)
        target.copy_(scenes if size == SIZE else avg_pool2d(scenes.float(), SIZE // size))
    return drawn
