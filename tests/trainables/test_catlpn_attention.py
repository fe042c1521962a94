"""Our architecture, whose programs transfer, and the closure loss on longer chains."""

import numpy as np
import pytest
import torch
from packs import CATLPN, CPU, curve, members, plain_loop, train
from scipy.special import softmax

from catsweep.trainables.config import Config, neutral_values
from catsweep.trainables.models.catlpn.attention import match_table
from catsweep.trainables.models.catlpn.config import VERSION, CatLPNConfig
from catsweep.trainables.models.catlpn.losses import batch_terms, chain_closure_loss
from catsweep.trainables.models.catlpn.model import CatLPN

ATTENTION = CATLPN | {"architecture": "attention", "closure_steps": 4, "closure_gradient": "stop", "epochs": 4}
RUNS = [(0, {}), (1, {"lambda_closure": 30.0}), (0, {"lambda_assoc": 0.1, "lr": 1e-3})]


def scrambled(**changes):
    """A model whose weights are large enough for its attention to be far from uniform, and a batch for it."""
    torch.manual_seed(0)
    config = CatLPNConfig(**ATTENTION | {"train_examples": 6} | changes)
    model = CatLPN(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.25)
    return model, *CatLPN.data(config, CPU).train.values()


def through(layers, h):
    for i in (0, 2, 4):
        h = (
            layers[i].weight.detach().double().numpy() @ (np.maximum(h, 0) if i else h)
            + layers[i].bias.detach().numpy()
        )
    return h


def attend(model, grid, z):
    """f(x, z) for one example, whose grid is (cells, symbols)."""
    scores = through(model.decoder, z).reshape(9, 9)
    return np.array([sum(softmax(scores[:, i])[j] * grid[j] for j in range(9)) for i in range(9)])


def write_grid(model, grid, z):
    return softmax(through(model.decoder, np.concatenate([grid.T.ravel(), z])).reshape(4, 9).T, 1)


def test_the_match_table_says_which_cells_hold_the_same_symbol():
    model, x, y = scrambled(symbols=256, grid_size=5)
    expected = [[[float(a[j] == b[i]) for a, b in zip(x, y, strict=True)] for i in range(25)] for j in range(25)]
    assert match_table(model.one_hot(x), model.one_hot(y)).tolist() == expected


def test_renaming_the_symbols_changes_no_latent_and_renames_the_output():
    model, x, y = scrambled()
    x, y, names = model.one_hot(x), model.one_hot(y), [2, 0, 3, 1]
    z = model.encode(x, y)[0]
    assert torch.equal(model.encode(x[names], y[names])[0], z)
    torch.testing.assert_close(model.decode(x[names], z), model.decode(x, z)[names])


def test_the_decoder_mixes_the_cells_of_x():
    model, _, _ = scrambled()
    soft, z = torch.randn(4, 9, 6).softmax(0), torch.randn(8, 6)
    expected = np.stack([attend(model, soft[..., b].T.numpy(), z[:, b].numpy()).T for b in range(6)], 2)
    assert model.decode(soft, z).softmax(0).detach().numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("steps", [2, 3, 5])
@pytest.mark.parametrize(("architecture", "f"), [("attention", attend), ("mlp", write_grid)])
def test_the_losses_are_those_of_a_loop_over_examples_and_lengths(architecture, f, steps):
    model, x, y = scrambled(architecture=architecture, closure_steps=steps)
    zs = model.encode(model.one_hot(x), model.one_hot(y))[0].detach().T.numpy()
    reconstruction, closure = [], []
    for b, start in enumerate(np.eye(4)[x.numpy()]):
        stepwise, composed = f(model, start, zs[b]), zs[b]
        reconstruction += [-np.log(stepwise[cell, symbol]) for cell, symbol in enumerate(y[b].tolist())]
        for k in range(1, steps):
            stepwise = f(model, stepwise, zs[b - k])
            composed = through(model.composer, np.concatenate([composed, zs[b - k]]))
            closure.append((stepwise - f(model, start, composed)) ** 2)
    grids = model.one_hot(x), model.one_hot(y)
    terms = batch_terms(model, *grids, model.encode(*grids)[0])
    assert terms["reconstruction"].item() == pytest.approx(np.mean(reconstruction), rel=1e-4)
    assert terms["closure"].item() == pytest.approx(np.mean(closure), rel=1e-4)


@pytest.mark.parametrize("stop", [False, True])
def test_the_gradient_stops_at_every_step_of_a_long_chain_or_at_none(stop):
    model, x, _ = scrambled()
    zs, composed = [torch.randn(8, 6, requires_grad=True) for _ in range(4)], torch.randn(8, 6, requires_grad=True)
    chain_closure_loss(model.decode, lambda z1, z2: composed, model.one_hot(x), zs, stop).backward()
    assert [z.grad is None for z in (*zs, composed)] == [stop] * 4 + [False]


def test_a_symbol_that_x_lacks_leaves_the_gradient_finite():
    model, x, _ = scrambled()
    blank = torch.zeros_like(x)
    model.loss({"x": blank, "y": blank, "epsilon": torch.zeros(6, 8)}, dict(model.config)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_longer_chains_add_nothing_to_the_training_data():
    papers, ours = (CatLPN.data(CatLPNConfig(**params), CPU).train for params in (CATLPN, ATTENTION))
    assert papers.keys() == ours.keys() == {"x", "y"}
    assert all(torch.equal(papers[name], ours[name]) for name in papers)


def test_the_papers_model_keeps_its_run_ids():
    added = {"architecture", "closure_steps", "weighting", "two_step_data", "two_step_share", "longest_chain"}
    added |= {"refine_steps", "refine_lr", *neutral_values(Config)}
    assert neutral_values(CatLPNConfig) == CatLPNConfig().model_dump(include=added)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"closure_gradient": "flow"}, {"composer": False}])
def test_a_pack_follows_a_plain_loop(changes):
    pack = members(ATTENTION | changes, *RUNS)
    finished, _ = train(CatLPN, pack)
    for member in pack:
        losses, metrics = plain_loop(CatLPN, member)
        run = finished[member.run_id]
        assert run.provenance["mode"] == "packed eager+replay"
        assert curve(run) == pytest.approx(losses, rel=1e-4)
        assert curve(run, "test_loss")[-1] == pytest.approx(metrics["test_loss"].item(), rel=1e-4)
        assert metrics.keys() < CatLPNConfig.metrics.keys() and ("test_assoc" in metrics) == ("composer" not in changes)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"train_loss": 1.94928, "test_kl": 0.298984, "val_closure_4": 0.00047066}),
        ({"closure_steps": 2, "closure_gradient": "flow"}, {"test_kl": 0.299317, "val_closure_4": 0.000475219}),
    ],
)
def test_a_seeded_run_keeps_its_numbers_while_the_version_stands(changes, expected):
    finished, _ = train(CatLPN, members(ATTENTION | {"eval_every": 4} | changes, (3, {"lambda_closure": 30.0})))
    metrics = finished["0"].history[-1].metrics
    assert VERSION == "1"
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=2e-4)


@pytest.mark.slow
def test_training_on_single_steps_gives_programs_that_transfer_over_four():
    sizes = {"symbols": 10, "latents": 16, "train_examples": 3200, "batch_size": 32, "epochs": 9, "eval_every": 9}
    rates = {"lr": 7e-3, "lr_schedule": "cosine", "beta": 3e-3, "warmup_epochs": 1}
    weights = {"lambda_assoc": 0.3, "lambda_identity": 0.03, "lambda_closure": 20.0}
    finished, _ = train(CatLPN, members(ATTENTION | sizes | rates, (0, weights), (0, {})))
    weighted, equal = (finished[run].history[-1].metrics for run in "01")
    assert min(weighted["test_transfer_acc_4"], weighted["test_transfer_acc_4_unseen"]) > 0.9
    assert weighted["test_last_only_acc_2"] < 0.25  # the latents are programs, not codes for the answer
    assert equal["test_transfer_acc_1"] > 0.9 > 0.5 > equal["test_transfer_acc_4"]
