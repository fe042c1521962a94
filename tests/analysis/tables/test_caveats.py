"""The notes and warnings that say when not to trust a table."""

import numpy as np
import pytest
from scipy import stats

from catsweep.analysis.report import make_tables
from catsweep.analysis.results import Results
from catsweep.analysis.store import unique_name


def table(results):
    return make_tables(results)[0]


def test_seeds_that_all_give_the_same_get_a_warning_and_no_p_value(results):
    base, varied = [0.5, 0.6, 0.4], [0.8, 0.7, 0.95]
    found = table(results(("base", {}, base), ("same", {}, [0.91] * 3), ("varied", {}, varied), baseline="base"))
    assert found.measures[0].p == pytest.approx([np.nan, np.nan, stats.ttest_rel(varied, base).pvalue], nan_ok=True)
    assert found.warnings[0].startswith("every seed gave the same results in same, so the code may ignore seed.")


def test_a_timing_does_not_hide_that_and_a_score_at_its_ceiling_is_no_sign_of_it(results):
    def warnings(scores, other):
        rows = [(str(i), {}, [{"score": own, other: seed / 7} for seed in range(3)]) for i, own in enumerate(scores)]
        return table(results(*rows)).warnings

    assert "may ignore seed" in warnings([0.91, 0.85], "seconds")[0]
    assert warnings([1.0, 1.0], "seconds") == warnings([0.91, 0.85], "train_loss") == ()
    assert table(results(("one seed", {}, [0.91]))).warnings == ()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_differences_that_are_all_equal_have_no_p_value(results, kind):
    a, b = kind([[0.77, 0.762, 0.181], [0.75, 0.742, 0.161]]).tolist()
    found = table(results(("A", {}, a), ("B", {}, b), baseline="A"))
    assert np.isnan(found.measures[0].p).all() and found.warnings == ()


def test_seeds_that_reach_a_goal_at_different_times_are_not_alike(results, record):
    found = results(("a", {}, [1.0, 1.0]), reached={"solved": {"score": {"min": 1}}})
    found.records["r0s1"] = record("r0s1", history=[(1, {"score": 1.0}), (2, {"score": 1.0})])
    assert table(found).warnings == ()


def test_a_row_that_mixes_torch_versions_is_named(results):
    found = results(("old", {}, [1.0, 2.0]), ("mixed", {}, [1.0, 2.0]))
    assert table(found).notes == ()
    for run, record in found.records.items():
        found.records[run] = record._replace(provenance={"torch_version": "2.13.0" if run == "r1s1" else "2.11.0"})
    assert table(found).notes == (
        "This table mixes torch versions: 2.11.0, 2.13.0.",
        "These rows mix torch versions within one mean: mixed.",
    )


def test_a_metric_that_a_row_never_reports_is_not_taken_for_a_newer_one(results, monkeypatch):
    first = unique_name()
    monkeypatch.setattr(Results, "launches", lambda self: [first, "9"])
    found = results(("without", {}, [1.0, 2.0]), ("with", {}, [{"score": 1.0, "extra": 1.0}]))
    assert table(found).notes == ()
