"""The data sets. Each is {"latents": (scenes, sprites, 5), "images": (scenes, 3, size, size) in 0 to 255}."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...engine.draws import generator
from ...packable import Data
from .checks import check_support
from .config import RendererConfig
from .geometry import SupportGeometry
from .pictures import SUPPORT_POINTS, error_map_latents
from .sprites import SIZE, occlude, raw_latents, scaled_latents
from .supports import sample_support

#: The uniform scenes are the same for every geometry in a pack. Held weakly, so that they go when the pack does.
_held_out_images: WeakValueDictionary[tuple[object, ...], Tensor] = WeakValueDictionary()


@dataclass(frozen=True)
class HeldOut:
    #: For "test" and "val": more scenes from the support ("id"), and uniform ones ("all").
    scenes: dict[str, dict[str, dict[str, Tensor]]]
    #: The metrics of the support itself, which training doesn't change.
    checks: dict[str, float]
    #: The scenes of the error map, in the order of `error_map_latents`. One sprite has none.
    grid: dict[str, Tensor] | None
    #: The first training scenes, as unit latents.
    support: Tensor


def build_data(config: RendererConfig, device: torch.device) -> Data:
    def draw(name: str, geometry: SupportGeometry, scenes: int) -> Tensor:
        return sample_support(geometry, scenes, generator("cpu", "renderer", name, config.data_seed))

    def inputs(raw: Tensor) -> Tensor:
        return scaled_latents(raw) if config.inputs == "scaled" else raw

    def held_out(name: str, geometry: SupportGeometry, unit: Tensor | None = None) -> dict[str, Tensor]:
        raw = raw_latents(draw(name, geometry, config.eval_scenes) if unit is None else unit).to(device)
        key = name, geometry, config.data_seed, config.eval_scenes, config.image_size, device
        if (drawn := _held_out_images.get(key)) is None:
            drawn = _held_out_images[key] = images(raw, config.image_size)
        return {"latents": inputs(raw), "images": drawn}

    support, anywhere, total = config.geometry(), SupportGeometry(config.sprites), config.train_scenes
    # Cut from the full draw, so that a denser set holds every sparser one.
    distinct = draw("train", support, total)[: max(1, round(config.density * total))]
    raw = raw_latents(distinct).to(device)
    train = {"latents": inputs(raw), "images": images(raw, config.image_size)}
    if len(distinct) < total:
        repeated = torch.arange(total, device=device) % len(distinct)
        train = {name: tensor[repeated] for name, tensor in train.items()}
    scenes = {
        split: {"id": held_out(f"{split} id", support), "all": held_out(f"{split} all", anywhere)}
        for split in ("test", "val")
    }
    grid = None
    if config.sprites > 1:
        rng = generator("cpu", "renderer", "error map", config.data_seed)
        grid = held_out("error map", anywhere, error_map_latents(config.eval_scenes, config.sprites, rng))
    return Data(train, HeldOut(scenes, check_support(support, distinct), grid, distinct[:SUPPORT_POINTS]))


def images(raw: Tensor, size: int) -> Tensor:
    """Draws scenes. At full size they are bytes. Smaller ones are averaged down from those, and kept as floats."""
    drawn = raw.new_empty((len(raw), 3, size, size), dtype=torch.uint8 if size == SIZE else torch.float32)
    chunk = 8192 if raw.is_cuda else 256
    for part, target in zip(raw.split(chunk), drawn.split(chunk), strict=True):
        scenes = occlude(part)
        target.copy_(scenes if size == SIZE else avg_pool2d(scenes.float(), SIZE // size))
    return drawn
