"""Asks Optuna for configs, and for the importance of each parameter.

No study is kept: each batch is asked of a new one, rebuilt from the search's log and results. Optuna's own storages
would keep a killed launch's trials running for ever, and a resumed sampler proposes its first points again.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, TrialState, create_trial

from ...analysis.ranking import Score
from ...search_spaces.search.dimensions import Choices, Dimension
from ...search_spaces.search.regions import Position, Region
from ...search_spaces.search.spec import Search
from .shortcuts import BatchTPESampler, SettledTrial

#: How often a sampler may give a config that is of no use, before a random one takes its turn.
TRIES = {"tpe": 8, "nsga2": 8, "gp": 2, "random": 100, "qmc": 100}
#: Far above any score, and far below where the samplers' arithmetic overflows.
HUGE = 1e30
#: A proposal of TPE's takes time in proportion to the configs that it is shown. It learns from the 25 best, and from
#: the rest by how recent they are. So with one objective it is shown those, and the latest, up to this many in all.
TPE_SHOWN, TPE_BEST = 1000, 25
#: Importances need this many configs, and say what tells this share of them from the rest.
LEAST_CONFIGS, BEST_SHARE = 8, 0.25


@dataclass(frozen=True)
class Observation:
    """What is known of a config. With no score it is still `running`, or else it is bad."""

    position: Position
    score: Score | None
    running: bool = False
    #: The last rung that it reached, if it didn't go on to the end.
    rung: float = math.inf


class Sampler:
    def __init__(self, search: Search, region: Region) -> None:
        self.search, self.region = search, region
        self.distributions = {dimension.name: _distribution(dimension) for dimension in region.dimensions}
        self.sequence: optuna.Study | None = None

    def propose(
        self, seen: Iterable[Observation], known: int, count: int, take: Callable[[Position | None], bool]
    ) -> None:
        """Offers positions until `take` has accepted `count`. It is offered None where the sampler has nothing new.

        Only a sampler that learns reads `seen`, which has an item for each of the `known` configs.
        """
        with _quiet():
            learns = self.search.sampler not in ("random", "qmc")
            study = self._rebuild(list(seen)) if learns else self._sequence()
            # A sequence is the same in every launch, so it first passes over all that it gave before.
            tries = TRIES[self.search.sampler] + (0 if learns else known)
            for _ in range(count):
                # A position that is refused stays as a running trial, which steers the sampler away from it.
                if not any(take(self._ask(study, learns)) for _ in range(tries)) and not take(None):
                    return

    def importances(self, seen: Iterable[Observation]) -> dict[str, dict[str, float]]:
        """Returns the parameters' shares by PED-ANOVA, largest first, for each objective in which configs differ."""
        ended, objectives = [observation for observation in seen if not observation.running], self.search.objectives
        if len(ended) < LEAST_CONFIGS or len(self.distributions) < 2:
            return {}
        found = {}
        for metric, losses in zip(objectives, _losses(ended, len(objectives)).T, strict=True):
            # Where most configs tie for last, the best share would take in all of them.
            if not (share := min(BEST_SHARE, ((losses < losses.max()).sum() - 0.5) / len(losses))) > 0:
                continue
            with _quiet():
                study = optuna.create_study()
                for observation, loss in zip(ended, losses, strict=True):
                    study.add_trial(self._trial(observation.position, value=float(loss)))
                shares = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(target_quantile=share))
            found[metric] = {name: float(shares[name]) for name in sorted(shares, key=lambda n: (-shares[n], n))}
        return found

    def _trial(self, position: Position, **fields: Any) -> FrozenTrial:
        distributions = {name: self.distributions[name] for name in position}
        return SettledTrial.of(create_trial(params=position, distributions=distributions, **fields))

    def _ask(self, study: optuna.Study, learns: bool) -> Position:
        trial = study.ask(None if learns else self.distributions)  # a QMC sequence needs the same space each time

        def suggest(dimension: Dimension) -> int | float:
            name, low, high = dimension.name, dimension.low, dimension.high
            if isinstance(dimension, Choices):
                return trial.suggest_categorical(name, range(int(high) + 1))
            if dimension.whole:
                return trial.suggest_int(name, int(low), int(high), log=dimension.log)
            return dimension.snap(trial.suggest_float(name, low, high, log=dimension.log))

        return self.region.walk(suggest)

    def _sequence(self) -> optuna.Study:
        if self.sequence is None:
            seed, qmc = self.search.seed, self.search.sampler == "qmc"
            samplers = optuna.samplers
            sampler = samplers.QMCSampler(scramble=True, seed=seed) if qmc else samplers.RandomSampler(seed)
            self.sequence = optuna.create_study(sampler=sampler)
            # QMCSampler takes its space from the first trial, and would draw that one at random.
            corner = {dimension.name: dimension.low for dimension in self.region.dimensions}
            self.sequence.add_trial(self._trial(corner, value=0))
        return self.sequence

    def _rebuild(self, seen: Sequence[Observation]) -> optuna.Study:
        search = self.search
        seed = int(np.random.SeedSequence([search.seed, len(seen)]).generate_state(1)[0])
        # Optuna's defaults, 10 random trials and generations of 50, would use up a small search before it learnt.
        startup, population = min(max(search.trials // 4, 4), 10), min(max(search.trials // 6, 4), 50)
        sampler: optuna.samplers.BaseSampler
        if search.sampler == "tpe":
            grouped = len(search.objectives) == 1 and any(dimension.when for dimension in self.region.dimensions)
            sampler = BatchTPESampler(seed=seed, n_startup_trials=startup, group=grouped)
        elif search.sampler == "gp":
            sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=startup)
        else:
            # The default crossover only swaps values, and a lone parameter would always mutate: a random search.
            sampler = optuna.samplers.NSGAIISampler(
                seed=seed,
                population_size=population,
                crossover=optuna.samplers.nsgaii.BLXAlphaCrossover(),
                mutation_prob=1 / max(len(self.distributions), 4),
            )
        study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(search.objectives))

        ended = [observation for observation in seen if not observation.running]
        losses = _losses(ended, len(search.objectives))
        shortfalls = _worst_filled([o.score.shortfalls if o.score else None for o in ended], len(search.require))
        forgets = search.sampler == "tpe" and len(search.objectives) == 1
        for i in _best_and_latest(losses[:, 0], shortfalls) if forgets else range(len(ended)):
            constraints = dict(zip(search.require, shortfalls[i].tolist(), strict=True))
            fields = {"constraints": constraints, "system_attrs": {"NSGAIISampler:generation": i // population}}
            study.add_trial(self._trial(ended[i].position, values=losses[i].tolist(), **fields))
        study.add_trials(self._trial(o.position, state=TrialState.RUNNING) for o in seen if o.running)
        return study


def _best_and_latest(losses: np.ndarray, shortfalls: np.ndarray) -> list[int]:
    """Returns the places of the configs that TPE is shown, in order. The feasible ones are the better."""
    ranking = np.lexsort((losses, shortfalls.clip(0).sum(1))).tolist()
    latest = sorted(ranking[TPE_BEST:])[TPE_BEST - TPE_SHOWN :]
    return sorted(ranking[:TPE_BEST] + latest)


def _losses(ended: Sequence[Observation], objectives: int) -> np.ndarray:
    """Returns the means as (configs, objectives), turned so that lower is better, with bad configs worst.

    Means from different rungs don't compare. Where there are any, ranks stand in: by how far each came, then by mean.
    """
    losses = _worst_filled([o.score.losses if o.score else None for o in ended], objectives)
    if all(o.rung == math.inf for o in ended if o.score):
        return losses
    keys = [(-o.rung if o.score else math.inf, loss) for o, loss in zip(ended, losses[:, 0], strict=True)]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return np.array([[float(ranks[key])] for key in keys])


def _worst_filled(rows: Sequence[Sequence[float] | None], width: int) -> np.ndarray:
    """Replaces what is missing or infinite by a value above 0 and worse than any other in its column."""
    values = np.array([row or [math.inf] * width for row in rows], float).reshape(len(rows), width)
    for column in values.T:
        known = np.isfinite(column)
        column[known] = column[known].clip(-HUGE, HUGE)
        worst, spread = (column[known].max(), np.ptp(column[known])) if known.any() else (0.0, 0.0)
        column[~known] = max(worst, 0) + (spread or abs(worst) or 1)
    return values


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choices):
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences Optuna, whose remarks are about studies that the user never sees."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
