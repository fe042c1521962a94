"""Tables of when runs first reached a goal."""

import io

import pandas as pd
import pytest

from catsweep.analysis import load_table
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")

#: A seed's score is 1 in the epoch that `at` gives it, and 0 before and after.
CODE = """
    def train(config):
        at = config["at"][config["seed"]]
        for epoch in range(1, 9):
            steps = {"step": 100 * epoch} if config["steps"] else {}
            yield {"score": float(epoch == at), "loss": float("nan") if at == "nan" else 1 / epoch} | steps
"""
SWEEP = """
    trainable: f.py:train
    seeds: 3
    params: {steps: true}
    variants:
      Slow: {at: [4, 5, 6]}
      Slower: {at: [7, 8, 8]}
      Lucky: {at: [1, null, 3]}
      Stuck: {at: [null, null, null]}
      Broken: {at: [1, 2, nan]}
"""
TABLE = "    tables: [{reached: {solved: {score: {min: 0.99}}}}]"


@pytest.fixture(autouse=True)
def files(write):
    write("f.py", CODE), write("s.yaml", SWEEP + TABLE)


def rows(text):
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return [cells[0], *cells[2:]]


def test_a_table_shows_the_first_step_and_the_seeds_that_never_got_there(cli):
    launched = cli("launch", "s.yaml").stdout
    assert rows(launched) == [
        ["variant", "n", "solved ↓"],
        ["Slow", "3", "**500 ± 248**"],  # 4.303 × 100 / √3
        ["Slower", "3", "767 ± 143"],
        ["Lucky", "3", "200 ± 1271 (n=2, never: seed 1)"],
        ["Stuck", "3", "never (seeds 0, 1, 2)"],
        ["Broken", "2 (1 diverged)", "150 ± 635"],
    ]
    assert "first evaluated step with score ≥ 0.99" in launched
    assert cli("report", "results").stdout.strip() == launched.strip()
    by_seed = rows(cli("report", "results", "--per-seed", "--where", "variant=Lucky").stdout)
    assert [row[-1] for row in by_seed[2:]] == ["100", "never", "300"]
    printed = pd.read_csv(io.StringIO(cli("report", "results", "--format", "csv").stdout), keep_default_na=False)
    for frame in (printed, load_table("results", "s")):
        assert frame["never"].tolist() == [0, 0, 1, 3, 0]
        assert frame["never_seeds"].tolist() == ["", "", "1", "0 1 2", ""]


def test_without_steps_it_counts_epochs_and_old_runs_can_get_such_a_table(cli, write):
    launch(write("s.yaml", SWEEP), overrides="params.steps=false")
    write("s.yaml", SWEEP + "    tables: [{reached: {both: {score: {min: 1}, loss: {max: 0.2}}, gone: {x: {min: 1}}}}]")
    assert "unknown metric 'x'" in cli("report", "results", "--tables", "s.yaml").stderr
    write("s.yaml", SWEEP + "    tables: [{reached: {both: {score: {min: 1}, loss: {max: 0.2}}}}]")
    shown = cli("report", "results", "--tables", "s.yaml").stdout
    assert rows(shown)[1][2] == "5.5 ± 6.4 (n=2, never: seed 0)"
    assert "first evaluated epoch with score ≥ 1 and loss ≤ 0.2" in shown


def test_a_metric_that_no_run_reports_is_missing_and_not_never(cli, write):
    write("s.yaml", SWEEP + TABLE.replace("score", "scroe"))
    shown = cli("launch", "s.yaml").stdout
    assert {row[2] for row in rows(shown)[1:]} == {"–"} and "No run reported scroe" in shown


def test_storages_pool_their_seeds_and_the_report_draws_it(cli, tmp_path):
    launch("s.yaml", storage="a", overrides="seeds=[0]")
    launch("s.yaml", storage="b", overrides="seeds=[1, 2]")
    assert load_table(["a", "b"], "s")["mean"].tolist()[:3] == pytest.approx([500, 2300 / 3, 200])
    assert cli("report", "a", "b", "--out", "out").exit_code == 0
    assert "never (seeds 0, 1, 2)" in (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert "never: seed 1" in (tmp_path / "out/tables.tex").read_text(encoding="utf-8")


def test_a_float32_on_the_bound_is_within_it_and_the_last_report_need_not_have_it(cli, write):
    code = """
        import torch
        def train(config):
            yield from ({"score": torch.tensor(right) / 100} for right in (89, 90))
            yield {"last": torch.tensor(90) / 100}
    """
    tables = "[{reached: {at: {score: {min: 0.9}}}, checks: {ok: {last: {min: 0.9}}, more: {last: {min: 0.9000001}}}}]"
    write("f.py", code), write("s.yaml", f"trainable: f.py:train\ntables: {tables}")
    shown = cli("launch", "s.yaml").stdout
    assert rows(shown)[1][2:] == ["2", "yes", "no"] and "No run reported" not in shown
