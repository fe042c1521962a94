"""The metrics of the paper's Appendix C, with each step's latent read in three ways.

chain     from (y_{k−1}, y_k): the last pair contains the target
base      from (x, τ_k x)
transfer  from (x′, τ_k x′) for another grid x′: only a real program passes

Latents are μ, and chains fold from the left.
"""

from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .config import BLOCKS, WAYS, CatLPNConfig
from .grids import IDENTITY, Chains

if TYPE_CHECKING:
    from .model import CatLPN


def score(model: "CatLPN", chains: Chains, config: CatLPNConfig) -> dict[str, Tensor]:
    lengths = range(1, config.longest_chain + 1)
    y = list(accumulate(lengths, lambda grid, k: chains.apply(k, grid), initial=chains.x))
    grids, other = [model.one_hot(grid) for grid in y], model.one_hot(chains.other)
    x = grids[0]
    zs = [program(model, grids[k - 1], grids[k]) for k in lengths]
    base = [zs[0], *(program(model, x, model.one_hot(chains.apply(k, y[0]))) for k in lengths[1:])]
    transfer = [program(model, other, model.one_hot(chains.apply(k, chains.other))) for k in lengths]

    # The chain's first step is also the base's, and its logits serve the closure error too.
    composed = list(accumulate(zs, model.compose)) if config.composer else zs[:1]
    logits = [model.decode(x, z) for z in composed]
    first, predict = likeliest(logits[0]), at_once if config.composer else step_by_step
    stepwise = step_by_step(model, x, zs, first)
    predicted = {
        "chain": [first, *map(likeliest, logits[1:])] if config.composer else stepwise,
        "base": predict(model, x, base, first),
        "transfer": predict(model, x, transfer, likeliest(model.decode(x, transfer[0]))),
    }

    # One value for each example, so that a subset's metric is a mean over some of them.
    each = {f"{way}_acc_{k}": same(predicted[way][k - 1], y[k]) for way in WAYS for k in lengths}
    subsets: dict[str, Tensor] = {}
    soft = logits[0].softmax(0)  # the intermediate grids stay soft, as in training
    for k in lengths[1:]:
        seen = chains.seen(k)
        each[f"last_only_acc_{k}"] = same(likeliest(model.decode(x, zs[k - 1])), y[k])
        if config.composer:
            z, direct = composed[k - 1], program(model, x, grids[k])
            soft = model.decode(soft, zs[k - 1]).softmax(0)
            each[f"agree_{k}"] = same(stepwise[k - 1], predicted["chain"][k - 1])
            each[f"closure_{k}"] = (soft - logits[k - 1].softmax(0)).square().mean((0, 1))
            each[f"latent_cos_{k}"] = torch.cosine_similarity(z, direct, dim=0)
            each[f"latent_mse_{k}"] = (z - direct).square().mean(0)
        for name in (f"{way}_acc_{k}" for way in WAYS):
            subsets |= {f"{name}_seen": mean_over(each[name], seen), f"{name}_unseen": mean_over(each[name], ~seen)}
    for k, blocks in BLOCKS:
        chosen = (chains.steps[:, :k] != IDENTITY).sum(1) == blocks
        for name in (f"{kind}_{k}" for kind in ("chain_acc", "agree", "closure", "last_only_acc", "transfer_acc")):
            if name in each:
                subsets[f"{name}_block{blocks}"] = mean_over(each[name], chosen)

    terms = model.terms(x, grids[1], *model.sample(x, grids[1], epsilon=0.0))
    losses = {"loss": model.total(terms, dict(config)), "reconstruction": terms["reconstruction"], "kl": terms["kl"]}
    if config.composer:
        losses |= {
            "assoc": (model.compose(zs[0], model.compose(zs[1], zs[2])) - composed[2]).square().mean(),
            "identity": terms["identity"],
            "decoder_identity": (model.decode(x, model.z_id.expand_as(zs[0])).softmax(0) - x).square().mean(),
        }
    return {name: values.mean() for name, values in each.items()} | subsets | losses


def program(model: "CatLPN", before: Tensor, after: Tensor) -> Tensor:
    return model.encode(before, after)[0]


def likeliest(logits: Tensor) -> Tensor:
    return logits.max(0).indices.to(torch.uint8).T


def at_once(model: "CatLPN", x: Tensor, zs: list[Tensor], first: Tensor) -> list[Tensor]:
    """After each step, the grid decoded from the program composed so far. `first` is that of the first step."""
    return [first, *(likeliest(model.decode(x, z)) for z in list(accumulate(zs, model.compose))[1:])]


def step_by_step(model: "CatLPN", x: Tensor, zs: list[Tensor], first: Tensor) -> list[Tensor]:
    """After each step, the grid reached by decoding its program from the model's own most likely output."""
    return list(accumulate(zs[1:], lambda grid, z: likeliest(model.decode(model.one_hot(grid), z)), initial=first))


def same(a: Tensor, b: Tensor) -> Tensor:
    """Exact match: every cell must agree."""
    return (a == b).all(1).float()


def mean_over(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum()
