"""The paper's composition functions C, which put the components' images together.

Images are in order from the front. Each has its channels in dimension 1, and the other dimensions in any order.
"""

from collections.abc import Sequence

from torch import Tensor


def sigmoid_occlusion(images: Sequence[Tensor]) -> Tensor:
    """Equation 8, x = σ(x̃₁)·x̃₁ + σ(−x̃₁)·x̃₂, repeated from the back for more than two images.

    Unlike the equation's gate, this one has a single value for each pixel: σ of the sum of the front image's channels.
    """
    x = images[-1]
    for front in reversed(images[:-1]):
        gate = front.sum(1, keepdim=True).sigmoid()
        x = x.addcmul(gate, front - x)  # gate·front + (1 − gate)·x
    return x


def alpha_compositing(images: Sequence[Tensor]) -> Tensor:
    """Equation 28 without its division by the total α: x = α₁c₁ + (1 − α₁)α₂c₂ + ….

    Each image has three channels of colour c, and then α, which is clipped to [0, 1]. So a model whose α starts below 0
    everywhere gets no gradient, and stays black.
    """
    alphas = [image[:, 3:].clamp(0, 1) for image in images]
    x = alphas[0] * images[0][:, :3]
    uncovered = 1 - alphas[0]
    for alpha, image in zip(alphas[1:], images[1:], strict=True):
        shown = uncovered * alpha
        x = x + shown * image[:, :3]
        uncovered = uncovered - shown
    return x
