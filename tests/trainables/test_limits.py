"""`stop`, `select` and pauses, for packs and for functions."""

import io
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from calls import FunctionRun
from packs import Toy, curve, members, train

from catsweep.trainables.events import Checkpointed, Evaluation, Failed, Member
from catsweep.trainables.limits import Criterion, Limits, Watch

ERROR, WORST = Criterion("error", maximize=False), Criterion("error", maximize=True)


def arrays(finished):
    return dict(np.load(io.BytesIO(finished.artifacts)))


def test_a_watch_agrees_with_the_definitions():
    rng = random.Random(0)
    for _ in range(300):
        values, patience, every = [rng.randint(0, 9) for _ in range(12)], rng.randint(1, 6), rng.randint(1, 3)
        watch = Watch(Limits(stop=ERROR, patience=patience, select=WORST))
        for n, value in enumerate(values, 1):
            watch.add(Evaluation(n * every, {"error": value}))
            seen = values[:n]
            assert watch.stopped == ((n - 1 - seen.index(min(seen))) * every >= patience)
            assert watch.epoch(diverged=False) == (seen.index(max(seen)) + 1) * every


def test_a_small_gain_is_no_improvement_and_a_missing_value_is_never_selected():
    limits = Limits(stop=ERROR, patience=3, min_delta=0.5, select=ERROR)
    history = [Evaluation(i, m) for i, m in enumerate([{"error": 5}, {"error": 4.9}, {}, {"error": math.nan}], 1)]
    assert not Watch(limits, history[:3]).stopped
    assert (Watch(limits, history).stopped, Watch(limits, history).epoch(diverged=False)) == (True, 2)


def test_members_stop_one_by_one_and_the_rest_go_on_in_a_smaller_pack():
    pack = members({"epochs": 8}, (0, {"lr": 0}), (1, {"lr": 0}), (2, {}))
    frozen = Criterion("train_loss", maximize=False)
    finished, _ = train(Toy, pack, limits=Limits(stop=frozen, patience=2, min_delta=0.1))
    free, _ = train(Toy, pack)
    for run_id, run in finished.items():
        watch = Watch(Limits(stop=frozen, patience=2, min_delta=0.1))
        end = next((e.epoch for e in free[run_id].history if watch.add(e) and watch.stopped), 8)
        assert (run.status, run.epoch) == ("done", end)
        assert curve(run) == pytest.approx(curve(free[run_id])[:end], rel=1e-4)
    assert finished["0"].epoch < finished["2"].epoch
    assert [run.provenance["mode"] for run in finished.values()] == ["packed eager+replay"] * 2 + ["single eager"]


def test_select_gives_the_epoch_and_its_arrays_even_across_a_checkpoint():
    pack, limits = members({}, (0, {}), (1, {})), Limits(select=WORST)
    whole, _ = train(Toy, pack, limits=limits)
    _, events = train(Toy, pack, limits=replace(limits, pause_at=4))
    states = {event.run_id: event.dump() for event in events if isinstance(event, Checkpointed)}
    resumed, _ = train(Toy, [replace(member, checkpoint=states[member.run_id]) for member in pack], limits=limits)
    errors = curve(whole["0"], "error")
    assert whole["0"].epoch == errors.index(max(errors)) + 1 < 4
    short, _ = train(Toy, members({"epochs": whole["0"].epoch}, (0, {}), (1, {})))
    for run in (whole["0"], resumed["0"]):
        assert (run.epoch, run.history) == (whole["0"].epoch, whole["0"].history)
        assert np.array_equal(arrays(run)["head"], arrays(short["0"])["head"])


def test_a_pause_scores_its_epoch_and_leaves_no_trace_in_the_run():
    pack = members({"eval_every": 2, "lr_schedule": "cosine"}, (0, {}), (1, {}))
    every, _ = train(Toy, members({"lr_schedule": "cosine"}, (0, {}), (1, {})))
    paused, events = train(Toy, pack, limits=Limits(pause_at=3))
    assert paused["1"].paused and paused["1"].history == every["1"].history[1:3]
    states = {event.run_id: event.dump() for event in events if isinstance(event, Checkpointed)}
    saved = [replace(member, checkpoint=states[member.run_id]) for member in pack]
    assert train(Toy, saved)[0]["1"].history == every["1"].history[1::2]
    assert train(Toy, saved, limits=Limits(pause_at=3))[0]["1"].history == paused["1"].history
    assert train(Toy, saved, limits=Limits(pause_at=1))[0]["1"].history == every["1"].history[:1]


def test_a_rule_on_a_metric_that_is_not_reported_fails_the_run_and_lists_those_that_are():
    limits = Limits(select=Criterion("eror", maximize=False))
    _, in_pack = train(Toy, members({}, (0, {})), limits=limits)[1]
    (alone,) = FunctionRun(lambda config: {"error": 1}, Member("id", {}, 0), "cpu", limits).train()
    for failed in (in_pack, alone):
        assert isinstance(failed, Failed) and "`select` names eror" in failed.error and "error" in failed.error[30:]


@pytest.mark.parametrize("yields", [True, False])
def test_a_function_is_stopped_where_it_reports_and_its_best_epoch_stands(yields):
    reached = []

    def epochs():
        for error in [3, 1, 2, 2, 0]:
            reached.append(error)
            yield {"error": error, "weights": [error]}

    def reporting(config):
        for metrics in epochs():
            try:
                run.report(metrics)
            except Exception:  # as users write
                continue

    function = (lambda config: epochs()) if yields else reporting
    run = FunctionRun(function, Member("id", {}, 0), "cpu", Limits(stop=ERROR, patience=2, select=ERROR))
    (finished,) = run.train()
    assert (finished.status, finished.epoch, reached) == ("done", 2, [3, 1, 2, 2])
    assert arrays(finished)["weights"].tolist() == [1]


def test_a_value_that_is_returned_after_the_selected_epoch_gets_a_notice():
    def train(config):
        yield from [{"error": 1}, {"error": 2}]
        return {"test": 3}

    notice, finished = FunctionRun(train, Member("id", {}, 0), "cpu", Limits(select=ERROR)).train()
    assert (finished.epoch, "returned test" in notice.text) == (1, True)
