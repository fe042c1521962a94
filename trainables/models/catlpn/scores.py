"""The metrics of the paper's Appendix C.

The encoder sees y, so z can be a code for the answer instead of a program. What accuracy means then depends on the pair
that each step's latent is read from, so it is scored in three ways:

chain     from (y_{k−1}, y_k): the last pair contains the target
base      from (x, τ_k x), as the paper's Appendix D describes
transfer  from (x′, τ_k x′) for another grid x′: only a real program passes

Every name starts with `test_` or `val_`. K is the number of steps, from 2 to `longest_chain`.

WAY_acc_K                 Exact match, in each of the three ways. It also exists for K = 1.
WAY_acc_K_seen, _unseen   The same for chains that amount to one of training's six transformations, and to a transpose.
last_only_acc_K           A control: x is decoded with the chain's last latent alone. A real program gets 1/6 at K = 2.
agree_K, closure_K        Exact agreement, and the MSE of the softmax, between decoding step by step and decoding the
                          composed latent. The intermediate grids are the argmax for the first, and soft for the second.
latent_cos_K, _mse_K      The composed latent against the encoder's for (x, y_K).
NAME_K_blockB             The paper's Table 5: chains of K steps, of which B aren't the identity. See `by_blocks`.
assoc, identity           The two losses, on the latents of a chain's first three steps and of its first step.
decoder_identity          The MSE between the softmax of f(x, z_id) and x.
loss, reconstruction, kl  On single steps. `loss` uses the run's own final β and λs, so it can't be used to choose them.

The sequential VAE has only the accuracies and the last row.

Latents are μ, and chains fold from the left. Each list has an entry for each step, so that of step k is at k − 1.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate

import torch
from torch import Tensor

from .config import BLOCKS, WAYS, CatLPNConfig
from .grids import IDENTITY, Chains
from .losses import associativity_loss, batch_terms, kl_loss, mse, prob
from .networks import Networks

Metrics = dict[str, Tensor]
Total = Callable[[Mapping[str, Tensor]], Tensor]


def score(model: Networks, chains: Chains, config: CatLPNConfig, total: Total) -> Metrics:
    """Returns every metric of one split but those of test-time search. `total` weighs the terms of the loss."""
    lengths = range(1, config.longest_chain + 1)
    y = list(accumulate(lengths, lambda grid, k: chains.apply(k, grid), initial=chains.x))
    grids, other = [model.one_hot(grid) for grid in y], model.one_hot(chains.other)
    x = grids[0]
    zs = [program(model, grids[k - 1], grids[k]) for k in lengths]
    base = [zs[0], *(program(model, x, model.one_hot(chains.apply(k, chains.x))) for k in lengths[1:])]
    transfer = [program(model, other, model.one_hot(chains.apply(k, chains.other))) for k in lengths]

    # The chain's first step is also the base's, and its logits serve the closure error too.
    composed = list(accumulate(zs, model.compose)) if config.composer else zs[:1]
    logits = [model.decode(x, z) for z in composed]
    first = likeliest(logits[0])
    stepwise = step_by_step(model, x, zs, first)
    predict = at_once if config.composer else step_by_step
    predicted = {
        "chain": [first, *map(likeliest, logits[1:])] if config.composer else stepwise,
        "base": predict(model, x, base, first),
        "transfer": predict(model, x, transfer, likeliest(model.decode(x, transfer[0]))),
    }

    # One value for each example, so that a subset's metric is a mean over some of them.
    each = {f"{way}_acc_{k}": exact_match(predicted[way][k - 1], y[k]) for way in WAYS for k in lengths}
    soft = prob(logits[0])  # the intermediate grids stay soft, as in training
    for k in lengths[1:]:
        each[f"last_only_acc_{k}"] = exact_match(likeliest(model.decode(x, zs[k - 1])), y[k])
        if config.composer:
            z, direct = composed[k - 1], program(model, x, grids[k])
            soft = prob(model.decode(soft, zs[k - 1]))
            each[f"agree_{k}"] = exact_match(stepwise[k - 1], predicted["chain"][k - 1])
            each[f"closure_{k}"] = (soft - prob(logits[k - 1])).square().mean((0, 1))
            each[f"latent_cos_{k}"] = torch.cosine_similarity(z, direct, dim=0)
            each[f"latent_mse_{k}"] = (z - direct).square().mean(0)

    metrics = {name: values.mean() for name, values in each.items()}
    metrics |= seen_and_unseen(each, chains, config.longest_chain) | by_blocks(each, chains)
    return metrics | held_out_losses(model, x, grids[1], zs, total)


def seen_and_unseen(each: Metrics, chains: Chains, longest: int) -> Metrics:
    """Averages each accuracy apart over the chains whose result training shows, and over the transposes."""
    metrics = {}
    for k in range(2, longest + 1):
        seen = chains.seen(k)
        for way in WAYS:
            name = f"{way}_acc_{k}"
            metrics[f"{name}_seen"] = mean_over(each[name], seen)
            metrics[f"{name}_unseen"] = mean_over(each[name], ~seen)
    return metrics


def by_blocks(each: Metrics, chains: Chains) -> Metrics:
    """Averages over the subsets of the paper's Table 5: chains with a given number of steps that move something."""
    metrics = {}
    for k, blocks in BLOCKS:
        chosen = (chains.steps[:, :k] != IDENTITY).sum(1) == blocks
        for kind in ("chain_acc", "agree", "closure", "last_only_acc", "transfer_acc"):
            if f"{kind}_{k}" in each:
                metrics[f"{kind}_{k}_block{blocks}"] = mean_over(each[f"{kind}_{k}"], chosen)
    return metrics


def held_out_losses(model: Networks, x: Tensor, y1: Tensor, zs: list[Tensor], total: Total) -> Metrics:
    """Returns the training loss and its terms on the first step, and the error of associativity on the first three."""
    mu, log_variance = model.encode(x, y1)
    terms = batch_terms(model, x, y1, mu) | {"kl": kl_loss(mu, log_variance, model.config.kl_reduction)}
    metrics = {"loss": total(terms), "reconstruction": terms["reconstruction"], "kl": terms["kl"]}
    if model.config.composer:
        metrics["assoc"] = associativity_loss(model.compose, zs[0], zs[1], zs[2])
        metrics["identity"] = terms["identity"]
        metrics["decoder_identity"] = mse(prob(model.decode(x, model.z_id.expand_as(mu))), x)
    return metrics


def program(model: Networks, before: Tensor, after: Tensor) -> Tensor:
    """Returns the encoder's μ for a pair of grids."""
    return model.encode(before, after)[0]


def likeliest(logits: Tensor) -> Tensor:
    """Returns the most likely symbol of each cell, as (batch, cells)."""
    return logits.max(0).indices.to(torch.uint8).T


def at_once(model: Networks, x: Tensor, zs: list[Tensor], first: Tensor) -> list[Tensor]:
    """Decodes x with the program composed so far, for each step. `first` is the grid of the first step."""
    composed = list(accumulate(zs, model.compose))
    return [first, *(likeliest(model.decode(x, z)) for z in composed[1:])]


def step_by_step(model: Networks, x: Tensor, zs: list[Tensor], first: Tensor) -> list[Tensor]:
    """Decodes each step's program from the model's own most likely grid of the step before."""
    grids = [first]
    for z in zs[1:]:
        grids.append(likeliest(model.decode(model.one_hot(grids[-1]), z)))
    return grids


def exact_match(a: Tensor, b: Tensor) -> Tensor:
    """Returns 1 for each example in which every cell agrees, and 0 for the others."""
    return (a == b).all(1).float()


def mean_over(values: Tensor, chosen: Tensor) -> Tensor:
    """Averages the chosen values. It doesn't index, as the shape of the result of that would depend on the data."""
    return (values * chosen).sum() / chosen.sum()
