"""Separates the error due to rotation from that due to colour, on unblurred scenes and from the images alone.

`factors` reads a shape, a colour and a brightness from the model's image, with pixels below 0 taken as 0.

mse_rotation        The MSE of the true scene with the model's shape. It counts any wrong shape, a soft edge too.
mse_colour          The same with the model's colour.
mse_brightness      The same with its brightness, which is kept apart because both other components can scale it.
angle_error         The mean distance in degrees from the true angle to that of the square most like the model's shape.
angle_error_part_N  The same for each quarter of the range of angles.

A wrong shape leaves `mse_colour` at 0, and a wrong colour `mse_rotation`. The three MSEs needn't add up to `mse_sharp`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..renderer.scores import PAPER_BATCH
from .config import PARTS
from .drawing import QUARTER_TURN, ROTATION, square

#: The angles that a drawn square is matched against.
TEMPLATES = 360


def errors_by_attribute(render: Callable[[Tensor], Tensor], latents: Tensor, images: Tensor) -> dict[str, Tensor]:
    """Returns the errors of the angle, and the MSE of the true scene with each factor replaced by the model's."""
    errors = []
    for own, pixels in zip(latents.split(PAPER_BATCH), images.split(PAPER_BATCH), strict=True):
        true, drawn = factors(pixels / 255), factors(render(own))
        # The mean square of a product of such factors is the product of their mean squares.
        shape, colour, light = (factor.square().flatten(1).mean(1) for factor in true)
        wrong = torch.stack([(d - t).square().flatten(1).mean(1) for d, t in zip(drawn, true, strict=True)], 1)
        mses = wrong * torch.stack([colour * light, shape * light, shape * colour], 1)
        errors.append(torch.cat([mses, angle_errors(drawn[0], own[:, ROTATION])[:, None]], 1))
    each = dict(zip(("mse_rotation", "mse_colour", "mse_brightness", "angle_error"), torch.cat(errors).T, strict=True))
    part_of = (latents[:, ROTATION] * PARTS).floor()
    each |= {f"angle_error_part_{part + 1}": each["angle_error"][part_of == part] for part in range(PARTS)}
    return {name: values.mean() for name, values in each.items()}


def factors(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Splits images into each pixel's share of the light, each channel's share, and the total light.

    These are (scenes, size, size), (scenes, 3) and (scenes, 1). The first doesn't depend on the colour, nor the second
    on the shape. A black image shares its light evenly.
    """
    lit = images.clamp(min=1e-12)
    light = lit.sum((1, 2, 3))[:, None]
    return lit.sum(1) / light[..., None], lit.sum((2, 3)) / light, light


def angle_errors(shapes: Tensor, rotations: Tensor) -> Tensor:
    """Returns the degrees between each true angle and that of the square most like the shape. A guess is 22.5 off."""
    angles = torch.arange(TEMPLATES, device=shapes.device) / TEMPLATES
    likeness = shapes.flatten(1) @ normalize(square(angles, shapes.shape[1]).flatten(1)).T
    return ((angles[likeness.argmax(1)] - rotations + 0.5) % 1 - 0.5).abs() * QUARTER_TURN
