"""Upgrades a checkpoint of format 1, which holds the weights and the config's optimiser as tensors by name."""

from dataclasses import replace

import torch

from ..packable import defines
from .alone import Alone
from .checkpoint import Checkpoint
from .state.snapshots import Misfit, Unsavable
from .way import Plan


def upgraded(checkpoint: Checkpoint, plan: Plan) -> Checkpoint:
    """`plan` is for this run alone."""
    if checkpoint.format_1 is None:
        return checkpoint
    (tensors, loss_sum), run = checkpoint.format_1, Alone(plan)
    weights = {name.removeprefix("model."): t for name, t in tensors.items() if name.startswith("model.")}
    if not run.weights.fits(weights) or defines(plan.model, "build_optimizers"):
        raise Misfit
    run.weights.assign(weights)
    is_sgd, steps = isinstance(run.optimizers, torch.optim.SGD), float(tensors["steps"])
    moments = {"momentum_buffer": "mean"} if is_sgd else {"exp_avg": "mean", "exp_avg_sq": "square"}
    for name, parameter in run.module.named_parameters():
        if f"mean/model.{name}" in tensors:
            state = {
                key: torch.empty_like(parameter).copy_(tensors[f"{old}/model.{name}"]) for key, old in moments.items()
            }
            run.optimizers.state[parameter] = (
                state if is_sgd else {"step": torch.tensor(steps, device=run.device)} | state
            )
    try:
        (snapshot,) = run.states([0], torch.device("cpu"))
    except Unsavable:
        raise Misfit from None
    means = {"loss": loss_sum / plan.feed.examples_in(checkpoint.epoch - 1)}
    return replace(checkpoint, state=snapshot, shapes=run.shapes, means=means, format_1=None)
