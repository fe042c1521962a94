"""One run in a plain PyTorch loop: data on the device, fused Adam, and no wait for the device within an epoch.

Its initial weights, data, order, noise and evaluation are catsweep's, so that the two do the same work.
"""

import functools
import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from catsweep.trainables import Config, Data, Varies
from catsweep.trainables.config import marked
from catsweep.trainables.engine import draws
from catsweep.trainables.engine.building import initial_model
from catsweep.trainables.engine.speed import graphs
from catsweep.trainables.models.catlpn.model import CatLPN
from catsweep.trainables.models.renderer.model import Renderer

from .models import PlainCatLPN, PlainRenderer

MODELS: dict[str, Any] = {"catlpn": (CatLPN, PlainCatLPN), "renderer": (Renderer, PlainRenderer)}


@functools.lru_cache(1)
def shared_data(trainable: str, config: Config, device: torch.device) -> tuple[Data, dict[str, Tensor]]:
    """A process builds its data once, for all of its runs."""
    shipped, plain = MODELS[trainable]
    data = shipped.data(config, device)
    return data, plain.prepare(data.train, config)


class Run:
    def __init__(
        self, trainable: str, params: dict[str, Any], seed: int, device: torch.device, graph: bool, bf16: bool = False
    ) -> None:
        shipped, plain = MODELS[trainable]
        self.seed, self.device, self.bf16 = seed, device, bf16
        self.config = config = shipped.config_class.model_validate_json(json.dumps(params))
        self.names = marked(type(config), Varies)
        self.data, self.train = shared_data(trainable, config.model_copy(update=dict.fromkeys(self.names, 0)), device)
        self.examples = len(next(iter(self.train.values())))
        self.scorer, self.model = initial_model(shipped, config, seed).to(device), plain(config).to(device)
        kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
        self.lr = torch.tensor(config.lr, device=device)
        on_gpu = device.type == "cuda"
        self.optimizer = kind(
            self.model.parameters(), self.lr, weight_decay=config.weight_decay, fused=True, capturable=graph and on_gpu
        )
        self.loss_sum = torch.zeros((), device=device)
        self.graphs = {size: self.capture(size) for size in self.batch_sizes()} if graph else {}
        for size in () if graph else self.batch_sizes():
            self.step(*self.blank(size))
        self.start_afresh()

    def batch_sizes(self) -> set[int]:
        return {min(self.examples, self.config.batch_size), self.examples % self.config.batch_size} - {0}

    def blank(self, size: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        noise = {name: torch.zeros(size, *shape, device=self.device) for name, shape in self.scorer.noise().items()}
        numbers = dict(zip(self.names, torch.zeros(len(self.names), device=self.device), strict=True))
        return torch.zeros(size, dtype=torch.long, device=self.device), noise, numbers

    def start_afresh(self) -> None:
        """Undoes the steps that warmed up."""
        self.model.load_state_dict(self.scorer.state_dict())
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        graphs.wait(self.device)

    def step(self, rows: Tensor, noise: Mapping[str, Tensor], numbers: Mapping[str, Tensor | float]) -> None:
        with torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            loss = self.model({name: tensor[rows] for name, tensor in self.train.items()} | dict(noise), numbers)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.loss_sum.add_(loss.detach(), alpha=len(rows))

    def capture(self, size: int) -> Callable[[Tensor, Mapping[str, Tensor], Tensor], None]:
        rows, noise, _ = self.blank(size)
        numbers = torch.zeros(len(self.names), device=self.device)
        step = functools.partial(self.step, rows, noise, dict(zip(self.names, numbers, strict=True)))
        with graphs.side_stream(self.device):
            for _ in range(3):
                step()
        replay = graphs.capture(step)

        def run(new_rows: Tensor, new_noise: Mapping[str, Tensor], new_numbers: Tensor) -> None:
            rows.copy_(new_rows)
            numbers.copy_(new_numbers)
            for name, tensor in noise.items():
                tensor.copy_(new_noise[name])
            replay()

        return run

    def steps(self) -> Iterator[None]:
        """Takes one step for each item, through all epochs."""
        return itertools.chain.from_iterable(map(self.steps_of, range(self.config.epochs)))

    def steps_of(self, epoch: int) -> Iterator[None]:
        config, size = self.config, self.config.batch_size
        order = draws.order(self.seed, epoch, self.examples, self.device)
        blocks = list(enumerate(order.split(size * draws.NOISE_BLOCK)))
        noise = {
            name: torch.cat([draws.noise(self.seed, epoch, i, name, (len(b), *shape), self.device) for i, b in blocks])
            for name, shape in self.scorer.noise().items()
        }
        starts, fixed = range(0, self.examples, size), {name: getattr(config, name) for name in self.names}
        schedule = [fixed | config.schedule(epoch + step / len(starts)) for step in range(len(starts))]
        table = torch.tensor([list(numbers.values()) for numbers in schedule], device=self.device)
        self.lr.fill_(schedule[0]["lr"])
        self.loss_sum.zero_()
        for step, start in enumerate(starts):
            rows, drawn = order[start : start + size], {name: t[start : start + size] for name, t in noise.items()}
            if self.graphs:
                self.graphs[len(rows)](rows, drawn, table[step])
            else:
                self.step(rows, drawn, schedule[step])
            yield

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        self.scorer.load_state_dict(self.model.state_dict())
        outputs = self.scorer.evaluate(self.data, self.config)
        return {name: float(value) for name, value in outputs.items() if not getattr(value, "ndim", 0)}

    def evaluations(self, epochs: int) -> Iterator[dict[str, float]]:
        """Trains the first `epochs` of the run. `seconds` leaves out building the data and warming up."""
        start = time.perf_counter()
        for epoch in range(1, epochs + 1):
            for _ in self.steps_of(epoch - 1):
                pass
            if epoch % self.config.eval_every == 0 or epoch == epochs:
                scores, loss = self.evaluate(), self.loss_sum.item() / self.examples
                yield scores | {"epoch": epoch, "train_loss": loss, "seconds": time.perf_counter() - start}
