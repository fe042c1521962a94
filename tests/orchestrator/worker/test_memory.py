"""A worker holds nothing of a run that has ended, even while the garbage collector doesn't run."""

import gc
import weakref

import pytest

from catsweep.orchestrator import launch
from catsweep.trainables.function.functions import FunctionRun

GIVES = {
    "returns": "return {'loss': 1, 'rows': numpy.ones(9)}",
    "is stopped": "while True: yield {'loss': 1, 'rows': numpy.ones(9)}",
    "fails": "yield {'loss': 1, 'rows': numpy.ones(9)}; 1 / 0",
}


@pytest.mark.parametrize("isolate", ["true", "false"])
@pytest.mark.parametrize("kind", GIVES)
def test_a_runs_arrays_go_when_it_ends(cluster, write, monkeypatch, kind, isolate):
    arrays, held, end = [], [], FunctionRun.end

    def spied(run, ending):
        arrays.append(weakref.ref((ending.returned or run.last).arrays["rows"]))
        held.append(sum(array() is not None for array in arrays))
        return end(run, ending)

    monkeypatch.setattr(FunctionRun, "end", spied)
    write("f.py", f"import numpy\ndef train(config):\n    {GIVES[kind]}")
    gc.disable()
    try:
        launch(write("s.yaml", f"trainable: f.py:train\nseeds: 24\nstop: {{epochs: 2}}\nisolate: {isolate}"))
    finally:
        gc.enable()
    assert held == [1] * 24
