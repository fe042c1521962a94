import math

import numpy as np
import pytest
from scipy import stats

from catsweep.analysis.statistics import Estimate, estimate, holm, paired_difference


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
    assert estimate([0.1] * 3) == Estimate(3, 0.1, 0.0, 0.0)


def test_differences_are_paired_by_seed_as_scipy_pairs_them():
    found = paired_difference({3: 5.0, 0: 1.0, 1: 2.5, 9: 100.0}, {0: 0.5, 1: 2.3, 3: 4.0, 7: -100.0})
    expected = stats.ttest_rel([1.0, 2.5, 5.0], [0.5, 2.3, 4.0])
    assert (found.n, found.p) == pytest.approx((3, expected.pvalue))
    assert (found.mean - found.half_width, found.mean + found.half_width) == pytest.approx(
        expected.confidence_interval()
    )


def test_holm():
    assert holm([0.01, 0.04, math.nan, 0.03, 0.005]) == pytest.approx([0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True)
    assert holm([0.6, 0.7]) == [1, 1]
