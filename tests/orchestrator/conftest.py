import pickle
import signal
import textwrap
import types

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from catsweep.orchestrator import api, launch
from catsweep.orchestrator.cli import main
from catsweep.orchestrator.executors.inline import InlineExecutor
from catsweep.orchestrator.plan.devices import Devices, Machine


@pytest.fixture
def cluster(monkeypatch):
    """Puts the inline executor in Ray's place, with made-up `nodes` whose jobs take turns.

    `pick` is given the jobs that haven't ended, and says which moves next. `spy` sees each event, and may raise.
    """
    state = types.SimpleNamespace(jobs=[], starts=0, nodes=[Machine(2)], spy=lambda event: None, pick=lambda jobs: 0)

    class Simulated(InlineExecutor):
        def __init__(self, cluster, head_start):
            super().__init__(cluster)

        def likely_devices(self):
            return Devices(tuple(state.nodes), self.cluster)

        def start(self, launch, storage, trainables, checks_gpus=False):
            state.starts += 1
            return super().start(launch, storage, trainables)  # made-up GPUs can't be tried

        def submit(self, job):
            state.jobs.append(job)
            super().submit(pickle.loads(pickle.dumps(job)))

        def advance(self, number, tick):
            tick()  # for what the spy has done
            jobs = [inline.job for inline in self.jobs.values()]
            report = super().advance(jobs[state.pick(jobs)].number, tick)
            state.spy(report.event)
            return report

    monkeypatch.setattr(api, "TuneExecutor", Simulated)
    monkeypatch.setattr("catsweep.trainables.gpu_fitness.allotted_gpu", lambda: torch.device("cpu"))
    return state


@pytest.fixture
def search(write):
    """Writes a function with this body, and a sweep that searches it. Gives a function that launches the sweep."""

    def search(body, keys, sweep="seeds: 2"):
        write("f.py", "import math, os\ndef train(c):\n" + textwrap.indent(textwrap.dedent(body), "    "))
        write("s.yaml", f"trainable: f.py:train\n{sweep}\nsearch: {{{keys}}}")

        def run(*overrides, storage="results", **options):
            launch("s.yaml", overrides=overrides, storage=storage, **options)
            return pd.read_parquet(f"{storage}/s/default/search.parquet")

        return run

    return search


@pytest.fixture
def cli():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
    for number, handler in before.items():
        signal.signal(number, handler)
