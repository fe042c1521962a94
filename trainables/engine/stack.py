"""The members of a pack as one batched model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from ..config import Config, SelectsData, Varies, hiding
from ..packable import Packable
from . import draws
from .optimizer import Optimizer

Tensors = dict[str, Tensor]


def initial_model(model: type[Packable], config: Config, seed: int) -> Packable:
    """A run's model before training. It is built on the CPU, so its weights are the same on every device."""
    with draws.seeded(torch.device("cpu"), "weights", seed):
        return model(hiding(config, Varies, SelectsData))


class _Loss(nn.Module):
    """Makes `loss` the forward pass, which is all that functional_call can run."""

    def __init__(self, model: Packable) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Tensors, numbers: Tensors) -> Tensor:
        return self.model.loss(batch, numbers)


class Stack:
    """Parameters, buffers and optimiser state, each (members, ...), and one plain module that gives them meaning."""

    def __init__(
        self, model: type[Packable], configs: Sequence[Config], seeds: Sequence[int], device: torch.device
    ) -> None:
        modules = [_Loss(initial_model(model, c, seed)).to(device) for c, seed in zip(configs, seeds, strict=True)]
        self.size = len(modules)
        self.params, self.buffers = stack_module_state(modules)
        self.module = modules[0]
        for layer in self.module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                # Under vmap it refuses bfloat16 inputs beside its float32 statistics.
                layer.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(),))
        self.trained = {name: p for name, p in self.params.items() if p.requires_grad}
        if not self.trained:
            raise ValueError(f"{model.__name__} has no parameter to train")
        shared = configs[0]
        # With no decay anywhere, fixed or scheduled, the optimiser skips a pass over the parameters.
        decays = any(c.weight_decay or "weight_decay" in c.schedule(0.0) for c in configs)
        self.optimizer = Optimizer(shared.optimizer, shared.clip_norm, self.trained, decays)

    def losses(self, batch: Tensors, numbers: Tensors) -> Tensor:
        """(members,). Every input is (members, ...)."""
        inputs = (self.params | self.buffers, batch, numbers)
        if self.size > 1:
            return vmap(self._loss)(*inputs)
        # A run alone skips vmap's cost, and may use layers that vmap lacks.
        return self._loss(*({name: t.squeeze(0) for name, t in part.items()} for part in inputs)).unsqueeze(0)

    def _loss(self, weights: Tensors, batch: Tensors, numbers: Tensors) -> Tensor:
        loss = functional_call(self.module, weights, (batch, numbers))
        if loss.dim() != 0:
            raise ValueError(f"loss() must return a scalar, not a tensor of shape {tuple(loss.shape)}")
        return loss

    def state(self) -> Tensors:
        """Everything that a step changes."""
        return self.params | self.buffers | self.optimizer.state()

    def state_of(self, member: int) -> Tensors:
        return {name: t[member].detach().to("cpu", copy=True) for name, t in self.state().items()}

    @torch.no_grad()
    def restore(self, member: int, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor[member] = state[name]

    @torch.no_grad()
    def finite(self) -> Tensor:
        """(members,): whether all of a member's parameters are finite."""
        return torch.stack([p.reshape(self.size, -1).isfinite().all(1) for p in self.params.values()]).all(0)

    @torch.no_grad()
    def plain(self, member: int) -> Packable:
        """The plain module, holding a copy of one member's weights until the next call."""
        weights = self.params | self.buffers
        for name, tensor in [*self.module.named_parameters(), *self.module.named_buffers()]:
            tensor.copy_(weights[name][member])
        return self.module.model
