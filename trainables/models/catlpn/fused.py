"""The terms of `losses.batch_terms` in fewer passes through the networks, for training.

A step of so small a model costs more in calls than in arithmetic. So independent inputs share a pass, and what two
terms have in common is computed once. A test holds the values and the gradients equal to those of `losses`.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from . import losses
from .attention import AttentionDecoder, as_logits, attend
from .losses import cross_entropy, later_programs, mse, prob
from .mlp import GridDecoder
from .networks import Networks


class Decoded(NamedTuple):
    """The grids that the reconstruction loss and the closure loss need."""

    #: log Prob(f(x, z₁)).
    log_y1: Tensor
    #: The soft grids after two steps, after three, …, each decoded from the one before.
    stepwise: list[Tensor]
    #: The same steps, each decoded from x with the composed latent.
    at_once: list[Tensor]


def batch_terms(model: Networks, x: Tensor, y: Tensor, z1: Tensor) -> dict[str, Tensor]:
    """Returns what `losses.batch_terms` does, up to rounding."""
    if not model.config.composer:
        return losses.batch_terms(model, x, y, z1)
    steps, stop = model.config.closure_steps, model.config.closure_gradient == "stop"
    z_id = model.z_id.expand_as(z1)
    z2, z3, *further = later_programs(z1, steps)

    z12, z1_then_id, id_then_z1 = compose_each(model, (z1, z2), (z1, z_id), (z_id, z1))
    z23 = z12.roll(1, 1)  # as z₂ and z₃ are z₁ and z₂, rolled by one
    right_first, left_first = compose_each(model, (z1, z23), (z12, z3))
    composed = [z12, *accumulate(further, model.compose, initial=left_first)][: steps - 1]

    if isinstance(model.decoder, AttentionDecoder):
        decoded = decode_by_attention(model.decoder, x, z1, composed, stop)
    else:
        decoded = decode_whole_grids(model.decoder, x, [z1, z2, z3, *further][:steps], composed, stop)
    return {
        "reconstruction": cross_entropy(decoded.log_y1, y),
        "assoc": mse(right_first, left_first),
        "identity": mse(z1_then_id, z1) + mse(id_then_z1, z1),
        "closure": torch.stack([mse(a, b) for a, b in zip(decoded.stepwise, decoded.at_once, strict=True)]).mean(),
    }


def compose_each(model: Networks, *pairs: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
    """Composes every pair of latents in one pass."""
    firsts, seconds = zip(*pairs, strict=True)
    return model.compose(torch.cat(firsts, 1), torch.cat(seconds, 1)).chunk(len(pairs), 1)


def decode_whole_grids(
    decoder: GridDecoder, x: Tensor, zs: Sequence[Tensor], composed: Sequence[Tensor], stop: bool
) -> Decoded:
    """Applies z₁ and all the composed latents to x in one pass, and then the rest of `zs` one after another."""
    count = 1 + len(composed)
    first, *others = decoder.logits(torch.cat([x] * count, 2), torch.cat([zs[0], *composed], 1)).chunk(count, 2)
    at_once = [prob(logits) for logits in others]
    log_y1 = first.log_softmax(0)
    grid, stepwise = log_y1.exp(), []
    for z in zs[1:]:
        grid = prob(decoder.logits(grid, z))
        grid = grid.detach() if stop else grid
        stepwise.append(grid)
    return Decoded(log_y1, stepwise, at_once)


def decode_by_attention(
    decoder: AttentionDecoder, x: Tensor, z1: Tensor, composed: Sequence[Tensor], stop: bool
) -> Decoded:
    """Rolls the attention of z₁ to get those of z₂, z₃, …, and skips the logarithm that a softmax would undo."""
    attention = decoder.attention(z1)
    first = as_logits(attend(x, attention))
    at_once = [attend(x, decoder.attention(z)) for z in composed]
    log_y1 = first.log_softmax(0)
    later = [attention.roll(shift, 0) for shift in range(1, len(composed) + 1)]
    grid, stepwise = log_y1.exp(), []
    for rolled in later:
        grid = attend(grid, rolled)
        grid = grid.detach() if stop else grid
        stepwise.append(grid)
    return Decoded(log_y1, stepwise, at_once)
