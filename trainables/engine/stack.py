"""The members of a pack as one batched model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from ..config import Config, SelectsData, Varies, hiding
from ..packable import Data, Packable
from . import draws
from .keyed import keyed_loss
from .layers import mend_layers
from .optimizer import Optimizer
from .vetting import reseeded, unlike

Tensors = dict[str, Tensor]


def initial_model(model: type[Packable], config: Config, seed: int) -> Packable:
    """A run's model before training. It is built on the CPU, so its weights are the same on every device."""
    with draws.seeded(torch.device("cpu"), "weights", seed):
        given, built = torch.initial_seed(), model(hiding(config, Varies, SelectsData))
        if torch.initial_seed() != given:
            reseeded.add(built)
        return built


class _Methods(nn.Module):
    """Makes any method the forward pass, which is all that functional_call can run."""

    def __init__(self, model: Packable) -> None:
        super().__init__()
        self.model = model

    def forward(self, method: str, *arguments: object) -> Any:
        return getattr(self.model, method)(*arguments)


class Stack:
    """Parameters, buffers and optimiser state, each (members, ...), and one plain module that gives them meaning."""

    def __init__(
        self, model: type[Packable], configs: Sequence[Config], seeds: Sequence[int], device: torch.device
    ) -> None:
        modules = [_Methods(initial_model(model, c, seed)).to(device) for c, seed in zip(configs, seeds, strict=True)]
        if name := unlike([module.model for module in modules]):
            raise ValueError(f"the attribute {name} depends on the seed. As a buffer it would pack.")
        self.size = len(modules)
        self.params, self.buffers = stack_module_state(modules)
        self.module = modules[0]
        mend_layers(self.module)
        # Each place that holds a tensor, once, and that tensor's name. functional_call's own handling of ties
        # doesn't put back the weights of a layer that has two names.
        names = {id(t): name for name, t in [*self.module.named_parameters(), *self.module.named_buffers()]}
        self.slots = {
            slot: names[id(tensor)]
            for path, layer in self.module.named_modules()
            for listing in (layer.named_parameters, layer.named_buffers)
            for slot, tensor in listing(path, recurse=False, remove_duplicate=False)
        }
        self.trained = {name: p for name, p in self.params.items() if p.requires_grad}
        shared = configs[0]
        # With no decay anywhere, fixed or scheduled, the optimiser skips a pass over the parameters.
        times = [half / 2 for half in range(2 * shared.epochs)]
        decays = any(c.weight_decay or any("weight_decay" in c.schedule(t) for t in times) for c in configs)
        self.optimizer = Optimizer(shared, self.trained, decays)

    def losses(self, batch: Tensors, numbers: Tensors) -> Tensor:
        """(members,). Every input is (members, ...)."""
        inputs = (self.params | self.buffers, batch, numbers)
        if self.size > 1:
            return vmap(self._loss)(*inputs)
        # A run alone skips vmap's cost, and may use layers that vmap lacks.
        return self._loss(*({name: t.squeeze(0) for name, t in part.items()} for part in inputs)).unsqueeze(0)

    def _loss(self, weights: Tensors, batch: Tensors, numbers: Tensors) -> Tensor:
        loss = keyed_loss(lambda *inputs: self._call(weights, "loss", *inputs), batch, numbers, packed=self.size > 1)
        if loss.dim() != 0:
            raise ValueError(f"loss() must return a scalar, not a tensor of shape {tuple(loss.shape)}")
        return loss

    def evaluations(self, members: list[int], data: Data, config: Config, numbers: Tensors) -> Tensors:
        """Of members that share their data. `numbers`, and each result, are (members, ...)."""

        def evaluate(weights: Tensors, numbers: Tensors) -> Tensors:
            return dict(self._call(weights, "evaluate", data, config.model_copy(update=numbers)))

        return vmap(evaluate)({name: t[members] for name, t in (self.params | self.buffers).items()}, numbers)

    def _call(self, weights: Tensors, *call: object) -> Any:
        return functional_call(self.module, {s: weights[n] for s, n in self.slots.items()}, call, tie_weights=False)

    def state(self) -> Tensors:
        """Everything that a step changes."""
        return self.params | self.buffers | self.optimizer.state()

    def weights_of(self, member: int) -> Tensors:
        """A copy, by the plain module's names."""
        return {n.removeprefix("model."): t.detach()[member].clone() for n, t in (self.params | self.buffers).items()}

    def states_of(self, members: list[int], device: torch.device) -> list[Tensors]:
        """Copies, fetched in one transfer for each tensor. They are views, until a checkpoint is dumped."""
        fetched = {name: t.detach()[members].to(device) for name, t in self.state().items()}
        return [{name: t[i] for name, t in fetched.items()} for i in range(len(members))]

    def fits(self, state: Mapping[str, Tensor]) -> bool:
        """SGD's velocity may be absent, and then starts from zero."""
        optional = {f"mean/{name}" for name in self.trained if self.optimizer.kind == "sgd"} - state.keys()
        own = {name: t.shape[1:] for name, t in self.state().items() if name not in optional}
        return own == {name: t.shape for name, t in state.items()}

    @torch.no_grad()
    def restore(self, member: int, state: Mapping[str, Tensor]) -> None:
        own = self.state()
        for name, tensor in state.items():
            own[name][member] = tensor

    @torch.no_grad()
    def finite(self) -> Tensor:
        """(members,): whether all of a member's parameters are finite."""
        return torch.stack([p.reshape(self.size, -1).isfinite().all(1) for p in self.params.values()]).all(0)

    @contextmanager
    def plain(self, member: int) -> Iterator[Packable]:
        """The plain module, with a copy of one member's weights. What it writes to its buffers goes back."""
        weights = self.params | self.buffers
        with torch.no_grad():
            for name, tensor in [*self.module.named_parameters(), *self.module.named_buffers()]:
                tensor.copy_(weights[name][member])
            yield self.module.model
            for name, tensor in self.module.named_buffers():
                if name not in weights or tensor.shape != weights[name].shape[1:]:
                    raise ValueError(f"evaluate() replaces the buffer {name.removeprefix('model.')} with another shape")
                weights[name][member] = tensor
