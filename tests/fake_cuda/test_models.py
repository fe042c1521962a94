"""Every shipped model and example on the fake GPU, against a plain loop on the CPU."""

import functools
from dataclasses import replace

import pytest
import torch
from packs import curve, plain_loop

from catsweep.trainables.engine.speed.mode import Mode
from catsweep.trainables.limits import Limits
from catsweep.trainables.outputs import sort_outputs
from catsweep.trainables.registry import BUILT_IN

from .models import CASES, ROOT
from .training import trained

pytestmark = pytest.mark.fake_cuda
every_model = pytest.mark.parametrize("name", CASES)


@pytest.fixture(scope="module")
def check(clevr):
    """Asserts that the runs ended as the plain loop does, in that mode, and with nothing to remark."""

    @functools.cache
    def expected(name):
        return {member.run_id: plain_loop(CASES[name].model, member) for member in CASES[name].pack(clevr)}

    def check(name, training, mode, runs="01", tolerance=1e-3):
        assert training.failed == {}
        assert training.notices == []
        assert sorted(training.finished) == list(runs)
        for run, finished in training.finished.items():
            losses, scores = expected(name)[run]
            scores, metrics = sort_outputs(scores).metrics, finished.history[-1].metrics
            assert finished.provenance["mode"] == mode
            assert curve(finished) == pytest.approx(losses, rel=tolerance)
            if finished.provenance["precision"] == "float32":
                assert {key: metrics[key] for key in scores} == pytest.approx(scores, 10 * tolerance, 1e-3, nan_ok=True)
            else:
                assert scores.keys() <= metrics.keys()

    return check


@pytest.fixture(scope="module")
def in_a_graph(on_gpu, clevr):
    mode = Mode(graph=True, scores_together=True)
    return functools.cache(lambda name: on_gpu(trained, CASES[name].model, CASES[name].pack(clevr), mode=mode))


def test_no_model_is_left_out():
    examples = [path for path in (ROOT / "examples").glob("*.py") if "(Packable)" in path.read_text(encoding="utf-8")]
    assert {*BUILT_IN, *(path.stem for path in examples)} <= CASES.keys()


@every_model
def test_a_run_trains_alone(on_gpu, check, clevr, name):
    training = on_gpu(trained, CASES[name].model, CASES[name].pack(clevr)[:1], limits=Limits(speed_ups=False))
    check(name, training, "single eager", runs="0")
    assert training.finished["0"].provenance["device"] == "Fake H100"


@every_model
def test_a_pack_trains_in_a_graph_and_is_evaluated_together(in_a_graph, check, name):
    check(name, in_a_graph(name), "packed eager+graph")


def trained_at_best(model, pack):
    """With a compiler that traces the step as Inductor's front end does, and generates no kernels."""
    mode = replace(Mode.best(torch.device("cuda"), True), compiler="eager", thrifty=False)
    with torch._dynamo.config.patch(recompile_limit=1):
        return trained(model, pack, mode=mode)


@every_model
def test_a_pack_is_compiled_once_and_trains_in_bfloat16(on_gpu, check, clevr, name):
    training = on_gpu(trained_at_best, CASES[name].model, CASES[name].pack(clevr))
    check(name, training, "packed compiled+graph", tolerance=0.03)
    assert training.finished["0"].provenance["precision"] == "bfloat16"


@every_model
def test_a_pack_from_a_cpu_goes_on_eagerly_and_is_evaluated_one_by_one(on_gpu, check, clevr, name):
    model, pack = CASES[name].model, CASES[name].pack(clevr)
    paused = trained(model, pack, mode=Mode(), limits=Limits(pause_at=1))
    training = on_gpu(trained, model, paused.resumed(pack), mode=Mode())
    check(name, training, "packed eager")
    assert training.checkpoints == {}, "the first epoch was trained again"


@every_model
def test_a_run_from_a_graph_goes_on_on_a_cpu(in_a_graph, check, clevr, name):
    training = trained(CASES[name].model, in_a_graph(name).resumed(CASES[name].pack(clevr)[1:]), mode=Mode())
    check(name, training, "single eager", runs="1")
    assert training.checkpoints == {}, "the first epoch was trained again"
