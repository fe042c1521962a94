"""Calls `evaluate` on one run's plain module."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from ..outputs import Outputs, sort_outputs
from ..packable import Packable, defines
from . import draws
from .building import numbering_hooks
from .device import is_out_of_memory
from .feed import Feed


def keeps_parameters(model: type[Packable]) -> bool:
    """Whether what `evaluate` writes to parameters is undone. An optimiser of the model's own may rely on it."""
    return defines(model, "loss") and not defines(model, "build_optimizers")


def score(module: Packable, feed: Feed, member: int, epoch: int, is_lent: bool = False) -> Outputs | Exception:
    """A module `is_lent` if its parameters' values are a copy anyway."""
    keeping = _parameters_kept(module, is_lent) if keeps_parameters(type(module)) else nullcontext()
    seeding = draws.seeded(feed.device, "evaluation", feed.seeds[member], epoch)
    with keeping, seeding, numbering_hooks("evaluation", epoch), torch.no_grad():
        try:
            return sort_outputs(module.evaluate(feed.data[member], feed.configs[member]))
        except Exception as error:
            if is_out_of_memory(error):  # no fault of the run's, and a smaller pack may cure it
                raise
            return error


@contextmanager
def _parameters_kept(module: Packable, is_lent: bool) -> Iterator[None]:
    kept = [(p, p.data, None if is_lent else p.data.clone()) for p in module.parameters()]
    try:
        yield
    finally:
        for parameter, data, values in kept:
            parameter.data, parameter.grad = data if values is None else data.copy_(values), None
