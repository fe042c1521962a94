import contextlib
import pickle
import textwrap
import types

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from catsweep.orchestrator import launching
from catsweep.orchestrator.cli import main
from catsweep.orchestrator.messages import Devices, JobEnded
from catsweep.orchestrator.trial import run_job


@pytest.fixture
def cluster(monkeypatch):
    """Stands in for Ray: jobs run in this process, one after another. `spy` sees each message, and may raise.

    `pick` is given the jobs that haven't ended, and says which of them moves next.
    """
    state = types.SimpleNamespace(jobs=[], starts=0, devices=Devices(2, 0), spy=lambda m: None, pick=lambda jobs: 0)

    class Inline(contextlib.AbstractContextManager):
        def __init__(self, log):
            state.starts += 1
            self.waiting = []

        def __exit__(self, *error):
            pass

        def devices(self):
            return state.devices

        def submit(self, job):
            state.jobs.append(job)
            self.waiting.append((job, self.run(pickle.loads(pickle.dumps(job)))))

        def run(self, job):
            yield from run_job(job, lambda run, folder: contextlib.nullcontext())
            yield JobEnded(job.number)

        def receive(self, timeout):
            turn = state.pick([job for job, _ in self.waiting])
            message = next(self.waiting[turn][1])
            if isinstance(message, JobEnded):
                del self.waiting[turn]
            state.spy(message)
            return message

    monkeypatch.setattr(launching, "LocalCluster", Inline)
    monkeypatch.setattr(launching, "likely_devices", lambda: state.devices)
    monkeypatch.setattr("catsweep.trainables.engine.claim_device", lambda gpu: torch.device("cpu"))
    return state


@pytest.fixture
def search(write):
    """Writes a function with this body, and a sweep that searches it. Gives a function that launches the sweep."""

    def search(body, keys, sweep="seeds: 2"):
        write("f.py", "import math, os\ndef train(c):\n" + textwrap.indent(textwrap.dedent(body), "    "))
        write("s.yaml", f"trainable: f.py:train\n{sweep}\nsearch: {{{keys}}}")

        def run(*overrides, storage="results", **options):
            launching.launch("s.yaml", overrides=overrides, storage=storage, **options)
            return pd.read_parquet(f"{storage}/s/default/search.parquet")

        return run

    return search


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
