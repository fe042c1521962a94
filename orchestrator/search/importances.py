"""How much each parameter of a search matters, by Optuna's PED-ANOVA."""

from collections.abc import Iterable

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from ...search_spaces.search import Search
from ...search_spaces.search.regions import Region
from .sampling import Observation, distribution, losses_of, quiet

LEAST_CONFIGS = 8
BEST_SHARE = 0.25


def importances(search: Search, region: Region, seen: Iterable[Observation]) -> dict[str, dict[str, float]]:
    """For each objective that tells the configs apart, shares that add up to 1, the largest first."""
    ended = [observation for observation in seen if not observation.running]
    if len(ended) < LEAST_CONFIGS or len(region.dimensions) < 2:
        return {}
    distributions = {dimension.name: distribution(dimension) for dimension in region.dimensions}
    found = {}
    for objective, losses in zip(search.objectives, losses_of(ended, len(search.objectives)).T, strict=True):
        # Where most configs tie for last, the best share would take in all of them.
        if not (share := min(BEST_SHARE, ((losses < losses.max()).sum() - 0.5) / len(losses))) > 0:
            continue
        with quiet():
            study = optuna.create_study()
            for position, loss in zip((observation.position for observation in ended), losses, strict=True):
                own = {name: distributions[name] for name in position}
                study.add_trial(optuna.trial.create_trial(value=float(loss), params=position, distributions=own))
            shares = get_param_importances(study, evaluator=PedAnovaImportanceEvaluator(target_quantile=share))
        found[objective.metric] = {name: float(shares[name]) for name in sorted(shares, key=lambda n: (-shares[n], n))}
    return found
