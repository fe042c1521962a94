import math
from dataclasses import replace
from decimal import Context, Decimal

import numpy as np
import pytest
from scipy import stats

from catsweep.analysis.marks import BOLD, UNDERLINED
from catsweep.analysis.report import make_tables
from catsweep.analysis.statistics import Estimate
from catsweep.analysis.store import Published
from catsweep.analysis.tables.cells import interval, intervals
from catsweep.analysis.tables.layout import lay_out


def page(results):
    return lay_out(make_tables(results)[0])[0]


def rows_of(page):
    return [list(row) for row in zip(*(column.texts.tolist() for column in page.columns), strict=True)]


def header(page):
    return [column.heading for column in page.columns]


def test_every_variant_keeps_its_row_and_only_done_runs_enter_a_mean(results):
    shown = page(
        results(
            ("fine", {}, [1.0, 2.0, 3.0]),
            ("partly", {}, [1.0, "diverged", "failed"]),
            ("lost", {}, ["diverged"] * 3),
            ("later", {}, ["pending"] * 3),
            ("gaps", {}, [4.0, math.nan, {"other": 1.0}]),
            metrics=["score"],
        )
    )
    assert shown.title == "a/b: t (profile quick)"
    assert header(shown) == ["variant", "n", "score ↑"]
    assert rows_of(shown) == [
        ["fine", "3", "2.0 ± 2.5"],
        ["partly", "1 (1 diverged, 1 failed)", "1"],
        ["lost", "0 (3 diverged)", "–"],
        ["later", "0 (3 pending)", "–"],
        ["gaps", "3", "4 (n=1)"],
    ]


def test_a_pivot_compares_with_the_baseline_at_the_same_point(results):
    a1, a2, b1, b2 = [1.0, 2.0, 3.0], [10.0, 20.0, 30.0], [2.0, 3.1, 4.2], [9.0, 21.0, 30.0]
    rows = [("A", {"x": 1}, a1), ("A", {"x": 2}, a2), ("B", {"x": 1}, b1), ("B", {"x": 2}, b2)]
    shown = page(results(*rows, columns=["x"], baseline="A"))
    assert header(shown)[2:] == ["score ↑, x = 1", "Δ score, x = 1", "score ↑, x = 2", "Δ score, x = 2"]
    assert rows_of(shown)[0] == ["A", "3", "2.0 ± 2.5", "", "20 ± 25", ""]
    assert rows_of(shown)[1][3] == f"+1.10 ± 0.25 (p={2 * stats.ttest_rel(b1, a1).pvalue:.3f})"
    assert rows_of(shown)[1][5] == "+0.0 ± 2.5 (p=1.000)"


def test_each_cell_of_a_pivot_counts_its_own_lost_seeds(results):
    outcomes = [[1.0, 2.0, 3.0], [1.0, "diverged", "failed"], ["diverged"] * 3]
    shown = page(results(*(("A", {"x": x}, own) for x, own in enumerate(outcomes)), columns=["x"]))
    assert rows_of(shown) == [["A", "3", "2.0 ± 2.5", "1 (n=1, 1 diverged, 1 failed)", "– (3 diverged)"]]


def test_different_values_get_different_labels(results):
    values = [None, "null", 1, 1.0, "1", True, "auto", "", [1, 2], {"file": "d.npz", "sha256": "0"}]
    shown = page(results(*(("v", {"x": value}, [0.0]) for value in values), rows=["x"]))
    expected = ["null", '"null"', "1", "1.0", '"1"', "true", "auto", '""', "[1,2]", "d.npz"]
    assert [row[0] for row in rows_of(shown)] == expected


def test_notes_name_mixed_devices_and_a_metric_that_no_run_reported(results):
    found = results(("A", {}, [1.0, 2.0]), metrics=["scor"])
    found.records["r0s0"] = found.records["r0s0"]._replace(provenance={"device": "H100"})
    assert page(found).notes[1:3] == ["This table mixes devices: H100, cpu.", "No run reported scor. Reported: score."]


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [
        (0.94867, 0.0583, "0.949 ± 0.058"),
        (0.5, 0.0996, "0.50 ± 0.10"),
        (-0.0001, 0.25, "0.00 ± 0.25"),
        (12345.6, 321.0, "12346 ± 321"),
        (2.34e-8, 5.1e-9, "(2.34 ± 0.51)e-8"),
        (3e12, 2e10, "(3.000 ± 0.020)e12"),
        (0.162, 0.0, "0.162 ± 0"),
        (0.123456, math.nan, "0.1235"),
        (1234568.0, 0.0, "1234568 ± 0"),
        (0.999951, 0.0, "0.999951 ± 0"),
        (0.1, 3e-15, "0.1 ± 0"),
    ],
)
def test_digits_follow_the_interval(mean, half, text):
    assert interval(Estimate(3, mean, half)) == text


def test_a_column_of_intervals_is_rounded_as_decimal_arithmetic_rounds():
    rng = np.random.default_rng(0)
    halves = rng.choice([9.94, 9.95, 9.96, 1.0, 2.5, 4.321], 2000) * 10.0 ** rng.integers(-5, 1, 2000)
    means = halves * rng.normal(size=2000) * 10.0 ** rng.integers(-3, 4, 2000)
    for mean, half, text in zip(means, halves, intervals(means, halves, "+").tolist(), strict=True):
        unit = Decimal(1).scaleb(Context(prec=2).create_decimal(half).adjusted() - 1)
        assert text == f"{Decimal(mean).quantize(min(unit, 1)):+zf} ± {Decimal(half).quantize(min(unit, 1)):f}"


def test_differences_are_paired_by_seed_and_say_how_many_pairs_they_have(results):
    shown = page(results(("A", {}, [0.5, 2.3, "failed", 4.0, -9.0]), ("B", {}, [1.0, 2.5, 100.0, 5.0]), baseline="A"))
    assert rows_of(shown)[1][3] == f"+0.6 ± 1.0 (n=3, p={stats.ttest_rel([1.0, 2.5, 5.0], [0.5, 2.3, 4.0]).pvalue:.3f})"


def bold_in(page, column, mark=BOLD):
    return [name for name, own in page.columns[column].marked(page.columns[0].texts.tolist()) if own == mark]


def changed(results, **changes):
    return replace(results, manifest=results.manifest.model_copy(update=changes))


def test_the_best_is_bold_in_the_right_direction_and_those_close_to_it_are_underlined(results):
    found = results(
        ("high", {}, [0.90, 0.93, 0.91, 0.94]),
        ("as high", {}, [0.92, 0.89, 0.93, 0.90]),
        ("always a bit lower", {}, [0.890, 0.921, 0.900, 0.929]),
        ("low", {}, [0.10, 0.13, 0.12, 0.11]),
        ("lost", {}, ["diverged"] * 4),
    )
    assert bold_in(page(found), 2) == ["high"] and bold_in(page(found), 2, UNDERLINED) == ["as high"]
    assert bold_in(page(changed(found, better={"score": "lower"})), 2) == ["low"]
    assert bold_in(page(changed(found, better={}, rules={"select": {"minimize": "score"}})), 2) == ["low"]
    assert bold_in(page(changed(found, better={})), 2) == []


def test_with_one_seed_only_the_best_is_bold_and_the_note_says_that_it_may_be_chance(results):
    shown = page(results(("a", {}, [1.0]), ("b", {}, [2.0]), ("c", {}, [2.0])))
    assert bold_in(shown, 2) == ["b", "c"] and "may be chance" in shown.notes[1]


def test_two_variants_with_one_config_count_once_in_holms_correction(results):
    base, other = [1.0, 2.0, 3.0], [2.0, 3.1, 4.2]
    found = results(("A", {}, base), ("B", {}, other), baseline="A", entries=range(4))
    a, b = found.manifest.entries
    twins = a.model_copy(update={"variant": "A again"}), b.model_copy(update={"variant": "B again"})
    shown = page(changed(found, entries=(a, b, *twins)))
    difference = f"+1.10 ± 0.25 (p={stats.ttest_rel(other, base).pvalue:.3f})"
    assert [row[3] for row in rows_of(shown)] == ["", difference, "+0 ± 0", difference]
    assert bold_in(shown, 2) == ["B", "B again"]
    assert shown.notes[-1] == "These variants share the same runs: A and A again; B and B again."


def test_seeds_in_two_groups_are_flagged_and_shown_on_request(results):
    narrow, broad = [0.393, 0.896, 0.899, 0.393, 0.362], [0.951, 0.955, "failed", 0.9532, "diverged"]
    shown = page(results(("narrow", {}, narrow), ("broad", {}, broad), per_seed=True))
    assert header(shown) == ["variant", "seed", "n", "score ↑"]
    assert rows_of(shown)[:2] == [["narrow", "all", "5", "0.59 ± 0.35 †"], ["narrow", "0", "", "0.393"]]
    assert [row[3] for row in rows_of(shown)[6:]] == [
        "0.9531 ± 0.0050",
        "0.9510",
        "0.9550",
        "failed",
        "0.9532",
        "diverged",
    ]
    assert shown.notes[-1].endswith("narrow has 3 near 0.383 and 2 near 0.897 in score.")


@pytest.mark.parametrize(("way", "sign", "note"), [("higher", 1, "id − all"), ("lower", -1, "all − id")])
def test_the_gap_is_taken_seed_by_seed_and_is_positive_where_quality_is_lost(results, way, sign, note):
    seen, everywhere = np.array([0.9, 0.5, 0.7]), np.array([0.8, 0.41, 0.59])
    runs = [{"id": a, "all": b} for a, b in zip(seen, everywhere, strict=True)]
    shown = page(changed(results(("v", {}, runs), gap=("id", "all"), headings={"id": "ID"}), better={"id": way}))
    gaps = sign * (seen - everywhere)
    low, high = stats.t.interval(0.95, 2, gaps.mean(), stats.sem(gaps))
    assert [text.split()[0] for text in header(shown)[2:]] == ["ID", "all", "gap"] and header(shown)[4] == "gap ↓"
    assert rows_of(shown)[0][4] == f"{gaps.mean():.3f} ± {(high - low) / 2:.3f}"
    assert f"The gap is {note}, seed by seed." in shown.notes


def test_a_check_counts_the_seeds_that_pass(results):
    rows = [
        ("all", {}, [1.0, 2.0]),
        ("some", {}, [1.0, 3.0]),
        ("none", {}, [0.0, "failed"]),
        ("no", {}, ["pending"] * 2),
        ("lost", {}, [1.0, "diverged"]),
    ]
    shown = page(results(*rows, checks={"fits": {"score": {"min": 1, "max": 2}}}))
    assert [row[2] for row in rows_of(shown)] == ["yes", "1 of 2", "no", "–", "1 of 2"]
    assert "Checked on each seed: fits is score ≥ 1 and ≤ 2." in shown.notes


def test_a_published_figure_has_a_column_of_its_own_and_is_set_against_our_interval(results):
    figures = {"in": {"value": "4.4", "spread": "0.1"}, "out": {"value": "4.50"}, "one": {"value": "1"}}
    published = Published(source="Table 9", figures={name: {"score": figure} for name, figure in figures.items()})
    rows = [("in", {}, [1.0, 2.0, 3.0]), ("out", {}, [1.0, 2.0, 3.0]), ("one", {}, [1.0]), ("new", {}, ["pending"])]
    shown = page(changed(results(*rows), published=(published,)))
    assert header(shown)[2:] == ["score ↑", "published score"]
    assert [row[2:] for row in rows_of(shown)] == [
        ["2.0 ± 2.5", "4.4 ± 0.1 (inside)"],
        ["2.0 ± 2.5", "4.50 (outside)"],  # our interval ends at 4.484
        ["1", "1"],
        ["–", ""],
    ]
    assert any("Table 9" in note for note in shown.notes)


def test_one_far_row_leaves_the_others_their_shades(results):
    rows = [(str(value), {}, [value]) for value in (-30.0, 0.5, 0.6, 0.7, 0.9)]
    assert page(results(*rows, plot="heatmap")).columns[-1].shades == pytest.approx([0, 0, 0.25, 0.5, 1])
    rows = [(str(value), {}, [value]) for value in (0.0, 0.001, 0.002, 0.005, 1.0)]
    assert page(results(*rows, plot="heatmap")).columns[-1].shades == pytest.approx([0, 0.001, 0.002, 0.005, 1])


def test_metrics_can_go_down_the_side(results):
    def runs(start):
        return [{"score": start + seed, "other": 7.0} for seed in (0.0, 1.0, 2.0)]

    shown = page(results(("A", {}, runs(1)), ("B", {}, runs(21)), rows=(), columns=["variant"], metrics_in="rows"))
    assert header(shown) == ["metric", "n", "A", "B"]
    assert rows_of(shown) == [["score ↑", "3", "2.0 ± 2.5", "22.0 ± 2.5"], ["other", "3", "7 ± 0", "7 ± 0"]]
    assert (bold_in(shown, 2), bold_in(shown, 3)) == ([], ["score ↑"])


def test_a_column_in_which_nothing_differs_has_no_mark(results):
    for rows in ([[0.0] * 3] * 3, [[0.5, 0.6, 0.7], [0.7, 0.55, 0.6]], [[1.0], [1.0]]):
        shown = page(results(*((str(i), {}, own) for i, own in enumerate(rows))))
        assert not shown.columns[2].marks.any() and "Nothing is bold" in shown.notes[1]


def test_bold_is_by_table_or_by_column_and_either_mark_can_be_turned_off(results):
    outcomes = {("A", 1): [0.5, 0.51, 0.52], ("A", 2): [0.9, 0.91, 0.92], ("B", 1): [0.7, 0.71, 0.72]}
    rows = [(variant, {"x": x}, own) for (variant, x), own in (outcomes | {("B", 2): [0.01, 0.6, 0.61]}).items()]

    def marks(**keys):
        shown = page(results(*rows, columns=["x"], **keys))
        return bold_in(shown, 2), bold_in(shown, 3), "†" in rows_of(shown)[1][3], "†" in " ".join(shown.notes)

    assert marks() == marks(bold="table") == ([], ["A"], True, True)
    assert marks(bold="column") == (["B"], ["A"], True, True)
    assert marks(bold="none") == ([], [], True, True)
    assert marks(two_groups=False) == ([], ["A"], False, False)


def test_an_average_over_several_variants_has_no_difference_from_one_of_them(results):
    rows = [(f"v{x}{y}", {"x": x, "y": y}, [x + y + 0.0, x + 2 * y + 0.5]) for x in (0, 1) for y in (0, 1)]
    shown = page(results(*rows, rows=["x"], columns=["y"], baseline="v00", average=True))
    assert header(shown)[-2:] == ["Δ score, y = 1", "score ↑, Average"]
