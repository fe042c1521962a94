"""Adam, AdamW and SGD over stacked parameters, with a rate, a decay and a momentum for each member.

torch.optim takes none as a vector, and its gradient clipping would spread one member's NaN to all.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..config import Config

EPSILON = 1e-8


class Optimizer:
    """Every parameter, gradient and state tensor is (members, ...)."""

    def __init__(self, config: Config, params: Mapping[str, Tensor], decays: bool) -> None:
        self.kind, self.clip_norm, self.params, self.decays = config.optimizer, config.clip_norm, params, decays
        self.beta1, self.beta2 = config.adam_beta1, config.adam_beta2
        first = next(iter(params.values()))
        self.steps = torch.zeros(len(first), dtype=torch.float64, device=first.device)
        # Contiguous whatever a parameter's layout, since the fused step walks through memory in order.
        self.mean = {name: p.new_zeros(p.shape) for name, p in params.items()}
        self.square = {name: p.new_zeros(p.shape) for name, p in params.items() if self.kind != "sgd"}
        self._moves: dict[str, Tensor] = {}

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.mean, "square": self.square}
        return {"steps": self.steps} | {f"{kind}/{n}": t for kind, ts in moments.items() for n, t in ts.items()}

    def step(self, grads: dict[str, Tensor], lr: Tensor, weight_decay: Tensor, momentum: Tensor) -> None:
        """Updates the parameters that have a gradient, in place. The three numbers are (members,)."""
        if self.clip_norm is not None:
            grads = clip(grads, self.clip_norm)
        if self.decays and self.kind == "adamw":
            shrunk = 1 - lr * weight_decay
            for name in grads:
                self.params[name].mul_(_each(shrunk, self.params[name]))
        elif self.decays:
            grads = {name: g.addcmul(self.params[name], _each(weight_decay, g)) for name, g in grads.items()}
        self.steps += 1
        if self.kind == "sgd":
            for name, grad in grads.items():
                velocity = self.mean[name].mul_(_each(momentum, grad)).add_(grad)
                self.params[name].addcmul_(velocity, _each(lr, grad), value=-1)
        elif self.steps.is_cpu and not torch.compiler.is_compiling():
            self._fused_adam(grads, lr)
        else:
            self._adam(grads, lr)

    def _adam(self, grads: dict[str, Tensor], lr: Tensor) -> None:
        # Both bias corrections are folded into the rate and the epsilon, which saves two passes.
        correction = (1 - self.beta2**self.steps).sqrt()
        rate = (-lr * correction / (1 - self.beta1**self.steps)).float()
        epsilon = (EPSILON * correction).float()
        for name, grad in grads.items():
            mean = self.mean[name].lerp_(grad, 1 - self.beta1)
            square = self.square[name].mul_(self.beta2).addcmul_(grad, grad, value=1 - self.beta2)
            scale = square.sqrt().add_(_each(epsilon, grad))
            self.params[name].addcmul_(mean / scale, _each(rate, grad))

    def _fused_adam(self, grads: dict[str, Tensor], lr: Tensor) -> None:
        """Two passes over memory in place of seven, for a CPU, where no compiler fuses them.

        PyTorch's fused AdamW has one rate for all. At a rate and a decay of 1 it overwrites what it takes for the
        parameters with Adam's step, which each member then scales by its own rate.
        """
        for name in grads.keys() - self._moves.keys():
            self._moves[name] = torch.zeros_like(self.mean[name])
        moves, means, squares = ([part[name] for name in grads] for part in (self._moves, self.mean, self.square))
        steps = [self.steps[0].float()] * len(grads)  # a pack's members start from the same epoch
        torch._fused_adamw_(
            moves,
            [grad.contiguous() for grad in grads.values()],
            means,
            squares,
            [],
            steps,
            lr=1.0,
            beta1=self.beta1,
            beta2=self.beta2,
            weight_decay=1.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )
        for name, move in zip(grads, moves, strict=True):
            self.params[name].addcmul_(move, _each(lr, move))


def _each(numbers: Tensor, like: Tensor) -> Tensor:
    """One number for each member, shaped to broadcast against `like`."""
    return numbers.view(-1, *[1] * (like.dim() - 1))


def clip(grads: dict[str, Tensor], limit: float) -> dict[str, Tensor]:
    """Scales each member's gradient down to a norm of at most `limit`."""
    squares = torch.stack([g.reshape(len(g), -1).square().sum(1) for g in grads.values()])
    scale = (limit / (squares.sum(0).sqrt() + 1e-6)).clamp(max=1)
    return {name: g * _each(scale, g) for name, g in grads.items()}
