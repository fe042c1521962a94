"""Means with Student t intervals, Holm's correction, ties with the best, and seeds that fall into two groups.

A matrix of samples has a row for each config and a column for each seed, with NaN where there is no value.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

LEVEL = 0.05
#: How often normal noise may pass for two groups: among three seeds, which can show little, and among more.
GROUPS_LEVELS = 0.05, 0.01
#: Likewise the share of the values' size that must lie between two groups, for them to matter.
GROUPS_APART = 0.25, 0.1


@dataclass(frozen=True)
class Estimate:
    """A mean with its interval. `half_width` is that of a 95% interval. What too few values leave undefined is NaN."""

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
        """Returns two-sided p-values, against a true mean of 0."""
        from scipy.special import stdtr

        with np.errstate(all="ignore"):
            return np.where(self.error == 0, self.mean == 0, 2 * stdtr(self.n - 1, -np.abs(self.mean) / self.error))


def estimate_rows(samples: Floats) -> Estimates:
    """Estimates the mean of each row's finite values.

    Sums are exactly rounded, so the order of the seeds changes no digit.
    """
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
    """Reduces each row, with no Python code for a row, and no list of all the values."""
    flat = iter(values.ravel().data)
    return np.fromiter(reduce(zip(*[flat] * values.shape[1], strict=True)), float, len(values))


def estimate(values: Sequence[float]) -> Estimate:
    found = estimate_rows(np.array([values], float))
    return Estimate(found.n.item(), found.mean.item(), found.half_widths().item())


def holm(ps: Floats) -> Floats:
    """Returns p-values with Holm's correction, in the order given. A NaN is no test, and stays NaN."""
    tests = np.count_nonzero(~np.isnan(ps))
    ranked, adjusted = np.argsort(ps)[:tests], ps.copy()
    adjusted[ranked] = np.minimum(1.0, np.maximum.accumulate(np.arange(tests, 0, -1) * ps[ranked]))
    return adjusted


def as_good_as_best(samples: Floats, found: Estimates, higher: bool, split: Mask) -> Mask:
    """Marks the row with the best mean and those that don't differ from it, if two rows have values.

    A row is told from the best by a paired t test with Holm's correction. That has next to no power among many rows
    with few seeds, and none where rows share no seeds, so intervals that don't overlap also tell. Seeds that are
    `split` into two groups can widen an interval until it overlaps any, so such a row is told by its best seed too.
    """
    if np.count_nonzero(found.n) < 2:
        return np.zeros(len(samples), bool)
    sign = 1 if higher else -1
    best, half = np.nanargmax(sign * found.mean), found.half_widths()
    with np.errstate(all="ignore"):
        # A lone value has no interval, and is set against the range in which the other row's next seed would fall.
        next_seed = half * np.sqrt(found.n + 1)
        reach = np.nan_to_num(
            np.where(np.isnan(half + half[best]), np.fmax(next_seed, next_seed[best]), half + half[best])
        )
        close = np.abs(found.mean - found.mean[best]) <= reach

        least_behind = np.min(sign * (found.mean[best] - samples), 1, where=np.isfinite(samples), initial=np.inf)

        behind = sign * (samples[best] - samples)
        paired = np.isfinite(behind)
        n = paired.sum(1)
        mean = behind.sum(1, where=paired) / n
        error = np.sqrt(np.square(behind - mean[:, None]).sum(1, where=paired) / (n * (n - 1)))
    ps = Estimates(n, mean, error).p_values()
    ps[best] = np.nan
    return close & ~((holm(ps) < LEVEL) & (mean > 0)) & ~(split & (least_behind > next_seed[best]))


def lower_group(samples: Floats, least_size: float = 0.0) -> NDArray[np.intp]:
    """Returns for each row how many values are in the lower of two groups, or 0 if they don't fall into two.

    The sorted values are cut where that explains the most variance. The two sides must pass a t test, with
    Bonferroni's correction for every way of dividing the seeds, and lie far apart for their size, which counts as at
    least `least_size`. For values within that size, half of it between the sides is enough by itself.
    """
    lower, n = np.zeros(len(samples), np.intp), np.isfinite(samples).sum(1)
    if not (rows := np.flatnonzero(n >= 3)).size:
        return lower
    from scipy.special import stdtr

    n, values = n[rows], np.sort(np.where(np.isfinite(samples[rows]), samples[rows], np.nan), 1)
    each, sizes = np.arange(len(rows)), np.arange(1, values.shape[1])
    with np.errstate(all="ignore"):
        size = np.maximum(np.maximum(-values[:, 0], values[each, n - 1]), least_size)
        values /= size[:, None]
        centred = np.nan_to_num(values - (np.nansum(values, 1) / n)[:, None])
        weights = np.where(sizes < n[:, None], n[:, None] / (sizes * (n[:, None] - sizes)), 0)
        between = np.square(centred.cumsum(1)[:, :-1]) * weights
        cut = between.argmax(1)
        within = np.maximum(np.square(centred).sum(1) - between[each, cut], 0) / (n - 2)
        space = values[each, cut + 1] - values[each, cut]
        wide = np.flatnonzero((space >= np.where(n == 3, *GROUPS_APART)) & (space > 2 * np.sqrt(within)))
        n, t = n[wide], np.sqrt(between[each, cut] / within)[wide]
    divisions = 2.0 ** np.minimum(n - 1, 1000) - 1
    plain = (size[wide] == least_size) & (space[wide] >= 0.5)
    clear = wide[plain | (2 * stdtr(n - 2, -t) * divisions < np.where(n == 3, *GROUPS_LEVELS))]
    lower[rows[clear]] = cut[clear] + 1
    return lower
