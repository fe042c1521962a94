"""Splits CLEVR's scenes by the paper's Equation 31, and loads their images.

The paper gives δ, but neither the base, the norm nor the gap. The default is the maximum norm, because at the paper's δ
it puts about the paper's share of uniformly drawn scenes on the support. In effect, those are the scenes with a small
sphere that isn't yellow. Scenes in the gap count as off the support.

The counts may differ from the paper's for another reason too: CLEVR v1.0 describes the scenes of only 85,000 of its
100,000 images, and the paper doesn't say where its 13,145 came from.

Each set is {"latents": (scenes, 3, 7) stretched to [−2, 2], "images": (scenes, 3, size, size) in bytes}.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...engine.draws import generator
from ...packable import Data
from .config import ClevrConfig
from .folder import DOWNLOAD, LATENTS, Scene, read_scenes

#: Every slot's base configuration: a small green sphere in the middle, turned half way. The material doesn't count, as
#: the paper doesn't list it.
BASE = (0.5, 0.5, 0.5, 3 / 7, 0.0, 0.5)
#: One in this many of the support's scenes is held out.
HELD_OUT = 10


def on_support(latents: Tensor, config: ClevrConfig) -> Tensor:
    """Says for each scene, (3, 7) in [0, 1], whether an object is near its base and the nearest isn't in the gap."""
    offsets = latents[..., : len(BASE)] - latents.new_tensor(BASE)
    distances = offsets.norm(p=math.inf if config.distance == "maximum" else 2, dim=2)
    in_gap = (latents[:, 0, LATENTS.index("x")] - config.gap_position).abs() <= config.gap_width / 2
    return (distances < config.delta).any(1) & ~(in_gap & config.gap)


def split(latents: Tensor, config: ClevrConfig) -> dict[str, Tensor]:
    """Returns the indices of the "train", "id" and "ood" scenes, each in a random order."""
    order = torch.randperm(len(latents), generator=generator("cpu", "clevr", config.data_seed))
    chosen = on_support(latents, config)[order]
    inside, outside = order[chosen], order[~chosen]
    held_out = len(inside) // HELD_OUT
    if min(held_out, len(outside)) < 2:
        widen = "Raise delta, or lower gap_width." if config.gap else "Raise delta."
        advice = "Lower delta." if held_out >= 2 else widen
        raise ValueError(
            f"{len(inside):,} of the {len(latents):,} scenes are on the support, but at least {2 * HELD_OUT} must be "
            f"on it and 2 off it. {advice}"
        )
    return {"train": inside[held_out:], "id": inside[:held_out], "ood": outside}


@functools.lru_cache(maxsize=1)  # a worker trains pack after pack on the same images
def load_images(folder: Path, scenes: tuple[Scene, ...], size: int) -> Tensor:
    """Loads each scene's whole image, averaged down to a square."""

    def load(scene: Scene) -> Tensor:
        try:
            with Image.open(folder / scene.image) as image:
                return torch.from_numpy(np.array(image.convert("RGB").resize((size, size), Image.Resampling.BOX)))
        except (OSError, SyntaxError) as error:
            raise ValueError(f"{folder / scene.image} can't be read: {error}. {DOWNLOAD}") from None

    with ThreadPoolExecutor(4) as pool:
        return torch.stack([image.permute(2, 0, 1) for image in pool.map(load, scenes)])


def build_data(config: ClevrConfig, device: torch.device) -> Data:
    scenes = read_scenes(Path(config.folder))
    latents = torch.tensor([scene.latents for scene in scenes], dtype=torch.float64)
    parts = split(latents, config)
    whole = {"latents": 4 * latents.float() - 2, "images": load_images(Path(config.folder), scenes, config.image_size)}
    sets = {part: {name: tensor[rows].to(device) for name, tensor in whole.items()} for part, rows in parts.items()}
    return Data(sets.pop("train"), sets)
