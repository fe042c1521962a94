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

from .config import BLOCKS, LONGEST_CHAIN, WAYS, CatLPNConfig
from .grids import IDENTITY, Chains

if TYPE_CHECKING:
    from .model import CatLPN


def score(model: "CatLPN", chains: Chains, config: CatLPNConfig) -> dict[str, Tensor]:
    x, lengths = chains.x, range(1, LONGEST_CHAIN + 1)
    y = [x]
    for k in lengths:
        y.append(chains.apply(k, y[-1]))
    latents = {
        "chain": [program(model, y[k - 1], y[k]) for k in lengths],
        "base": [program(model, x, chains.apply(k, x)) for k in lengths],
        "transfer": [program(model, chains.other, chains.apply(k, chains.other)) for k in lengths],
    }
    predict = at_once if config.composer else step_by_step
    predicted = {way: predict(model, x, latents[way]) for way in WAYS}

    # One value for each example, so that a subset's metric is a mean over some of them.
    each = {f"{way}_acc_{k}": same(predicted[way][k - 1], y[k]) for way in WAYS for k in lengths}
    subsets: dict[str, Tensor] = {}
    zs = latents["chain"]
    if config.composer:
        composed, stepwise = list(accumulate(zs, model.compose)), step_by_step(model, x, zs)
        soft = soft_steps(model, x, zs)
    for k in lengths[1:]:
        seen = chains.seen(k)
        each[f"last_only_acc_{k}"] = same(likeliest(model, x, zs[k - 1]), y[k])
        if config.composer:
            z, direct = composed[k - 1], program(model, x, y[k])
            each[f"agree_{k}"] = same(stepwise[k - 1], predicted["chain"][k - 1])
            each[f"closure_{k}"] = (soft[k - 1] - model.decode(model.one_hot(x), z).softmax(0)).square().mean((0, 1))
            each[f"latent_cos_{k}"] = torch.cosine_similarity(z, direct, dim=0)
            each[f"latent_mse_{k}"] = (z - direct).square().mean(0)
        for name in (f"{way}_acc_{k}" for way in WAYS):
            subsets |= {f"{name}_seen": mean_over(each[name], seen), f"{name}_unseen": mean_over(each[name], ~seen)}
    for k, blocks in BLOCKS:
        chosen = (chains.steps[:, :k] != IDENTITY).sum(1) == blocks
        for name in (f"chain_acc_{k}", f"agree_{k}", f"closure_{k}"):
            if name in each:
                subsets[f"{name}_block{blocks}"] = mean_over(each[name], chosen)

    terms = model.terms(model.one_hot(x), model.one_hot(y[1]), epsilon=0.0)
    losses = {"loss": model.total(terms, dict(config)), "reconstruction": terms["reconstruction"], "kl": terms["kl"]}
    laws = law_errors(model, x, zs) if config.composer else {}
    return {name: values.mean() for name, values in each.items()} | subsets | losses | laws


def program(model: "CatLPN", before: Tensor, after: Tensor) -> Tensor:
    return model.encode(model.one_hot(before), model.one_hot(after))[0]


def likeliest(model: "CatLPN", x: Tensor, z: Tensor) -> Tensor:
    return model.decode(model.one_hot(x), z).max(0).indices.T


def at_once(model: "CatLPN", x: Tensor, zs: list[Tensor]) -> list[Tensor]:
    """After each step, the grid decoded from the program composed so far."""
    return [likeliest(model, x, z) for z in accumulate(zs, model.compose)]


def step_by_step(model: "CatLPN", x: Tensor, zs: list[Tensor]) -> list[Tensor]:
    """After each step, the grid reached by decoding its program from the model's own most likely output."""
    return list(accumulate(zs, lambda grid, z: likeliest(model, grid, z), initial=x))[1:]


def soft_steps(model: "CatLPN", x: Tensor, zs: list[Tensor]) -> list[Tensor]:
    """Here the intermediate grids stay soft, as in training."""
    return list(accumulate(zs, lambda grid, z: model.decode(grid, z).softmax(0), initial=model.one_hot(x)))[1:]


def law_errors(model: "CatLPN", x: Tensor, zs: list[Tensor]) -> dict[str, Tensor]:
    z1, z2, z3 = zs[:3]
    grid = model.one_hot(x)
    return {
        "assoc": model.assoc_loss(z1, z2, z3, model.compose(z1, z2)),
        "identity": model.identity_loss(z1),
        "decoder_identity": (model.decode(grid, model.z_id.expand_as(z1)).softmax(0) - grid).square().mean(),
    }


def same(a: Tensor, b: Tensor) -> Tensor:
    """Exact match: every cell must agree."""
    return (a == b).all(1).float()


def mean_over(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum()
