"""When runs leave a pack, and what they are told."""

import inspect
from typing import Annotated

import pytest
import torch
from packs import Apply, Toy, ToyConfig, around, curve, members, notices, plain_loop, train
from torch.utils.dlpack import to_dlpack

from catsweep.trainables import Varies
from catsweep.trainables.engine.packed import pointwise
from catsweep.trainables.limits import Limits

PACK = members({}, (0, {}), (1, {"lr": 0.03}), (2, {"penalty": 0.5}))


def assert_trains_plainly(model, mode, pack=PACK, **options):
    """Returns the notices."""
    finished, events = train(model, pack, **options)
    for member in pack:
        assert finished[member.run_id].provenance["mode"].startswith(mode)
        assert curve(finished[member.run_id]) == pytest.approx(plain_loop(model, member)[0], rel=2e-4)
    return notices(events)


def test_runs_that_part_ways_late_go_on_alone_and_the_notice_names_the_line():
    class Branching(Toy):
        steps = 0

        def loss(self, batch, numbers):
            loss, self.steps = super().loss(batch, numbers), self.steps + 1
            return loss / 2 if self.steps > 10 and batch["x"][0, 0].item() > 0 else loss

    lines, first = inspect.getsourcelines(Branching.loss)
    assert assert_trains_plainly(Branching, "single", checkpoint_seconds=0) == [
        "runs of Branching train alone, because Python code reads a value that differs among them, "
        f"at line {first + len(lines) - 1} of test_choosing.py. To pack them, replace the `if`, `float()` or `math` "
        "call with tensor operations, such as torch.where."
    ]


def test_a_print_does_not_break_a_pack_up(capsys):
    class Printing(Toy):
        def loss(self, batch, numbers):
            loss = super().loss(batch, numbers)
            print("loss", loss, loss.item(), f"{loss:.3f} {loss.item():.3f}", "%.3f" % loss.item())  # noqa: UP031
            return loss

    assert assert_trains_plainly(Printing, "packed") == []
    assert capsys.readouterr().out.count("loss") >= 18


def test_without_speed_ups_each_run_trains_alone():
    assert assert_trains_plainly(Toy, "single eager", limits=Limits(speed_ups=False)) == []


def test_a_pack_whose_numbers_are_read_behind_its_back_is_caught():
    """C code sees the first member's numbers alone."""
    model = around(lambda: Apply(lambda m, x: torch.from_dlpack(to_dlpack(x)).clone()))
    (notice,) = assert_trains_plainly(model, "single")
    assert notice == "runs of Model train alone, because the loss at step 1 comes out differently in a pack"


def test_a_pack_that_moves_a_buffer_wrongly_is_caught_though_its_losses_agree(monkeypatch):
    def tracking(layer, x):
        if layer.training:
            layer.buffer.add_(x.mean(0).erf())
        return x

    aligned = pointwise.aligned

    def mixed_up(members, args, **options):
        found = aligned(members, args, **options)
        return [found[0].flip(0)] if len(args) == 1 and args[0].shape == (3,) else found

    monkeypatch.setattr(pointwise, "aligned", mixed_up)
    (notice,) = assert_trains_plainly(around(lambda: Apply(tracking, buffer=torch.zeros(3))), "single")
    assert notice == "runs of Model train alone, because net.buffer comes out differently in a pack"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values"), [("clip_norm", (0.001, 100.0)), ("epochs", (2, 4)), ("batch_size", (8, 16))]
)
def test_each_run_has_its_own_value_of_a_marked_field_that_shapes_the_loop(name, values):
    class Marked(ToyConfig):
        clip_norm: Annotated[float, Varies] = 1.0
        epochs: Annotated[int, Varies] = 3
        batch_size: Annotated[int, Varies] = 16

    class Model(Toy):
        config_class = Marked

    pack = members({"optimizer": "sgd"}, *((seed, {name: value}) for seed in (0, 1) for value in values))
    assert assert_trains_plainly(Model, "packed", pack) == []
