import csv
import io
import math
from decimal import Context, Decimal

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from catsweep.analysis.cells import interval, intervals
from catsweep.analysis.formats import latex, markdown, tidy_csv
from catsweep.analysis.layout import lay_out
from catsweep.analysis.report import make_tables
from catsweep.analysis.statistics import Estimate

AWKWARD = ["a|b", "<script>x</script>", "_x_ *y* `z`", "50% & #1 $a$", "[l](u) \\", "β_1", "=1+1", "&amp; ~~s~~"]


def page(results):
    return lay_out(make_tables(results)[0])


def rows_of(page):
    return [list(row) for row in zip(*page.columns, strict=True)]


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
    assert shown.header == ["variant", "n", "score ↑"]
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
    assert shown.header[2:] == ["score ↑, x = 1", "Δ score, x = 1", "score ↑, x = 2", "Δ score, x = 2"]
    assert rows_of(shown)[0] == ["A", "3", "2.0 ± 2.5", "", "20 ± 25", ""]
    assert rows_of(shown)[1][3] == f"+1.10 ± 0.25 (p={2 * stats.ttest_rel(b1, a1).pvalue:.3f})"
    assert rows_of(shown)[1][5] == "+0.0 ± 2.5 (p=1.000)"


def test_different_values_get_different_labels(results):
    values = [None, "null", 1, 1.0, "1", True, "auto", "", [1, 2], {"file": "d.npz", "sha256": "0"}]
    shown = page(results(*(("v", {"x": value}, [0.0]) for value in values), rows=["x"]))
    expected = ["null", '"null"', "1", "1.0", '"1"', "true", "auto", '""', "[1,2]", "d.npz"]
    assert [row[0] for row in rows_of(shown)] == expected


def test_notes_name_mixed_devices_and_a_metric_that_no_run_reported(results):
    found = results(("A", {}, [1.0, 2.0]), metrics=["scor"])
    found.records["r0s0"] = found.records["r0s0"]._replace(provenance={"device": "H100"})
    assert page(found).notes[1:] == ["This table mixes devices: H100, cpu.", "No run reported scor. Reported: score."]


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
    ],
)
def test_digits_follow_the_interval(mean, half, text):
    assert interval(Estimate(3, mean, half)) == text


def test_a_column_of_intervals_is_rounded_as_decimal_arithmetic_rounds():
    rng = np.random.default_rng(0)
    halves = rng.choice([9.94, 9.95, 9.96, 1.0, 2.5, 4.321], 2000) * 10.0 ** rng.integers(-5, 1, 2000)
    means = halves * rng.normal(size=2000) * 10.0 ** rng.integers(-3, 4, 2000)
    for mean, half, text in zip(means, halves, intervals(means, halves, "+"), strict=True):
        unit = Decimal(1).scaleb(Context(prec=2).create_decimal(half).adjusted() - 1)
        assert text == f"{Decimal(mean).quantize(min(unit, 1)):+zf} ± {Decimal(half).quantize(min(unit, 1)):f}"


def test_differences_are_paired_by_seed_and_say_how_many_pairs_they_have(results):
    shown = page(results(("A", {}, [0.5, 2.3, "failed", 4.0, -9.0]), ("B", {}, [1.0, 2.5, 100.0, 5.0]), baseline="A"))
    assert rows_of(shown)[1][3] == f"+0.6 ± 1.0 (n=3, p={stats.ttest_rel([1.0, 2.5, 5.0], [0.5, 2.3, 4.0]).pvalue:.3f})"


def test_names_stay_text_in_markdown(results):
    text = markdown(make_tables(results(*((name, {}, [1.0]) for name in [*AWKWARD, "two\nlines\x1b"]))))
    cells = [token for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text) if token.type == "inline"]
    assert {child.type for cell in cells for child in cell.children} == {"text"}
    assert [cell.children[0].content for cell in cells[4:-1:3]] == [*AWKWARD, "two\\nlines\\x1b"]


def test_latex_is_a_booktabs_table_whose_names_stay_text(results):
    text = latex(make_tables(results(("[β]_1 50% & #1", {}, [-1.0, -2.0, -3.0]), ("\\input{x} a--b", {}, ["failed"]))))
    assert text.splitlines()[4:-1] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"variant & n & score $\uparrow$ \\",
        r"\midrule",
        r"{[}$\beta$]\_1 50\% \& \#1 & 3 & $-$2.0 $\pm$ 2.5 \\",
        r"\textbackslash{}input\{x\} a-{}-b & 0 (1 failed) & \textendash{} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert "profile quick" in text


def test_csv_has_one_header_every_digit_and_no_formula(results):
    first = make_tables(results(*((name, {}, [0.1, 0.2, "diverged"]) for name in AWKWARD)))
    second = make_tables(results(("v", {"x": -1e-05}, ["pending"]), rows=["x"], metrics=["score"]))
    rows = list(csv.DictReader(io.StringIO(tidy_csv(first + second))))
    assert [row["variant"] for row in rows[:-1]] == [name.replace("=1", "'=1") for name in AWKWARD]
    assert float(rows[0]["ci95"]) == pytest.approx(stats.t.ppf(0.975, 1) * 0.05, rel=1e-12)
    assert [rows[0][key] for key in ("profile", "n", "diverged", "params_x")] == ["quick", "2", "1", ""]
    assert [rows[-1][key] for key in ("params_x", "mean", "pending")] == ["-1e-05", "", "1"]
