import itertools
import math

import numpy as np
import pytest
from scipy import stats

from catsweep.analysis.statistics import Estimate, as_good_as_best, estimate, estimate_rows, holm, lower_group


@pytest.mark.parametrize("n", [2, 3, 5, 30, 1000])
@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1e6, 1e-3), (0, 1e-12)])
def test_intervals_equal_scipys(n, centre, scale):
    values = np.random.default_rng(n).normal(centre, scale, n)
    low, high = stats.t.interval(0.95, n - 1, scale=stats.sem(values))
    found = estimate(values.tolist())
    assert (found.n, found.mean, found.half_width) == pytest.approx(
        (n, values.mean(), (high - low) / 2), rel=1e-6, abs=0
    )


def test_too_few_or_equal_values():
    assert math.isnan(estimate([]).mean)
    assert estimate([2.0]).mean == 2 and math.isnan(estimate([2.0]).half_width)
    assert estimate([0.1] * 3) == Estimate(3, 0.1, 0.0)


@pytest.mark.parametrize("seeds", [2, 5, 40])
def test_each_row_is_estimated_from_its_own_finite_values(seeds):
    rng = np.random.default_rng(seeds)
    samples = rng.choice([*rng.normal(size=5), math.nan, math.inf], (200, seeds))
    found = estimate_rows(samples)
    for row, n, mean, half, p in zip(samples, found.n, found.mean, found.half_widths(), found.p_values(), strict=True):
        values = row[np.isfinite(row)]
        assert n == len(values)
        if len(set(values)) > 1:
            test = stats.ttest_1samp(values, 0)
            assert (mean - half, mean + half, p) == pytest.approx((*test.confidence_interval(), test.pvalue))
        else:
            expected = [math.nan] * 3 if n == 0 else [values[0], *[math.nan if n == 1 else 0] * 2]
            assert [mean, half, p] == pytest.approx(expected, nan_ok=True)
    assert np.array_equal(estimate_rows(rng.permuted(samples, axis=1)).mean, found.mean, equal_nan=True)


def test_holm():
    adjusted = holm(np.array([0.01, 0.04, math.nan, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True)
    assert holm(np.array([0.6, 0.7])).tolist() == [1, 1]


def bold(rows, higher=True):
    samples = np.array(rows, float)
    return as_good_as_best(samples, estimate_rows(samples), higher, lower_group(samples) > 0).tolist()


def test_ties_with_the_best_agree_with_scipys_tests_and_intervals():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rows, n = rng.integers(2, 7, 2)
        samples = rng.normal(size=(rows, 1)) * 2 + rng.normal(size=n) + rng.normal(size=(rows, n)) * rng.random()
        best = samples.mean(1).argmax()
        ends = [stats.t.interval(0.95, n - 1, row.mean(), stats.sem(row)) for row in samples]
        ps = sorted((stats.ttest_rel(row, samples[best]).pvalue, i) for i, row in enumerate(samples) if i != best)
        rejected = itertools.takewhile(lambda ranked: ranked[1][0] < 0.05 / (len(ps) - ranked[0]), enumerate(ps))  # noqa: B023
        told = {i for _, (_, i) in rejected} | {i for i in range(rows) if ends[i][1] < ends[best][0]}
        reach = stats.t.ppf(0.975, n - 1) * samples[best].std(ddof=1) * math.sqrt(1 + 1 / n)
        told |= {i for i in np.flatnonzero(lower_group(samples)) if samples[best].mean() - samples[i].max() > reach}
        assert bold(samples) == bold(-samples, higher=False) == [i not in told for i in range(rows)]


@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("spreads", [[1] * 6, [0.01, 0.01, 0.1, 1, 1, 10]])
def test_rows_that_are_truly_equal_are_seldom_told_apart(n, spreads):
    rng = np.random.default_rng(1)
    assert np.mean([bold(rng.normal(size=(6, n)) * np.c_[spreads]) for _ in range(300)]) > 0.95


def test_one_very_bad_seed_does_not_make_a_row_bold():
    assert bold([[0.94, 0.95, 0.94, 0.95, 0.94], [-1.5, -2.1, -133, -1.3, -1.8], [0.95, 0.94, 0.0, 0.95, 0.95]]) == [
        True,
        False,
        True,
    ]


def test_rows_without_shared_seeds_or_with_one_seed_are_still_compared():
    nan = math.nan
    assert bold([[1.0, 1.1, nan, nan], [nan, nan, 9.0, 9.1], [8.9, 9.1, nan, nan]]) == [False, True, True]
    assert bold([[1.0, 2.0, 3.0], [5.0, nan, nan], [-9.0, nan, nan], [nan] * 3]) == [True, True, False, False]
    assert bold([[1.0, 2.0, 3.0], [nan] * 3]) == [False, False]


@pytest.mark.parametrize(
    ("values", "lower"),
    [
        ([0.393, 0.896, 0.899, 0.393, 0.362], 3),
        ([0.979, -0.063, 0.979, -0.063, 0.978], 2),
        ([0.95, 0.96, 0.94, 0.95, 0.02], 1),
        ([0.91, 0.0, 0.92, math.nan, math.inf], 1),
        ([0.0] * 40 + [1.0] * 1200, 40),
        ([0.9, 0.85, 0.8, 0.1, 0.2], 2),
        ([0.1, 0.3, 0.5, 0.7, 0.9], 0),
        ([0.950, 0.950, 0.953, 0.953, 0.953], 0),
        ([0.0, 0.0, 0.003], 0),
        ([0.858, 0.968, 0.968], 0),
        ([0.5] * 5, 0),
        ([0.0, 1.0], 0),
        ([1e308, -1e308, 0.0], 0),
    ],
)
def test_two_groups(values, lower):
    assert lower_group(np.array([values]), least_size=1).tolist() == [lower]


@pytest.mark.parametrize(("n", "most"), [(3, 0.06), (4, 0.015), (5, 0.015), (10, 0.015), (50, 0.015)])
def test_normal_noise_seldom_passes_for_two_groups(n, most):
    assert np.mean(lower_group(np.random.default_rng(n).normal(size=(4000, n))) > 0) < most
