"""What researchers put in a module. Each trains as a plain loop would, in a pack or alone."""

import random

import numpy as np
import pytest
import torch
from packs import Apply, Toy, ToyConfig, around, curve, members, notices, plain_loop, train
from pydantic import ValidationError
from torch import nn

from catsweep.trainables import Varies
from catsweep.trainables.config import marked
from catsweep.trainables.engine import Mode

RUNS = [(0, {}), (1, {}), (2, {"lr": 0.03})]


def twice(layer):
    return nn.Sequential(layer, nn.Tanh(), layer, nn.Linear(3, 1))


def tied():
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Linear(3, 1))
    net[2].weight = net[0].weight
    return net


def cached(layer, x):
    if not hasattr(layer, "mask"):
        layer.mask = torch.ones(3, 3).tril()
    return x @ layer.mask


def counting(layer, x):
    layer.steps += layer.training
    return x * min(1, layer.steps / 10)


def replacing(layer, x):
    if layer.training:
        layer.buffer = 0.5 * layer.buffer + x.mean(0)
    return x - layer.buffer


def replacing_data(layer, x):
    if layer.training:
        layer.buffer.data = 0.5 * layer.buffer + x.mean(0)
    return x - layer.buffer


def enclosing():
    basis = torch.randn(3, 3)
    return Apply(lambda m, x: x @ basis)


def filling(layer, x):
    y = torch.zeros(x.shape)
    y[:, 0] = x[:, 1]
    return y


def hooked():
    net = nn.Linear(3, 1)
    net.weight.register_hook(lambda grad: grad * 0)
    return net


def image_net():
    blocks = nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1, groups=2)
    body = nn.Sequential(*blocks, nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten(), nn.Linear(8, 3))
    return Apply(lambda m, x: m.body(m.spread(x).view(-1, 1, 6, 6)), spread=nn.Linear(3, 36), body=body)


PACKED = {
    "an image network": image_net,
    "padded embedding": lambda: Apply(lambda m, x: m.table((x > 0).long()).sum(1), table=nn.Embedding(2, 3, 0)),
    "padded bag": lambda: Apply(lambda m, x: m.bag((x > 0).long()), bag=nn.EmbeddingBag(2, 3, padding_idx=0)),
    "convolution": lambda: Apply(lambda m, x: m.conv(x[:, None])[:, 0], conv=nn.Conv1d(1, 1, 3, padding=1)),
    "layer norm": lambda: nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Linear(8, 1)),
    "a layer used twice": lambda: twice(nn.Linear(3, 3)),
    "tied weights": tied,
    "a random buffer": lambda: Apply(lambda m, x: x @ m.buffer, buffer=torch.randn(3, 3)),
    "a cached constant": lambda: Apply(cached),
    "float64": lambda: Apply(lambda m, x: m.norm(x.double()).float(), norm=nn.BatchNorm1d(3).double()),
    "a random attribute": lambda: Apply(lambda m, x: x @ m.basis, basis=torch.randn(3, 3)),
    "a random tensor in a closure": enclosing,
    "F.embedding with a padding_idx": lambda: Apply(
        lambda m, x: nn.functional.embedding((x > 0).long(), m.table, 0).sum(1), table=nn.Parameter(torch.randn(2, 3))
    ),
    "a counter": lambda: Apply(counting, steps=0),
    "an LSTM": lambda: Apply(lambda m, x: m.rnn(x[None])[0][0], rnn=nn.LSTM(3, 3)),
    "a value that is read for arithmetic": lambda: Apply(lambda m, x: x / x.abs().max().item()),
    "writing into zeros": lambda: Apply(filling),
    "a buffer that is replaced": lambda: Apply(replacing, buffer=torch.zeros(3)),
    "a buffer whose data is replaced": lambda: Apply(replacing_data, buffer=torch.zeros(3)),
    "a hook on a parameter": hooked,
    "complex weights": lambda: Apply(lambda m, x: m.mix(x.cfloat()).real, mix=nn.Linear(3, 3, dtype=torch.cfloat)),
}
#: By what the notice says.
ALONE = {
    "net.scale.a": lambda: Apply(lambda m, x: x * m.scale["a"][0], scale={"a": np.random.rand(2)}),
    "Python code reads a value that differs among them, at line": lambda: Apply(
        lambda m, x: x if x.sum() > 0 else 2 * x
    ),
    "a tensor's memory is used outside PyTorch, as by .numpy() or torch.save, at line": lambda: Apply(
        lambda m, x: x * x.detach().numpy().std()
    ),
    "a tensor's shape differs among them, as it may after x[mask] or nonzero(), at line": lambda: Apply(
        lambda m, x: x * x[x > 0].mean()
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PACKED, *ALONE])
def test_it_follows_a_plain_loop_and_one_line_says_why_if_it_trains_alone(name):
    model, pack = around((PACKED | ALONE)[name]), members({}, *RUNS)
    finished, events = train(model, pack)
    lines = notices(events)
    assert len(lines) == (name in ALONE), lines
    assert all(line.startswith(f"runs of Model train alone, because {name}") for line in lines), lines
    for member in pack:
        losses, scores = plain_loop(model, member)
        assert finished[member.run_id].provenance["mode"].startswith("single" if name in ALONE else "packed")
        assert curve(finished[member.run_id]) == pytest.approx(losses, rel=2e-4)
        assert curve(finished[member.run_id], "error")[-1] == pytest.approx(scores["error"].item(), rel=1e-3)


def test_pythons_randomness_is_neither_shared_in_a_pack_nor_frozen_in_a_graph():
    model = around(lambda: Apply(lambda m, x: x * random.random()))
    together, _ = train(model, members({}, *RUNS), mode=Mode(graph=True))
    alone, _ = train(model, members({}, RUNS[1]))
    assert curve(together["1"]) == curve(alone["0"])
    assert together["1"].provenance["mode"] == "single eager"


def test_a_nan_that_makes_the_loss_raise_is_a_divergence():
    class Strict(Toy):
        def loss(self, batch, numbers):
            wanted = (batch["y"] > 0).float()
            loss = nn.functional.binary_cross_entropy(self.net(batch["x"]).sigmoid(), wanted)
            return loss * (1 - numbers["penalty"]).sqrt()

    finished, _ = train(Strict, members({"eval_every": 6}, (0, {}), (1, {"penalty": 2})))
    assert [finished[run].status for run in "01"] == ["done", "diverged"]


def test_a_decay_that_a_schedule_starts_late_takes_effect():
    class Late(ToyConfig):
        def schedule(self, epoch):
            return {"weight_decay": 5.0} if epoch >= 1 else {}

    class Model(Toy):
        config_class = Late

    plain, late = (curve(train(model, members({}, (0, {})))[0]["0"]) for model in (Toy, Model))
    assert plain[0] == late[0] and plain[-1] < late[-1]


def test_a_changed_default_keeps_its_mark_and_bounds():
    assert "lr" in marked(ToyConfig, Varies)
    for wrong in ({"lr": -1}, {"epochs": 0}):
        with pytest.raises(ValidationError):
            ToyConfig(**wrong)
