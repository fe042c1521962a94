"""The arrays that a run stores, so that the report can draw it with no model.

support                  (up to 1,000, sprites, 5): the unit latents of the first training scenes.
scenes, reconstructions  (8, size, size, 3) in bytes: test scenes, and the model's images of them.
scene_is_id              (8,): which of those are from the support.
error_map                (17, 17): the pixel MSE by the first sprite's x, and then by the second's. Each cell averages
                         `eval_scenes` / 289 scenes, whose other latents take the same 17 levels. One sprite has no map.

The models `attributes` and `clevr` store only `scenes`, `reconstructions` and `scene_is_id`.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Generator, Tensor

from .scores import PAPER_BATCH
from .sprites import X

SUPPORT_POINTS = 1_000
#: How many scenes are shown from the support, and from the whole space.
EXAMPLES = 3, 5
#: The values that each latent takes in the paper's Figure 5.
LEVELS = 17

Render = Callable[[Tensor], Tensor]


def error_map_latents(scenes: int, sprites: int, rng: Generator) -> Tensor:
    """Draws about `scenes` unit latents, as (first sprite's x · second sprite's x · draws, sprites, 5).

    Every cell has the same draws of the other latents, so that two cells differ by their x alone.
    """
    levels = torch.linspace(0, 1, LEVELS)
    draws = levels[torch.randint(LEVELS, (max(1, scenes // LEVELS**2), sprites, 5), generator=rng)]
    unit = draws.repeat(LEVELS, LEVELS, 1, 1, 1)
    unit[..., 0, X], unit[..., 1, X] = levels[:, None, None], levels[:, None]
    return unit.flatten(0, 2)


def error_map(render: Render, grid: Mapping[str, Tensor]) -> Tensor:
    """Returns the paper's Figure 5: the mean pixel MSE, as (first sprite's x, second sprite's x)."""
    batches = zip(grid["latents"].split(PAPER_BATCH), grid["images"].split(PAPER_BATCH), strict=True)
    errors = [(images / 255 - render(latents)).square_().mean((1, 2, 3)) for latents, images in batches]
    return torch.cat(errors).view(LEVELS, LEVELS, -1).mean(2)


def examples(render: Render, on_support: Mapping[str, Tensor], anywhere: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns a few true scenes and the model's images of them, as bytes of (scenes, rows, columns, 3)."""
    latents, images = (
        torch.cat([on_support[n][: EXAMPLES[0]], anywhere[n][: EXAMPLES[1]]]) for n in ("latents", "images")
    )
    pictures = {"scenes": images.float(), "reconstructions": render(latents).float() * 255}
    as_bytes = {
        name: p.nan_to_num().clamp(0, 255).round().to(torch.uint8).permute(0, 2, 3, 1) for name, p in pictures.items()
    }
    return as_bytes | {"scene_is_id": torch.arange(len(latents)) < len(on_support["latents"][: EXAMPLES[0]])}
