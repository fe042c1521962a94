"""Functions as people wrote them for Ray Tune, launched unchanged."""

import pandas as pd
import pytest
from ray import tune  # noqa: F401  the stand-in cluster has a Tune session only once this is imported

from catsweep.analysis import load
from catsweep.orchestrator import launch

pytestmark = pytest.mark.usefixtures("cluster")

LOOP = "def train(config):\n    for i in range(1, 4):\n        {}\n"
REPORTS = LOOP.format("tune.report({'score': config['x'] * i})")
STYLES = {
    "returns": "def train(config):\n    return {'score': config['x'] * 3}",
    "yields": LOOP.format("yield {'score': config['x'] * i}"),
    "tune.report": "from ray import tune\n" + REPORTS,
    "keywords": "from ray import tune\n" + LOOP.format("tune.report(score=config['x'] * i)"),
    "train.report": "import ray.train\n" + LOOP.format("ray.train.report({'score': config['x'] * i})"),
    "session.report": "from ray.air import session\n" + LOOP.format("session.report({'score': config['x'] * i})"),
    "done": "from ray import tune\n"
    + LOOP.replace("4", "99").format("tune.report({'score': config['x'] * i, 'done': i == 3})"),
    "partial": "import functools\ndef f(c, k): return {'score': c['x'] * k}\ntrain = functools.partial(f, k=3)",
    "checkpoint_dir": "def train(config, checkpoint_dir=None):\n    return {'score': config['x'] * 3}",
    "argparse": "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('-k', default=3)\n"
    "K = parser.parse_args().k\ndef train(config):\n    return {'score': config['x'] * K}",
    "a script with Tuner": "import ray\nfrom ray import tune\nray.init()\n"
    + REPORTS
    + "results = tune.Tuner(train, param_space={'x': tune.choice([1])}).fit()\nprint(results.get_best_result())",
    "a script with ray.put": "import ray\nfrom ray import tune\nray.init()\nref = ray.put(ray.cluster_resources())\n"
    + REPORTS,
    "a script with tune.run": "from ray import tune\n" + REPORTS + "print(tune.run(train).best_config)",
}


@pytest.mark.parametrize("style", STYLES)
def test_each_style_gives_the_same_runs(style, write):
    write("f.py", STYLES[style])
    launch(write("s.yaml", "trainable: f.py:train\ngrid: {x: [1, 10]}"))
    assert load("results", "s")[["status", "metrics_score"]].values.tolist() == [["done", 3], ["done", 30]]


def test_a_function_among_rays_own_examples_is_launched_by_its_module(write):
    sweep = "trainable: ray.tune.examples.pbt_function:pbt_function\ngrid: {lr: [0.001, 0.002]}\nstop: {epochs: 3}"
    launch(write("s.yaml", sweep))
    runs = load("results", "s")
    assert runs[["status", "epoch", "metrics_cur_lr"]].values.tolist() == [["done", 3, 0.001], ["done", 3, 0.002]]


def test_a_function_without_an_end_is_given_one(write):
    write("f.py", "from ray import tune\ndef train(config):\n    while True:\n        tune.report({'score': 1})")
    launch(write("s.yaml", "trainable: f.py:train\nstop: {epochs: 4}"))
    assert pd.read_parquet("results/s/default/history.parquet")["epoch"].tolist() == [1, 2, 3, 4]
    assert launch("s.yaml", overrides="stop.epochs=5").trained == 1


def test_metrics_may_be_any_scalars_and_differ_from_run_to_run(write, cli):
    code = """
        import fractions, numpy, torch
        KINDS = [1, True, numpy.float16(1), numpy.uint8(1), numpy.array(1.0), fractions.Fraction(1)]
        KINDS += [torch.ones((), requires_grad=True), torch.ones(1), torch.ones((), dtype=torch.bfloat16)]
        def train(config):
            return {"shared": KINDS[config["seed"]], "odd" if config["seed"] % 2 else "even": config["seed"]}
    """
    write("f.py", code), write("s.yaml", "trainable: f.py:train\nseeds: 9")
    shown = cli("launch", "s.yaml").stdout
    runs = load("results", "s")
    assert runs["metrics_shared"].tolist() == [1.0] * 9
    assert runs["metrics_odd"].dropna().tolist() == [1, 3, 5, 7]
    assert "4.0 ± 3.9 (n=5)" in shown and "4.0 ± 4.1 (n=4)" in shown


def test_a_relative_path_that_is_not_found_gets_advice(write, cli):
    write("data.txt", "1"), write("f.py", "def train(config): return float(open('data.txt').read())")
    result = cli("launch", str(write("s.yaml", "trainable: f.py:train")))
    assert result.exit_code == 1 and "{file: PATH}" in result.stderr
