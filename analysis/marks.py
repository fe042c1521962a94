"""The statistics behind a table's marks: the best row, the rows that are close to it, and seeds in two groups.

Bold and underlined
-------------------
Among k rows, a row is clearly worse than the best if any of these holds:

- It loses a paired t test against the best, two-sided at 5% with Bonferroni's correction for k - 1 comparisons.
- Its 95% interval lies wholly behind another row's.
- All of its seeds are behind the best row's prediction interval, or all of the best row's seeds are ahead of its own
  prediction interval, at the level of the t test. This also compares a row that has one seed. If both rows have one
  seed, any difference counts.

Counts and coarse accuracies often tie by chance. So a row, or a difference, is taken to vary at least as much as if one
seed were off by the smallest gap between the column's values. There are marks only if some row is clearly worse than
the best row itself, with the correction for all k(k - 1)/2 pairs.

The tests simulate two or six equal rows on two to five seeds, with normal noise, Poisson counts, or accuracies over 45
items. Fewer than 10% of such columns get marks, and beside a row that is truly worse, fewer than 5% of the equal rows
lose their mark. Both rates are higher among many rows, and where spreads differ widely on few seeds.

Two groups
----------
This is the test of Engelman and Hartigan, "Percentage Points of a Test for Clusters": the sorted values are split where
that explains the most variance. Its level is 1%, or 5% with three seeds, from Bonferroni's bound over every way of
dividing the seeds. The gap between the groups must also be at least a tenth of the largest magnitude, or a quarter with
three seeds.

To allow for chance ties, the test finds the coarsest step of which a row's values may be multiples, and adds the
variance of rounding to that step. So [3, 3, 4] gets no mark, and neither does [1, 1, 1, 0], which may be the accuracy
on one item. A score up to 1 where higher is better counts as having the magnitude 1, and there a gap of 0.5 plus one
and a half steps needs no test.

The tests hold the false alarms to the stated level, on normal noise, Poisson counts, and accuracies over 1 to 30 items.
"""

import numpy as np
from numpy.typing import NDArray

from .statistics import Estimates, Floats, Indices, Mask, Ordered, comparable, critical_t

PLAIN, UNDERLINED, BOLD = 0, 1, 2
Marks = NDArray[np.int8]

LEVEL = 0.05
#: How often noise may pass for two groups: among three seeds, which can show little, and among more.
GROUPS_LEVELS = 0.05, 0.01
#: The share of the values' size that must lie between two groups: among three seeds, and among more.
GROUPS_APART = 0.25, 0.1
#: How far off its step a value may seem, if it was reported with two digits.
TWO_DIGITS = 0.009
#: So many rows are enough to show how coarse a metric is.
_ROWS_FOR_STEP = 200


def mark_best(samples: Floats, found: Estimates, higher: bool) -> Marks:
    """Makes the rows with the best mean bold, and underlines those that aren't clearly worse.

    Whether to mark at all is corrected for every pair of rows, since any pair might have come out as best and worst.
    """
    marks, rows = np.full(len(samples), PLAIN, np.int8), np.count_nonzero(found.n)
    if rows < 2:
        return marks
    with np.errstate(all="ignore"):
        race = _Race(samples, found, 1.0 if higher else -1.0)
        if race.behind(LEVEL / (rows * (rows - 1)), race.floors[race.best]).any():
            marks[(found.n > 0) & ~race.behind(LEVEL / (2 * (rows - 1)), np.fmax.reduce(race.floors))] = UNDERLINED
            marks[race.is_best] = BOLD
    return marks


class _Race:
    """Rows set against the one with the best mean. All values are turned so that higher is better."""

    def __init__(self, samples: Floats, found: Estimates, sign: float) -> None:
        step = _least_gap(samples[:_ROWS_FOR_STEP]) if (found.error > 0).any() else 0.0
        self.found = found = Estimates(found.n, found.mean, np.maximum(found.error, step / found.n))
        self.mean = sign * found.mean
        self.best = int(np.nanargmax(self.mean))
        self.is_best = comparable(self.mean) == comparable(self.mean[self.best])
        self.floors, self.ceilings = self.mean - found.half_widths, self.mean + found.half_widths

        by_seed = np.multiply(samples.T, sign, order="C")
        by_seed[np.isinf(by_seed)] = np.nan
        self.top_seeds, self.worst_seed_of_best = np.fmax.reduce(by_seed), np.nanmin(by_seed[:, self.best])
        deficits = by_seed[:, [self.best]] - by_seed
        paired = ~np.isnan(deficits)
        deficits[~paired] = 0
        self.pairs: Indices = paired.sum(0)
        mean = deficits.sum(0) / self.pairs
        squares = np.square((deficits - mean) * paired).sum(0)
        self.paired_t = mean / np.maximum(np.sqrt(squares / (self.pairs * (self.pairs - 1))), step / self.pairs)

    def behind(self, tail: float, floor: float) -> Mask:
        """Returns the rows that are clearly worse. `tail` is each test's level, and `floor` the end of an interval."""
        n, best = self.found.n, self.best
        by_test = self.paired_t > critical_t(self.pairs - 1, tail)
        # That test has little power among many rows with few seeds, and none where rows share no seeds.
        by_interval = self.ceilings < floor
        # One erratic row blunts both, so its seeds are also set against the range in which the other's would fall.
        reach = critical_t(n - 1, tail) * self.found.error * np.sqrt(n + 1)
        by_seeds = (self.mean + reach < self.worst_seed_of_best) | (self.top_seeds < self.mean[best] - reach[best])
        both_alone = (n == 1) & (n[best] == 1)
        return (by_test | by_interval | by_seeds | both_alone) & ~self.is_best


def _least_gap(samples: Floats) -> float:
    """Returns the least difference between two values, unless that may be just the rounding of a float32."""
    values = np.unique(samples[np.isfinite(samples)])
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-6 * np.abs(values[1:])]
    return float(gaps.min()) if gaps.size else 0.0


def lower_group(ordered: Ordered, least_size: float = 0.0) -> Indices:
    """Returns for each row how many values are in the lower of two groups, or 0 if they don't fall into two.

    A row's magnitude counts as at least `least_size`.
    """
    lower, n = np.zeros(len(ordered.n), np.intp), ordered.n
    if n.max(initial=0) < 3:
        return lower
    sizes = np.arange(len(ordered.values) + 1)
    tails = np.where(sizes == 3, *GROUPS_LEVELS) / (2.0 ** np.clip(sizes, 2, 1000) - 2)
    with np.errstate(all="ignore"):
        size = np.maximum(np.maximum(-ordered.lowest, ordered.highest), least_size)
        values = ordered.values / size
        by_cut, within = _sums_of_squares(values, ordered.known, n)
        between, least_f = by_cut.max(0), critical_t(n - 2, tails[2:]) ** 2
        is_far = (size == least_size) & (np.fmax.reduce(np.diff(values, axis=0)) >= 0.5)
        rows = np.flatnonzero((n >= 3) & ((between > least_f * within) | is_far))

        cut, step = by_cut[:, rows].argmax(0), _steps(values[:, rows])
        gap = values[cut + 1, rows] - values[cut, rows]
        variance = within[rows] + step**2 / 12  # a value that was rounded may have been anywhere within its step
        passes = (between[rows] > least_f[rows] * variance) | (is_far[rows] & (gap >= 0.5 + 1.5 * step))
        is_wide = (gap >= np.where(n[rows] == 3, *GROUPS_APART)) & (gap > np.maximum(2 * np.sqrt(variance), 1.5 * step))
    lower[rows] = np.where(passes & is_wide, cut + 1, 0)
    return lower


def _sums_of_squares(values: Floats, known: Mask, n: Indices) -> tuple[Floats, Floats]:
    """Returns the sum of squares between the two sides of each cut, and the variance within those of the best cut."""
    filled = np.where(known, values, 0.0)
    centred = (filled - filled.sum(0) / n) * known
    below = np.arange(1.0, len(values))[:, None]
    between = np.square(centred[:-1].cumsum(0)) * n / (below * np.maximum(n - below, 1))
    return between, np.maximum(np.square(centred).sum(0) - between.max(0), 0) / (n - 2)


def _steps(values: Floats) -> Floats:
    """Returns the coarsest step of which each column's values may be multiples, as counts and accuracies are.

    It is about the least gap among the values and 0, or a whole fraction of that gap down to a tenth.
    """
    gaps = np.diff(np.sort(np.vstack([np.zeros(values.shape[1]), values]), 0), axis=0)
    least, largest = gaps.min(0, where=gaps > 1e-6, initial=1.0), np.fmax.reduce(np.abs(values))
    steps, left = np.empty(len(least)), np.arange(len(least))
    for parts in range(1, 11):
        own, step = values[:, left], largest[left] / np.rint(largest[left] / least[left] * parts)
        steps[left] = step
        left = left[np.fmax.reduce(np.abs(own - np.rint(own / step) * step)) >= TWO_DIGITS]
    return steps
