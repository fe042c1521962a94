"""What a pack reads at each step: its members' examples, noise and varying numbers, all on the device."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..config import Config, Varies, hiding, marked
from ..packable import Data, Packable
from . import draws
from .keyed import KEY

#: The fields that the config's optimiser reads, and their names in its groups.
RATES = {"lr": "lr", "weight_decay": "weight_decay", "sgd_momentum": "momentum"}


@dataclass(frozen=True)
class StepInputs:
    """rows: (members, batch), indices into `Feed.train`. noise: (members, batch, ...). numbers: (names, members).

    key: (members, 2), under the name `KEY`, if the step's draws are hashed. rates: those of `RATES` that a schedule
    sets in this epoch, at the first member's values. ends_stretch: whether a batch of another size, or the end of the
    epoch, comes next.
    """

    rows: Tensor
    noise: dict[str, Tensor]
    numbers: Tensor
    key: dict[str, Tensor]
    rates: dict[str, float]
    ends_stretch: bool

    @property
    def examples(self) -> int:
        return self.rows.shape[1]

    def tensors(self) -> list[Tensor]:
        return [self.rows, self.numbers, *self.noise.values(), *self.key.values()]

    def clone(self) -> "StepInputs":
        noise, key = ({name: t.clone() for name, t in part.items()} for part in (self.noise, self.key))
        return replace(self, rows=self.rows.clone(), noise=noise, numbers=self.numbers.clone(), key=key)

    def load(self, other: "StepInputs") -> "StepInputs":
        """Takes another step's values into the same memory."""
        for target, source in zip(self.tensors(), other.tensors(), strict=True):
            target.copy_(source)
        return self


class Feed:
    def __init__(
        self,
        model: type[Packable],
        configs: Sequence[Config],
        seeds: Sequence[int],
        noise: Mapping[str, tuple[int, ...]],
        device: torch.device,
    ) -> None:
        self.configs, self.seeds, self.noise, self.device = configs, seeds, noise, device
        varying = marked(model.config_class, Varies)
        self.names = tuple(name for name in varying if any(getattr(config, name) is not None for config in configs))
        #: Whether steps come with a key: see `keyed`.
        self.keyed = False
        self._index_seeds()

        fields = (name for name in model.config_class.model_fields if name not in varying)
        selectors = [name for name in fields if len({repr(getattr(config, name)) for config in configs}) > 1]
        keys = [repr([getattr(config, name) for name in selectors]) for config in configs]
        sets = {key: built_data(model, config, device) for key, config in dict(zip(keys, configs, strict=True)).items()}
        parts = [data.train for data in sets.values()]
        if len({tuple((name, t.shape) for name, t in part.items()) for part in parts}) > 1:
            raise ValueError(f"the runs' data differ in shape, but {', '.join(selectors)} must not change the shape")
        # Without training data, each batch is empty and the step draws its own examples.
        made_up = configs[0].batch_size * (configs[0].steps_per_epoch or 0)
        self.examples = len(next(iter(parts[0].values()))) if parts[0] else made_up
        self.batches = -(-self.examples // configs[0].batch_size)
        #: Of an epoch.
        self.steps = configs[0].steps_per_epoch or self.batches
        self.train = dict(parts[0]) if len(parts) == 1 else {k: torch.cat([p[k] for p in parts]) for k in parts[0]}

        starts = {key: i * self.examples for i, key in enumerate(sets)}
        self.offsets = torch.tensor([[starts[key]] for key in keys], device=device)
        views = {
            key: Data({k: t.narrow(0, start, self.examples) for k, t in self.train.items()}, sets[key].held_out)
            for key, start in starts.items()
        }
        #: Each member's data, whose training part is a view of `train`.
        self.data = [views[key] for key in keys]

    def _index_seeds(self) -> None:
        self.distinct_seeds = sorted(set(self.seeds))
        self.seed_of_member = torch.tensor([self.distinct_seeds.index(seed) for seed in self.seeds], device=self.device)

    def of(self, members: Sequence[int]) -> "Feed":
        """For some of the members, on the same data."""
        feed = copy.copy(self)
        feed.configs, feed.seeds = [self.configs[m] for m in members], [self.seeds[m] for m in members]
        feed.data, feed.offsets = [self.data[m] for m in members], self.offsets[list(members)]
        feed._index_seeds()
        return feed

    def epoch(self, epoch: int) -> Iterator[StepInputs]:
        """The steps of an epoch, counted from 0. A short last batch is kept."""
        table, rates = self._numbers(epoch, self.steps)
        steps, first = enumerate(zip(table, rates, strict=True), 1), epoch * self.steps
        for lap in range(first // self.batches, (first + self.steps - 1) // self.batches + 1):
            start = first - lap * self.batches
            for rows, noise, key in self._lap(lap, max(start, 0), min(start + self.steps, self.batches)):
                step, (numbers, own_rates) = next(steps)
                ends_stretch = step == self.steps or self._size(first + step) != rows.shape[1]
                yield StepInputs(rows, noise, numbers, key, own_rates, ends_stretch)

    def _size(self, step: int) -> int:
        """Of a step's batch. Steps count from 0, through all epochs."""
        size = self.configs[0].batch_size
        return min(size, self.examples - step % self.batches * size)

    def examples_in(self, epoch: int) -> int:
        """How many its steps train on."""
        ends = (divmod(e * self.steps, self.batches) for e in (epoch, epoch + 1))
        before, after = (laps * self.examples + steps * self.configs[0].batch_size for laps, steps in ends)
        return after - before

    def _lap(self, lap: int, start: int, stop: int) -> Iterator[tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]]:
        """These steps of one pass over the data, which is an epoch unless the config has `steps_per_epoch`."""
        size, noise = self.configs[0].batch_size, {}
        orders = torch.stack([draws.order(seed, lap, self.examples, self.device) for seed in self.distinct_seeds])
        rows, keys = orders[self.seed_of_member] + self.offsets, {KEY: self._keys(lap)} if self.keyed else {}
        for step in range(start, stop):
            block, at = divmod(step, draws.NOISE_BLOCK)
            if at == 0 or step == start:
                count = min(size * draws.NOISE_BLOCK, self.examples - block * draws.NOISE_BLOCK * size)
                noise = {name: self._noise(lap, block, name, (count, *shape)) for name, shape in self.noise.items()}
            own = {name: drawn[:, at * size : (at + 1) * size] for name, drawn in noise.items()}
            yield rows[:, step * size : (step + 1) * size], own, {name: key[:, step] for name, key in keys.items()}

    def examples_at(self, inputs: StepInputs) -> dict[str, Tensor]:
        """Each is (members, batch, ...), in memory of its own."""
        rows = inputs.rows
        return {name: t.index_select(0, rows.flatten()).unflatten(0, rows.shape) for name, t in self.train.items()}

    def one_batch(self, inputs: StepInputs, member: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """What one member's `loss` takes: the batch with its noise, and the numbers."""
        batch = {name: t.index_select(0, inputs.rows[member]) for name, t in self.train.items()}
        noise, key = ({name: t[member].clone() for name, t in part.items()} for part in (inputs.noise, inputs.key))
        return batch | noise, dict(zip(self.names, inputs.numbers[:, member].clone().unbind(), strict=True)) | key

    def _keys(self, lap: int) -> Tensor:
        by_seed = torch.stack([draws.keys(seed, lap, self.batches) for seed in self.distinct_seeds])
        by_seed = by_seed.pin_memory() if self.device.type == "cuda" else by_seed
        return by_seed.to(self.device, non_blocking=True)[self.seed_of_member]

    def _noise(self, epoch: int, block: int, name: str, shape: tuple[int, ...]) -> Tensor:
        by_seed = [draws.noise(seed, epoch, block, name, shape, self.device) for seed in self.distinct_seeds]
        return torch.stack(by_seed)[self.seed_of_member]

    def _numbers(self, epoch: int, steps: int) -> tuple[Tensor, list[dict[str, float]]]:
        """(steps, names, members), sent to the device in one copy that the host doesn't wait for. And the `rates`."""
        set_by_schedule: set[str] = set()
        table = torch.empty(steps, len(self.names), len(self.configs), pin_memory=self.device.type == "cuda")
        for member, config in enumerate(self.configs):
            if member and config == self.configs[member - 1]:  # the seeds of a config come together
                table[..., member] = table[..., member - 1]
                continue
            fixed = {name: getattr(config, name) for name in self.names}
            changes = [config.schedule(epoch + step / steps) for step in range(steps)]
            set_by_schedule.update(*changes)
            if unmarked := set_by_schedule - fixed.keys():
                raise ValueError(f"schedule() sets {', '.join(sorted(unmarked))}, which must be marked Varies")
            table[..., member] = torch.tensor([list((fixed | change).values()) for change in changes])
        places = {name: self.names.index(name) for name in RATES if name in set_by_schedule}
        rates = [{name: row[place] for name, place in places.items()} for row in table[..., 0].tolist()]
        return table.to(self.device, non_blocking=True), rates


def built_data(model: type[Packable], config: Config, device: torch.device) -> Data:
    """Calls the model's `data`, checks what it gives, and moves that to the device.

    In `held_out`, only tensors in dicts, lists and tuples are found and moved, and not those inside other objects.
    """
    with draws.seeded(device, "data"):
        data = model.data(hiding(config, Varies), device)
    if not isinstance(data, Data):
        raise TypeError(f"data() must return Data(train, held_out), not {type(data).__name__}")
    if not (isinstance(data.train, Mapping) and all(isinstance(t, Tensor | np.ndarray) for t in data.train.values())):
        raise TypeError(
            "Data's `train` must be a dict of whole tensors, such as {'x': x, 'y': y}. catsweep makes the batches."
        )
    lengths = {name: len(tensor) for name, tensor in data.train.items()}
    if not (lengths or config.__dict__.get("steps_per_epoch", True)):
        raise ValueError("a model with no training data needs `steps_per_epoch`")
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise ValueError(f"the training tensors must all have the same length, above 0, but have {lengths}")
    train = {name: torch.as_tensor(array).to(device) for name, array in data.train.items()}
    is_there = all(leaf.device.type == device.type for leaf in tree_leaves(data.held_out) if isinstance(leaf, Tensor))
    return Data(train, data.held_out if is_there else tree_map_only(Tensor, lambda t: t.to(device), data.held_out))
