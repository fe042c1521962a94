"""Adam's and SGD's arithmetic for a pack, in place of torch.optim's while a pack steps.

The optimisers and their state stay PyTorch's own. Its arithmetic would pack too, but it takes seven passes over
memory, reads the count of steps, and branches on a decay in which members may differ.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..members.members import Members
from ..members.numbers import PerMember
from ..members.stand_ins import beneath, is_stand_in
from .wholes import one_operation

_ADAM: Any = importlib.import_module("torch.optim.adam")
_SGD: Any = importlib.import_module("torch.optim.sgd")
_stock_adam, _stock_sgd = _ADAM.adam, _SGD.sgd
_UNUSUAL = ("amsgrad", "has_complex", "maximize", "differentiable", "has_sparse_grad", "dampening")


class Updates:
    def __init__(self, members: Members) -> None:
        self.members = members

    @contextmanager
    def installed(self) -> Iterator[None]:
        before = _ADAM.adam, _SGD.sgd
        _ADAM.adam, _SGD.sgd = self.adam, self.sgd
        try:
            yield
        finally:
            _ADAM.adam, _SGD.sgd = before

    def adam(self, params: list[Tensor], grads: list[Tensor], *state: list[Tensor], **options: Any) -> None:
        shared = [options[name] for name in ("beta1", "beta2", "eps")]
        with beneath():
            if _are_usual(params, options) and all(type(n) is float for n in shared):
                means, squares, _, steps = state
                if not any(map(is_stand_in, steps)):
                    return self._adam(params, grads, means, squares, steps, options)
        return _stock_adam(params, grads, *state, **options)

    def _adam(self, params: Any, grads: Any, means: Any, squares: Any, steps: Any, options: dict[str, Any]) -> None:
        lr, decay = (self._number(options[name], params[0]) for name in ("lr", "weight_decay"))
        grads = [self.members.each(grad) for grad in grads]
        params, means, squares = map(self._writable, (params, means, squares))
        if _may_be_set(options["weight_decay"]) and options["decoupled_weight_decay"]:
            shrunk = 1 - lr * decay
            for param in params:
                param.mul_(_each(shrunk, param))
        elif _may_be_set(options["weight_decay"]):
            grads = [grad.addcmul(param, _each(decay, grad)) for param, grad in zip(params, grads, strict=True)]
        for step in steps:
            if step.device != params[0].device:  # where a model's own Adam keeps it, a CUDA graph couldn't count
                step.data = step.data.to(params[0].device)
        torch._foreach_add_(steps, 1)
        beta1, beta2, eps = (options[name] for name in ("beta1", "beta2", "eps"))
        if params[0].is_cpu and all(t.is_contiguous() for t in (*means, *squares)):
            grads = [grad.contiguous() for grad in grads]
            _cpu_adam(params, means, squares, grads, steps, lr, beta1, beta2, eps)
            torch.autograd.graph.increment_version(params)
            return
        # Both bias corrections are folded into the rate and the epsilon, which saves two passes.
        counts = torch.stack(steps).double()
        correction = (1 - beta2**counts).sqrt()
        rates, epsilons = (
            (-correction / (1 - beta1**counts))[:, None].to(lr.dtype) * lr,
            (eps * correction).to(lr.dtype),
        )
        for param, grad, mean, square, rate, epsilon in zip(
            params, grads, means, squares, rates, epsilons, strict=True
        ):
            mean.lerp_(grad, 1 - beta1)
            square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
            param.addcmul_(mean / square.sqrt().add_(epsilon), _each(rate, grad))

    def sgd(self, params: list[Tensor], grads: list[Tensor], velocities: list[Any], **options: Any) -> None:
        with beneath():
            is_usual = _are_usual(params, options)
        if not is_usual:
            return _stock_sgd(params, grads, velocities, **options)
        velocities[:] = [torch.zeros_like(p) if v is None else v for p, v in zip(params, velocities, strict=False)]
        with beneath():
            lr, decay, momentum = (self._number(options[n], params[0]) for n in ("lr", "weight_decay", "momentum"))
            for i, param in enumerate(self._writable(params)):
                move = self.members.each(grads[i])
                if _may_be_set(options["weight_decay"]):
                    move = move.addcmul(param, _each(decay, param))
                if velocities:  # SGD passes none for a momentum of 0
                    ahead = self._writable([velocities[i]])[0].mul_(_each(momentum, param)).add_(move)
                    move = move.addcmul(ahead, _each(momentum, param)) if options["nesterov"] else ahead
                param.addcmul_(move, _each(lr, param), value=-1)
        return None

    def _writable(self, tensors: list[Tensor]) -> list[Tensor]:
        for tensor in tensors:
            self.members.widen(tensor)
        return [self.members.each(tensor) for tensor in tensors]

    def _number(self, number: Any, like: Tensor) -> Tensor:
        """(members,)."""
        if type(number) is PerMember:
            number = number.tensor(like.dtype, like.device)
        if isinstance(number, Tensor):
            return self.members.each(number.reshape(())).to(like.device, like.dtype)
        return torch.full((self.members.size,), number, dtype=like.dtype, device=like.device)


@one_operation(
    "adam_(Tensor(a!)[] params, Tensor(b!)[] means, Tensor(c!)[] squares, Tensor[] grads, Tensor[] steps, Tensor lr, "
    "float beta1, float beta2, float eps) -> ()"
)
def _cpu_adam(params: Any, means: Any, squares: Any, grads: Any, steps: Any, lr: Tensor, *numbers: float) -> None:
    """The fused step has one rate for all. At a rate of 1 it turns zeros into Adam's move, which each member scales."""
    moves = [torch.zeros_like(mean) for mean in means]
    options: dict[str, Any] = {"lr": 1.0, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
    options.update(zip(("beta1", "beta2", "eps"), numbers, strict=True))
    torch._fused_adamw_(moves, grads, means, squares, [], steps, **options)
    for param, move in zip(params, moves, strict=True):
        param.addcmul_(move, _each(lr, move))


def _are_usual(params: list[Tensor], options: dict[str, Any]) -> bool:
    is_scaled = options.get("grad_scale") is not None or options.get("found_inf") is not None
    kinds = {(param.dtype, param.device) for param in params}
    is_float = len(kinds) == 1 and params[0].dtype in (torch.float32, torch.float64)
    return is_float and not is_scaled and not any(_may_be_set(options.get(name, 0)) for name in _UNUSUAL)


def _may_be_set(number: Any) -> bool:
    return type(number) is PerMember or isinstance(number, Tensor) or bool(number)


def _each(numbers: Tensor, like: Tensor) -> Tensor:
    """One number for each member, shaped to broadcast against `like`."""
    return numbers.view(-1, *[1] * (like.dim() - 1))
