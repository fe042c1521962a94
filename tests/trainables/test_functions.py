import gc
import io
import math
import signal
import sys
import weakref

import numpy as np
import pytest
import torch
from calls import FunctionRun

from catsweep.trainables.events import Member
from catsweep.trainables.limits import Limits


def run(function, **params):
    return list(FunctionRun(function, Member("id", params, 7), "cpu").train())


def test_a_function_gets_its_parameters_and_seed_and_may_return_any_scalars():
    def train(config):
        loss = torch.tensor(0.5, requires_grad=True) * config["a"]
        return {"seed": np.int64(config["seed"]), "loss": loss, "val": {"ok": True}, "curve": [1, 2], "tag": "x"}

    notice, finished = run(train, a=3)
    assert finished.history[-1].metrics == {"seed": 7, "loss": 1.5, "val.ok": 1}
    assert np.load(io.BytesIO(finished.artifacts))["curve"].tolist() == [1, 2]
    assert "'tag'" in notice.text


def test_a_generator_gives_an_epoch_for_each_yield_and_what_it_returns_adds_to_the_last():
    def train(config):
        metrics = {}
        for i in range(2):
            metrics["loss"] = i
            yield metrics
        yield {"file": [1, 2]}
        return {"test": 9}

    (finished,) = run(train)
    assert [(e.epoch, e.metrics) for e in finished.history] == [(1, {"loss": 0}), (2, {"loss": 1, "test": 9})]
    assert np.load(io.BytesIO(finished.artifacts))["file"].tolist() == [1, 2]


def test_a_function_may_number_its_epochs_and_return_something_else():
    def train(config):
        yield from ({"epoch": epoch} for epoch in (4, 5, 0.5))
        return "model.pt"

    assert [evaluation.epoch for evaluation in run(train)[-1].history] == [4, 5, 6]


def test_a_function_that_edits_its_config_changes_no_other_run():
    layers = [1, 2]
    run(lambda config: {"last": config["layers"].pop()}, layers=layers)
    assert layers == [1, 2]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ({"val_loss": math.inf, "accuracy": 0.1}, "diverged"),
        ({"score": math.nan}, "diverged"),
        ({"first_good_step": math.nan, "accuracy": 0.1}, "done"),
        ({"val_loss": None, "loss": 0.1}, "done"),
        (torch.tensor(0.25), "done"),
    ],
)
def test_which_results_count_as_diverged(result, status):
    assert run(lambda config: result)[-1].status == status


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda config: config["missing"], "KeyError: 'missing'"),
        (lambda config: sys.exit(3), "called sys.exit(3)"),
        (lambda config: sys.exit("no data"), "called sys.exit('no data')"),
        (lambda config: sys.exit(0), "gave no metrics"),
        (lambda config: None, "gave no metrics"),
        (lambda config: (1, 2), "expected a dict of metrics"),
    ],
)
def test_a_failure_names_its_cause(function, error):
    assert error in run(function)[-1].error


@pytest.mark.parametrize("status", [(), (0,), (None,), (3,)])
@pytest.mark.parametrize("yields", [True, False])
def test_an_exit_after_reporting_is_a_normal_end_if_its_status_is_zero(status, yields):
    def generator(config):
        yield {"loss": 1}
        sys.exit(*status)

    def reporting(config):
        call.report({"loss": 1})
        sys.exit(*status)

    call = FunctionRun(generator if yields else reporting, Member("id", {}, 0), "cpu")
    (end,) = call.train()
    if status == (3,):
        assert "sys.exit(3)" in end.error and "sys.exit(*status)" in end.traceback
    else:
        assert (end.status, end.history[-1].metrics) == ("done", {"loss": 1})


def test_an_exit_on_a_request_to_end_is_no_result():
    def preempted(config):
        yield {"loss": 1}
        signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    try:
        assert "signal handler" in run(preempted)[-1].error
    finally:
        signal.signal(signal.SIGUSR1, before)

    def stopped(config):
        yield {"loss": 1}
        orders.append("stop")
        sys.exit(0)

    orders = [None]
    assert not list(FunctionRun(stopped, Member("id", {}, 0), "cpu", Limits(order=lambda: orders[-1])).train())


@pytest.mark.parametrize("end", [lambda: None, lambda: 1 / 0, sys.exit, lambda: sys.exit(1)])
@pytest.mark.parametrize("most_reports", [None, 1])
def test_a_run_is_freed_without_the_garbage_collector(end, most_reports):
    def train(config):
        yield {"loss": 1, "array": np.zeros(3)}
        end()

    gc.disable()
    try:
        call = FunctionRun(train, Member("id", {}, 0), "cpu", Limits(most_reports=most_reports))
        events, reference = list(call.train()), weakref.ref(call)
        del call
        assert events and reference() is None
    finally:
        gc.enable()
