"""Names the settings that would have no effect or the wrong one, because a model has its own optimisers or step."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.optim.lr_scheduler import ExponentialLR, LRScheduler, MultiStepLR

from ..config import Config
from ..packable import Packable, defines
from .feed import RATES

_OF_THE_OPTIMIZER = ("optimizer", "adam_beta1", "adam_beta2", *RATES)
#: A rate that decays to this share of itself trains nothing.
NEGLIGIBLE_SHARE = 1e-6
_ENGINE = (f"{__package__}.", Config.__module__)


class Reads:
    """The fields that a model's own code has read, and those of them that a step took from `numbers`."""

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self.numbers: set[str] = set()

    def watched(self, config: Config) -> Config:
        fields, kind = self.fields, type(config)

        def __getattribute__(own: Config, name: str) -> Any:
            if not sys._getframe(1).f_globals.get("__name__", "").startswith((*_ENGINE, "pydantic", "copy")):
                fields.update(kind.model_fields if name in ("model_dump", "__dict__") else [name])
            return kind.__getattribute__(own, name)

        twin = config.model_copy()
        watching = type(kind.__name__, (kind,), {"__getattribute__": __getattribute__, "__module__": __name__})
        object.__setattr__(twin, "__class__", watching)
        return twin


class WatchedNumbers(dict[str, Any]):
    def __init__(self, numbers: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(numbers)
        self.read = read

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        """With this, `**numbers` reads each of them."""
        return super().__iter__()


def ignored_settings(model: type[Packable], configs: Sequence[Config], reads: Reads) -> Iterator[str]:
    name, has_optimizers = model.__name__, defines(model, "build_optimizers")
    of_the_step = ["clip_norm", "precision"] if configs[0].precision == "bfloat16" else ["clip_norm"]
    fields = [*(_OF_THE_OPTIMIZER if has_optimizers else ()), *(() if defines(model, "loss") else of_the_step)]
    for field in fields:
        is_set = any(getattr(config, field) != Config.model_fields[field].default for config in configs)
        if is_set and field not in reads.fields | reads.numbers:
            method = "train_step" if field in of_the_step else "build_optimizers"
            yield f"`{field}` has no effect, because {name} has its own {method}() and doesn't read it."
    if has_optimizers and "lr_schedule" not in reads.fields:
        times = [half / 2 for half in range(min(2 * configs[0].epochs, 200))]
        scheduled = {field for config in configs for time in times for field in config.schedule(time)}
        for field in sorted(scheduled & RATES.keys() - reads.numbers):
            yield (
                f"The schedule of `{field}` has no effect, because {name} has its own optimisers. Return a scheduler "
                f'from build_optimizers(), as in EachEpoch(scheduler), or set the rate from numbers["{field}"] at each '
                "step."
            )


def misplaced_schedulers(steppers: Sequence[Any], epochs: int, steps: int) -> Iterator[str]:
    """Names the schedulers that step after every batch, although their lengths look like numbers of epochs."""
    if steps <= 1:
        return
    for stepper in steppers:
        for scheduler in getattr(stepper, "_schedulers", [stepper]):  # SequentialLR and its kin hold several
            if isinstance(scheduler, LRScheduler) and (argument := _meant_for_epochs(scheduler, epochs, steps)):
                yield (
                    f"{type(scheduler).__name__} steps after every batch, {steps} times in an epoch, but its "
                    f"`{argument}` seems to be meant for epochs. If so, return it as EachEpoch(scheduler), from "
                    "catsweep.trainables."
                )


def _meant_for_epochs(scheduler: LRScheduler, epochs: int, steps: int) -> str | None:
    """Returns the argument of the scheduler that looks as if it counts epochs, if there is one."""
    arguments = vars(scheduler)
    for name in ("T_max", "T_0", "step_size", "total_steps"):
        if name in arguments and arguments[name] <= epochs:
            return name
    if isinstance(scheduler, MultiStepLR) and max(scheduler.milestones, default=math.inf) <= epochs:
        return "milestones"
    if arguments.get("total_iters") == epochs:  # any other may well be a short warm-up
        return "total_iters"
    if isinstance(scheduler, ExponentialLR) and min(scheduler.gamma, 1) ** (epochs * steps) < NEGLIGIBLE_SHARE:
        return "gamma"
    return None
