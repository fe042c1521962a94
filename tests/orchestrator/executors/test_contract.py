"""What `executors/protocol.py` promises, asked of each executor. One test has it all, as Ray takes long to start."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from commands import alive, wait_until
from packs import Toy, curve, members, train

from catsweep.analysis.store import Attempt, Storage
from catsweep.orchestrator.executors.inline import InlineExecutor
from catsweep.orchestrator.executors.protocol import JobEnded, JobReport, Placed
from catsweep.orchestrator.executors.tune.executor import TuneExecutor
from catsweep.orchestrator.lookup import find
from catsweep.orchestrator.plan.devices import Devices, Needs
from catsweep.orchestrator.plan.jobs import Job, PlannedRun, limits_of
from catsweep.orchestrator.worker.messages import Completed
from catsweep.search_spaces.cluster import Cluster, read_request
from catsweep.trainables.events import Advanced, Began, Failed

FUNCTION = """
    import os, pathlib, time
    def train(config):
        if config["asleep"]:
            pathlib.Path(config["asleep"] + ".new").write_text(str(os.getpid()))
            os.rename(config["asleep"] + ".new", config["asleep"])
            time.sleep(3600)
        return {"inverse": 1 / config["seed"]}
"""
MODEL = """
    import os, time
    from packs import Toy
    class Model(Toy):
        def evaluate(self, data, config):
            while not os.path.exists(os.environ["GO"]) and self.net[1].num_batches_tracked > 3:
                time.sleep(0.05)
            time.sleep(0.1)
            return super().evaluate(data, config)
"""


class GivenUp(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("kind", [InlineExecutor, pytest.param(TuneExecutor, marks=pytest.mark.ray)])
def test_an_executor_keeps_the_contract(kind, write, tmp_path, monkeypatch):
    go, asleep, numbers = tmp_path / "go", tmp_path / "asleep", itertools.count()
    monkeypatch.setenv("GO", str(go))
    write("packs.py", (Path(__file__).parents[2] / "packs.py").read_text())
    write("f.py", FUNCTION), write("m.py", MODEL)
    (storage := Storage(tmp_path / "results")).create()

    def job(text, seeds):
        sweep = read_request(str(write("s.yaml", text)), find).sweeps[0]
        runs = [PlannedRun(Attempt(f"{sweep.points[0].config_id[:15]}{s}", 0), sweep.points[0], s) for s in seeds]
        return Job(0, sweep.trainable, tuple(runs), Needs(), 1, limits_of(sweep), sweep.running)

    def events(job, tick=lambda number, seen: None):
        """All that the job reports, but for its progress."""
        executor.submit(job := replace(job, number=next(numbers)))
        seen = []
        while not (seen and isinstance(seen[-1], JobEnded)):
            if isinstance(report := executor.receive(lambda: tick(job.number, seen)), JobReport):
                assert report.number == job.number
                seen.append(report.event)
        return [event for event in seen if not isinstance(event, Advanced)]

    quick = job("trainable: f.py:train\nparams: {asleep: ''}", [2, 0, 4])
    hanging = job(f"trainable: f.py:train\nparams: {{asleep: {asleep}}}", [1])
    pack = job("trainable: m.py:Model\nparams: {epochs: 30}", [0, 1])
    with closing(kind(Cluster(max_cpus=1))) as executor:
        assert executor.likely_devices().cpus == 1
        executor.start("launch", storage, [quick.trainable, pack.trainable])
        devices = executor.receive(lambda: None)
        assert isinstance(devices, Devices) and devices.fits(Needs()) == 1

        # Runs are answered for in their order, and one that raises fails alone.
        seen = events(quick)
        assert list(map(type, seen)) == [Placed, Began, Completed, Began, Failed, Began, Completed, JobEnded]
        assert [seen[i].result.history[0].metrics for i in (2, 6)] == [{"inverse": 0.5}, {"inverse": 0.25}]
        assert (seen[4].error, seen[-1].loss) == ("ZeroDivisionError: division by zero", None)

        # Ticks come while a run hangs, and a kill ends it.
        seen = events(hanging, lambda number, seen: asleep.exists() and executor.order(number, "kill"))
        assert seen[-1].loss.cause == "crash" and not any(isinstance(event, Completed | Failed) for event in seen)

        # A pack that is asked to leave or to stop saves itself, and goes on to the result of one that wasn't.
        epochs = [0]
        for order in ("leave", "stop"):

            def ask(number, seen, order=order):
                if any(isinstance(event, Advanced) for event in seen):
                    executor.order(number, order)
                    go.touch()

            assert list(map(type, events(pack, ask))) == [Placed, Began, JobEnded]
            (epoch,) = {saved[-1].epoch for saved in storage.checkpoints.listed().values()}
            epochs.append(epoch)
        assert 0 < epochs[1] < epochs[2] < 30
        results = [event.result for event in events(pack) if isinstance(event, Completed)]
        undisturbed = train(Toy, members({"epochs": 30}, (0, {}), (1, {})))[0]
        assert list(map(curve, results)) == list(map(curve, undisturbed.values()))

        # What a tick raises comes out, even while a run hangs, and closing ends that run.
        def give_up(number, seen):
            if asleep.exists():
                raise GivenUp

        asleep.unlink()
        with pytest.raises(GivenUp):
            events(hanging, give_up)
    worker = int(asleep.read_text())
    wait_until(lambda: not alive(worker))
