"""A job that ends through no fault of its runs is queued again, but never for ever."""

from dataclasses import replace

import pytest

from catsweep.analysis import load
from catsweep.orchestrator import api, launch
from catsweep.orchestrator.driver.recovery import MOST_BLAME
from catsweep.orchestrator.executors.inline import InlineExecutor
from catsweep.orchestrator.executors.protocol import JobEnded, JobReport, LaunchError, Placed
from catsweep.orchestrator.plan.devices import Devices, Machine
from catsweep.orchestrator.worker.messages import Trouble
from catsweep.trainables.events import Began, Failed

REFUSED = JobEnded(Trouble("gpu", "it was given the unusable GPU 0"))
ONE_GPU = Devices((Machine(1, 1),))


@pytest.fixture
def scripted(write, monkeypatch):
    """Launches, and returns the jobs. `answer(job)` gives what the executor says of a job, or nothing to train it."""
    write("f.py", "def train(config):\n    return 1")

    def scripted(answer, sweep="trainable: f.py:train\nisolate: false\nresources: {gpus: 1}"):
        jobs, said = [], []

        class Scripted(InlineExecutor):
            def __init__(self, cluster, head_start):
                super().__init__(cluster)

            def likely_devices(self):
                return ONE_GPU

            def submit(self, job):
                jobs.append(job)
                assert len(jobs) < 100, "it never gives up"
                messages = answer(job)
                said.extend(m if isinstance(m, Devices) else JobReport(job.number, m) for m in messages)
                if not messages:
                    super().submit(job)

            def receive(self, tick):
                return said.pop(0) if said else super().receive(tick)

        monkeypatch.setattr(api, "TuneExecutor", Scripted)
        launch(write("s.yaml", sweep))
        return jobs

    return scripted


def test_a_run_may_meet_any_number_of_unfit_gpus(scripted):
    def answer(job):
        known = replace(ONE_GPU, unfit_gpus=tuple(f"GPU {gpu} is unusable." for gpu in range(job.number + 1)))
        return [known, REFUSED] if job.number < 2 * MOST_BLAME else []

    assert len(scripted(answer)) == 2 * MOST_BLAME + 1
    assert load("results", "s")["status"].tolist() == ["done"]


def test_a_run_fails_in_the_end_if_the_same_unfit_gpu_keeps_getting_it(scripted):
    known = replace(ONE_GPU, unfit_gpus=("GPU 0 is unusable.",))
    assert len(scripted(lambda job: [known, REFUSED])) == MOST_BLAME + 1
    assert load("results", "s")["error"].tolist() == ["it was given the unusable GPU 0"]


def test_the_launch_stops_once_its_last_gpu_is_found_unfit(scripted):
    none_left = Devices((Machine(1),), unfit_gpus=("GPU 0 is unusable: it is full.",))
    with pytest.raises(LaunchError, match=r"GPU 0 is unusable: it is full\.\nTo train on the CPU"):
        scripted(lambda job: [none_left, REFUSED])


@pytest.mark.parametrize(("culprits", "sizes"), [(4, [4, 3, 2, 1]), (1, [4, 3, 3, 1, 2, 1, 1])])
def test_a_crash_is_excused_only_by_a_run_that_has_just_failed(scripted, culprits, sizes):
    def answer(job):
        run_ids = tuple(run.run_id for run in job.runs)
        failures = [Failed(run_ids[0], "an assert", "")] if job.number < culprits else []
        return [Placed("here"), Began(run_ids), *failures, Trouble("crash", "its process hit an error"), JobEnded()]

    jobs = scripted(answer, "trainable: catlpn\nseeds: 4\nresources: {gpus: 0}")
    assert [len(job.runs) for job in jobs] == sizes
    assert sorted(load("results", "s")["error"]) == ["an assert"] * culprits + ["its process hit an error"] * (
        4 - culprits
    )
