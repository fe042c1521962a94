"""Means with Student t intervals, paired differences, and Holm's correction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class Estimate:
    """`half_width` is that of a 95% interval. What too few values leave undefined is NaN."""

    n: int
    mean: float = math.nan
    half_width: float = math.nan
    #: Two-sided, against a true mean of 0.
    p: float = math.nan


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    if n < 2:
        return Estimate(n, *values)
    if min(values) == max(values):
        return Estimate(n, values[0], 0.0, 0.0 if values[0] else 1.0)
    mean = math.fsum(value / n for value in values)
    error = math.hypot(*(value - mean for value in values)) / math.sqrt(n * (n - 1))
    p = 2 * stdtr(n - 1, -abs(mean) / error) if error else 0.0
    return Estimate(n, mean, float(stdtrit(n - 1, 0.975)) * error, float(p))


def paired_difference(values: Mapping[int, float], baseline: Mapping[int, float]) -> Estimate:
    """Of `values` minus `baseline`, over the seeds that both have."""
    return estimate([value - baseline[seed] for seed, value in values.items() if seed in baseline])


def holm(ps: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given. A NaN is no test, and stays NaN."""
    ranked = sorted((i for i, p in enumerate(ps) if not math.isnan(p)), key=ps.__getitem__)
    adjusted, highest = list(ps), 0.0
    for rank, i in enumerate(ranked):
        adjusted[i] = highest = min(1.0, max(highest, (len(ranked) - rank) * ps[i]))
    return adjusted
