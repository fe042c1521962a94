"""`catsweep report` and `load_table`, on storages that launches wrote."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from packs import RENDERER
from programs import browse, typeset

from catsweep.analysis import StorageError, load, load_table
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")
FUNCTION = """
    def train(c):
        for epoch in (1, 2):
            score = c["x"] * 10 + c.get("y", 0) * 100 + c["seed"]
            yield {"score": score * epoch / 2, "loss": 1 / (1 + score)}
"""


@pytest.fixture(autouse=True)
def sweep(write):
    write("f.py", FUNCTION)
    tables = "tables: [{name: main, metrics: [score]}, {name: part, metrics: [loss], where: {x: 1}}]"
    write(
        "s.yaml", f"trainable: f.py:train\nseeds: 3\nvariants: {{A: {{}}, B: {{y: 1}}}}\ngrid: {{x: [1, 2]}}\n{tables}"
    )


@pytest.fixture
def lines(cli):
    """These columns of the report's CSV, each line as one text."""

    def lines(columns, *arguments):
        result = cli("report", *arguments, "--format", "csv")
        assert result.exit_code == 0, result.stderr
        return [" ".join(row[name] for name in columns.split()) for row in csv.DictReader(io.StringIO(result.stdout))]

    return lines


def test_it_picks_sweeps_profiles_and_tables(cli, lines, write):
    write("t.yaml", "extends: s.yaml\nprofiles: {small: {seeds: 2}, large: {seeds: 4}}")
    launch("s.yaml"), launch("t.yaml", profile="large"), launch("t.yaml")
    assert cli("report", "results").stdout.count("###") == 6
    assert set(load("results", "t")["profile"]) == set(load_table("results", "t")["profile"]) == {"small"}
    picked = lines("variant mean n", "results", "--sweep", "t", "--profile", "large", "--table", "main")
    assert picked == ["A 11.5 4", "A 21.5 4", "B 111.5 4", "B 121.5 4"]


def test_flags_make_new_tables_and_change_stored_ones_with_no_training(cli, lines, cluster):
    launch("s.yaml")
    before = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}
    pivot = cli("report", "results", "--metrics", "score", "--columns", "x", "--better", "score=lower").stdout
    assert pivot.splitlines()[2:6:2] == [
        "| variant |   n | score ↓, x = 1 | score ↓, x = 2 |",
        "| A       |   3 | **11.0 ± 2.5** |     21.0 ± 2.5 |",
    ]
    assert lines("table variant diff", "results", "--baseline", "A", "--where", "x=1.0")[:2] == [
        "main A ",
        "main B 100.0",
    ]
    chosen = ["--table", "main", "--where", "variant=B", "--where", "x=[2]", "--per-seed"]
    assert lines("seed_0 seed_1 seed_2", "results", *chosen) == ["120.0 121.0 122.0"]
    assert lines("metric", "results", "--gap", "score, loss")[:3] == ["score", "loss", "score - loss"]
    assert lines("where metric", "results", "--table", "part", "--metrics", "score") == ["x = 1 score"] * 2
    assert cluster.starts == 1
    assert before == {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}


def test_a_pivot_on_what_the_variants_set_is_sorted_and_names_them_only_where_they_differ_in_more(cli, write):
    variants = "a: {x: 2, y: 1}, b: {x: 1, y: 1}, c: {x: 2, y: 0}"
    pivot = ["report", "results", "--metrics", "score", "--rows", "x", "--columns", "y"]

    def cells(variants):
        launch(write("v.yaml", f"trainable: f.py:train\nvariants: {{{variants}}}"))
        rows = (line for line in cli(*pivot).stdout.splitlines() if line.startswith("|") and "--" not in line)
        return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]

    assert cells(variants) == [
        ["x", "n", "score, y = 0", "score, y = 1"],
        ["1", "1", "", "110"],
        ["2", "1", "20", "120"],
    ]
    frame = load_table("results", "v", rows="x", columns="y")["mean"]
    assert frame["score"].fillna(0).to_dict("split") == {
        "index": [1, 2],
        "columns": [0, 1],
        "data": [[0, 110], [20, 120]],
    }
    for other in ("d: {x: 1, y: 0, z: 1}", "d: {x: 1, y: 1}"):
        assert [row[1] for row in cells(f"{variants}, {other}")] == ["variant", "a", "b", "c", "d"]


def test_an_edited_file_gives_new_tables_without_its_trainable(cli, lines, write):
    launch("s.yaml")
    Path("f.py").unlink()
    edited = "better: {loss: lower}\npublished: {source: X, figures: {B: {loss: 0.0082}}}\n"
    edited += "tables:\n- name: new\n  metrics: loss"
    write("s.yaml", f"trainable: f.py:train\n{edited}\n  where: {{x: 2}}")
    assert lines("table bold holds", "results", "--tables", "s.yaml") == ["new False ", "new True True"]
    write("only.yaml", f"{edited}\n  baseline: a")
    assert (
        "only.yaml:6: tables.baseline: unknown variant 'a'. Did you mean 'A'?"
        in cli("report", "results", "--tables", "only.yaml").stderr
    )


def test_earlier_launches_are_listed_and_reported(cli, lines, write):
    launch("s.yaml")
    write("f.py", FUNCTION.replace("* 10 +", "* 20 +"))
    launch("s.yaml", overrides=["grid.x=[1]"])
    listed = [line.split("  ") for line in cli("report", "results", "--list").stdout.splitlines()]
    assert [text for _, text in listed] == [
        "s (profile default): 12 runs",
        "s (profile default, with grid.x=[1]): 6 runs",
    ]
    (old, _), (new, _) = listed
    assert lines("mean", "results", "--table", "main") == ["21.0", "121.0"]
    assert lines("launch mean", "results", "--table", "main", "--launch", old[:21])[:2] == [
        f"{old} 11.0",
        f"{old} 21.0",
    ]
    assert len(load("results", "s", launch=old)) == 12
    both = load_table("results", "s", launch=[old, new], metrics="score", where={"variant": "A", "x": 1})
    assert both[["launch", "mean", "n"]].values.tolist() == [[old, 11, 3], [new, 21, 3]]


def test_storages_share_a_table_with_each_run_counted_once(cli, lines):
    launch("s.yaml")
    shutil.copytree("results", "copy")
    launch("s.yaml", storage="other", overrides=["seeds=[2, 3]", "grid.x=[1, 3]"])
    assert cli("report", "results", "copy", "./results").stdout == cli("report", "results").stdout
    assert lines("table variant params_x n", "results", "other", "copy", "--where", "variant=A") == [
        "main A 1 4",
        "main A 2 3",
        "main A 3 2",
        "part A  4",
    ]
    assert load_table(["other", "results"], "s")["mean"][0] == 11.5
    assert "seeds=" in cli("report", "other").stdout and "seeds=" not in cli("report", "results", "other").stdout


def test_pooled_rows_keep_to_a_tables_where_and_to_their_own_point_of_the_grid(cli, lines, write):
    write("s.yaml", "trainable: f.py:train\nseeds: 2\nvariants: {A: {}, B: {y: 1}}\ngrid: {x: [5]}")
    launch("s.yaml")
    tables = "tables: [{metrics: score, where: {x: [5, 9]}}]"
    write("s.yaml", f"trainable: f.py:train\nseeds: 2\nvariants: {{C: {{y: 2}}}}\ngrid: {{x: [9, 5, 1]}}\n{tables}")
    launch("s.yaml", storage="other")
    pooled = ["results", "other", "--baseline", "A"]
    assert sorted(lines("variant params_x diff", *pooled)) == ["A 5 ", "B 5 100.0", "C 5 200.0", "C 9 "]
    assert "A row has no Δ where A wasn't run" in cli("report", *pooled).stdout
    pivot = cli("report", "results", "other", "--metrics", "score", "--columns", "x").stdout
    assert re.findall(r"x = (\d)", pivot) == ["1", "5", "9"]


def test_a_pooled_table_names_what_else_its_launches_differ_in(cli, write):
    for storage, variant, x, edit in [("a", "A", 1, ""), ("b", "B", 1, ""), ("c", "C", 2, " + 1")]:
        write("f.py", FUNCTION.replace('c["seed"]', f'c["seed"]{edit}'))
        write("s.yaml", f"trainable: f.py:train\nparams: {{x: {x}}}\nvariants: {{{variant}: {{}}}}")
        launch("s.yaml", storage=storage)
    assert "also differ" not in cli("report", "a", "b").stdout
    assert "also differ in the trainable's code; x." in cli("report", "a", "c").stdout


def test_a_frame_of_several_sweeps_has_one_profile_where_they_share_one(write):
    for name in "pq":
        write(f"{name}.yaml", "extends: s.yaml\nprofiles: {small: {seeds: 2}, large: {seeds: 4}}")
        launch(f"{name}.yaml")
    launch("p.yaml", profile="large"), launch("s.yaml")
    assert set(load_table("results", ["p", "q"])["profile"]) == {"small"}
    assert set(load_table("results", ["q", "s"])["profile"]) == {"small + default"}


def test_sweeps_share_a_table_that_hides_no_difference(lines, write):
    write("more.yaml", "trainable: f.py:train\nseeds: 5\nvariants: {A: {}}\ngrid: {x: [1]}\ntables: [{metrics: score}]")
    write("wider.yaml", "extends: more.yaml\nparams: {y: 3}\ngrid: {x: [7]}")
    write("early.yaml", "extends: more.yaml\nselect: {minimize: score}")
    for name in ("s", "more", "wider", "early"):
        launch(f"{name}.yaml")
    chosen = ["results", "--combine", "--metrics", "score", "--where", "variant=A", "--sweep", "s", "--sweep", "more"]
    assert lines("params_x mean n", *chosen) == ["1 12.0 5", "2 21.0 3"]
    assert lines("params_x params_y", *chosen, "--sweep", "wider") == ["1 ", "2 ", "7 3"]
    assert lines("sweep params_x mean", *chosen, "--sweep", "early") == ["s 1 12.0", "s 2 21.0", "early 1 6.0"]
    apart = ["s 1 11.0 3", "s 2 21.0 3", "more 1 12.0 5"]
    assert lines("sweep params_x mean n", *chosen, "--columns", "sweep") == apart
    write("by.yaml", "tables: [{metrics: score, rows: sweep}]")
    assert lines("sweep params_x mean n", *chosen[:2], *chosen[4:], "--tables", "by.yaml") == apart
    assert load_table("results", ["s", "more"])["metric"].unique().tolist() == ["score", "loss"]


def test_a_search_is_never_averaged_with_its_confirmation_or_with_another_search(cli, lines, write):
    search = "search: {space: {x: [1, 2]}, maximize: score, trials: 2, confirm: {top: 1, seeds: 2}}"
    write("t.yaml", f"trainable: f.py:train\nseeds: 2\n{search}")
    launch("t.yaml"), launch("t.yaml", storage="other"), shutil.copytree("results", "copy")
    combined = lines("phase params_x n", "results", "--combine")
    assert sorted(combined) == ["confirm 2 2", "search 1 2", "search 2 2"]
    launch(write("g.yaml", "trainable: f.py:train\nseeds: 2\nvariants: {Two: {x: 2}}"), storage="other")
    assert "These variants share the same runs: Two and default." in cli("report", "other", "--combine").stdout
    assert cli("report", "results", "copy").stdout == cli("report", "results").stdout
    assert len(set(lines("storage", "results", "other", "--sweep", "t"))) == 2
    assert "| 1000001 |" in cli("report", "results", "--per-seed").stdout
    assert set(lines("metric", "results", "--metrics", "loss", "--table", "results")) == {"score", "loss"}


def test_a_frame_has_the_csvs_numbers_and_typed_parameters(cli, write):
    write("n.yaml", "trainable: f.py:train\nseeds: 2\ngrid: {x: [0.5, 2], unused: [null, 1]}\nbetter: {score: higher}")
    launch("n.yaml")
    frame = load_table("results", "n", per_seed=True)
    printed = pd.read_csv(io.StringIO(cli("report", "results", "--per-seed", "--format", "csv").stdout))
    same = [name for name in printed if "rounded" not in name]
    assert list(frame) == list(printed)
    pd.testing.assert_frame_equal(frame[same], printed[same], check_dtype=False)
    pivot = load_table("results", "n", metrics="score", rows="x", columns="unused")["mean"]["score"]
    assert pivot.index.tolist() == [0.5, 2] and pivot.values.tolist() == [[5.5, 5.5], [20.5, 20.5]]
    assert len(load_table("results", "n", where={"x": frame["params_x"][0], "unused": None})) == 2
    with pytest.raises(StorageError, match="Did you mean 'score'"):
        load_table("results", "n", metrics="scor")


def test_a_sweep_that_lacks_what_a_flag_names_is_left_out_unless_it_was_named(cli, write):
    write("t.yaml", "trainable: f.py:train\nparams: {x: 1}")
    launch("s.yaml"), launch("t.yaml")
    result = cli("report", "results", "--baseline", "A")
    assert (result.exit_code, result.stdout.count("###")) == (0, 2) and "left out t (profile default)" in result.stderr
    assert cli("report", "results", "--baseline", "A", "--sweep", "s", "--sweep", "t").exit_code == 2
    result = cli("report", "results", "--sweep", "s", "--where", "x=2")
    assert (result.exit_code, result.stdout.count("###")) == (0, 1) and "left out the table 'part'" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--metrics scor", "Did you mean 'score'"),
        ("--metrics ,", "--metrics: is empty"),
        ("--rows z", "rows: unknown axis 'z'"),
        ("--rows x --columns x", "'x' is in rows too"),
        ("--where variant=B --baseline A", "'A' is left out by `where`"),
        ("--where x", "--where beta=1e-3"),
        ("--where x=0,5", "has a comma"),
        ("--where x=9", "no run here has x = 9. Choose from: 1, 2."),
        ("--gap score", "name two metrics"),
        ("--better score=up", "Choose from: higher, lower"),
        ("--better scor=higher", "Did you mean 'score'"),
        ("--table mian", "Did you mean 'main'"),
        ("--tables gone.yaml", "neither a file nor a shipped sweep"),
        ("--launch 1999", "--list"),
        ("--sweep s --sweep t", "no sweep 't'"),
        ("--plot heatmap", "needs --out"),
        ("--out f.py", "can't write"),
    ],
)
def test_a_mistake_is_named(cli, arguments, message):
    launch("s.yaml")
    result = cli("report", "results", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


@pytest.mark.slow
def test_a_copied_storage_gives_the_whole_report_without_ray_or_torch(write, tmp_path):
    """The page is checked in Chromium, and the tables and figures in pdflatex."""
    names = ["<script>document.title='x'</script>", "=β_1 & 50% #|", '"><img src=x onerror=alert(1)>']
    variants = {name: {"y": i} for i, name in enumerate(names)}
    tables = [
        {"name": name, "metrics": ["score"], "columns": ["x"], "plot": plot}
        for name, plot in [("../a", "auto"), ("a", "none")]
    ]
    keys = {"name": "é/β", "extends": "s.yaml", "variants": variants | {"A": None, "B": None}, "tables": tables}
    write("names.yaml", json.dumps(keys | {"better": {"score": "higher"}}))
    write(
        "r.yaml",
        json.dumps({"trainable": "renderer", "params": RENDERER | {"epochs": 1}, "tables": [{"metrics": "r2_id"}]}),
    )
    launch("names.yaml"), launch("r.yaml")
    shutil.move("results", "laptop"), Path("f.py").unlink()

    without = "import sys; sys.modules.update(dict.fromkeys(['ray', 'torch', 'optuna', 'rich', 'threadpoolctl']))"
    command = [
        sys.executable,
        "-c",
        f"{without}; from catsweep.orchestrator.cli import main; main()",
        "report",
        "laptop",
    ]
    written = subprocess.run([*command, "--out", "a paper"], capture_output=True, text=True)
    assert written.stderr == "wrote 3 tables and 8 figures; open a paper/index.html\n"
    out = tmp_path / "a paper"
    assert (out / "tables.md").read_text() == subprocess.run(command, capture_output=True, text=True).stdout
    refused = subprocess.run([*command[:3], "launch", "r.yaml"], capture_output=True, text=True)
    assert refused.returncode == 2 and "lacks ray, torch" in refused.stderr
    stems = ["e-beta-default-a", "e-beta-default-a-2", "r-default-table-1"]
    assert {path.name for path in (out / "tables").iterdir()} == {
        f"{s}.{e}" for s in stems for e in ("md", "tex", "bare.tex", "csv")
    }
    figures = [f"{stems[0]}-{name}" for name in ("heat-map-score", "seeds", "against-x", "curves")]
    figures += [f"{stems[2]}-{name}" for name in ("seeds", "supports", "scenes", "error-maps")]
    assert {path.name for path in (out / "figures").iterdir()} == {f"{f}.{e}" for f in figures for e in ("pdf", "png")}

    body = [rf"\input{{tables/{stems[0]}}}", *(rf"\includegraphics[width=5cm]{{figures/{f}.pdf}}\par" for f in figures)]
    text, _ = typeset(out, "\n".join([*body, rf"\input{{tables/{stems[0]}.bare.tex}}"]), "booktabs,graphicx")
    assert text.count("221.0 ± 2.5") >= 2 and text.count("Table ") == 1 and "x of sprite 1" in text

    (tmp_path / "alone").mkdir()
    page = browse(Path(shutil.copy(out / "index.html", tmp_path / "alone")), width=390)
    assert (page["title"], page["loaded"], page["dead_links"], page["overflow"]) == ("Results · catsweep", [], 0, 0)
    assert not {"script", "iframe", "object"} & set(page["elements"])
    scenes, pivot, _ = page["sections"]
    assert pivot["title"] == "é/β: ../a (profile default)"
    assert [row[0]["text"] for row in pivot["rows"]] == names
    assert [cell["text"] for row in pivot["rows"] for cell in row if cell["bold"]] == ["221.0 ± 2.5"]
    lightness = [sum(cell["colour"]) for row in pivot["rows"] for cell in row[2:]]
    assert lightness == sorted(lightness, reverse=True) and lightness[0] > lightness[-1]
    images = scenes["images"] + pivot["images"]
    assert len(images) == 8 and all(image["width"] > 300 and image["alt"] for image in images)


def test_a_storage_copied_without_its_arrays_still_reports(cli, write):
    write("r.yaml", json.dumps({"trainable": "renderer", "seeds": 2, "params": RENDERER | {"epochs": 1}}))
    launch("r.yaml")
    lost, damaged = Path("results/_artifacts").iterdir()
    lost.unlink(), damaged.write_bytes(damaged.read_bytes()[:500])
    result = cli("report", "results", "--metrics", "r2_id", "--out", "out")
    assert (
        result.exit_code == 0 and "1 table and 1 figure;" in result.stderr and "arrays can't be read" in result.stderr
    )
