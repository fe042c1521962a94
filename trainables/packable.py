"""The contract of a model that trains in packs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from .config import Config


@dataclass(frozen=True)
class Data:
    """`train` is cut into batches along the first dimension. `held_out` is for `evaluate`, in any form."""

    train: Mapping[str, Tensor]
    held_out: Any = None


@dataclass(frozen=True)
class EachEpoch:
    """Wraps a scheduler that `build_optimizers` returns, so that it steps between epochs and not after each batch."""

    scheduler: Any

    def __post_init__(self) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            raise TypeError(
                "EachEpoch can't give ReduceLROnPlateau its metric. Keep that scheduler in an attribute, and call its "
                "step(metric) in evaluate()."
            )
        if isinstance(self.scheduler, Optimizer) or not callable(getattr(self.scheduler, "step", None)):
            raise TypeError(f"EachEpoch takes one scheduler, not {type(self.scheduler).__name__}")


class Packable(nn.Module, ABC):
    """One ordinary module, written for one run. The engine owns the loop, and trains many such runs at once.

    The constructor takes a `config_class` instance, whose `Varies` and `SelectsData` fields it may not read.
    A class defines `evaluate`, and either `loss` or `train_step`.
    """

    config_class: ClassVar[type[Config]] = Config
    #: Whether `evaluate` gets its config's `Varies` fields as tensors, where a GPU scores many members in one pass.
    evaluates_in_packs: ClassVar[bool] = False
    #: A promise that all of a run's steps are the same program, so that one recording may stand in for them.
    static_step: ClassVar[bool] = False
    #: A promise that `loss` trains as well under autocast to bfloat16, which `precision: auto` then uses on a GPU.
    suits_bfloat16: ClassVar[bool] = False

    def __init__(self, config: Any) -> None:
        super().__init__()

    @staticmethod
    def _suits_bfloat16_products(config: Any) -> bool:
        """Whether `precision: bfloat16` may round the factors of all products in place of autocast. Not public."""
        return False

    @staticmethod
    def data(config: Any, device: torch.device) -> Data:
        """Builds the data on `device`, once for all the members whose `SelectsData` fields agree.

        With `steps_per_epoch` it may be left out, and each batch is then empty.
        """
        return Data({})

    def noise(self) -> Mapping[str, tuple[int, ...]]:
        """Standard normal draws that each example needs, by name and shape. They arrive in the batch."""
        return {}

    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor | Mapping[str, Any]:
        """One batch's scalar loss, or a dict of it under "loss" and of other terms to log.

        `numbers` holds this step's value of every `Varies` field.
        """
        raise NotImplementedError

    def build_optimizers(self, numbers: Mapping[str, Any]) -> Any:
        """An optimiser, or a list of optimisers and schedulers. Without this method the config chooses one."""
        raise NotImplementedError

    def train_step(
        self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor], optimizers: Any
    ) -> Tensor | Mapping[str, Any]:
        """A whole step, for a class with no `loss`. It returns what `loss` would."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, data: Data, config: Any) -> Mapping[str, Any]:
        """Scores one run: scalars become metrics and arrays artifacts. Gradients need `torch.enable_grad()`."""


def defines(model: type[Packable], method: str) -> bool:
    """Whether the class has its own form of one of the optional methods."""
    return getattr(model, method) is not getattr(Packable, method)
