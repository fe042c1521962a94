"""Variance-weighted R² and MSE over a set of scenes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

PAPER_BATCH = 1_000


class Scores(NamedTuple):
    r2: Tensor
    #: The paper's R²: a mean over batches of 1,000 scenes, each without the outputs that are constant in it.
    batched: Tensor
    #: R² with the model's pixels clipped to [0, 1], so that a few wild ones can't outweigh all the others.
    clipped: Tensor
    mse: Tensor


def score(render: Callable[[Tensor], Tensor], latents: Tensor, images: Tensor) -> Scores:
    errors, clipped, sums, squares, batched = [], [], [], [], []
    for inputs, pixels in zip(latents.split(PAPER_BATCH), images.split(PAPER_BATCH), strict=True):
        target, drawn = pixels.double().div_(255), render(inputs)
        errors.append((target - drawn).square_().sum(0))
        clipped.append((target - drawn.clamp(0, 1)).square_().sum())
        sums.append(target.sum(0))
        squares.append(target.square().sum(0))
        varies = pixels.amax(0) != pixels.amin(0)
        deviation = squares[-1] - sums[-1].square() / len(target)
        batched.append(1 - (errors[-1] * varies).sum() / (deviation * varies).sum())
    error = torch.stack(errors).sum()
    deviation = torch.stack(squares).sum() - torch.stack(sums).sum(0).square().sum() / len(images)
    by_batch = torch.stack(batched).nanmean()  # in a last batch of one scene nothing varies
    return Scores(1 - error / deviation, by_batch, 1 - torch.stack(clipped).sum() / deviation, error / images.numel())
