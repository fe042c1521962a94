"""What a pack reads at each step: its members' examples, noise and varying numbers, all on the device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..config import Config, SelectsData, Varies, hiding, marked
from ..packable import Data, Packable
from . import draws
from .keyed import KEY


@dataclass(frozen=True)
class StepInputs:
    """rows: (members, batch), indices into `Feed.train`. noise: (members, batch, ...). numbers: (names, members).

    key: (members, 2), under the name `KEY`, if the loss draws for itself.
    """

    rows: Tensor
    noise: dict[str, Tensor]
    numbers: Tensor
    key: dict[str, Tensor]

    def tensors(self) -> list[Tensor]:
        return [self.rows, self.numbers, *self.noise.values(), *self.key.values()]

    def clone(self) -> "StepInputs":
        noise, key = ({name: t.clone() for name, t in part.items()} for part in (self.noise, self.key))
        return StepInputs(self.rows.clone(), noise, self.numbers.clone(), key)


class Feed:
    def __init__(
        self,
        model: type[Packable],
        configs: Sequence[Config],
        seeds: Sequence[int],
        noise: Mapping[str, tuple[int, ...]],
        device: torch.device,
    ) -> None:
        self.configs, self.noise, self.device = configs, noise, device
        self.names = marked(model.config_class, Varies)
        #: Whether steps come with a key: see `keyed`.
        self.keyed = False
        self.seeds = sorted(set(seeds))
        self.seed_of_member = torch.tensor([self.seeds.index(seed) for seed in seeds], device=device)

        selectors = marked(model.config_class, SelectsData)
        keys = [repr([getattr(config, name) for name in selectors]) for config in configs]
        sets = {key: _build(model, config, device) for key, config in dict(zip(keys, configs, strict=True)).items()}
        parts = [data.train for data in sets.values()]
        if len({tuple((name, t.shape) for name, t in part.items()) for part in parts}) > 1:
            raise ValueError(f"the members' data differ in shape, which {', '.join(selectors)} must not change")
        self.examples = len(next(iter(parts[0].values())))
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

    def epoch(self, epoch: int) -> Iterator[StepInputs]:
        """The steps of an epoch, counted from 0. A short last batch is kept."""
        numbers, first = iter(self._numbers(epoch, self.steps)), epoch * self.steps
        for lap in range(first // self.batches, (first + self.steps - 1) // self.batches + 1):
            start = first - lap * self.batches
            for rows, noise, key in self._lap(lap, max(start, 0), min(start + self.steps, self.batches)):
                yield StepInputs(rows, noise, next(numbers), key)

    def examples_in(self, epoch: int) -> int:
        """How many its steps train on."""
        ends = (divmod(e * self.steps, self.batches) for e in (epoch, epoch + 1))
        before, after = (laps * self.examples + steps * self.configs[0].batch_size for laps, steps in ends)
        return after - before

    def _lap(self, lap: int, start: int, stop: int) -> Iterator[tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]]:
        """These steps of one pass over the data, which is an epoch unless the config has `steps_per_epoch`."""
        size, noise = self.configs[0].batch_size, {}
        orders = torch.stack([draws.order(seed, lap, self.examples, self.device) for seed in self.seeds])
        rows, keys = orders[self.seed_of_member] + self.offsets, {KEY: self._keys(lap)} if self.keyed else {}
        for step in range(start, stop):
            block, at = divmod(step, draws.NOISE_BLOCK)
            if at == 0 or step == start:
                count = min(size * draws.NOISE_BLOCK, self.examples - block * draws.NOISE_BLOCK * size)
                noise = {name: self._noise(lap, block, name, (count, *shape)) for name, shape in self.noise.items()}
            own = {name: drawn[:, at * size : (at + 1) * size] for name, drawn in noise.items()}
            yield rows[:, step * size : (step + 1) * size], own, {name: key[:, step] for name, key in keys.items()}

    def batch(self, inputs: StepInputs) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """What `loss` takes, for every member: the batch with its noise, and the numbers. Each is (members, ...)."""
        rows = inputs.rows
        batch = {k: t.index_select(0, rows.flatten()).unflatten(0, rows.shape) for k, t in self.train.items()}
        return batch | inputs.noise, dict(zip(self.names, inputs.numbers.unbind(), strict=True)) | inputs.key

    def one_batch(self, inputs: StepInputs, member: int) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """As `batch`, for one member's plain module."""
        batch, numbers = ({name: t[member] for name, t in part.items()} for part in self.batch(inputs))
        return batch, numbers

    def _keys(self, lap: int) -> Tensor:
        by_seed = torch.stack([draws.keys(seed, lap, self.batches) for seed in self.seeds])
        by_seed = by_seed.pin_memory() if self.device.type == "cuda" else by_seed
        return by_seed.to(self.device, non_blocking=True)[self.seed_of_member]

    def _noise(self, epoch: int, block: int, name: str, shape: tuple[int, ...]) -> Tensor:
        by_seed = [draws.noise(seed, epoch, block, name, shape, self.device) for seed in self.seeds]
        return torch.stack(by_seed)[self.seed_of_member]

    def _numbers(self, epoch: int, steps: int) -> Tensor:
        """(steps, names, members), sent to the device in one copy that the host doesn't wait for."""
        table = torch.empty(steps, len(self.names), len(self.configs), pin_memory=self.device.type == "cuda")
        for member, config in enumerate(self.configs):
            if member and config == self.configs[member - 1]:  # the seeds of a config come together
                table[..., member] = table[..., member - 1]
                continue
            fixed = {name: getattr(config, name) for name in self.names}
            scheduled = [fixed | config.schedule(epoch + step / steps) for step in range(steps)]
            if unmarked := max(scheduled, key=len).keys() - fixed.keys():
                raise ValueError(f"schedule() sets {', '.join(sorted(unmarked))}, which must be marked Varies")
            table[..., member] = torch.tensor([list(values.values()) for values in scheduled])
        return table.to(self.device, non_blocking=True)


def _build(model: type[Packable], config: Config, device: torch.device) -> Data:
    with draws.seeded(device, "data"):
        data = model.data(hiding(config, Varies), device)
    if not isinstance(data, Data):
        raise TypeError(f"data() must return Data(train, held_out), not {type(data).__name__}")
    if not (isinstance(data.train, Mapping) and all(isinstance(t, Tensor | np.ndarray) for t in data.train.values())):
        raise TypeError(
            "Data's `train` must be a dict of whole tensors, such as {'x': x, 'y': y}. The engine cuts the batches."
        )
    lengths = {name: len(tensor) for name, tensor in data.train.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"the training tensors must have one length, above 0, but have {lengths}")
    return Data({name: torch.as_tensor(array).to(device) for name, array in data.train.items()}, data.held_out)
