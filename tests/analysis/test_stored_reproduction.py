"""The storage that the repository keeps of our runs at the papers' sizes, and the page that quotes it."""

import re
import shutil

import pandas as pd
import pytest
from commands import catsweep
from manual import PAGES, ROOT, tables
from scipy import stats

from catsweep.analysis import load, load_table
from catsweep.orchestrator import launch

STORAGE = ROOT / "reproduction"
PAGE = PAGES["docs/reproduction.md"]
QUOTED = dict(re.findall(r"<!-- stored: (\S+) -->\n((?:\|.*\n)+)", PAGE))
RENDERER = "renderer/supports_40_epochs"
GAP = ["r2_id_batched", "r2_all_batched"]


def assert_rounds_to(value, shown):
    assert value == pytest.approx(float(shown), abs=0.501 * 10 ** -len(shown.partition(".")[2]) if "." in shown else 0)


@pytest.mark.parametrize("sweep", QUOTED)
def test_each_quoted_cell_is_the_mean_and_interval_of_five_stored_seeds(sweep):
    runs = load(STORAGE, sweep, profile="paper")
    if "confirm" in set(runs.phase):
        runs = winner_of(runs[runs.phase == "confirm"])
    [((_, *headings), *rows)] = tables(QUOTED[sweep])
    names = [heading.strip("`") if sweep == RENDERER else f"test_{heading.strip('`')}" for heading in headings]
    if sweep == RENDERER:
        names[names.index("ΔR²")] = "gap"
        runs = runs.assign(metrics_gap=runs[f"metrics_{GAP[0]}"] - runs[f"metrics_{GAP[1]}"])
    table = load_table(
        STORAGE, sweep, **{"gap": GAP} if sweep == RENDERER else {}, metrics=sorted({*names} - {"gap", *GAP})
    )
    published = table.replace(" - ".join(GAP), "gap").set_index(["variant", "metric"]).get("published", {})
    assert [row[0] for row in rows] == list(runs.variant.unique())
    for variant, *cells in rows:
        for name, cell in zip(names, cells, strict=True):
            values = runs.loc[runs.variant == variant, f"metrics_{name}"].dropna()
            if cell == "–":
                assert values.empty
                continue
            mean, half_width, papers = re.fullmatch(r"(\S+) ± (\S+)(?: †)?(?: \[(\S+)\])?", cell).groups()
            assert len(values) == 5
            assert_rounds_to(values.mean(), mean)
            assert_rounds_to(stats.t.ppf(0.975, 4) * stats.sem(values), half_width)
            expected = published.get((variant, name))
            assert pd.isna(expected) if papers is None else float(papers) == float(expected)


def winner_of(finalists):
    best = finalists.groupby("config_id").metrics_val_transfer_acc_4.mean().idxmax()
    return finalists[finalists.config_id == best].assign(variant="the winner")


def test_what_the_page_says_of_single_seeds_is_true():
    full = load(STORAGE, "catlpn/long_horizon").set_index("seed")
    assert full.metrics_test_chain_acc_3[3] == 0 and full.metrics_test_last_only_acc_3[3] > 0.9
    assert f"the other four average {full.metrics_test_chain_acc_3.drop(3).mean():.2f}" in PAGE

    schedules = load(STORAGE, "catlpn/kl_schedules")
    failed = schedules.metrics_test_chain_acc_3 < 0.01
    assert f"{failed.sum()} of the {len(failed)} runs" in PAGE and failed[schedules.seed == 3].all()

    [chains] = load(STORAGE, "catlpn/long_chains").query("variant == 'mlp' and seed == 3").to_dict("records")
    assert [k for k in range(1, 17) if chains[f"metrics_test_chain_acc_{k}"] < 0.01] == list(range(3, 17, 2))

    row_4 = load(STORAGE, RENDERER).query("variant == '4 orthogonal, compositional'")
    assert (row_4[f"metrics_{GAP[0]}"] - row_4[f"metrics_{GAP[1]}"] > 0.1).sum() == 2


def test_it_is_small_and_the_page_quotes_every_sweep_that_it_reports():
    assert sum(path.stat().st_size for path in STORAGE.rglob("*") if path.is_file()) < 5e6
    result = catsweep("report", str(STORAGE))
    assert (result.returncode, result.stderr) == (0, "")
    assert set(re.findall(r"^### (\S+):", result.stdout, re.MULTILINE)) == QUOTED.keys()


def test_a_launch_into_a_copy_trains_none_of_its_runs_again(tmp_path):
    copy = shutil.copytree(STORAGE, tmp_path / "mine")
    for sweep in QUOTED:
        outcome = launch(
            copy / "renderer.yaml" if sweep == RENDERER else sweep, storage=copy, profile="paper", dry_run=True
        )
        assert outcome.stored > 0 and outcome.pending == 0, sweep
