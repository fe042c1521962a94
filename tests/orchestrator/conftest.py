import contextlib
import pickle
import sys
import textwrap
import types
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

from catsweep.analysis.store import Storage, StorageError
from catsweep.orchestrator import api as launching
from catsweep.orchestrator.cli import main
from catsweep.orchestrator.driver import execution
from catsweep.orchestrator.plan.devices import Devices, Node
from catsweep.orchestrator.worker.messages import Job, JobEnded, Placed, Recall, StorageLost
from catsweep.orchestrator.worker.training import run_job


@pytest.fixture
def cluster(monkeypatch, tmp_path_factory):
    """Stands in for Ray: jobs run in this process, one after another. `spy` sees each message, and may raise.

    `pick` is given the jobs that haven't ended, and says which of them moves next. `nodes` may change at any time.
    """
    state = types.SimpleNamespace(jobs=[], starts=0, nodes=[Node(2)], spy=lambda m: None, pick=lambda jobs: 0)

    class Inline(contextlib.AbstractContextManager):
        def __init__(self, setup, log):
            state.starts += 1
            self.setup, self.nodes, self.waiting, self.orders = setup, None, [], {}

        def __exit__(self, *error):
            for _, messages in self.waiting:
                messages.close()  # or a thread could still be writing checkpoints during the next launch

        def output(self):
            return b""

        def send(self, command):
            if isinstance(command, Job):
                state.jobs.append(command)
                self.waiting.append((command, self.run(pickle.loads(pickle.dumps(command)))))
            elif isinstance(command, Recall):
                self.orders[command.number] = "leave"
            else:
                self.orders = {job.number: "stop" for job, _ in self.waiting}

        def run(self, job):
            job = replace(job, limits=replace(job.limits, order=lambda: self.orders.get(job.number)))
            yield Placed(job.number, "here")
            try:
                yield from run_job(job, Storage(self.setup.storage), partial(session, job.trainable.source))
            except StorageError as error:
                yield StorageLost(job.number, str(error))
            yield JobEnded(job.number)

        def receive(self, timeout):
            if self.nodes != state.nodes:
                self.nodes = list(state.nodes)
                return Devices(tuple(self.nodes), self.setup.cluster)
            if not self.waiting:
                return None
            turn = state.pick([job for job, _ in self.waiting])
            message = next(self.waiting[turn][1])
            if isinstance(message, JobEnded):
                del self.waiting[turn]
            state.spy(message)
            return message

    def session(source, run):
        if "ray.tune" not in sys.modules:
            return contextlib.nullcontext()
        from catsweep.orchestrator.worker import tune_session

        for module, name, stand_in in tune_session.stand_ins(source):
            monkeypatch.setattr(module, name, stand_in)
        return tune_session.session(scratch, run)

    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(execution, "RayCluster", Inline)
    monkeypatch.setattr(launching, "likely_devices", lambda cluster: Devices(tuple(state.nodes), cluster))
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
