"""One training step, written for one run. A pack runs this very code for all its members."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..config import Config
from ..packable import EachEpoch, Packable, defines
from .feed import RATES
from .keyed import KEY, Keyed


class Step:
    def __init__(self, module: Packable, optimizers: Any, config: Config, device: torch.device, bfloat16: bool) -> None:
        self.module, self.optimizers, self.device, self.bfloat16 = module, optimizers, device, bfloat16
        self.clip_norm = config.clip_norm
        self.has_loss = defines(type(module), "loss")
        self.has_own_optimizers = defines(type(module), "build_optimizers")
        self.steppers = _listed(optimizers) if self.has_loss else []
        #: For the loss and each logged term: its sum over the epoch's examples, and their count.
        self.totals: dict[str, tuple[Tensor, Tensor]] = {}
        #: Entered around the model's own method.
        self.watch: Callable[[], AbstractContextManager[object]] = nullcontext

    def begin_epoch(self) -> None:
        self.module.train()
        if self.has_loss:
            self.module.zero_grad()

    def __call__(
        self, batch: dict[str, Tensor], numbers: dict[str, Tensor], rates: Mapping[str, Any], examples: int
    ) -> None:
        key = numbers.pop(KEY, None)
        with self._scheduled(rates):
            with nullcontext() if key is None else Keyed(key), self.watch():
                terms = self._terms(batch, numbers)
            if self.has_loss:
                self._update(terms["loss"])
        with torch.no_grad():
            for name, value in terms.items():
                self._log(name, value, examples)

    def _terms(self, batch: dict[str, Tensor], numbers: dict[str, Tensor]) -> dict[str, Any]:
        method = "loss()" if self.has_loss else "train_step()"
        if not self.has_loss:
            result = self.module.train_step(batch, numbers, self.optimizers)
        elif self.bfloat16:  # autocast's cache would hand a later step the casts of earlier weights
            with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
                result = self.module.loss(batch, numbers)
        else:
            result = self.module.loss(batch, numbers)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not isinstance(loss := terms.get("loss"), Tensor if self.has_loss else Tensor | float):
            got = (
                f"a dict whose 'loss' is {type(loss).__name__}" if isinstance(result, Mapping) else type(loss).__name__
            )
            raise TypeError(f"{method} must return the loss as one tensor, or a dict with it under 'loss', not {got}")
        if isinstance(loss, Tensor) and loss.dim() != 0:
            raise ValueError(f"{method} must return a scalar, not a tensor of shape {tuple(loss.shape)}")
        return {name: value for name, value in terms.items() if value is not None}

    def _update(self, loss: Tensor) -> None:
        loss.backward()
        if self.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), self.clip_norm)
        for stepper in self.steppers:
            stepper.step()
        for stepper in self.steppers:
            if self.has_own_optimizers and hasattr(stepper, "zero_grad"):
                stepper.zero_grad()
        self.module.zero_grad()

    @contextmanager
    def _scheduled(self, rates: Mapping[str, Any]) -> Iterator[None]:
        """Gives the config's optimiser this step's rates."""
        if not rates or self.has_own_optimizers or self.optimizers is None:
            yield
            return
        group = self.optimizers.param_groups[0]
        before = {RATES[name]: group[RATES[name]] for name in rates if RATES[name] in group}
        group.update({RATES[name]: value for name, value in rates.items() if RATES[name] in group})
        try:
            yield
        finally:
            group.update(before)

    def _log(self, name: str, value: Any, examples: int) -> None:
        if isinstance(value, Tensor):
            value = value.detach().double().mean() if value.dim() else value.detach()
        elif not (isinstance(value, int | float) or hasattr(value, "is_integer")):
            raise TypeError(f"the term {name!r} is a {type(value).__name__}. Only numbers and tensors can be logged.")
        if name not in self.totals:
            total, count = (torch.zeros((), dtype=torch.float64, device=self.device) for _ in range(2))
            self.totals[name] = total, count
        total, count = self.totals[name]
        total.add_(value, alpha=examples)
        count.add_(examples)


def _listed(optimizers: Any) -> list[Any]:
    """Returns what the engine steps after each batch."""
    if isinstance(optimizers, EachEpoch):
        return []
    if isinstance(optimizers, list | tuple | dict):
        items = optimizers.values() if isinstance(optimizers, dict) else optimizers
        return [stepper for item in items for stepper in _listed(item)]
    if not callable(getattr(optimizers, "step", None)):
        kind = type(optimizers).__name__
        raise TypeError(f"build_optimizers() must return an optimiser, or a list of them and schedulers, not {kind}")
    return [optimizers]
