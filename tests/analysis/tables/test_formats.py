import csv
import io
import re
import unicodedata

import numpy as np
import pytest
from markdown_it import MarkdownIt
from programs import typeset, word_heights
from scipy import stats

from catsweep.analysis.report import make_tables
from catsweep.analysis.tables.formats import FORMATS
from catsweep.analysis.tables.terminal import drawn
from catsweep.analysis.tables.tidy import tidy_frame

markdown, latex, tidy_csv = (FORMATS[name].write for name in ("markdown", "latex", "csv"))
AWKWARD = ["a|b", "<script>x</script>", "_x_ *y* `z`", "50% & #1 $a$", "[l](u) \\", "β_1", "=1+1", "&amp; ~~s~~"]


def test_names_stay_text_in_markdown(results):
    text = markdown(make_tables(results(*((name, {}, [-i]) for i, name in enumerate([*AWKWARD, "two\nlines\x1b"])))))
    cells = [token for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text) if token.type == "inline"]
    assert {child.type for cell in cells[4:-1:3] for child in cell.children} == {"text"}
    assert [cell.children[0].content for cell in cells[4:-1:3]] == [*AWKWARD, "two\\nlines\\x1b"]
    assert "strong_open" in [child.type for child in cells[6].children]


def test_latex_is_a_booktabs_table(results):
    text = latex(
        make_tables(results(("[β]_1", {}, [-1.0, -2.0, -3.0]), ("low", {}, [-50.0] * 3), ("a--b", {}, ["failed"])))
    )
    assert text[text.index(r"\begin{tabular}") : text.index(r"\end{tabular}")].splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"variant & n & score $\uparrow$ \\",
        r"\midrule",
        r"{[}$\beta$]\_1 & 3 & \textbf{\boldmath $-$2.0 $\pm$ 2.5} \\",
        r"low & 3 & $-$50 $\pm$ 0 \\",
        r"a-{}-b & 0 (1 failed) & \textendash{} \\",
        r"\bottomrule",
    ]


def test_pdflatex_sets_any_name_as_text(results, tmp_path):
    names = [*AWKWARD, "\\input{none} ^^5c", "* first", "{a}} ~", "naïve Łódź", "模型 🙂 ą"]
    rows = [(name, {name: x}, [{name: 0.0}, {name: 0.01}, {name: 1.0}]) for name in names for x in (1, 2)]
    tables = [
        make_tables(results(*rows[2 * i : 2 * i + 2], name=n, columns=[n], baseline=n))[0] for i, n in enumerate(names)
    ]
    every = "".join(map(chr, [*range(0x250), *range(0x370, 0x400), *range(0x2000, 0x2070)]))
    tables += make_tables(results(*((every[i : i + 40], {}, [1.0]) for i in range(0, len(every), 40))))
    text, log = typeset(tmp_path, latex(tables), "booktabs,graphicx")
    assert "Overfull" not in log

    def letters(text):
        """TeX draws an underscore as a rule, and an accent apart from its letter."""
        return re.sub(r"[\s_`~^ˆ\u0300-\u036f]", "", unicodedata.normalize("NFKC", text))

    for name in names[:-2]:
        assert letters(f"a/b: {name} (profile quick)") in letters(text)
    assert "[U+6A21][U+578B] [U+1F642] [U+0105]" in text and "†" in text


def test_latex_sets_raised_and_lowered_digits(results, tmp_path):
    source = latex(make_tables(results(("F₁ of R² and 10⁴", {}, [1.0]))))
    assert "F$_1$ of R$^2$ and 10$^4$" in source and "U+" not in typeset(tmp_path, source)[0]


def test_pdflatex_needs_only_booktabs_and_shows_every_row_of_a_large_table(results, tmp_path):
    long = results(*((f"row{i}", {}, [1.0, 2.0]) for i in range(1700)))
    wide = results(*(("v", {"x": i}, [1.0]) for i in range(40)), columns=["x"])
    text, _ = typeset(tmp_path, latex(make_tables(long) + make_tables(wide)))
    assert re.findall(r"row(\d+)", text) == list(map(str, range(1700)))


def test_a_wide_table_goes_on_below_and_stays_readable(results, tmp_path):
    seeds = [{f"test_a_long_name_{i}": i + 0.001 * seed for i in range(10, 22)} for seed in range(3)]
    tex = latex(make_tables(results(("first variant", {}, seeds), ("second", {}, seeds))))
    text, log = typeset(tmp_path, tex + r"Text", "booktabs,graphicx")
    assert "Overfull" not in log and tex.count(r"\caption") == 1 and r"\label{tab:a-b-quick-t}" in tex
    assert sorted(re.findall(r"(\d\d)\.0010", text)) == sorted(2 * list(map(str, range(10, 22))))
    heights = word_heights(tmp_path)
    assert heights["second"] > 0.65 * heights["Text"]


def test_csv_has_one_header_every_digit_and_no_formula(results):
    first = make_tables(results(*((name, {}, [0.1, 0.2, "diverged"]) for name in AWKWARD)))
    second = make_tables(results(("v", {"x": -1e-05}, ["pending"]), rows=["x"]))
    rows = list(csv.DictReader(io.StringIO(tidy_csv(first + second))))
    assert [row["variant"] for row in rows[:-1]] == [name.replace("=1", "'=1") for name in AWKWARD]
    assert float(rows[0]["ci95"]) == pytest.approx(stats.t.ppf(0.975, 1) * 0.05, rel=1e-12)
    assert [rows[0][key] for key in ("profile", "n", "diverged", "params_x")] == ["quick", "2", "1", ""]
    assert [rows[-1][key] for key in ("params_x", "mean", "pending")] == ["-1e-05", "", "1"]
    assert tidy_frame(first[0])["variant"].tolist() == AWKWARD


def test_digits_and_bold_agree_in_every_format(results):
    rng = np.random.default_rng(0)
    rows = [(f"v{i}", {}, (10.0 ** rng.integers(-9, 9) * rng.normal(rng.normal(), 0.1, 4)).tolist()) for i in range(25)]
    tables = make_tables(results(*rows, baseline="v0"))
    in_markdown = [line.split("|")[3:5] for line in markdown(tables).splitlines() if line.startswith("| v")][1:]
    in_latex = [line.split("&")[2:] for line in latex(tables).splitlines() if re.match(r"v\d", line)]
    in_csv, frame = list(csv.DictReader(io.StringIO(tidy_csv(tables)))), tidy_frame(tables[0])
    assert len(in_csv) == 25 and frame["mean_rounded"].tolist() == [line["mean_rounded"] for line in in_csv]
    for md, tex, line in zip(in_markdown, in_latex, in_csv, strict=True):
        assert [re.findall(r"[\d.]+", cell) for cell in md] == [re.findall(r"[\d.]+", cell) for cell in tex]
        assert ("**" in md[0]) == ("textbf" in tex[0]) == (line["bold"] == "True")
        for cell, (mean, half) in zip(md, [("mean", "ci95"), ("diff", "diff_ci95")], strict=True):
            for shown in re.findall(r"(-?[\d.]+) ± ([\d.]+)(?:\)(e-?\d+))?", cell):
                assert [line[f"{mean}_rounded"], line[f"{half}_rounded"]] == [shown[0] + shown[2], shown[1] + shown[2]]
                assert abs(float(line[f"{mean}_rounded"]) - float(line[mean])) <= 0.051 * float(line[half])


def test_each_format_sets_the_best_apart_from_those_close_to_it(results, tmp_path):
    rows = [("best", {}, [0.90, 0.93, 0.92]), ("close", {}, [0.93, 0.89, 0.91]), ("far", {}, [0.10, 0.12, 0.11])]
    tables = make_tables(results(*rows))
    cells = re.findall(r'right">(.*±.*)</td>', MarkdownIt().enable("table").render(markdown(tables)))
    assert cells == ["<strong>0.917 ± 0.038</strong>", "<em>0.910 ± 0.050</em>", "0.110 ± 0.025"]
    assert "italic values are not clearly worse" in markdown(tables)
    assert r"\underline{0.910 $\pm$ 0.050}" in latex(tables) and "underlined" in typeset(tmp_path, latex(tables))[0]
    assert re.findall(r"\x1b\[(\d)m(0.*?)\x1b", drawn(tables, 80)) == [("1", "0.917 ± 0.038"), ("4", "0.910 ± 0.050")]
    assert [line["bold"] + line["underlined"] for line in csv.DictReader(io.StringIO(tidy_csv(tables)))] == [
        "TrueFalse",
        "FalseTrue",
        "FalseFalse",
    ]


@pytest.mark.parametrize("width", [45, 80, 200])
def test_a_table_fits_the_terminal_and_loses_no_cell(results, width):
    names = ["模型", "e\u0301\x1b[2J", "plain"]
    rows = [(name, {"x": x}, [100.0 * i + x, 100.0 * i + x + 0.01]) for i, name in enumerate(names) for x in range(8)]
    text = drawn(make_tables(results(*rows, columns=["x"])), width)
    lines = re.sub(r"\x1b\[[014]m", "", text).replace("模型", "WIDE").replace("\u0301", "").splitlines()
    assert max(map(len, lines)) <= width and "\x1b" not in "".join(lines)
    assert sorted(map(float, re.findall(r"([\d.]+) ±", "\n".join(lines)))) == pytest.approx(
        [100 * i + x + 0.005 for i in range(3) for x in range(8)]
    )
    rule = next(i for i, line in enumerate(lines) if line.startswith("─"))
    assert len({len(line) for line in lines[rule : rule + 7]}) == 1
