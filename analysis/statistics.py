"""Means with Student t intervals, paired differences, and Holm's correction."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """`half_width` is that of a 95% interval. What too few values leave undefined is NaN."""

    n: int
    mean: float
    half_width: float


@dataclass(frozen=True)
class Estimates:
    """An `Estimate` for each of many samples. `error` is the standard error."""

    n: NDArray[np.intp]
    mean: Floats
    error: Floats

    def half_widths(self) -> Floats:
        if not (self.n > 1).any():
            return self.error
        from scipy.special import stdtrit  # which takes longer to import than a small sweep takes to plan

        sizes, size_of = np.unique(self.n, return_inverse=True)
        with np.errstate(over="ignore"):
            return stdtrit(sizes - 1, 0.975)[size_of] * self.error

    def p_values(self) -> Floats:
        """Two-sided, against a true mean of 0."""
        from scipy.special import stdtr

        with np.errstate(all="ignore"):
            return np.where(self.error == 0, self.mean == 0, 2 * stdtr(self.n - 1, -np.abs(self.mean) / self.error))


def estimate_rows(samples: Floats) -> Estimates:
    """A sample is a row's finite values. Sums are exactly rounded, so the order of the seeds changes no digit."""
    known = np.isfinite(samples)
    n = known.sum(1)
    with np.errstate(all="ignore"):
        by_seed = np.where(known, samples, np.nan).T.copy()  # NumPy reduces a short last axis slowly
        mean = np.fmax.reduce(by_seed, initial=np.nan)
        varied = mean > np.fmin.reduce(by_seed, initial=np.nan)
        error = np.where(n > 1, 0.0, np.nan)
        samples, known, size = samples[varied], known[varied], n[varied]
        shares = np.where(known, samples / size[:, None], 0.0)
        mean[varied] = _each_row(shares, lambda rows: map(math.fsum, rows))
        deviations = np.where(known, samples - mean[varied, None], 0.0)
        error[varied] = _each_row(deviations, lambda rows: itertools.starmap(math.hypot, rows)) / np.sqrt(
            size * (size - 1)
        )
    return Estimates(n, mean, error)


def _each_row(values: Floats, reduce: Callable[[Iterable[Sequence[float]]], Iterator[float]]) -> Floats:
    """No Python code runs for a row, and no list of all the values is made."""
    flat = iter(values.ravel().data)
    return np.fromiter(reduce(zip(*[flat] * values.shape[1], strict=True)), float, len(values))


def estimate(values: Sequence[float]) -> Estimate:
    found = estimate_rows(np.array([values], float))
    return Estimate(found.n.item(), found.mean.item(), found.half_widths().item())


def holm(ps: Floats) -> Floats:
    """Adjusted p-values, in the order given. A NaN is no test, and stays NaN."""
    tests = np.count_nonzero(~np.isnan(ps))
    ranked, adjusted = np.argsort(ps)[:tests], ps.copy()
    adjusted[ranked] = np.minimum(1.0, np.maximum.accumulate(np.arange(tests, 0, -1) * ps[ranked]))
    return adjusted
