import collections
import contextlib
import pickle
import types

import pytest
import torch
from click.testing import CliRunner

from catsweep.orchestrator import launching
from catsweep.orchestrator.cli import main
from catsweep.orchestrator.messages import Devices, JobEnded
from catsweep.orchestrator.trial import run_job


@pytest.fixture
def cluster(monkeypatch):
    """Stands in for Ray: jobs run in this process, one after another. `spy` sees each message, and may raise."""
    state = types.SimpleNamespace(jobs=[], starts=0, devices=Devices(2, 0), spy=lambda message: None)

    class Inline(contextlib.AbstractContextManager):
        def __init__(self, log):
            state.starts += 1
            self.waiting = collections.deque()

        def __exit__(self, *error):
            pass

        def devices(self):
            return state.devices

        def submit(self, job):
            state.jobs.append(job)
            self.waiting.append(self.run(pickle.loads(pickle.dumps(job))))

        def run(self, job):
            yield from run_job(job, lambda run, folder: contextlib.nullcontext())
            yield JobEnded(job.number)

        def receive(self, timeout):
            message = next(self.waiting[0])
            if isinstance(message, JobEnded):
                self.waiting.popleft()
            state.spy(message)
            return message

    monkeypatch.setattr(launching, "LocalCluster", Inline)
    monkeypatch.setattr(launching, "likely_devices", lambda: state.devices)
    monkeypatch.setattr("catsweep.trainables.engine.claim_device", lambda gpu: torch.device("cpu"))
    return state


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)
