"""Calls `evaluate` on one run's plain module."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from ..config import Config
from ..cuda_state import is_cuda_broken
from ..events import Notice, pending_notices
from ..outputs import Outputs, sort_outputs, summary
from ..packable import Packable, defines
from . import draws
from .building import numbering_hooks
from .device import is_out_of_memory
from .feed import Feed
from .speed import graphs


class EvaluationBrokeDevice(Exception):
    """The `evaluate` of the run with this very config has raised `error`, after which the GPU is of no use."""

    def __init__(self, config: Config, error: Exception) -> None:
        super().__init__(summary(error))
        self.config, self.error = config, error

    @staticmethod
    def behind(error: BaseException | None) -> "EvaluationBrokeDevice | None":
        """Whatever tidies up on a broken GPU raises errors of its own, which hide the first."""
        while error is not None and not isinstance(error, EvaluationBrokeDevice):
            error = error.__context__
        return error


def score(module: Packable, feed: Feed, member: int, epoch: int) -> Outputs | Exception:
    """What `evaluate` writes to parameters stays only with an optimiser or a step of the model's own."""
    is_undone = defines(type(module), "loss") and not defines(type(module), "build_optimizers")
    keeping = _parameters_kept(module) if is_undone else nullcontext()
    seeding = draws.seeded(feed.device, "evaluation", feed.seeds[member], epoch)
    with keeping, seeding, numbering_hooks("evaluation", epoch), torch.no_grad():
        try:
            outputs = module.evaluate(feed.data[member], feed.configs[member])
            graphs.wait(feed.device)  # or a GPU would report this run's error to the next
            return sort_outputs(outputs)
        except Exception as error:
            if is_out_of_memory(error):  # no fault of the run's, and a smaller pack may cure it
                raise
            if is_cuda_broken():
                raise EvaluationBrokeDevice(feed.configs[member], error) from error
            return error


@contextmanager
def _parameters_kept(module: Packable) -> Iterator[None]:
    kept = [(p, p.data, p.data.clone()) for p in module.parameters()]
    try:
        yield
    finally:
        is_changed = False
        for parameter, data, values in kept:
            parameter.grad = None
            if parameter.layout == torch.strided and not (parameter.is_set_to(data) and torch.equal(data, values)):
                parameter.data, is_changed = data.copy_(values), True
        if is_changed:
            text = f"{type(module).__name__}.evaluate changes parameters, and those changes are undone"
            pending_notices.append(Notice(f"{text}. To keep them, give the model a build_optimizers method."))
