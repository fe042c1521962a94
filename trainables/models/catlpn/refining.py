"""Test-time search: z takes gradient steps on one example pair (x′, τx′), and is then applied to another grid x.

The weights stay as they are, each example has its own z, and there is no prior on z. The metrics are exact matches
after S steps, for each S of `REFINE_MARKS` up to `refine_steps`:

refined_acc_S         On x, starting from the encoder's μ. At S = 0 it is `transfer_acc_1`.
refined_acc_S_unseen  The same, where τ is one of the two transposes.
blank_acc_S           On x, starting from z = 0, so without the encoder.
refined_fit_S         On the example pair itself, starting from μ.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .config import REFINE_MARKS, CatLPNConfig
from .grids import Chains
from .networks import Networks
from .scores import exact_match, likeliest, program

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def refine(model: Networks, x: Tensor, y: Tensor, z: Tensor, steps: int, lr: Tensor | float) -> Iterator[Tensor]:
    """Yields z, and then z after each step of Adam on −log p(y | x, z).

    Adam is written out, as torch.optim can't run under vmap.
    """

    def surprise(z: Tensor) -> Tensor:
        return -(y * model.decode(x, z).log_softmax(0)).sum()

    yield z
    mean = square = torch.zeros_like(z)
    for step in range(1, steps + 1):
        gradient = torch.func.grad(surprise)(z)
        mean = BETA1 * mean + (1 - BETA1) * gradient
        square = BETA2 * square + (1 - BETA2) * gradient.square()
        z = z - lr * mean / (1 - BETA1**step) / ((square / (1 - BETA2**step)).sqrt() + EPSILON)
        yield z


def score_refining(model: Networks, chains: Chains, config: CatLPNConfig) -> dict[str, Tensor]:
    """Scores three searches: from the encoder's μ, the same for a transpose, and from z = 0."""
    x, example = model.one_hot(chains.x), model.one_hot(chains.other)

    def search(shown: Tensor, blank: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Yields each step that is scored and its z, as z is fitted to turn the example into `shown`."""
        y = model.one_hot(shown)
        start = program(model, example, y)
        if blank:
            start = torch.zeros_like(start)
        zs = refine(model, example, y, start, config.refine_steps, config.refine_lr)
        return ((step, z) for step, z in enumerate(zs) if step in REFINE_MARKS)

    def accuracy(grid: Tensor, z: Tensor, answer: Tensor) -> Tensor:
        return exact_match(likeliest(model.decode(grid, z)), answer).mean()

    metrics = {}
    shown, answer = chains.apply(1, chains.other), chains.apply(1, chains.x)
    for step, z in search(shown):
        metrics[f"refined_acc_{step}"] = accuracy(x, z, answer)
        metrics[f"refined_fit_{step}"] = accuracy(example, z, shown)
    for step, z in search(chains.transposed(chains.other)):
        metrics[f"refined_acc_{step}_unseen"] = accuracy(x, z, chains.transposed(chains.x))
    for step, z in search(shown, blank=True):
        metrics[f"blank_acc_{step}"] = accuracy(x, z, answer)
    return metrics
