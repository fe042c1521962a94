"""The contract of a model that trains in packs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .config import Config


@dataclass(frozen=True)
class Data:
    """`train` is cut into batches along the first dimension. `held_out` is for `evaluate`, in any form."""

    train: Mapping[str, Tensor]
    held_out: Any = None


class Packable(nn.Module, ABC):
    """One ordinary module, written for one run. The engine stacks many and owns the training loop.

    The constructor takes a `config_class` instance, whose `Varies` and `SelectsData` fields it may not read.
    """

    config_class: ClassVar[type[Config]] = Config
    #: A promise that `evaluate` keeps to the rules of `loss`, and returns a flat dict of tensors. A GPU then scores
    #: many members in one pass, with a config whose `Varies` fields are tensors.
    evaluates_in_packs: ClassVar[bool] = False

    def __init__(self, config: Any) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def data(config: Any, device: torch.device) -> Data:
        """Builds the data on `device`, once for all the members whose `SelectsData` fields agree."""

    def noise(self) -> Mapping[str, tuple[int, ...]]:
        """Standard normal draws that each example needs, by name and shape. They arrive in the batch."""
        return {}

    @abstractmethod
    def loss(self, batch: Mapping[str, Tensor], numbers: Mapping[str, Tensor]) -> Tensor:
        """The scalar loss of one batch. `numbers` holds this step's value of every `Varies` field."""

    @abstractmethod
    def evaluate(self, data: Data, config: Any) -> Mapping[str, Any]:
        """Scores one run: scalars become metrics and arrays artifacts. Gradients need `torch.enable_grad()`."""
