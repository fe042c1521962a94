"""A run's final weights as bytes, and the plain module again from them."""

import io
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..config import Varies, marked, typed
from ..packable import Packable, defines
from . import draws
from .building import initial_model, initial_optimizers
from .state import kinds, snapshots
from .state.memory import PlainMemory
from .state.snapshots import Memory, Snapshot
from .state.surroundings import Surroundings

#: Beside the parameters and buffers: whatever else training has changed in the model, if anything.
REST = "<rest>"
CPU = torch.device("cpu")


class Weights:
    """Of a module that has just been built, with its optimisers."""

    def __init__(self, module: Packable, surroundings: Surroundings, memory: Memory) -> None:
        self.module, self.memory = module, memory
        self.built = surroundings.anatomy(ignored=("training", "grad"), model=module)
        named = self._named_storages()
        unnamed = {path: thing for path, thing in self.built.things(kinds.MEMORY).items() if id(thing) not in named}
        self.surroundings = surroundings
        ours = surroundings.untouched(self.built)
        self.first = {path: _stacked(memory.rows(thing)) for path, thing in unnamed.items() if path not in ours}

    def named(self) -> dict[str, Tensor]:
        return dict([*self.module.named_parameters(), *self.module.named_buffers()])

    def state_dict_keys(self) -> dict[str, str]:
        """Returns the keys of the module's state_dict, each with the name that its tensor has in `named`."""
        names = {id(tensor): name for name, tensor in self.named().items()}
        return {
            f"{path}.{key}".removeprefix("."): names[id(tensor)]
            for path, part in self.module.named_modules(remove_duplicate=False)
            for key, tensor in (part._parameters | part._buffers).items()
            if id(tensor) in names and key not in part._non_persistent_buffers_set
        }

    def _named_storages(self) -> set[int]:
        return {id(t.untyped_storage()) for t in self.named().values() if t.layout == torch.strided}

    def fits(self, values: Mapping[str, Tensor]) -> bool:
        return {name: t.shape for name, t in self.named().items()} == {name: t.shape for name, t in values.items()}

    def assign(self, values: Mapping[str, Tensor]) -> None:
        """An equal tensor is left alone, since an expanded one can't be written to."""
        with torch.no_grad():
            for name, tensor in self.named().items():
                if tensor.layout != torch.strided or not torch.equal(tensor, values[name].to(tensor.device)):
                    tensor.copy_(values[name])

    def of(self, members: Sequence[int]) -> list[dict[str, Tensor]]:
        """Copies, by the module's names."""
        stacks = {name: self.memory.each(tensor.detach()) for name, tensor in self.named().items()}
        weights = [{name: stack[member].clone() for name, stack in stacks.items()} for member in members]
        for own, rest in zip(weights, self._rest(members), strict=False):
            own[REST] = torch.frombuffer(bytearray(pickle.dumps(rest)), dtype=torch.uint8)
        return weights

    def _rest(self, members: Sequence[int]) -> Sequence[Snapshot | str]:
        """Or the name of what keeps it from being saved."""
        now, named = self.built.again(), self._named_storages()
        things = now.things(kinds.MEMORY)
        same = self.surroundings.untouched(now) | {
            path
            for path, thing in things.items()
            if (id(thing) in named and path in self.built.nodes)
            or (path in self.first and torch.equal(_stacked(self.memory.rows(thing)), self.first[path]))
        }
        try:
            states = snapshots.take(now, self.built, self.memory, members, same, CPU)
            snapshots.require_picklable(states[:1])
        except snapshots.Unsavable as name:
            return [str(name)] * len(members)
        return [state.detached() for state in states] if states[0].forms or states[0].memory else []


def _stacked(rows: Sequence[Tensor] | Tensor) -> Tensor:
    """A copy, with one row for all where they share it."""
    return rows.clone() if isinstance(rows, Tensor) else torch.stack(list({id(row): row for row in rows}.values()))


def dump_weights(weights: Mapping[str, Tensor], keys: Mapping[str, str] | None = None) -> bytes:
    """`keys` are those of `Weights.state_dict_keys`. They go into an attribute, as a state_dict's own metadata do."""
    stored: Any = OrderedDict((name, tensor.cpu()) for name, tensor in weights.items())
    if keys is not None:
        stored.state_dict_keys = dict(keys)
    torch.save(stored, buffer := io.BytesIO())
    return buffer.getvalue()


def as_state_dict(weights: bytes) -> bytes:
    """Returns stored weights as the file that `load_state_dict` takes.

    That has a tied tensor under each of its names, and lacks the buffers that aren't persistent.
    """
    stored = torch.load(io.BytesIO(weights), weights_only=True)
    keys = getattr(stored, "state_dict_keys", {name: name for name in stored if name != REST})
    return dump_weights({key: stored[name] for key, name in keys.items() if name in stored})


def restore_model(model: type[Packable], params: Mapping[str, Any], seed: int, weights: bytes) -> Packable:
    """On the CPU, in eval mode. It is built from the seed, which gives back all that training didn't change."""
    config, surroundings = typed(model.config_class, params, seed), Surroundings(model)
    module = initial_model(model, config, seed)
    if defines(model, "build_optimizers"):  # it may add to the module, as with an average of the weights
        with draws.seeded(CPU, "optimizers", seed):
            initial_optimizers(module, config, {n: getattr(config, n) for n in marked(type(config), Varies)})
    stored, own = torch.load(io.BytesIO(weights), weights_only=True), Weights(module, surroundings, PlainMemory(CPU))
    rest = pickle.loads(stored.pop(REST).numpy().tobytes()) if REST in stored else None
    if own.fits(stored):  # the model's `train(False)` may derive something from them
        own.assign(stored)
    # The weights were taken in eval mode, so whatever `train(False)` writes to them is overwritten below.
    modes = {part: part.training for part in module.eval().modules()}
    if isinstance(rest, str):
        text = f"{rest} couldn't be saved, so only the trained parameters and buffers are restored, and no other state"
        warnings.warn(text, stacklevel=3)
    try:
        if isinstance(rest, Snapshot):
            snapshots.load([rest], own.built, own.memory)
        if not own.fits(stored):
            raise snapshots.Misfit
    except snapshots.Misfit:
        raise ValueError("the weights don't fit the model, whose layers have changed since") from None
    own.assign(stored)
    for part in own.built.again().things(kinds.INSTANCE).values():
        if isinstance(part, torch.nn.Module):
            vars(part).setdefault("training", modes.get(part, False))
    return module
