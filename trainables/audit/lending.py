"""A step's loss, gradients and writes: from a plain module, and as the first engine computed them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Tensors = dict[str, Tensor]
#: A batch, and the step's varying numbers.
Inputs = tuple[Tensors, Tensors]


@dataclass(frozen=True)
class StepResult:
    """`state` has the parameters and buffers after the backward pass, and before the optimiser's step."""

    loss: Tensor
    gradients: Tensors
    state: Tensors


def state_of(model: nn.Module) -> Tensors:
    return dict([*model.named_parameters(), *model.named_buffers()])


def copied(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: t.detach().clone().requires_grad_(t.requires_grad) for name, t in tensors.items()}


def plain_outcome(model: Any, inputs: Inputs) -> StepResult:
    model.zero_grad()
    loss = model.loss(*map(copied, inputs))
    loss.backward()
    gradients = {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
    return StepResult(loss.detach(), gradients, copied(state_of(model)))


class Borrower(nn.Module):
    """A module that keeps its first weights, and is lent others for each forward pass."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
        names = {id(tensor): name for name, tensor in state_of(model).items()}
        #: Each place that holds a tensor, and that tensor's name.
        self.slots = {
            slot: names[id(tensor)]
            for path, layer in self.named_modules()
            for listing in (layer.named_parameters, layer.named_buffers)
            for slot, tensor in listing(path, recurse=False, remove_duplicate=False)
        }

    def forward(self, batch: Tensors, numbers: Tensors) -> Tensor:
        return self.model.loss(batch, numbers)

    def outcome(self, state: Tensors, inputs: Inputs, packed: bool = False) -> StepResult:
        """Of a pack of one, under vmap if it is `packed`."""
        weights, batch, numbers = ({n: t.detach()[None].clone() for n, t in p.items()} for p in (state, *inputs))
        trained = [weights[name].requires_grad_() for name in self.trained]
        if packed:
            loss = vmap(self._loss, randomness="same")(weights, batch, numbers)[0]
        else:
            loss = self._loss(*({name: t.squeeze(0) for name, t in p.items()} for p in (weights, batch, numbers)))
        found = torch.autograd.grad(loss, trained, allow_unused=True)
        gradients = {name: g[0] for name, g in zip(self.trained, found, strict=True) if g is not None}
        return StepResult(loss.detach(), gradients, {name: t.detach()[0] for name, t in weights.items()})

    def _loss(self, weights: Tensors, batch: Tensors, numbers: Tensors) -> Tensor:
        lent = {slot: weights[name] for slot, name in self.slots.items()}
        return functional_call(self, lent, (batch, numbers), tie_weights=False)


def difference(a: StepResult, b: StepResult, tolerance: float) -> str | None:
    """The first thing in which they differ by more than this share of its size."""
    if name := _differing(a.state, b.state, tolerance):
        return f"the value of {name}"
    if name := _differing(a.gradients, b.gradients, tolerance):
        return f"the gradient of {name}"
    return _differing({"the loss": a.loss}, {"the loss": b.loss}, tolerance)


def _differing(a: Tensors, b: Tensors, tolerance: float) -> str | None:
    """A tensor that is nearly zero is mostly rounding, so a hundredth of the largest counts toward each one's size."""
    a, b = ({name: t.detach().to_dense().double().nan_to_num(0, 0, 0) for name, t in p.items()} for p in (a, b))
    floor = max((float(t.norm()) for t in a.values()), default=0.0) / 100
    for name in {**a, **b}:
        first, second = (part.get(name, torch.zeros(())) for part in (a, b))
        if (first - second).norm() > tolerance * (first.norm() + floor):
            return name
    return None


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    kwargs.update(zip(("attn_mask", "dropout_p", "is_causal"), args[3:], strict=False), dropout_p=0.0)
    return F.scaled_dot_product_attention(*args[:3], **kwargs)


def _heads(*args: Any, **kwargs: Any) -> Any:
    kwargs["training"] = False
    return F.multi_head_attention_forward(*args, **kwargs)


def _bernoulli(input: Tensor, p: Any = None) -> Tensor:
    return (torch.rand(input.shape) < (input if p is None else p)).to(input.dtype)


def _like(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, dtype=None, **_: draw(input.shape, dtype=dtype or input.dtype)


_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, torch.dropout)
#: The draws that the first engine could make in a pack, each in a form that gives the same under vmap and without.
PACKED_DRAWS: dict[object, Callable[..., Any]] = {
    **dict.fromkeys(_DROPOUTS, lambda input, *_, **__: input),
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _heads,
    torch.rand: torch.rand,
    torch.randn: torch.randn,
    torch.rand_like: _like(torch.rand),
    torch.randn_like: _like(torch.randn),
    torch.bernoulli: _bernoulli,
    Tensor.bernoulli: _bernoulli,
    Tensor.bernoulli_: lambda input, p=0.5: input.copy_(_bernoulli(input, p)),
}


class EqualDraws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return PACKED_DRAWS.get(func, func)(*args, **(kwargs or {}))
