"""How a function's reports become evaluations: several for one epoch, fractions, and epochs that start again."""

import io
import json
import math
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from calls import FunctionRun

from catsweep.trainables.events import Evaluation, Member, Notice
from catsweep.trainables.limits import Criterion, Limits

VAL = Criterion("val", maximize=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def end_of(reports, **limits):
    return list(FunctionRun(lambda _: (r for r in reports), Member("id", {}, 0), "cpu", Limits(**limits)).train())[-1]


def epochs(end):
    return [evaluation.epoch for evaluation in end.history]


def arrays(end):
    return {name: array.tolist() for name, array in np.load(io.BytesIO(end.artifacts)).items()}


#: The reports of one epoch, given its final `val`. The steps' values are better than any final one.
STYLES = {
    "one": lambda val, rng: [{"train": -val, "val": val, "seen": [val, val]}],
    "train first": lambda val, rng: [{"train": -val, "seen": [val, val]}, {"val": val}],
    "val first": lambda val, rng: [{"val": val}, {"train": -val, "seen": [val, val]}],
    "three parts": lambda val, rng: [{"train": -val}, {"val": val}, {"seen": [val, val]}],
    "steps": lambda val, rng: [{"val": -9}, {"val": 99}, {"train": -val, "val": val, "seen": [val, val]}],
    "uneven steps": lambda val, rng: (
        [{"train": 0}] * rng.randint(1, 3) + [{"train": -val, "val": val, "seen": [val, val]}]
    ),
}


class Killed(BaseException):
    pass


class Script:
    """A Tune function that gives a checkpoint with one of each epoch's last reports, and resumes at the next epoch."""

    def __init__(self, style, values, stride, rng):
        self.epochs = [(i * stride, STYLES[style](value, rng)) for i, value in enumerate(values, 1)]
        self.saves_at = -1 if style in ("one", "steps", "uneven steps") else rng.choice([0, 1])
        self.stored, self.reports = None, 0

    def train(self, limits, killed_at=None):
        def function(config):
            for i in range(int(run.resume() or 0), len(self.epochs)):
                epoch, reports = self.epochs[i]
                for place, report in enumerate(reports):
                    if self.reports == killed_at:
                        raise Killed
                    self.reports += 1
                    saves = place == self.saves_at % len(reports)
                    run.report(report | {"epoch": epoch}, b"%d" % (i + 1) if saves else None)

        def store(state):
            self.stored = state.dump() if state else self.stored

        run = FunctionRun(function, Member("id", {}, 0, self.stored), "cpu", limits, store)
        return list(run.train())[-1]


def plain_loop(values, stride, patience, most):
    """Returns how many epochs a loop with early stopping trains, and the place of its best."""
    for n in range(1, len(values) + 1):
        best = values.index(min(values[:n]))
        if (n - 1 - best) * stride >= patience or n == most:
            break
    return n, best


@pytest.mark.parametrize("style", STYLES)
def test_a_run_is_that_of_a_plain_loop_however_it_reports_and_pauses(style):
    rng = random.Random(style)
    for _ in range(30):
        values, stride = [rng.randint(0, 9) for _ in range(12)], rng.choice([1, 1, 2, 0.25, 0.5])
        patience, most = rng.randint(1, 4), rng.choice([None, None, 1, 2, 7])
        script = Script(style, values, stride, rng)
        rules = {"stop": VAL, "patience": patience, "select": VAL, "most_reports": most, "keeps_weights": True}
        for rung in [*sorted(rng.sample(range(1, 6), rng.randint(0, 3))), None]:
            end = script.train(Limits(**rules, pause_at=rung, pause_metrics=("val",)))
            count, best = plain_loop(values, stride, patience, most)
            if end.paused:
                count, best = plain_loop(values, stride, patience, math.ceil(rung / stride))
            expected = [{"epoch": i * stride, "train": -v, "val": v} for i, v in enumerate(values[:count], 1)]
            assert [(e.epoch, e.metrics) for e in end.history] == [(m["epoch"], m) for m in expected]
            assert (end.epoch, arrays(end)) == ((best + 1) * stride, {"seen": [values[best]] * 2})
            if not end.paused:
                assert end.weights == b"%d" % (best + 1)
                break


@pytest.mark.parametrize("style", STYLES)
def test_a_kill_between_two_reports_of_a_later_epoch_changes_nothing(style):
    limits, values = Limits(stop=VAL, patience=3, select=VAL, keeps_weights=True), [5, 6, 2, 3, 4, 5, 0]
    for seed in range(4):
        whole = Script(style, values, 1, random.Random(seed))
        expected = whole.train(limits)
        assert (epochs(expected), expected.epoch, expected.weights) == ([1, 2, 3, 4, 5, 6], 3, b"3")
        for killed_at in range(len(whole.epochs[0][1]), whole.reports):
            script = Script(style, values, 1, random.Random(seed))
            with pytest.raises(Killed):
                script.train(limits, killed_at)
            end = script.train(limits)
            assert (end.history, end.weights, arrays(end)) == (expected.history, b"3", {"seen": [2, 2]})


@pytest.mark.parametrize(("style", "reports"), [("one", 3), ("train first", 6), ("val first", 6), ("steps", 9)])
def test_a_function_with_a_steady_rhythm_pauses_without_training_further(style, reports):
    script = Script(style, [5, 4, 3, 2, 1], 1, random.Random(0))
    assert script.train(Limits(pause_at=3, pause_metrics=("val",))).paused
    assert script.reports == reports


def test_checkpoints_within_an_epoch_are_stored_at_once_and_count_as_progress():
    def function(config):
        for epoch in (1, 2):
            for step in range(3):
                run.report({"epoch": epoch, "train": step}, b"x")
            run.report({"epoch": epoch, "val": 1})

    stored = []
    run = FunctionRun(function, Member("id", {}, 0), "cpu", reported=lambda state: stored.append(state and state.epoch))
    list(run.train())
    assert stored == [1, 2, 3, 4, 4, 6, 7, 8]  # the second epoch's first report might have been its only one of train


def test_a_launch_that_is_stopped_waits_for_the_epochs_validation():
    def function(config):
        for epoch in (1, 2, 3):
            orders.append("stop" if epoch == 2 else None)
            yield from [{"epoch": epoch, "train": 1}, {"epoch": epoch, "val": 1}]

    orders = []
    run = FunctionRun(function, Member("id", {}, 0), "cpu", Limits(order=lambda: orders[-1]))
    assert not list(run.train())
    assert run.watch.history[-1] == Evaluation(2, {"epoch": 2, "train": 1, "val": 1})


@pytest.mark.parametrize("rules", [{"most_reports": 5}, {"stop": Criterion("train", False), "patience": 4}])
@pytest.mark.parametrize("length", [5, 20])
def test_a_stop_waits_for_a_validation_that_comes_every_few_epochs(rules, length):
    reports = [{"epoch": e, name: e} for e in range(1, length + 1) for name in ["train", "val"][: 1 + (e % 5 == 0)]]
    assert end_of(reports, **rules).history[-1] == Evaluation(5, {"epoch": 5, "train": 5, "val": 5})


def test_a_rung_waits_for_the_metric_of_select():
    reports = [*({"epoch": e, "train": e} for e in (1, 2, 3)), {"epoch": 3, "val": 0}, {"epoch": 4, "train": 4}]
    end = end_of(reports, select=VAL, pause_at=3, pause_metrics=("train",))
    assert (end.paused, end.history[-1].metrics) == (True, {"epoch": 3, "train": 3, "val": 0})


@pytest.mark.parametrize(
    ("names", "saves", "reports", "resumes"),
    [(["val"], True, 1, True), (["val"], False, 2, False), (["train", "val"], True, 3, False)],
)
def test_a_rung_at_the_first_epoch_is_passed_unless_the_first_report_comes_with_files(names, saves, reports, resumes):
    def function(config):
        for epoch in (1, 2, 3):
            for name in names:
                if saves:
                    Path("state").write_text(str(epoch))
                made.append(name)
                yield {"epoch": epoch, name: 1}

    made, limits = [], Limits(pause_at=1, pause_metrics=("val",))
    (end,) = (run := FunctionRun(function, Member("id", {}, 0), "cpu", limits)).train()
    assert (end.paused, end.history) == (True, (Evaluation(1, dict.fromkeys(["epoch", *names], 1)),))
    assert (len(made), run.resumes_in_folder) == (reports, resumes)


def logged_steps(first_epoch, earlier, rung):
    """Calls a function that logs and reports four steps in each epoch, and one before them if it starts at 0."""

    def function(config):
        for step in range(max(4 * first_epoch - 3, 0), 21):
            Path("log").write_text(str(step))
            yield {"epoch": math.ceil(step / 4), "val": step}

    limits = Limits(pause_at=rung, pause_metrics=("val",))
    return list(FunctionRun(function, Member("id", {}, 0, history=earlier), "cpu", limits).train())


@pytest.mark.parametrize(("first_epoch", "done", "rung"), [(0, 0, 1), (1, 1, 2), (2, 1, 2), (3, 2, 3), (3, 3, 3)])
def test_a_rung_scores_a_function_that_logs_each_step_at_the_end_of_the_epoch(first_epoch, done, rung):
    earlier = tuple(Evaluation(e, {"epoch": e, "val": 0}) for e in range(1, done + 1))
    end = logged_steps(first_epoch, earlier, rung)[-1]
    assert (end.paused, end.history[-1].metrics) == (True, {"epoch": rung, "val": 4 * rung})


def test_a_function_that_was_paused_at_its_first_report_and_then_makes_several_gets_a_notice():
    (paused,) = logged_steps(1, (), 1)
    assert "Raise the pruner's `min_epochs`" in logged_steps(1, paused.history, 2)[-2].text
    assert not any("min_epochs" in notice.text for notice in logged_steps(1, (), 2)[:-1])


def notices_of(reports, earlier=(), **limits):
    run = FunctionRun(lambda _: (r for r in reports), Member("id", {}, 0, history=earlier), "cpu", Limits(**limits))
    return " ".join(event.text for event in run.train() if isinstance(event, Notice))


@pytest.mark.parametrize("rule", [{"select": VAL}, {"stop": VAL, "patience": 1}, {"pause_metrics": ("val",)}])
def test_a_deciding_metric_that_is_replaced_within_an_epoch_gets_a_notice(rule):
    assert "state a fractional epoch" in notices_of([{"epoch": 1, "val": val} for val in (5, 1, 4)], **rule)
    assert not notices_of([{"epoch": 1, "val": 1, "train": train} for train in (5, 1, 4)], **rule)
    repeated = (Evaluation(1, {"epoch": 1, "train": 2, "val": 2}),)
    assert not notices_of([{"epoch": 1, "train": 1}, {"epoch": 1, "val": 1}], repeated, **rule)


@pytest.mark.parametrize(
    ("stated", "is_told"),
    [
        ([0.5, 1, 1.5, 2, 2.5], True),
        ([5, 10, 15, 20, 25], True),
        ([5, 10, 15, 20], False),
        ([0, 1, 2, 3, 4], False),
        ([1, 2, 3, 4, 5], False),
        ([None] * 5, False),
    ],
)
def test_a_stop_by_count_at_another_stated_epoch_gets_a_notice(stated, is_told):
    assert ("counts evaluations" in notices_of([{"epoch": e, "val": 1} for e in stated], most_reports=4)) == is_told


@pytest.mark.parametrize(
    ("stated", "stored"),
    [
        ([0, 0, 1, 1], [0, 1]),
        ([0.25, 0.5, 1.0, 2.5], [0.25, 0.5, 1, 2.5]),
        ([1, 1, 2, 2, 1, 1, 2, 2], [1, 2, 3, 4]),
        ([0, 1, 0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5, 6]),
        ([5, 10, 5, 10], [5, 10, 11, 16]),
        ([0.5, 1, 0.5, 1], [0.5, 1, 2, 2.5]),
        ([None, None, math.nan, math.nan, -1, -1, math.inf], [1, 2, 3, 4, 5, 6, 7]),
    ],
)
def test_epochs_stay_as_stated_and_count_on_where_they_would_go_back(stated, stored):
    found = epochs(end_of({"epoch": epoch, "val": 1} for epoch in stated))
    assert (found, [*map(type, found)]) == (stored, [*map(type, stored)])


def test_patience_allows_for_the_rounding_of_fractions():
    end = end_of(({"epoch": step / 10, "val": 1} for step in range(1, 99)), stop=VAL, patience=4)
    assert end.epoch == 4.1


@pytest.mark.parametrize(
    ("last_epoch", "status"),
    [([{"loss": math.nan}, {"acc": 0.1}], "diverged"), ([{"loss": math.inf}, {"loss": 1}], "done")],
)
def test_an_evaluation_diverges_by_the_latest_value_of_each_loss(last_epoch, status):
    assert end_of(report | {"epoch": 1} for report in last_epoch).status == status


def test_reports_that_leave_out_the_epoch_get_a_notice():
    reports = [{"epoch": 1, "train": 1}, {"val": 1}, {"epoch": 2, "train": 1}, {"val": 1}]
    *notices, end = FunctionRun(lambda _: (r for r in reports), Member("id", {}, 0), "cpu").train()
    assert epochs(end) == [1, 2, 3, 4]
    assert isinstance(notices[-1], Notice) and "State `epoch` in every report" in notices[-1].text


@pytest.mark.parametrize(
    ("earlier", "again", "stored"),
    [
        ([1, 2, 3], [3, 4], [1, 2, 3, 4]),
        ([1, 2, 3], [2, 3], [1, 2, 3]),
        ([1, 2, 3, 1, 2], [3], [1, 2, 3, 4, 5, 6]),
        ([1, 2, 3, 1, 2, 3], [2, 3], [1, 2, 3, 4, 5, 6]),
        ([1, 2, 3, 1], [1, 2], [1, 2]),
        ([0.5, 1, 1.5], [2, 2.5], [0.5, 1, 1.5, 2, 2.5]),
        ([1, 1, 2, 2], [3, 3], [1, 2, 3]),
    ],
)
@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_function_goes_on_with_a_history_that_was_counted_by_reports(earlier, again, stored, has_checkpoint):
    def function(config):
        run.resume()
        yield from ({"epoch": epoch, "val": 1} for epoch in again)

    history = [(n, {"epoch": epoch, "val": 1}) for n, epoch in enumerate(earlier, 1)]
    member = Member("id", {}, 0, history=tuple(Evaluation(*entry) for entry in history))
    if has_checkpoint:
        with zipfile.ZipFile(state := io.BytesIO(), "w") as archive:
            fields = {"format": 1, "history": history, "seconds": 0, "last_is_selected": True}
            archive.writestr("state.json", json.dumps(fields)), archive.writestr("last", b"x")
        member = Member("id", {}, 0, state.getvalue())
    (end,) = (run := FunctionRun(function, member, "cpu")).train()
    assert epochs(end) == stored


LOSSES = "loss val_loss val/loss trainLoss loss2 losses Loss/train LOSS BCELoss lossG val-logloss valloss mse.loss_1"


@pytest.mark.parametrize(
    ("names", "status"), [(LOSSES, "diverged"), ("glossary_f1 gloss lossless_rate Blossom colossal lossy", "done")]
)
def test_loss_is_matched_as_a_word(names, status):
    found = {name: end_of([{"accuracy": 0.9, name: math.nan}]).status for name in names.split()}
    assert found == dict.fromkeys(found, status)
