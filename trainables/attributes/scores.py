"""Tells the error due to rotation from that due to colour, on unblurred scenes and from the images alone."""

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
    """Each MSE is that of the true scene with one factor replaced by the model's."""
    errors = []
    for own, pixels in zip(latents.split(PAPER_BATCH), images.split(PAPER_BATCH), strict=True):
        (shape, colour), (drawn_shape, drawn_colour) = factors(pixels / 255), factors(render(own))
        rotation_error = (drawn_shape - shape).square().mean((1, 2)) * colour.square().mean(1)
        colour_error = shape.square().mean((1, 2)) * (drawn_colour - colour).square().mean(1)
        errors.append(torch.stack([rotation_error, colour_error, angle_errors(drawn_shape, own[:, ROTATION])], 1))
    each = dict(zip(("mse_rotation", "mse_colour", "angle_error"), torch.cat(errors).T, strict=True))
    part_of = (latents[:, ROTATION] * PARTS).floor()
    each |= {f"angle_error_part_{part + 1}": each["angle_error"][part_of == part] for part in range(PARTS)}
    return {name: values.mean() for name, values in each.items()}


def factors(images: Tensor) -> tuple[Tensor, Tensor]:
    """How the light is spread (scenes, size, size), and how much each channel has of it (scenes, 3).

    The first doesn't depend on the colour, nor the second on the rotation. A black image spreads it evenly.
    """
    lit = images.clamp(min=1e-12)
    return lit.sum(1) / lit.sum((1, 2, 3))[:, None, None], lit.sum((2, 3))


def angle_errors(shapes: Tensor, rotations: Tensor) -> Tensor:
    """In degrees, between each true angle and that of the square most like the shape. A guess is 22.5 off."""
    angles = torch.arange(TEMPLATES, device=shapes.device) / TEMPLATES
    likeness = shapes.flatten(1) @ normalize(square(angles, shapes.shape[1]).flatten(1)).T
    return ((angles[likeness.argmax(1)] - rotations + 0.5) % 1 - 0.5).abs() * QUARTER_TURN
