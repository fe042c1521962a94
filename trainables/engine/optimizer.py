"""Adam, AdamW and SGD over stacked parameters, with a rate and a decay for each member.

torch.optim takes neither as a vector, and its gradient clipping would spread one member's NaN to all.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer:
    """Every parameter, gradient and state tensor is (members, ...)."""

    def __init__(self, kind: str, clip_norm: float | None, params: Mapping[str, Tensor], decays: bool) -> None:
        self.kind, self.clip_norm, self.params, self.decays = kind, clip_norm, params, decays
        first = next(iter(params.values()))
        self.steps = torch.zeros(len(first), dtype=torch.float64, device=first.device)
        self.mean = {name: torch.zeros_like(p) for name, p in params.items() if kind != "sgd"}
        self.square = {name: torch.zeros_like(p) for name, p in params.items() if kind != "sgd"}

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.mean, "square": self.square}
        return {"steps": self.steps} | {f"{kind}/{n}": t for kind, ts in moments.items() for n, t in ts.items()}

    def step(self, grads: dict[str, Tensor], lr: Tensor, weight_decay: Tensor) -> None:
        """Updates the parameters that have a gradient, in place. lr, weight_decay: (members,)."""
        if self.clip_norm is not None:
            grads = clip(grads, self.clip_norm)
        self.steps += 1
        # Both of Adam's bias corrections are folded into its rate and its epsilon, which saves two passes.
        correction = (1 - BETA2**self.steps).sqrt()
        rate = (-lr * correction / (1 - BETA1**self.steps)).float()
        epsilon = (EPSILON * correction).float()
        for name, grad in grads.items():
            param = self.params[name]
            each = (-1, *[1] * (param.dim() - 1))
            if self.decays and self.kind == "adamw":
                param.mul_((1 - lr * weight_decay).view(each))
            elif self.decays:
                grad = grad.addcmul(param, weight_decay.view(each))
            if self.kind == "sgd":
                param.addcmul_(grad, -lr.view(each))
                continue
            mean = self.mean[name].lerp_(grad, 1 - BETA1)
            square = self.square[name].mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
            scale = square.sqrt().add_(epsilon.view(each))
            param.addcmul_(mean / scale, rate.view(each))


def clip(grads: dict[str, Tensor], limit: float) -> dict[str, Tensor]:
    """Scales each member's gradient down to a norm of at most `limit`."""
    squares = torch.stack([g.reshape(len(g), -1).square().sum(1) for g in grads.values()])
    scale = (limit / (squares.sum(0).sqrt() + 1e-6)).clamp(max=1)
    return {name: g * scale.view(-1, *[1] * (g.dim() - 1)) for name, g in grads.items()}
