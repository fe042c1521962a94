"""Spares Optuna work that it would repeat for each earlier trial, at every proposal. The proposals stay the same."""

import copy
import functools
import itertools
from typing import Any, Self

import numpy as np
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState


class SettledTrial(FrozenTrial):
    """A trial that nobody changes, so what is derived from it is kept, and its copies share its parts."""

    value: Any = functools.cached_property(FrozenTrial.value.fget)  # type: ignore[attr-defined]
    constraints: Any = functools.cached_property(FrozenTrial.constraints.fget)  # type: ignore[attr-defined]

    @classmethod
    def of(cls, trial: FrozenTrial) -> Self:
        settled = cls.__new__(cls)
        vars(settled).update(vars(trial))
        return settled

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)


class BatchTPESampler(TPESampler):
    """Makes arrays of the ended trials once for a batch. If Optuna renames this private method, it is only slower."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._arrays: dict[tuple[object, ...], dict[str, np.ndarray]] = {}

    def _get_internal_repr(self, trials: Any, search_space: Any, *more: Any, **named: Any) -> dict[str, np.ndarray]:
        ended = [trial.number for trial in itertools.takewhile(lambda t: t.state is TrialState.COMPLETE, trials)]
        if (key := (*search_space, *ended)) not in self._arrays:
            self._arrays[key] = super()._get_internal_repr(trials[: len(ended)], search_space, *more, **named)
        rest = super()._get_internal_repr(trials[len(ended) :], search_space, *more, **named)
        return {name: np.append(own, rest[name]) if len(rest[name]) else own for name, own in self._arrays[key].items()}
