"""The supports and data sets. Each set is {"latents": (scenes, 3), "images": (scenes, 3, size, size) in bytes}."""

import torch
from torch import Generator, Tensor

from ...engine.draws import generator
from ...packable import Data
from ..renderer.supports import diagonal_support
from .config import AttributesConfig
from .drawing import BLUR, draw


def sample_support(config: AttributesConfig, scenes: int, rng: Generator) -> Tensor:
    """Draws latents. The orthogonal support is three lines through one scene, each with one attribute free."""
    if config.support == "diagonal":
        return diagonal_support((scenes, 3, 1), config.diagonal_delta, None, rng).squeeze(2)
    latents = torch.rand(scenes, 3, generator=rng)
    if config.support == "random":
        return latents
    is_free = torch.randint(3, (scenes, 1), generator=rng) == torch.arange(3)
    return latents.where(is_free, torch.tensor([0, 0, config.pinned_blur]))


def build_data(config: AttributesConfig, device: torch.device) -> Data:
    """Held out are more scenes from the support ("id"), uniform ones ("all"), and those unblurred ("sharp")."""

    def rng(name: str) -> Generator:
        return generator("cpu", "attributes", name, config.data_seed)

    def drawn(latents: Tensor) -> dict[str, Tensor]:
        return {"latents": latents.to(device), "images": draw(latents.to(device), config.image_size)}

    def held_out(split: str) -> dict[str, dict[str, Tensor]]:
        on_support = sample_support(config, config.eval_scenes, rng(f"{split} id"))
        anywhere = torch.rand(config.eval_scenes, 3, generator=rng(f"{split} all"))
        sharp = anywhere * (torch.arange(3) != BLUR)
        return {"id": drawn(on_support), "all": drawn(anywhere), "sharp": drawn(sharp)}

    train = drawn(sample_support(config, config.train_scenes, rng("train")))
    return Data(train, {split: held_out(split) for split in ("test", "val")})
