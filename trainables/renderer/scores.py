"""Variance-weighted R² and MSE over a set of scenes."""

from collections.abc import Callable

import torch
from torch import Tensor

PAPER_BATCH = 1_000


def score(render: Callable[[Tensor], Tensor], latents: Tensor, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """R², the paper's variant of it, and MSE.

    The paper's R² is a mean over batches of 1,000 scenes, each without the outputs that are constant in it.
    """
    errors, sums, squares, batched = [], [], [], []
    for inputs, pixels in zip(latents.split(PAPER_BATCH), images.split(PAPER_BATCH), strict=True):
        target = pixels.double().div_(255)
        errors.append((target - render(inputs)).square_().sum(0))
        sums.append(target.sum(0))
        squares.append(target.square().sum(0))
        varies = pixels.amax(0) != pixels.amin(0)
        deviation = squares[-1] - sums[-1].square() / len(target)
        batched.append(1 - (errors[-1] * varies).sum() / (deviation * varies).sum())
    error = torch.stack(errors).sum()
    deviation = torch.stack(squares).sum() - torch.stack(sums).sum(0).square().sum() / len(images)
    by_batch = torch.stack(batched)
    # In a last batch of one scene nothing varies.
    return 1 - error / deviation, by_batch.nanmean(), error / images.numel()
