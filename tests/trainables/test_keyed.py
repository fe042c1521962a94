"""Dropout, attention and other draws inside a loss."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from packs import Apply, around, curve, members, plain_loop, train
from scipy import stats
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from catsweep.trainables.engine import Mode, draws
from catsweep.trainables.engine.keyed import Keyed
from catsweep.trainables.events import Checkpointed, Notice

RUNS = [(0, {}), (1, {"penalty": 0.2}), (0, {"lr": 0.03})]
CAUSAL = torch.ones(3, 3).triu(1).bool()


class Reference:
    """The documented hash in NumPy's unsigned arithmetic, and PyTorch's random functions in terms of it."""

    def start(self, key):
        self.key, self.drawn = key.numpy().view(np.uint32), 0

    def uniform(self, *shape):
        x = np.arange(self.drawn, self.drawn + math.prod(shape), dtype=np.uint32)
        self.drawn += len(x)
        first, second = np.uint32(0x21F0AAAD), np.uint32(0x735A2D97)
        x = (x ^ x >> 16) * first
        x = (x ^ x >> 16) * second
        x = (x ^ x >> 16 ^ self.key[0]) * first
        x = ((x ^ x >> 16 ^ np.where(x >> 31, np.uint32(0xFFFF0000), np.uint32(0))) + self.key[1]) * second
        return torch.tensor((((x ^ np.uint32(2**31)) >> 9) + 0.5) / 2**23).view(shape).float()

    def dropout(self, x, p=0.5, training=True, inplace=False, shape=None):
        return x * (self.uniform(*shape or x.shape) > p) / (1 - p) if training and p else x

    def attention(self, q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False):
        """The stock kernel gives its weights when the values are an identity matrix."""
        eye = torch.eye(k.shape[-2]).expand(*k.shape[:-1], -1)
        weights = torch._C._nn.scaled_dot_product_attention(q, k, eye, attn_mask, 0.0, is_causal)
        return self.dropout(weights, dropout_p) @ v

    def install(self, monkeypatch):
        monkeypatch.setattr(F, "dropout", self.dropout)
        monkeypatch.setattr(F, "dropout1d", lambda x, p, on, _: self.dropout(x, p, on, shape=(*x.shape[:2], 1)))
        monkeypatch.setattr(F, "scaled_dot_product_attention", self.attention)
        monkeypatch.setattr(torch, "randn_like", lambda x: torch.tensor(stats.norm.ppf(self.uniform(*x.shape))).float())
        monkeypatch.setattr(torch, "rand", self.uniform)


def on_tokens(function, **layers):
    """Each of the three inputs becomes a token of width 8."""
    tokens = {"table": nn.Parameter(torch.randn(3, 8)), "out": nn.Linear(8, 1)}
    return Apply(lambda m, x: m.out(function(m, (x[..., None] + 1) * m.table, x))[..., 0], **tokens, **layers)


def encoder(p):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=p, batch_first=True, activation="gelu")
    stack = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return on_tokens(lambda m, t, x: m.stack(t, mask=m.buffer), stack=stack, buffer=CAUSAL.clone())


def translator(p):
    whole = nn.Transformer(8, 2, 1, 1, 16, dropout=p, activation="gelu", norm_first=True)
    return on_tokens(
        lambda m, t, x: m.whole(t.transpose(0, 1), t.transpose(0, 1), tgt_mask=m.buffer).transpose(0, 1),
        whole=whole,
        buffer=CAUSAL.clone(),
    )


def heads(p):
    def attend(m, t, x):
        padding = (x > 1) & torch.tensor([False, True, True])
        return m.heads(t, t, t, key_padding_mask=padding)[0]

    return on_tokens(attend, heads=nn.MultiheadAttention(8, 2, dropout=p, batch_first=True))


def by_hand(p, **options):
    def attend(m, t, x):
        named = {name: value(x) if callable(value) else value for name, value in options.items()}
        q, k, v = m.qkv(t)[:, None].chunk(3, -1)
        return F.scaled_dot_product_attention(q, k, v, dropout_p=p * m.training, **named)[:, 0]

    return on_tokens(attend, qkv=nn.Linear(8, 24))


ATTENTION = {
    "encoder": encoder,
    "translator": translator,
    "heads": heads,
    "causal": lambda p: by_hand(p, is_causal=True),
    "rows that see nothing": lambda p: by_hand(p, attn_mask=lambda x: (x > 0)[:, None, None]),
}
DRAWING = {name: lambda make=make: make(0.25) for name, make in ATTENTION.items()} | {
    "dropout": lambda: nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3, inplace=True), nn.Dropout(), nn.Linear(8, 1)),
    "channels": lambda: on_tokens(lambda m, t, x: m.drop(t), drop=nn.Dropout1d(0.4)),
    "a sampled latent": lambda: Apply(lambda m, x: x + 0.3 * torch.randn_like(x) if m.training else x),
    "a dropped path": lambda: Apply(lambda m, x: x * (torch.rand(len(x), 1) > 0.2) if m.training else x),
}
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def assert_follows(model, pack, finished, **options):
    for member in pack:
        losses, scores = plain_loop(model, member, **options)
        assert curve(finished[member.run_id]) == pytest.approx(losses, rel=3e-4)
        assert curve(finished[member.run_id], "error")[-1] == pytest.approx(scores["error"].item(), rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_follows_the_stock_layers(name):
    model, pack = around(lambda: ATTENTION[name](0.0)), members({"epochs": 4}, *RUNS)
    finished, events = train(model, pack)
    assert not [event for event in events if isinstance(event, Notice)]
    assert {run.provenance["mode"] for run in finished.values()} == {"packed eager+replay"}
    assert_follows(model, pack, finished)


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWING)
def test_what_draws_follows_the_stock_layers_with_the_same_draws_in_a_pack_and_alone(name, monkeypatch):
    model, pack = around(DRAWING[name]), members({"epochs": 4}, *RUNS)
    finished, alone = train(model, pack)[0], train(model, pack[1:2])[0]
    assert {run.provenance["mode"] for run in finished.values()} == {"packed eager+replay"}
    assert curve(alone["1"]) == pytest.approx(curve(finished["1"]), rel=1e-4)
    (reference := Reference()).install(monkeypatch)
    assert_follows(model, pack, finished, each_step=reference.start)


def test_a_rate_of_dropout_may_vary_inside_a_pack(monkeypatch):
    class Model(around(lambda: nn.Linear(3, 1))):
        def loss(self, batch, numbers):
            return (self.net(F.dropout(batch["x"], numbers["penalty"])) - batch["y"]).square().mean()

    pack = members({}, (0, {"penalty": 0.5}), (0, {"penalty": 0.1}), (0, {}))
    finished, _ = train(Model, pack)
    assert finished["0"].provenance["mode"] == "packed eager+replay"
    (reference := Reference()).install(monkeypatch)
    assert_follows(Model, pack, finished, each_step=reference.start)


@pytest.mark.slow
def test_dropout_resumes_exactly_and_compiles_whole(as_on_a_gpu):
    model, pack = around(DRAWING["heads"]), members({"epochs": 3}, *RUNS)
    whole, events = train(model, pack, checkpoint_seconds=0)
    saved = {e.run_id: e.dump() for e in events if isinstance(e, Checkpointed) and e.epoch == 1}
    assert train(model, [replace(m, checkpoint=saved[m.run_id]) for m in pack])[0]["2"].history == whole["2"].history
    compiled, events = train(model, pack, mode=Mode(compiler="aot_eager"))
    assert [event.text for event in events if isinstance(event, Notice)] == []
    assert curve(compiled["2"]) == pytest.approx(curve(whole["2"]), rel=1e-4)


def drawn(function, key):
    with Keyed(key):
        return function()


def test_draws_have_their_distributions_and_are_independent_across_places_steps_and_seeds():
    n, keys = (
        50_000,
        [*draws.keys(0, 0, 2), *draws.keys(1, 0, 1), torch.tensor([0, 0]).int(), torch.tensor([1, 0]).int()],
    )
    uniform = torch.cat([drawn(lambda: torch.stack([torch.rand(n), torch.rand(n)]), key) for key in keys])
    assert stats.kstest(uniform.flatten(), "uniform").pvalue > 1e-3
    shifted = torch.cat([uniform, *(uniform[:1].roll(by, 1) for by in (1, 2, 64, 1024))])
    assert (shifted.corrcoef() - torch.eye(len(shifted))).abs().max() < 4.5 / n**0.5
    assert stats.kstest(drawn(lambda: torch.randn((n,)), keys[0]), "norm").pvalue > 1e-3
    for draw, share in [
        (lambda: F.dropout(torch.ones(n), 0.1) * 0.9, 0.9),
        (lambda: torch.dropout(torch.ones(n), 0.75, True) / 4, 0.25),
        (lambda: F.dropout2d(torch.ones(n // 2, 2, 2, 2)).mean((2, 3)) / 2, 0.5),
        (lambda: torch.empty(n).bernoulli_(0.3), 0.3),
        (lambda: torch.bernoulli(torch.full((n,), 0.6)), 0.6),
    ]:
        kept = torch.cat([drawn(draw, key).flatten() for key in keys])
        assert kept.unique().tolist() == pytest.approx([0, 1])
        assert stats.binomtest(int(kept.round().sum()), len(kept), share).pvalue > 1e-3


@pytest.mark.cuda
def test_on_a_gpu_dropout_is_compiled_and_put_in_a_graph():
    model, cuda = around(DRAWING["encoder"]), torch.device("cuda")
    pack = members({"precision": "float32"}, *RUNS)
    eager, _ = train(model, pack, cuda, mode=Mode())
    fast, _ = train(model, pack, cuda, mode=replace(Mode.best(cuda, bfloat16=False), thrifty=False))
    assert fast["0"].provenance["mode"] == "packed compiled+graph"
    assert curve(fast["1"]) == pytest.approx(curve(eager["1"]), rel=1e-2)


class Recomputed(torch.autograd.Function):
    """Dropout that draws its mask again for the gradient, as a reversible layer does."""

    @staticmethod
    def forward(ctx, x):
        ctx.state = torch.get_rng_state()
        return F.dropout(x)

    @staticmethod
    def backward(ctx, grad):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(ctx.state)
            return F.dropout(grad)


@pytest.mark.parametrize("drop", [Recomputed.apply, lambda x: checkpoint(F.dropout, x, use_reentrant=True)])
def test_a_mask_that_the_backward_pass_draws_again_is_the_same_mask(drop):
    ones = torch.ones(100, requires_grad=True)
    with Keyed(draws.keys(0, 0, 1)[0]):
        dropped = drop(ones)
    dropped.sum().backward()
    assert torch.equal(ones.grad, dropped)


def test_unusual_draws_keep_pytorchs_distributions():
    with Keyed(draws.keys(0, 0, 1)[0]):
        noise, short = torch.randn(10_000, dtype=torch.cfloat), torch.rand(10_000, dtype=torch.bfloat16)
        masks = torch.func.vmap(F.dropout, randomness="different")(torch.ones(2, 64))
    assert noise.imag.var() == pytest.approx(0.5, abs=0.05)
    assert short.max() < 1
    assert not torch.equal(*masks)
