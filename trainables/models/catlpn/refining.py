"""Test-time search: z takes gradient steps on one example pair (x′, τx′), and is then applied to another grid x.

The weights stay as they are, and each example has its own z. Shapes are those of `model`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .config import REFINE_MARKS, CatLPNConfig
from .grids import Chains
from .scores import likeliest, program, same

if TYPE_CHECKING:
    from .model import CatLPN

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def refine(model: "CatLPN", x: Tensor, y: Tensor, z: Tensor, steps: int, lr: Tensor | float) -> Iterator[Tensor]:
    """z, and then z after each step of Adam on −log p(y | x, z). Written out, as torch.optim can't run under vmap."""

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


def score_refining(model: "CatLPN", chains: Chains, config: CatLPNConfig) -> dict[str, Tensor]:
    x, example = model.one_hot(chains.x), model.one_hot(chains.other)
    seen = chains.apply(1, chains.other), chains.apply(1, chains.x)
    unseen = chains.transposed(chains.other), chains.transposed(chains.x)
    metrics = {}
    for name, (shown, answer) in {
        "refined_acc_{}": seen,
        "refined_acc_{}_unseen": unseen,
        "blank_acc_{}": seen,
    }.items():
        y = model.one_hot(shown)
        start = program(model, example, y)
        start = torch.zeros_like(start) if name == "blank_acc_{}" else start
        for step, z in enumerate(refine(model, example, y, start, config.refine_steps, config.refine_lr)):
            if step in REFINE_MARKS:
                metrics[name.format(step)] = same(likeliest(model.decode(x, z)), answer).mean()
                if name == "refined_acc_{}":
                    metrics[f"refined_fit_{step}"] = same(likeliest(model.decode(example, z)), shown).mean()
    return metrics
