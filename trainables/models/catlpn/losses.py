"""The losses of the paper's Appendix A, one function for each equation, and then our additions to them.

As the paper's Appendix C says, a squared norm is computed as a mean of squares.

Evaluation uses these functions, through `batch_terms`. Training calls `fused.batch_terms`, which has its own form of
the reconstruction loss and the three structure losses. To train with an equation that you have changed here, call this
module's `batch_terms` in `CatLPN.loss`, and raise `VERSION` in config.py so that stored runs aren't reused.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from .networks import Networks

#: The decoder f(x, z), which gives logits.
Decode = Callable[[Tensor, Tensor], Tensor]
#: The composer C(z₁, z₂).
Compose = Callable[[Tensor, Tensor], Tensor]
Weights = Mapping[str, Tensor | float]


def mse(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean()


def prob(logits: Tensor) -> Tensor:
    """Prob(·): the softmax over the symbols of each cell."""
    return logits.softmax(0)


def cross_entropy(log_probabilities: Tensor, y: Tensor) -> Tensor:
    """CE(·, y) for a one-hot y, averaged over the cells and the batch."""
    return -(y * log_probabilities).mean() * len(y)


def reconstruction_loss(decode: Decode, x: Tensor, z: Tensor, y: Tensor) -> Tensor:
    """L_recon = CE(f(x, z), y)."""
    return cross_entropy(decode(x, z).log_softmax(0), y)


def kl_loss(mu: Tensor, log_variance: Tensor, reduction: str = "mean") -> Tensor:
    """L_KL = KL[q(z | x, y) ‖ N(0, I)], as the "mean" or the "sum" over the latents."""
    mean = (mu.square() + log_variance.exp() - 1 - log_variance).mean() / 2
    return mean * len(mu) if reduction == "sum" else mean


def associativity_loss(compose: Compose, z1: Tensor, z2: Tensor, z3: Tensor) -> Tensor:
    """L_assoc = ‖C(z₁, C(z₂, z₃)) − C(C(z₁, z₂), z₃)‖²."""
    return mse(compose(z1, compose(z2, z3)), compose(compose(z1, z2), z3))


def identity_loss(compose: Compose, z: Tensor, z_id: Tensor) -> Tensor:
    """L_id = ‖C(z, z_id) − z‖² + ‖C(z_id, z) − z‖²."""
    return mse(compose(z, z_id), z) + mse(compose(z_id, z), z)


def closure_loss(decode: Decode, compose: Compose, x: Tensor, z1: Tensor, z2: Tensor, stop: bool = False) -> Tensor:
    """L_closure = ‖Prob(f(f(x, z₁), z₂)) − Prob(f(x, C(z₁, z₂)))‖².

    The grid between the two steps is soft. With `stop`, no gradient flows through the step-by-step branch.
    """
    stepwise = prob(decode(prob(decode(x, z1)), z2))
    at_once = prob(decode(x, compose(z1, z2)))
    return mse(stepwise.detach() if stop else stepwise, at_once)


def total_loss(terms: Mapping[str, Tensor], beta: Tensor | float, lambdas: Weights) -> Tensor:
    """L_total = L_recon + β·L_KL + λ₁·L_assoc + λ₂·L_id + λ₃·L_closure. The sequential VAE has no `lambdas`."""
    total = terms["reconstruction"] + beta * terms["kl"]
    for law, weight in lambdas.items():
        total = total + weight * terms[law]
    return total


def batch_terms(model: Networks, x: Tensor, y: Tensor, z1: Tensor) -> dict[str, Tensor]:
    """Returns every unweighted term but the KL, for a batch of pairs (x, y) and their latents z₁."""
    terms = {"reconstruction": reconstruction_loss(model.decode, x, z1, y)}
    if not model.config.composer:
        return terms
    steps, stop = model.config.closure_steps, model.config.closure_gradient == "stop"
    z2, z3, *further = later_programs(z1, steps)
    terms["assoc"] = associativity_loss(model.compose, z1, z2, z3)
    terms["identity"] = identity_loss(model.compose, z1, model.z_id.expand_as(z1))
    if steps == 2:
        terms["closure"] = closure_loss(model.decode, model.compose, x, z1, z2, stop)
    else:
        terms["closure"] = chain_closure_loss(model.decode, model.compose, x, [z1, z2, z3, *further], stop)
    return terms


def later_programs(z1: Tensor, steps: int) -> list[Tensor]:
    """Returns z₂, z₃ and any more that a chain of `steps` needs: the batch's own latents, rolled by one, by two, …."""
    return [z1.roll(shift, 1) for shift in range(1, max(3, steps))]


# What follows is ours, and not in the paper.


def chain_closure_loss(decode: Decode, compose: Compose, x: Tensor, zs: Sequence[Tensor], stop: bool = False) -> Tensor:
    """L_closure for the chains (z₁, z₂), (z₁, z₂, z₃), … that `zs` begins with, averaged over their lengths.

    The target is the model's own step-by-step output, so the data are still single steps. But the composer then trains
    on chains of this length, so accuracy up to that length no longer tests longer chains than training's.
    """
    stepwise, composed, errors = prob(decode(x, zs[0])), zs[0], []
    for z in zs[1:]:
        stepwise, composed = prob(decode(stepwise, z)), compose(composed, z)
        errors.append(mse(stepwise.detach() if stop else stepwise, prob(decode(x, composed))))
    return torch.stack(errors).mean()


def two_step_loss(decode: Decode, compose: Compose, x: Tensor, z1: Tensor, z2: Tensor, y2: Tensor) -> Tensor:
    """CE(f(x, C(z₁, z₂)), y₂), where y₂ is the true grid after both steps."""
    return reconstruction_loss(decode, x, compose(z1, z2), y2)


def learned_weights(lambdas: Weights, s_laws: Tensor) -> dict[str, Tensor | float]:
    """λ·exp(−s) for each law, with its own trained s."""
    return {law: weight * (-s).exp() for (law, weight), s in zip(lambdas.items(), s_laws, strict=True)}


def learned_total_loss(
    terms: Mapping[str, Tensor], beta: Tensor | float, lambdas: Weights, s_laws: Tensor, s_vae: Tensor | None
) -> Tensor:
    """L_total with λ·exp(−s)·L + s for each law's λ·L, which is least when the weighted term is 1.

    This is weighting by uncertainty: a law that holds well gets a large weight. A law whose λ is 0 adds nothing. With
    `s_vae`, L_recon + β·L_KL is weighted in the same way.

    Each s starts at 0, and has the optimiser and learning rate of the other parameters, which limits how fast a weight
    can move. The metrics `train_loss` and `loss` include the s, so they can be negative.
    """
    total = terms["reconstruction"] + beta * terms["kl"]
    if s_vae is not None:
        total = (-s_vae).exp() * total + s_vae
    for law, weight in learned_weights(lambdas, s_laws).items():
        total = total + weight * terms[law]
    for weight, s in zip(lambdas.values(), s_laws, strict=True):
        total = total + s * (weight > 0)
    return total
